package run

import (
	"context"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine"
	"github.com/subgate/subgate/internal/gateway/hosttools"
	"github.com/subgate/subgate/internal/jsonx"
)

const briefChars = 200

var briefFields = []string{"command", "file_path", "pattern", "url", "path", "query"}

// toolUse announces a built-in tool's call. A bridged call waits until the engine
// asks us to run it, when we know whether it will be posted.
func (r *run) toolUse(block engine.Block) {
	r.mainCalls[block.ID] = !block.Subagent
	if name, ok := strings.CutPrefix(block.Name, r.Tools.Prefix()); !ok || !r.Tools.Has(name) {
		r.announce(block.Block, false)
	}
}

func (r *run) announce(call agentstream.Block, bridged bool) {
	if r.announced[call.ID] && !bridged {
		return
	}
	r.announced[call.ID], r.outcome.ToolsRan = true, true
	r.Memory.Called(call.ID)
	r.Emit(agentstream.ToolCall{CallID: call.ID, Name: call.Name, Brief: brief(call.Input), Subagent: !r.mainCalls[call.ID], Bridged: bridged})
}

// releaseCalls runs the bridged calls that have been asked for, unless their message is
// still streaming: a host that ends a step at a call must have that message's text and usage.
func (r *run) releaseCalls(ctx context.Context) {
	if r.streaming {
		return
	}
	for _, request := range r.held {
		invocation, err := r.Tools.Prepare(ctx, request.Tool, request.CallID, request.Args)
		if err == nil {
			err = request.Withdrawn.Err()
		}
		r.announce(agentstream.Block{ID: request.CallID, Name: r.Tools.Prefix() + request.Tool, Input: request.Args}, err == nil)
		if err != nil {
			request.Answer(engine.ToolResult{Content: hosttools.Refusal(err).Content, IsError: true})
			continue
		}
		fromMain := r.mainCalls[request.CallID]
		r.invocations.Go(func() { r.invoke(ctx, request, invocation, fromMain) })
	}
	r.held = nil
}

func (r *run) invoke(ctx context.Context, request engine.ToolRequest, invocation agentstream.Invocation, fromMain bool) {
	callCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(request.Withdrawn, cancel)()

	outcome := r.Host.Invoke(callCtx, invocation)
	if ctx.Err() != nil {
		return // An answer would only set off another model call.
	}
	chars := 0
	for _, block := range outcome.Content {
		chars += utf8.RuneCountInString(block.Text)
	}
	if chars > engine.MaxResultChars {
		r.warn("the result of %q has %d characters; past %d, the model sees only its start", invocation.Tool, chars, engine.MaxResultChars)
	}
	for i, message := range outcome.Messages {
		if err := r.interjection.add(message); err != nil {
			r.warn("the reply to %q has a message that the model doesn't get: messages[%d].%v", invocation.Tool, i, err)
		}
	}
	endTurn := fromMain && !outcome.Refused && r.interjection.endsTurn()
	request.Answer(engine.ToolResult{Content: outcome.Content, IsError: outcome.Refused, EndTurn: endTurn})
}

func brief(input jsontext.Value) string {
	var fields map[string]jsontext.Value
	_ = json.Unmarshal(input, &fields, jsonx.Options) // Input that is no object has no brief.
	for _, name := range briefFields {
		var text string
		if json.Unmarshal(fields[name], &text, jsonx.Options) == nil && text != "" {
			return fmt.Sprintf("%.*s", briefChars, text)
		}
	}
	return ""
}
