package guard

import (
	"slices"
	"time"

	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/dsh/hold"
	"github.com/subgate/subgate/internal/dsh/policy"
)

// publishLocked puts a root session on the agenda.
func (g *Guard) publishLocked(root *session, now time.Time) {
	entry := agenda.Session{ID: root.id, Title: root.log.Title, Counts: g.countsLocked(root, g.policy.Standing(&root.log.Tally, now))}
	entry.Reminders = listed(g.remindersLocked(root))

	holds := g.holdsLocked(root)
	if len(holds) > 0 {
		h := holds[0]
		entry.Hold = &agenda.Hold{Reason: string(h.Reason), Why: h.Why, Since: h.Since(), Until: h.Until, NeedsHuman: h.NeedsHuman}
		for _, h := range holds {
			entry.Hold.Work = append(entry.Hold.Work, hold.Names(h.Work)...)
		}
	} else if loss := root.log.Loss; loss != nil && loss.At.After(g.record.FirstRun) {
		entry.Hold = &agenda.Hold{Reason: agenda.Failed, Why: loss.Why(), Work: hold.Names(loss.Work), Since: loss.At, NeedsHuman: true}
	}
	if goal := root.log.Goal; goal.Phase != "" && goal.Phase != "complete" {
		runs := root.log.GoalRuns(g.record.FirstRun)
		entry.Goal = &agenda.Goal{Text: goal.Objective, State: goal.Phase, Rounds: goal.Rounds, MaxRounds: goal.MaxRounds, Running: runs}
	}

	// A turn whose sub-agents all wait is taken to be waiting for them.
	family := slices.DeleteFunc(g.familyLocked(root), func(s *session) bool { return !s.log.Turn.Open })
	entry.Busy = root.isLive && (root.log.Turn.Open || len(family) > 0)
	entry.Waiting = entry.Busy && !slices.ContainsFunc(family, func(s *session) bool { return s.waiter == nil }) &&
		(root.waiter != nil || len(family) > 0 && (!root.log.Turn.Open || !root.log.Turn.Attended))
	for _, s := range append(family, root) {
		if asked := s.log.Questions; s.isLive && len(asked) > 0 && (entry.Question == nil || asked[0].Since.Before(entry.Question.Since)) {
			entry.Question = &agenda.Question{About: asked[0].About, Since: asked[0].Since}
		}
	}
	g.Agenda.Set(entry)
}

// publishNewSessionsLocked puts the reminders on the agenda that open a new session each time, and so belong to none.
func (g *Guard) publishNewSessionsLocked() {
	const id = "new"
	if reminders := listed(g.remindersLocked(&session{})); len(reminders) > 0 {
		g.Agenda.Set(agenda.Session{ID: id, Title: "A session for each wake-up", Reminders: reminders})
	} else if g.reminders != nil {
		g.Agenda.Delete(id)
	}
}

func listed(reminders []hold.Reminder) (entries []agenda.Reminder) {
	for _, r := range reminders {
		repeats := r.Rule
		if r.EverySeconds > 0 {
			repeats = "every " + policy.Brief(time.Duration(r.EverySeconds)*time.Second)
		}
		entries = append(entries, agenda.Reminder{ID: r.ID, Text: r.Text, Due: r.Due, Repeats: repeats})
	}
	return entries
}

func (g *Guard) countsLocked(root *session, standing policy.Standing) []agenda.Count {
	if standing.Has(policy.LogUnreadable) {
		return nil
	}
	return []agenda.Count{
		{Name: "streak", Used: standing.Streak, Limit: g.policy.MaxStreak},
		{Name: "day", Used: standing.Today, Limit: g.policy.MaxPerDay},
		{Name: "hour", Used: standing.LastHour, Limit: g.policy.MaxPerHour},
		{Name: "auto turns", Used: g.autoTurnsLocked(root), Limit: g.policy.MaxAutoTurns},
	}
}
