package doctor

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/rpc"
	"github.com/subgate/subgate/internal/rig/scripted"
)

// aside is the model's answer to all but a turn's prompt: a tool's result, or a request for a title or a summary.
const aside = "An aside by the doctor."

// toolPrefix starts the model's name for each of a scratch DSH's tools.
const toolPrefix = "mcp__" + probeServer + "__"

// session is one to open in a scratch DSH.
type session struct {
	ID  string `json:"id"`
	Cwd string `json:"cwd"`
	// ForkOf is the session whose log it inherits, and Parent the one that its header names.
	ForkOf string `json:"forkOf,omitzero"`
	Parent string `json:"parent,omitzero"`
}

func (d *scratchDSH) open(ctx context.Context, s session) error {
	s.Cwd = d.box.Home
	_, err := rpc.Call[any](ctx, d.probe, "open", s)
	return err
}

// ending is why a turn ended, as DSH logs it.
type ending struct {
	Kind  string `json:"kind"`
	Error struct {
		Code    string `json:"code"`
		Message string `json:"message"`
	} `json:"error"`
}

func (e ending) String() string {
	return strings.TrimSpace(fmt.Sprintf("%s %s %.300s", e.Kind, e.Error.Code, e.Error.Message))
}

// send sends a person's message, which must differ from all others, and has the model reply to it.
// It returns the model call that had the message, or nil if none did.
func (d *scratchDSH) send(ctx context.Context, id, text string, reply scripted.Reply) (*scripted.Call, ending, error) {
	var asked atomic.Pointer[scripted.Call]
	d.box.Model.Play(func(call *scripted.Call) scripted.Reply {
		if endsWith(call, text) && asked.CompareAndSwap(nil, call) {
			return reply
		}
		return scripted.Say(aside)
	})
	end, err := rpc.Call[ending](ctx, d.probe, "prompt", object{"id": id, "text": text})
	return asked.Load(), end, err
}

// complete is send for a turn that must reach the model and end well.
func (d *scratchDSH) complete(ctx context.Context, id, text string, reply scripted.Reply) (*scripted.Call, error) {
	asked, end, err := d.send(ctx, id, text, reply)
	switch {
	case err != nil:
		return nil, err
	case end.Kind != "completed":
		return nil, fmt.Errorf("a turn ended with: %s", end)
	case asked == nil:
		return nil, errors.New("a turn ended, and the model never got its message")
	default:
		return asked, nil
	}
}

// useTool has the model call one of DSH's tools, and returns the result that the model got.
func (d *scratchDSH) useTool(ctx context.Context, id, name string, args object) (result agentstream.Block, err error) {
	use := scripted.Use(toolPrefix+name, args)
	asked, err := d.complete(ctx, id, "Make the call "+use.ID, scripted.Answer(use))
	if err != nil {
		return result, err
	}
	if asked.Tool(use.Name) == nil {
		return result, fmt.Errorf("the model was not offered the tool %s", name)
	}
	for _, call := range d.box.Model.Calls() {
		for _, result := range call.Results() {
			if result.ToolUseID == use.ID {
				return result, nil
			}
		}
	}
	return result, fmt.Errorf("the model never got the result of %s", name)
}

// endsWith reports whether a call is a step of a turn whose newest message has text. A request for a title has no tools.
func endsWith(call *scripted.Call, text string) bool {
	history := call.History()
	return len(call.Tools) > 0 && len(history) > 0 && strings.Contains(scripted.Text(history[len(history)-1].Content), text)
}

// callsWhere counts the model calls, since a person's last message, of which matches is true.
func (d *scratchDSH) callsWhere(matches func(*scripted.Call) bool) (n int) {
	for _, call := range d.box.Model.Calls() {
		if matches(call) {
			n++
		}
	}
	return n
}

func holds(call *scripted.Call, text string) bool { return strings.Contains(string(call.Body), text) }
