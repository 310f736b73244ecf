package doctor

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/driver"
	"github.com/subgate/subgate/internal/dsh/rpc"
	"github.com/subgate/subgate/internal/rig/scripted"
)

// aside is the model's answer to all but a turn's prompt: a tool's result, or a request for a title or a summary.
const aside = "An aside by the doctor."

// toolPrefix starts the model's name for each of a scratch DSH's tools.
const toolPrefix = "mcp__" + probeServer + "__"

// session describes one to open in a scratch DSH.
type session = driver.Session

// open creates a session on subgate's default model.
func (d *scratchDSH) open(ctx context.Context, s session) error {
	s.Provider, s.Model = config.Provider, config.DefaultModel
	_, err := d.process.Open(ctx, s)
	return err
}

// send sends a person's message, which must differ from all others, and has the model reply to it.
// It returns the model call that had the message, or nil if none did.
func (d *scratchDSH) send(ctx context.Context, id, text string, reply scripted.Reply) (*scripted.Call, driver.Ending, error) {
	var asked atomic.Pointer[scripted.Call]
	d.box.Model.Play(func(call *scripted.Call) scripted.Reply {
		if endsWith(call, text) && asked.CompareAndSwap(nil, call) {
			return reply
		}
		return scripted.Say(aside)
	})
	end, err := rpc.Call[driver.Ending](ctx, d.probe, "turn", object{"id": id, "text": text})
	if err != nil {
		return nil, end, fmt.Errorf("a turn did not end: %w", err)
	}
	return asked.Load(), end, nil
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
