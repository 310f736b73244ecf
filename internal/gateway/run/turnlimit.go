package run

import (
	"fmt"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine"
)

// checkTurnLimit fails if no more model calls are allowed. Most turns are stopped before such
// a call, after their tools; this catches those that the engine goes on with for other reasons.
func (r *run) checkTurnLimit() error {
	if r.modelCalls < r.MaxTurns {
		return nil
	}
	return &agentstream.Error{
		Code:    agentstream.CodeMaxTurns,
		Message: fmt.Sprintf("stopped unfinished after %d model calls; the limit is %d", r.modelCalls, r.MaxTurns),
	}
}

func (r *run) batchEnded(batch engine.BatchEnded) {
	for _, call := range batch.Calls {
		r.announce(call, false) // One that the engine refused never reached us.
	}
	if batch.Subagent != "" {
		r.subagentCalls[batch.Subagent]++
		if r.subagentCalls[batch.Subagent] >= r.SubagentTurns {
			r.warn("a sub-agent was stopped at the limit of %d model calls", r.SubagentTurns)
			batch.Stop("the limit on model calls is reached")
			return
		}
		batch.Continue()
		return
	}
	r.limited = r.modelCalls >= r.MaxTurns
	switch {
	case r.limited:
		batch.Stop("the limit on model calls is reached")
	case r.interjection.needsStop():
		batch.Stop("the user sent a message")
	default:
		batch.Continue()
	}
}
