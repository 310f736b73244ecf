package adapter

import (
	"bytes"
	"context"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/dsh/tickets"
)

// gatherGrace is how long calls wait, in a silent stream, for their own events and for the rest of
// their batch. Only a call from elsewhere, or one beside a call that was refused, waits this long.
const gatherGrace = 2 * time.Second

// relay sends DSH the run's events as one step, which ends with calls to hand back or with the run.
func (a *Adapter) relay(ctx context.Context, r *run, revision int, out *answer) error {
	for !out.finished {
		var overdue <-chan time.Time
		if len(r.gathering.arrived) > 0 {
			overdue = time.After(gatherGrace)
		}
		ready := false
		select {
		case <-ctx.Done():
			return ctx.Err()
		case call := <-r.calls():
			r.gathering.add(call)
		case <-overdue:
			ready = true
		case event := <-r.events:
			a.show(r, event, out)
			for range len(r.events) {
				a.show(r, <-r.events, out)
			}
		}
		if !out.finished && (ready || r.gathering.whole()) {
			a.handBack(ctx, r, r.gathering.take(), revision, out)
		}
		if chunks := out.take(); len(chunks) > 0 {
			if err := methodStep.Progress(ctx, a.host.Conn, chunks); err != nil {
				return err
			}
		}
	}
	return nil
}

// show adds one event to the step's answer. A nil event is the end of a run that failed.
func (a *Adapter) show(r *run, event agentstream.Event, out *answer) {
	switch event := event.(type) {
	case agentstream.Text:
		out.text = append(out.text, event.Text...)
		out.write(blockText, event.Text)
	case agentstream.Thinking:
		out.write(blockReasoning, event.Text)
	case agentstream.Retract:
		out.text = bytes.TrimSuffix(out.text, []byte(event.Text))
		out.retract(blockText, len(event.Text))
		out.retract(blockReasoning, len(event.Thinking))
	case agentstream.Usage:
		r.turn.modelCalls++
		r.cache.add(event)
		event.CacheSeconds = 0 // DSH has no such field.
		out.usage = &event     // DSH reads it as the size of the context, so it is never a sum.
	case agentstream.ToolCall:
		r.turn.usedTool = true
		if event.Bridged {
			r.gathering.announce(event)
			return
		}
		out.remark(describeTool(event))
		if strings.HasPrefix(event.Name, a.toolPrefix()) {
			return // It is one of DSH's tools, and was refused.
		}
		out.engineCalls = append(out.engineCalls, describeTool(event))
		if !r.engineToolRan {
			r.engineToolRan = true
			_ = noteEngineTool.Send(a.host.Conn, r.session.ID) // If this can't be sent, DSH is gone.
		}
	case agentstream.Warning:
		r.log.Warn("the gateway warns", "warning", event.Message)
		// The limits take any block for the start of an answer, which counts and has been paid for.
		if line := "Warning: " + event.Message; r.presence.current().Unattended {
			out.remarkOnceBegun(line)
		} else {
			out.remark(line)
		}
	case agentstream.Done:
		r.isDone = true
		r.log.Info("run done", "model", event.Model, "engine", event.Engine, "took", time.Duration(event.TookMs)*time.Millisecond)
		r.finish(r.turn.checkEmpty(len(out.text), r.presence.current()), out)
	case nil:
		r.finish(failureOf(r.err, r.engineToolRan), out)
	}
}

// finish ends a run's last step. failed is nil if the run succeeded.
func (r *run) finish(failed *failure, out *answer) {
	if failed == nil {
		out.finish(finishReason{Kind: "stop"}, responseState{Version: stateVersion, Session: r.session.ID})
		return
	}
	r.log.Warn("run failed", "code", failed.Code, "error", failed.Message)
	out.finish(finishReason{Kind: "error", Failure: failed}, responseState{})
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

// handBack ends the step with calls for DSH's own loop to run, unless there are none.
func (a *Adapter) handBack(ctx context.Context, r *run, calls []*tickets.Call, revision int, out *answer) {
	state := responseState{Version: stateVersion, Session: r.session.ID, Notes: map[string]string{}}
	for _, call := range calls {
		if err := checkNumbers(call.Args); err != nil {
			call.Answer(agentstream.Reply{Error: err.Error()})
			out.remark(call.Tool + " was refused: " + err.Error())
			continue
		}
		args, note := a.rewrite(ctx, r.session, call.Invocation)
		if note != "" {
			state.Notes[call.CallID] = note
		}
		r.handedBack = append(r.handedBack, handedCall{call, call.AfterHangUp(func() {
			// If this can't be sent, DSH is gone and so is the call.
			_ = noteCancelCalls.Send(a.host.Conn, stepRef{r.session.ID, revision})
		})})
		out.call(call.CallID, call.Tool, string(args))
	}
	if len(r.handedBack) > 0 {
		out.finish(finishReason{Kind: "tool-calls"}, state)
	}
}

// rewrite returns the arguments with which DSH runs a call, and any note for its result.
func (a *Adapter) rewrite(ctx context.Context, session host.Session, call agentstream.Invocation) (args jsontext.Value, note string) {
	change := a.limits.Rewrite(ctx, session, call.Tool, call.Args)
	if change.Args == nil {
		change.Args = call.Args
	}
	return change.Args, change.Note
}
