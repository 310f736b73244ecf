package run

import "github.com/subgate/subgate/internal/gateway/engine"

// delegationQueue gives the sub-agents and searches of a run one model call at a time.
// Each is known by the ID of the tool call that began it.
type delegationQueue struct {
	// calling is the one whose model call is in progress, if any.
	calling string
	waiting []delegation
}

type delegation struct {
	callID string
	// decide lets it call the model or stops it, and reports whether it may call.
	decide func() bool
}

// delegate calls decide now or, in a run that makes one model call at a time, when it is that delegation's turn.
//
// An agent that the engine hides never waits, and nor do its searches. It may be compacting
// the context of the one whose turn it is, and we wouldn't learn when its own turn was over.
func (r *run) delegate(from engine.Origin, callID string, decide func() bool) {
	if hidden := from.Subagent != "" && from.Parent == ""; hidden || !r.OneCallAtATime() {
		decide()
		return
	}
	r.delegations.waiting = append(r.delegations.waiting, delegation{callID, decide})
	r.delegations.advance()
}

// answered notes that a delegation has asked for a tool or has ended, so that its model call is as good as over.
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
