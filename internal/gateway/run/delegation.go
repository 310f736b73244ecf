package run

import "github.com/subgate/subgate/internal/gateway/engine"

// delegationQueue lets the sub-agents and searches of a run make one model call at a
// time. Each is identified by the ID of the tool call that started it.
type delegationQueue struct {
	// calling identifies the delegation whose model call is in progress, if there is one.
	calling string
	waiting []delegation
}

type delegation struct {
	callID string
	// decide either lets the delegation call the model or stops it, and reports whether it may call.
	decide func() bool
}

// delegate calls decide now or, in a run that makes one model call at a time, when that delegation's turn comes.
//
// An agent that the engine hides never waits, and neither do its searches. It may be compacting the context of
// the delegation whose turn it is, and we would not learn when its own turn had ended.
func (r *run) delegate(from engine.Origin, callID string, decide func() bool) {
	if hidden := from.Subagent != "" && from.Parent == ""; hidden || !r.OneCallAtATime() {
		decide()
		return
	}
	r.delegations.waiting = append(r.delegations.waiting, delegation{callID, decide})
	r.delegations.advance()
}

// answered records that a delegation has requested a tool or has ended, which means that its model call is nearly over.
func (q *delegationQueue) answered(callID string) {
	if q.calling == callID {
		q.calling = ""
		q.advance()
	}
}

func (q *delegationQueue) advance() {
	for q.calling == "" && len(q.waiting) > 0 {
		next := q.waiting[0]
		if q.waiting = q.waiting[1:]; next.decide() {
			q.calling = next.callID
		}
	}
}
