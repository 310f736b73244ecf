// Package demo shows the gateway at work, with no account: the real engine on a scripted model.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/peer"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/trial"
)

const (
	askShell   = "Which system is this?"
	askBridged = "What time is it on the host?"
	askRecall  = "What did I ask first?"
)

var clock = agentstream.Tool{
	Name:        "clock",
	Description: "Tells the host's time.",
	InputSchema: []byte(`{"type":"object","properties":{"utc":{"type":"boolean"}},"required":["utc"]}`),
}

// Run holds a short conversation through a gateway on the engine at enginePath, lets an agent loop, and prints both and a report to out.
func Run(ctx context.Context, enginePath string, out io.Writer) (err error) {
	binary, err := os.Executable()
	if err != nil {
		return err
	}
	gateway, err := trial.New(trial.Options{Binary: binary, Engine: enginePath, Script: script})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, gateway.Close()) }()
	if err := gateway.Start(ctx); err != nil {
		return err
	}
	if err := gateway.AwaitSpares(ctx, 1); err != nil {
		return err
	}
	host, err := trial.StartHost(func(context.Context, agentstream.Invocation) agentstream.Reply {
		return agentstream.Reply{OK: true, MCPContent: []agentstream.MCPBlock{{Type: agentstream.BlockText, Text: time.Now().UTC().Format(time.TimeOnly)}}}
	})
	if err != nil {
		return err
	}
	defer host.Close()

	fmt.Fprintf(out, "A gateway runs at %s as user %s, on the real engine.\n", gateway.URL, peer.User(gateway.UID))
	fmt.Fprintln(out, "The model is a script on loopback, so this needs no account and spends nothing.")
	fmt.Fprintln(out, "For the real model: `subgate login`, `subgate serve`, then `subgate ask`.")
	request := agentstream.Request{Stream: true, ConversationID: "your questions", Cause: "human"}
	for _, question := range []string{askShell, askBridged, askRecall} {
		fmt.Fprintf(out, "\n> %s\n", question)
		request.Bridge = host.Bridge("host", clock)
		request.Messages = append(request.Messages, agentstream.UserText(question))
		answer, err := show(ctx, gateway.Client, &request, out)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(gateway.Model.LastCall().Results(), func(b agentstream.Block) bool { return b.IsError }) {
			return errors.New("a tool failed, as the answer above says")
		}
		request.Messages = append(request.Messages, agentstream.AssistantText(answer.Text()))
	}
	if err := showHold(ctx, gateway, host, out); err != nil {
		return err
	}
	return showReport(ctx, gateway, out)
}

func show(ctx context.Context, client *agentstream.Client, request *agentstream.Request, out io.Writer) (*agentstream.Answer, error) {
	var answer agentstream.Answer
	var firstText time.Duration
	started := time.Now()
	for event, err := range client.Stream(ctx, request) {
		if err != nil {
			return nil, err
		}
		answer.Add(event)
		switch event := event.(type) {
		case agentstream.Text:
			if firstText == 0 {
				firstText = time.Since(started)
			}
			fmt.Fprint(out, event.Text)
		case agentstream.ToolCall:
			fmt.Fprintf(out, "  [%s]\n", strings.TrimSpace(event.Name+" "+event.Brief))
		case agentstream.Warning:
			fmt.Fprintf(out, "  [warning: %s]\n", event.Message)
		case agentstream.Done:
			fmt.Fprintf(out, "  (%s engine: first text in %d ms, done in %d ms)\n", event.Engine, firstText.Milliseconds(), event.TookMs)
		}
	}
	return &answer, nil
}

// script plays the model. What it reports comes from the real tools and the real history.
func script(call *scripted.Call) scripted.Reply {
	if call.LastText() == loopGoal {
		return loop()
	}
	if results := call.Results(); len(results) > 0 {
		return scripted.Say("It says: " + scripted.Text(results) + "\n")
	}
	switch call.LastText() {
	case askShell:
		return scripted.Answer(agentstream.TextBlock("I'll ask the shell.\n"), scripted.Shell("uname -sm"))
	case askBridged:
		return scripted.Answer(agentstream.TextBlock("I'll ask the host's own tool.\n"), scripted.Use("mcp__host__clock", map[string]bool{"utc": true}))
	case askAwake:
		return scripted.Say("Yes. The rest of the plan is yours.\n")
	default:
		return scripted.Say(fmt.Sprintf("You asked %q\n", scripted.Text(call.History()[0].Content)))
	}
}
