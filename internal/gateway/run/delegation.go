package run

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
// An empty callID stands for an agent whose blocks haven't been shown, such as the one that compacts a context.
// It may be working within another's turn, which would never end if it waited.
func (r *run) delegate(callID string, decide func() bool) {
	if !r.OneCallAtATime() || callID == "" {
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
