package doctor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/trial"
)

const (
	probeServer = "doctor"
	probeTool   = "mcp__" + probeServer + "__remind"

	// The schema has the shapes that a conversion loses: a choice of types, a bound, and an object that is free in form.
	probeSchema = `{"type":"object","required":["when"],"additionalProperties":false,"properties":{
		"when":{"oneOf":[{"type":"string"},{"type":"object","required":["seconds"],"properties":{"seconds":{"type":"integer","minimum":300}}}]},
		"extra":{"type":"object","additionalProperties":true}}}`
	rightArguments = `{"when":{"seconds":1800},"extra":{"kept":[1,"two"]}}`
	wrongArguments = `{"when":{"seconds":"soon"}}`
)

// exchange is what the two ends saw of a turn with a bridged tool on offer.
type exchange struct {
	ticket    string
	hostCalls []trial.HostCall
	lastCall  *scripted.Call
}

func exchangeWith(ctx context.Context, box *trial.Gateway, replies ...scripted.Reply) (exchange, error) {
	host, err := trial.StartHost(trial.EchoArgs)
	if err != nil {
		return exchange{}, err
	}
	defer host.Close()
	bridge := host.Bridge(probeServer, agentstream.Tool{Name: "remind", Description: "Sets a reminder.", InputSchema: jsontext.Value(probeSchema)})
	box.Model.Play(scripted.Steps(append(replies, scripted.Say("done"))...))
	_, err = box.Client.Ask(ctx, plainRequest(bridge))
	seen := exchange{bridge.Ticket, host.Calls(), box.Model.LastCall()}
	if err == nil && seen.lastCall == nil {
		err = errors.New("the engine answered without asking the model")
	}
	return seen, err
}

func callProbe(arguments string) scripted.Reply {
	return scripted.Answer(scripted.Use(probeTool, jsontext.Value(arguments)))
}

func trySchema(ctx context.Context, box *trial.Gateway) (string, error) {
	seen, err := exchangeWith(ctx, box)
	if err != nil {
		return "", err
	}
	switch tool := seen.lastCall.Tool(probeTool); {
	case tool == nil:
		return "", errors.New("the model was not offered the host's tool")
	case !sameJSON(tool.InputSchema, probeSchema):
		return "", fmt.Errorf("the model got a different schema from the one that was sent: %.400s", tool.InputSchema)
	default:
		return "the model sees a host's schema as it was sent", nil
	}
}

func tryBridgedCall(ctx context.Context, box *trial.Gateway) (string, error) {
	seen, err := exchangeWith(ctx, box, callProbe(rightArguments))
	if err != nil {
		return "", err
	}
	switch result := scripted.Text(seen.lastCall.Results()); {
	case len(seen.hostCalls) != 1:
		return "", fmt.Errorf("one call reached the host %d times; the model got %.200q", len(seen.hostCalls), result)
	case seen.hostCalls[0].Ticket != seen.ticket:
		return "", errors.New("the call came without the request's ticket")
	case !sameJSON(seen.hostCalls[0].Args, rightArguments):
		return "", fmt.Errorf("the model sent %s, and the host got %.200s", rightArguments, seen.hostCalls[0].Args)
	case !sameJSON(jsontext.Value(result), rightArguments):
		return "", fmt.Errorf("the host answered %s, and the model got %.200q", rightArguments, result)
	default:
		return "the arguments and the ticket reach the host, and its result reaches the model", nil
	}
}

func tryWrongArgument(ctx context.Context, box *trial.Gateway) (string, error) {
	seen, err := exchangeWith(ctx, box, callProbe(wrongArguments))
	if err != nil {
		return "", err
	}
	switch results := seen.lastCall.Results(); {
	case len(seen.hostCalls) > 0:
		return "", fmt.Errorf("a call with %s reached the host", wrongArguments)
	case len(results) != 1 || !results[0].IsError || !strings.Contains(scripted.Text(results), "REFUSED: "):
		return "", fmt.Errorf("the model was not told of the refusal; it got %.200q", scripted.Text(results))
	default:
		return "the call is refused before it reaches the host, and the model is told", nil
	}
}

func sameJSON(got jsontext.Value, want string) bool {
	a, b := got.Clone(), jsontext.Value(want)
	return a.Canonicalize() == nil && b.Canonicalize() == nil && bytes.Equal(a, b)
}
