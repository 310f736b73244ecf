package adapter

import (
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/tickets"
)

// announceGrace is how long a call waits, in a silent stream, for its own tool event.
// A gateway writes that first, so only a call from elsewhere waits this long.
const announceGrace = 2 * time.Second

// relay sends DSH the run's events as one step, which ends at a call to hand back or with the run.
func (a *Adapter) relay(ctx context.Context, r *run, revision int) error {
	var (
		out  answer
		call *tickets.Call
	)
	for !out.finished {
		calls, overdue := r.calls(), (<-chan time.Time)(nil)
		if call != nil {
			// The call and its event come by two connections. The step's text precedes the event.
			calls, overdue = nil, time.After(announceGrace)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case call = <-calls:
		case <-overdue:
			r.announced[call.CallID] = true
		case event := <-r.events:
			r.show(event, &out)
			for range len(r.events) {
				r.show(<-r.events, &out)
			}
		}
		if call != nil && !out.finished && (call.CallID == "" || r.announced[call.CallID]) {
			a.handBack(ctx, r, call, revision, &out)
		}
		if chunks := out.take(); len(chunks) > 0 {
			if err := a.host.Conn.Progress(ctx, chunks); err != nil {
				return err
			}
		}
	}
	return nil
}

// show adds one event to the step's answer. A nil event is the end of a run that failed.
func (r *run) show(event agentstream.Event, out *answer) {
	switch event := event.(type) {
	case agentstream.Text:
		out.write(blockText, event.Text)
	case agentstream.Thinking:
		out.write(blockReasoning, event.Text)
	case agentstream.Retract:
		out.retract(blockText, len(event.Text))
		out.retract(blockReasoning, len(event.Thinking))
	case agentstream.Usage:
		out.usage = &event // DSH reads it as the size of the context, so it is never a sum.
	case agentstream.ToolCall:
		r.announced[event.CallID] = true
		if !event.Bridged {
			r.ran.engine = true
			out.remark(describeTool(event))
		}
	case agentstream.Warning:
		r.log.Warn("the gateway warns", "warning", event.Message)
		out.remark("Warning: " + event.Message)
	case agentstream.Done:
		r.log.Info("run done", "model", event.Model, "engine", event.Engine, "took", time.Duration(event.TookMs)*time.Millisecond)
		out.finish(finishReason{Kind: "stop"}, "")
	case nil:
		failed := failureOf(r.err, r.ran)
		r.log.Warn("run failed", "code", failed.Code, "error", failed.Message)
		out.finish(finishReason{Kind: "error", Failure: failed}, "")
	}
}

func describeTool(call agentstream.ToolCall) string {
	name := call.Name
	if call.Subagent {
		name += " (sub-agent)"
	}
	if call.Brief == "" {
		return name
	}
	return name + ": " + strings.Join(strings.Fields(call.Brief), " ")
}

// handBack ends the step with a call for DSH's own loop to run.
func (a *Adapter) handBack(ctx context.Context, r *run, call *tickets.Call, revision int, out *answer) {
	delete(r.announced, call.CallID)
	if call.CallID == "" {
		call.CallID = "call_" + rand.Text()
	}
	args := call.Args
	rewrite := a.rewrite(ctx, r.session, call.Tool, args)
	if rewrite.Args != nil {
		args = rewrite.Args
	}
	r.handedBack, r.ran.bridged = call, true
	r.unwatch = call.AfterHangUp(func() {
		// If this can't be sent, DSH is gone and so is the call.
		_ = a.host.Conn.Notify("provider/cancelCall", stepRef{r.session.ID, revision})
	})
	out.call(call.CallID, call.Tool, string(args))
	out.finish(finishReason{Kind: "tool-calls"}, rewrite.Note)
}
