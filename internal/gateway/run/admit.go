package run

import (
	"cmp"
	"context"
	"fmt"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine"
)

// The model sees these as the result of a sub-agent or a search that was denied further model calls.
const (
	stopReason  = "Stopped by the gateway, which allowed no more model calls for a time. If the turn continues, do what was left undone."
	limitReason = "Stopped by the gateway, at the limit on a sub-agent's model calls."
)

// CheckTurnLimit returns an error if a turn that has made the given number of model calls may make no more.
func CheckTurnLimit(calls, limit int) error {
	if calls < limit {
		return nil
	}
	return &agentstream.Error{
		Code:    agentstream.CodeMaxTurns,
		Message: fmt.Sprintf("stopped unfinished after %d model calls; the limit is %d (GATEWAY_MAX_TURNS, or the request's maxTurns)", calls, limit),
	}
}

// admit reports whether model may be called once more. After one denial, it denies every call.
func (r *run) admit(ctx context.Context, model string) bool {
	if r.ending == nil {
		r.ending = r.Permit(ctx, cmp.Or(model, r.Turn.Model))
	}
	return r.ending == nil
}

// admitMain is like admit for the main agent, whose calls also count against the turn limit.
func (r *run) admitMain(ctx context.Context) bool {
	if r.ending == nil {
		r.ending = CheckTurnLimit(r.modelCalls, r.MaxTurns)
	}
	r.permitted = r.admit(ctx, "")
	return r.permitted
}

// requesting checks a call that the engine makes without asking, to finish a truncated or empty answer. The engine
// can't be made to wait, so a denial ends the run at once. No tool is running at that point.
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
	// The engine may have rejected every call without asking us, and may report a result only after this point.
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
