package reconcile

import (
	"slices"
	"time"

	"github.com/subgate/subgate/internal/dsh/warm"
	"github.com/subgate/subgate/internal/dsh/work/mirror"
)

// minCompactTokens is the size of a history from which a summary pays for itself in one wake-up.
const minCompactTokens = 40_000

// rest looks after the prompt cache of a family's sleeping sessions. A session that is to be compacted is not kept warm.
func (p *pass) rest(f *family) {
	isKeptWarm := !p.compact(f) && p.policy.KeepWarm && !f.root.isGuest && !p.isArchived(f.root)
	for _, s := range f.members() {
		var sleep warm.Sleep
		if isAsleep := s.isWaiting || !s.mirror.Turn.Open; isAsleep && isKeptWarm {
			sleep.Until = p.wakesAt(s, f.plans[s])
			sleep.AwaitsJob = !s.isWaiting && (len(s.record.Jobs) > 0 || slices.ContainsFunc(f.subAgents, func(c *session) bool { return c.parent == s.id }))
		}
		put(&p.actions.Sleeps, s.id, sleep)
	}
}

// wakesAt returns the earliest known time at which a session calls the model again, or zero.
func (p *pass) wakesAt(s *session, pl plan) (at time.Time) {
	for _, h := range pl.holds {
		at = mirror.Earliest(at, h.until)
	}
	if reminders := p.remindersOf(s); len(reminders) > 0 && reminders[0].Due.After(p.now) {
		due := reminders[0].Due
		if reached := p.policy.Standing(&s.mirror.Tally, due).Reached; len(reached) > 0 {
			due = reached[0].Lifts
		}
		at = mirror.Earliest(at, due)
	}
	return at
}

// compact summarises a long root session that is about to sleep past the life of its cache, if the policy
// asks for that. It reports whether a compaction is still to come or under way.
func (p *pass) compact(f *family) (isPending bool) {
	s, m, reminders := f.root, f.root.mirror, p.remindersOf(f.root)
	waitsForReminder := s.isLive && !m.Turn.Open && len(m.Work) == 0 && len(reminders) > 0
	if !p.policy.CompactBeforeSleep || !waitsForReminder || m.Tokens < minCompactTokens || s.compactedAfter.Equal(m.AnsweredAt) {
		return s.request == Compact
	}
	life := p.gateway(s.isGuest).cacheLife
	if life == 0 {
		p.watchGateway(f, m.AnsweredAt)
		return true
	}
	cold, at := m.AnsweredAt.Add(life), m.AnsweredAt
	if !reminders[0].Due.After(cold) || !p.now.Before(cold) {
		return false
	}
	if m.Turn.Persons { // A person has most of the cache's life in which to write again.
		at = cold.Add(-life / 5)
	}
	if p.reached(at) && p.request(s, Request{Verb: Compact}) {
		s.compactedAfter = m.AnsweredAt
	}
	return true
}
