package reconcile

import (
	"cmp"
	"slices"
	"time"

	"github.com/subgate/subgate/internal/dsh/work/mirror"
)

// maxSleep bounds how late work is if the clock is set, or the machine is suspended.
const maxSleep = time.Minute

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
		ready := p.review(f)
		starts = append(starts, ready...)
		switch {
		case f.root.isLive:
		case p.needsReopening(f):
			toReopen, f.isActive = append(toReopen, f.root), true
		case len(f.subAgents) == 0:
			p.setAside(f.root)
		}
		if f.root.reviewAt = p.next; f.isActive || len(ready) > 0 {
			f.root.reviewAt = time.Time{}
		}
		st.actions.Next = mirror.Earliest(st.actions.Next, p.next)
	}

	p.next = mirror.Earliest(st.actions.Next, now.Add(maxSleep))
	p.fillSlots(starts)
	p.reopenOne(toReopen)
	for _, s := range st.sessions {
		p.reached(s.reviewAt)
		p.reached(s.slotUntil)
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
			if w.State == mirror.Discarded {
				p.reached(p.now.Add(gracePeriod))
			}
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
	return starts
}

// expire ends the work that time or an archiving has ended.
func (p *pass) expire(s *session) {
	m := s.mirror
	// Neither leaves a trace in the log, so both are recorded.
	cancelled := m.Deleted(p.now)
	if p.isArchived(s) {
		cancelled, s.record.LostJobs = m.Work, nil
	}
	if len(cancelled) > 0 {
		s.mark(mirror.Cancelled, cancelled...)
		m.Marks = s.record.Marks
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
