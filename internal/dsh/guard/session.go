package guard

import (
	"errors"
	"slices"
	"time"

	"github.com/subgate/subgate/internal/dsh/hold"
	"github.com/subgate/subgate/internal/dsh/notify"
	"github.com/subgate/subgate/internal/dsh/policy"
)

// session is a live session, or a stored one that has work. No count or hold rests on it alone:
// a new guard folds the log from its start.
type session struct {
	id string
	// parent is set for a sub-agent.
	parent string
	isLive bool
	log    hold.Log
	// seen is the number of events in the log.
	seen int
	// isGuest is nil until DSH has been asked.
	isGuest *bool

	// judgedAt has the time at which each call of the open turn was handed to DSH.
	judgedAt map[string]time.Time
	// ranUnattended means that the gateway was last told that no human waits for this sub-agent.
	ranUnattended bool
	// waiter is set while the open turn waits. It gets true to go on, and false to give way.
	waiter chan bool

	// plan is the last decision, and isStale means that an event has come since.
	plan    hold.Plan
	isStale bool
	// placeUntil is when the session gives up its place among those whose work has just started.
	placeUntil time.Time
	// isAsking means that a request to DSH about the session is open. After one that failed, the
	// next waits until askAfter.
	isAsking  bool
	askErrors int
	askAfter  time.Time
	// compactedAfter is the answer after which the session was last compacted.
	compactedAfter time.Time
	isCompacting   bool
	told           told
}

func (s *session) name() notify.Session { return notify.Session{ID: s.id, Title: s.log.Title} }

func (s *session) position() Position { return Position{s.id, s.seen} }

// pauseUnlessMoved keeps a request that DSH neither did nor logged a reason against from being repeated at once.
func (s *session) pauseUnlessMoved(from Position) {
	if s.seen == from.Seen {
		s.askAfter = time.Now().Add(pollInterval)
	}
}

// Follow folds a live session's new events. A digest from the start replaces what is known of the session.
func (g *Guard) Follow(digest Digest) {
	g.mu.Lock()
	defer g.mu.Unlock()
	s := g.sessions[digest.Session]
	switch {
	case digest.Seen == 0:
		s = g.openLocked(digest)
		if s.isLive = true; s.parent == "" {
			g.tellIfLateLocked(s, time.Now())
			g.tellOfNewLossLocked(s, time.Now())
		}
	case s != nil && s.isLive && digest.Seen <= s.seen: // What came while the guard started may come twice.
		for _, e := range digest.Events[min(s.seen-digest.Seen, len(digest.Events)):] {
			g.addLocked(s, e)
		}
	default:
		return
	}
	if s.parent == "" && g.stage != unclaimed {
		g.record.setJobs(s.id, s.log.Jobs)
	}
	g.touchLocked(s)
}

// openLocked starts a session afresh from its whole log.
func (g *Guard) openLocked(digest Digest) *session {
	s := &session{id: digest.Session, parent: digest.Parent, seen: len(digest.Events), judgedAt: map[string]time.Time{}}
	s.log.SubAgent = s.parent != ""
	for _, e := range digest.Events {
		s.log.Add(g.policy.Policy, e)
	}
	if digest.Unreadable != "" {
		s.log.Tally.Unreadable = errors.New(digest.Unreadable)
	}
	if before := g.sessions[s.id]; before != nil {
		s.placeUntil, s.told = before.placeUntil, before.told
	}
	g.sessions[s.id] = s
	return s
}

// addLocked folds an event as it happens.
func (g *Guard) addLocked(s *session, e hold.Event) {
	if e.Type == policy.UserMessage && g.policy.EndsStreak(e.Sender) && s.parent == "" {
		g.tellOfStreaksEndLocked(s)
	}
	s.log.Add(g.policy.Policy, e)
	s.seen++
	if s.askErrors == 0 {
		s.askAfter = time.Time{} // The session has moved, so a request to DSH would be no repeat.
	}
	if e.Type == hold.TurnEnd {
		clear(s.judgedAt)
		s.placeUntil = time.Time{}
		g.tellOfTurnLocked(s)
		g.announceTurnEndLocked()
	}
}

// Forget drops a session that DSH has closed. Any work of its waits until it is opened, or DSH starts.
func (g *Guard) Forget(id string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	s := g.sessions[id]
	if s == nil {
		return
	}
	s.isLive, g.closedAt = false, time.Now()
	if s.parent == "" {
		g.publishLocked(s, time.Now())
	}
	delete(g.sessions, id)
	g.announceTurnEndLocked()
	g.touchAllLocked()
}

// SetReminders gives the guard the reminders of a DSH that keeps them in a store of their own.
func (g *Guard) SetReminders(all []StoredReminder) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.reminders = map[string][]StoredReminder{}
	for _, r := range all {
		g.reminders[r.Session] = append(g.reminders[r.Session], r)
	}
	g.touchAllLocked()
}

// remindersLocked returns a session's reminders that are still to fire, the next one first.
func (g *Guard) remindersLocked(s *session) (reminders []hold.Reminder) {
	if g.reminders == nil {
		reminders = slices.Clone(s.log.Reminders)
	}
	for _, r := range g.reminders[s.id] {
		if r.Status == "active" {
			reminders = append(reminders, r.Reminder)
		}
	}
	slices.SortStableFunc(reminders, func(a, b hold.Reminder) int { return a.Due.Compare(b.Due) })
	return reminders
}

// sessionLocked returns a session, or an unreadable one in place of one that DSH has said nothing of.
func (g *Guard) sessionLocked(id string) *session {
	if s := g.sessions[id]; s != nil {
		return s
	}
	s := &session{id: id, judgedAt: map[string]time.Time{}}
	s.log.Tally.Unreadable = errors.New("DSH has not told of the session")
	return s
}

// lineageLocked returns a session's root, and the root's own sub-agent from which the session
// descends. Either is the session itself if there is no such other.
func (g *Guard) lineageLocked(s *session) (root, branch *session) {
	root, branch = s, s
	for range len(g.sessions) {
		parent := g.sessions[root.parent]
		if parent == nil {
			break
		}
		root, branch = parent, root
	}
	return root, branch
}

func (g *Guard) rootLocked(s *session) *session {
	root, _ := g.lineageLocked(s)
	return root
}

// autoTurnsLocked counts the unattended turns of a root session and its sub-agents.
func (g *Guard) autoTurnsLocked(root *session) int {
	return root.log.AutoTurns + g.record.subAgentTurns(root.id, root.log.AttendedAt)
}

func (g *Guard) situationLocked(s *session, now time.Time) hold.Situation {
	root := g.rootLocked(s)
	return hold.Situation{
		Now:       now,
		Policy:    g.policy.Policy,
		Gateway:   g.gatewayOfLocked(s).Gateway,
		FirstRun:  g.record.FirstRun,
		AutoTurns: g.autoTurnsLocked(root),
		Waiting:   s.waiter != nil,
		CutJobs:   g.record.CutJobs[s.id],
		Withdrawn: func(source string, sender policy.Sender) bool { return g.isWithdrawnLocked(s, source, sender) },
	}
}

// isWithdrawnLocked reports whether the reminder or the sub-agent that a message came from has made it needless.
func (g *Guard) isWithdrawnLocked(s *session, source string, sender policy.Sender) bool {
	if sender == policy.Scheduler && g.reminders != nil {
		// One that opens a new session each time belongs to none.
		return !slices.ContainsFunc(slices.Concat(g.reminders[s.id], g.reminders[""]), func(r StoredReminder) bool { return r.ID == source && r.Status != "paused" })
	}
	// As DSH stops, it tells a parent that its sub-agent has ended. That one is about to go on.
	return sender.Agent != "" && s.log.WasReopened && (g.stage == scanning || g.sessions[source] != nil)
}
