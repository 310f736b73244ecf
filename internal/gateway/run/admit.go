package run

import (
	"cmp"
	"context"
	"fmt"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine"
)

// What the model reads of a sub-agent or a search that was given no more model calls.
const (
	stopReason  = "Stopped by the gateway, which allowed no more model calls for a time. If the turn goes on, do what was left undone."
	limitReason = "Stopped by the gateway, at the limit on a sub-agent's model calls."
)

// CheckTurnLimit fails if a turn that has made so many model calls may make no more.
func CheckTurnLimit(calls, limit int) error {
	if calls < limit {
		return nil
	}
	return &agentstream.Error{
		Code:    agentstream.CodeMaxTurns,
		Message: fmt.Sprintf("stopped unfinished after %d model calls; the limit is %d (GATEWAY_MAX_TURNS, or the request's maxTurns)", calls, limit),
	}
}

// admit reports whether model may be called once more. After one refusal it admits no call.
func (r *run) admit(ctx context.Context, model string) bool {
	if r.ending == nil {
		r.ending = r.Permit(ctx, cmp.Or(model, r.Turn.Model))
	}
	return r.ending == nil
}

// admitMain is admit for the main agent, whose calls are counted.
func (r *run) admitMain(ctx context.Context) bool {
	if r.ending == nil {
		r.ending = CheckTurnLimit(r.modelCalls, r.MaxTurns)
	}
	r.permitted = r.admit(ctx, "")
	return r.permitted
}

// requesting checks a call that the engine makes unasked, to finish an answer that was cut or empty.
// The engine can't be made to wait, so a refusal ends the run at once. No tool is running then.
func (r *run) requesting(ctx context.Context, request engine.Requesting) error {
	if request.ContextFull {
		return engine.ContextFull.Failure()
	}
	if !r.permitted && !r.admitMain(ctx) {
		return r.ending
	}
	r.permitted, r.phase = false, requesting
	return nil
}

func (r *run) batchEnded(ctx context.Context, batch engine.BatchEnded) {
	if batch.Subagent != "" {
		r.subagentBatchEnded(ctx, batch)
		return
	}
	r.endCalls(batch)
	r.delegations = delegationQueue{}
	switch {
	case !r.admitMain(ctx):
		batch.Stop(stopReason)
	case r.interjection.needsStop():
		batch.Stop("the user sent a message")
	default:
		batch.Continue()
	}
}

func (r *run) subagentBatchEnded(ctx context.Context, batch engine.BatchEnded) {
	r.endCalls(batch)
	// The engine may have refused every call without asking us, and may show a result only after this.
	r.delegations.answered(batch.Parent)
	for _, block := range batch.Calls {
		r.delegations.answered(block.ID)
	}
	r.subagentCalls[batch.Subagent]++
	r.delegate(batch.Origin, batch.Parent, func() (admitted bool) {
		switch {
		case r.subagentCalls[batch.Subagent] >= r.SubagentTurns:
			r.warn("a sub-agent was stopped at the limit of %d model calls (GATEWAY_MAX_TURNS)", r.SubagentTurns)
			batch.Stop(limitReason)
		case !r.admit(ctx, batch.Model):
			batch.Stop(stopReason)
		default:
			batch.Continue()
			return true
		}
		return false
	})
}
