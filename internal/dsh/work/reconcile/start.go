package reconcile

import (
	"slices"
	"time"

	"github.com/subgate/subgate/internal/dsh/work/mirror"
)

const (
	// slots is how many sessions may start a wake-up or held work at once. Each keeps its slot until its
	// turn ends, but at most for slotTime, so that long turns don't shut the others out.
	slots    = 4
	slotTime = time.Minute
	// gracePeriod is how long DSH gets to start a queued message, a goal's round or a reminder by itself.
	gracePeriod = 2 * time.Second
	// subAgentGracePeriod is how long DSH gets to continue an idle sub-agent, or to close it and tell its parent.
	// It does neither if the sub-agent's turn failed while a message was still queued.
	subAgentGracePeriod = 15 * time.Second
)

// start is work that needs a slot.
type start struct {
	session *session
	since   time.Time
	// do starts the work, and reports false if it is too soon.
	do func() bool
}

// nextStart decides how a session's work resumes. It returns the work that may start once there is a slot for it.
func (p *pass) nextStart(f *family, s *session) (next start, isReady bool) {
	m, ready := s.mirror, f.plans[s].ready
	switch {
	case s.isWaiting:
		return p.endWait(f, s)
	case !f.root.isLive || m.Turn.Open || p.isArchived(s):
		return start{}, false
	case s == f.root && p.reportLosses(f), len(ready) == 0:
		return start{}, false
	case s != f.root && (p.isScanning || s.isLive && !p.reached(s.changedAt.Add(subAgentGracePeriod))):
		return start{}, false
	}
	w, request := ready[0], startRequest(s, ready)
	if mayStartByItself := m.IsInInbox(w.ID) || w.State == mirror.Armed; mayStartByItself && !p.reached(s.changedAt.Add(gracePeriod)) {
		return start{}, false
	}
	if w.IsPersons() { // A person needs no slot.
		p.request(s, request)
		return start{}, false
	}
	return start{s, w.Since, func() bool { return p.request(s, request) }}, true
}

// startRequest returns the request that starts the first of a session's ready work. A stored sub-agent gets all of it at once.
func startRequest(s *session, ready []*mirror.Work) Request {
	switch m, w := s.mirror, ready[0]; {
	case s.parent != "" && !s.isLive:
		request := Request{Verb: PromptSubAgent, Note: resumeNote(ready...)}
		for _, w := range ready {
			if w.State == mirror.Queued && !m.IsInInbox(w.ID) {
				request.Messages = append(request.Messages, w.ID)
			}
		}
		return request
	case !slices.Contains(m.Work, w): // It stands for an overdue reminder.
		return Request{Verb: FireReminders}
	case m.IsDrivable(w) && w.Counted: // Its last round was cut short.
		return Request{Verb: ResumeGoal, Note: resumeNote(w)}
	case m.IsDrivable(w):
		return Request{Verb: ResumeGoal}
	case w.State == mirror.Interrupted:
		// Work that was cut short in one turn is finished in one turn.
		together := slices.DeleteFunc(slices.Clone(ready), func(other *mirror.Work) bool { return !other.TurnAt.Equal(w.TurnAt) || m.IsDrivable(other) })
		note := resumeNote(together...)
		for _, w := range together {
			note.Resumes = append(note.Resumes, w.ID)
		}
		return Request{Verb: Prompt, Note: note}
	default:
		return Request{Verb: Send, Messages: []string{w.ID}}
	}
}

// endWait lets a waiting turn continue if its hold has ended, or ends it if it is in the way.
func (p *pass) endWait(f *family, s *session) (next start, isReady bool) {
	lead := s.mirror.Lead()
	release := func() bool {
		s.isWaiting = false
		return true
	}
	isFree := slices.Contains(f.plans[s].ready, lead) || lead == nil && s.parent != ""
	switch {
	case (s == f.root || !isFree && p.blocksRoot(s)) && p.mustYield(f, s):
		p.request(f.root, Request{Verb: Yield})
	case isFree && (lead == nil || !p.turnDemand(s, p.now).Unattended):
		release()
		f.isActive = true
	case isFree:
		return start{s, lead.Since, release}, true
	}
	return start{}, false
}

// blocksRoot reports whether the root session's turn waits in the tool call that started a sub-agent.
func (st *State) blocksRoot(s *session) bool {
	root, branch := st.lineage(s)
	calls := root.mirror.Turn.Calls
	return root != s && !branch.mirror.Background && len(calls) > 0 && !branch.mirror.DelegatedAt.Before(calls[0].Since)
}

// mustYield reports whether the root session's turn must end, given that it waits in the session s.
func (p *pass) mustYield(f *family, s *session) bool {
	m, pl := f.root.mirror, f.plans[f.root]
	lead := m.Lead()
	h := pl.holdOn(lead)
	switch {
	case lead == nil || lead.State == mirror.Parked || p.isWithdrawn(f.root, lead):
		return true
	case s != f.root && p.demand(f.root, true, p.now).Unattended:
		return false // A queued message whose writer has left would only be held too, and the sub-agents' work would be lost.
	case m.WaitingPerson() != nil:
		// Mail that has a receipt is first given the chance to finish, now that a person is present.
		return !lead.Receipt || lead.IsPersons() || s != f.root || h != nil && (h.retryAt.IsZero() || h.retryAt.Sub(p.now) > recoveryDelay)
	case lead.Receipt || s != f.root || s.headless != nil || slices.Contains(pl.ready, lead):
		return false // To end the turn would lose the work.
	}
	isOtherReady := slices.ContainsFunc(pl.ready, func(w *mirror.Work) bool { return !w.IsInTurn() && w.Cause != mirror.CauseGoal })
	// A person's turn stays open if it can, so that they can stop it.
	return isOtherReady || !lead.IsPersons() && h != nil && h.isLong(p.now)
}

func (st *State) freeSlots(now time.Time) int {
	free := slots
	for _, s := range st.sessions {
		if s.slotUntil.After(now) {
			free--
		}
	}
	return free
}

// fillSlots starts the oldest work for which there are slots.
func (p *pass) fillSlots(starts []start) {
	slices.SortStableFunc(starts, func(a, b start) int { return a.since.Compare(b.since) })
	free := p.freeSlots(p.now)
	for _, next := range starts {
		s := next.session
		if hasSlot := s.slotUntil.After(p.now); (hasSlot || free > 0) && next.do() && !hasSlot {
			s.slotUntil = p.now.Add(slotTime)
			free--
		}
	}
}
