package reconcile

import (
	"cmp"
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
	// maxSleep bounds how late work is if the clock is set, or the machine is suspended.
	maxSleep = time.Minute
	// minCompactTokens is the size of a history from which a summary pays for itself in one wake-up.
	minCompactTokens = 40_000
)

// pass is one call of [State.Reconcile].
type pass struct {
	*State
	now time.Time
	// next is the earliest time at which a decision about the current family will change by itself.
	next time.Time
}

// family is a root session and its sub-agents, which are reconciled together.
type family struct {
	root      *session
	subAgents []*session
	plans     map[*session]plan
	// isActive means that the family waits for something outside it, so that every pass must look at it.
	isActive bool
}

func (f *family) members() []*session { return append([]*session{f.root}, f.subAgents...) }

// start is work that needs a slot.
type start struct {
	session *session
	since   time.Time
	// do starts the work, and reports false if it is too soon.
	do func() bool
}

// reached reports whether a time has come, and otherwise schedules a pass for it. The zero time never comes.
func (p *pass) reached(at time.Time) bool {
	if at.After(p.now) {
		p.next = mirror.Earliest(p.next, at)
	}
	return !at.IsZero() && !at.After(p.now)
}

// Reconcile reviews each family that has changed or is due, and returns what to do.
func (st *State) Reconcile(now time.Time) Actions {
	p := &pass{State: st, now: now}
	var starts []start
	var toReopen []*session
	for _, f := range p.dueFamilies() {
		p.next = now.Add(maxSleep)
		mine := p.review(f)
		if !f.root.isLive && p.Knows(f.root.id) && p.needsReopening(f) {
			toReopen = append(toReopen, f.root)
		}
		if f.root.reviewAt = p.next; f.isActive || len(mine) > 0 || !f.root.isLive {
			f.root.reviewAt = time.Time{}
		}
		starts = append(starts, mine...)
		st.actions.Next = mirror.Earliest(st.actions.Next, p.next)
	}

	p.next = mirror.Earliest(st.actions.Next, now.Add(maxSleep))
	p.fillSlots(starts)
	p.reopenOne(toReopen)
	for _, s := range st.sessions {
		p.reached(s.reviewAt)
	}
	actions := st.actions
	actions.Next, st.actions = p.next, Actions{}
	return actions
}

func (p *pass) dueFamilies() (due []*family) {
	byRoot := map[*session]*family{}
	for _, s := range p.sessions {
		root := p.root(s)
		// A review that is further off than any can be means that the clock has been set back.
		if wait := root.reviewAt.Sub(p.now); wait > 0 && wait <= maxSleep || p.isScanning && !root.isLive {
			continue
		}
		if byRoot[root] == nil {
			byRoot[root] = &family{root: root, plans: map[*session]plan{}}
			due = append(due, byRoot[root])
		}
		if s != root {
			byRoot[root].subAgents = append(byRoot[root].subAgents, s)
		}
	}
	slices.SortFunc(due, func(a, b *family) int { return cmp.Compare(a.root.id, b.root.id) })
	return due
}

// review makes every decision about a family, and returns the work that is ready to start.
func (p *pass) review(f *family) (starts []start) {
	slices.SortFunc(f.subAgents, func(a, b *session) int { return cmp.Compare(a.id, b.id) })
	for _, s := range f.members() {
		p.expire(s)
	}
	p.settleStoredSubAgents(f)
	for _, s := range f.members() {
		f.plans[s] = p.plan(s, p.now)
		for _, h := range f.plans[s].holds {
			p.reached(h.retryAt)
		}
		for _, w := range s.mirror.Work {
			if w.Setback != nil && w.State != mirror.Parked {
				p.watchGateway(f, w.Setback.At)
			}
		}
	}
	if reminders := p.remindersOf(f.root); len(reminders) > 0 {
		p.reached(reminders[0].Due.Add(gracePeriod))
	}
	p.reached(f.root.wordAt().Add(p.policy.Presence))

	for _, s := range f.members() {
		if s.needsReload {
			p.request(s, Request{Verb: Reload})
		} else if next, isReady := p.nextStart(f, s); isReady {
			starts = append(starts, next)
		}
	}
	if f.root.parent == "" {
		p.publish(f)
		p.announce(f)
		p.rest(f)
	}
	if !f.root.isLive && len(f.subAgents) == 0 && !p.needsReopening(f) {
		p.setAside(f.root)
	}
	return starts
}

// expire ends the work that time or an archiving has ended.
func (p *pass) expire(s *session) {
	m := s.mirror
	if p.isArchived(s) && len(m.Work)+len(s.record.LostJobs) > 0 {
		s.mark(mirror.Cancelled, m.Work...)
		m.Marks, s.record.LostJobs = s.record.Marks, nil
		m.ApplyMarks()
		p.save(s)
	}
	m.Expire(p.now)
	if s.isGuest { // No word from a guest is expected after a day.
		isExpired := func(w *mirror.Work) bool { return w.State == mirror.Parked && s.record.Marks[w.ID] == "" }
		for i := slices.IndexFunc(m.Work, isExpired); i >= 0; i = slices.IndexFunc(m.Work, isExpired) {
			m.Fail(mirror.Failure{Message: "the guest's message could not be answered within 24 hours"}, m.Work[i])
		}
	}
	p.recordOutcomes(s, p.now)
}

// nextStart decides how a session's work goes on. It returns the work that may start once there is a slot for it.
func (p *pass) nextStart(f *family, s *session) (next start, isReady bool) {
	m, ready := s.mirror, f.plans[s].ready
	switch {
	case s.isWaiting:
		return p.endWait(f, s)
	case s.parent != "" && s.isLive, !f.root.isLive, m.Turn.Open, p.isArchived(s):
		return start{}, false // DSH drives a live sub-agent, and tells its parent if it ends.
	case s == f.root && p.reportLosses(f), len(ready) == 0, s.parent != "" && p.isScanning:
		return start{}, false
	}

	w := ready[0]
	request, isDSHs := Request{Verb: Send, Messages: []string{w.ID}}, m.IsInInbox(w.ID)
	switch {
	case s.parent != "":
		request = Request{Verb: PromptSubAgent, Note: resumeNote(ready...)}
		for _, w := range ready {
			if w.State == mirror.Queued && !m.IsInInbox(w.ID) {
				request.Messages = append(request.Messages, w.ID)
			}
		}
	case !slices.Contains(m.Work, w):
		request = Request{Verb: FireReminders}
	case m.IsDrivable(w):
		if request, isDSHs = (Request{Verb: ResumeGoal}), w.State == mirror.Armed; w.Counted {
			request.Note = resumeNote(w)
		}
	case w.State == mirror.Interrupted:
		request = Request{Verb: Prompt, Note: resumeNote(w)}
		request.Note.Resumes = []string{w.ID}
	}
	if isDSHs && !p.reached(s.changedAt.Add(gracePeriod)) {
		return start{}, false
	}
	if w.IsPersons() {
		p.request(s, request)
		return start{}, false
	}
	return start{s, w.Since, func() bool { return p.request(s, request) }}, true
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
	for _, s := range p.sessions {
		if len(starts) > 0 {
			p.reached(s.slotUntil)
		}
	}
}
