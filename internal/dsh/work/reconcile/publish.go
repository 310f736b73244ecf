package reconcile

import (
	"slices"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/dsh/work/mirror"
)

const (
	// stuckAfter is how long ready work may wait for DSH before it is listed as held.
	stuckAfter = 10 * time.Second
	// SessionlessID is the agenda's entry for the reminders that open a new session each time.
	SessionlessID = "new"
)

// publish puts a family on the agenda.
func (p *pass) publish(f *family) {
	root := f.root
	standing := p.policy.Standing(&root.mirror.Tally, p.now)
	entry := agenda.Session{
		ID: root.id, Title: root.mirror.Title, Guest: root.isGuest, Counts: p.counts(root, standing),
		Reminders: listed(p.remindersOf(root)), Failures: root.record.recentFailures(p.now),
	}
	if !p.isArchived(root) {
		entry.Goal = p.goalEntry(f)
		if entry.Hold = p.holdEntry(f); entry.Hold == nil {
			entry.Hold = p.standstill(root, entry, standing)
		}
	}
	p.describeTurns(f, &entry)
	p.actions.Agenda = append(p.actions.Agenda, entry)
}

// quietReasons raise no alert. They come last, so that they hide no other reason.
var quietReasons = []string{string(agentstream.HoldPace), string(agentstream.HoldPaused), reasonEarlier}

// listedHolds returns the holds of a family that the owner is shown.
func (p *pass) listedHolds(f *family) (holds []*hold) {
	for _, s := range f.members() {
		for _, h := range f.plans[s].holds {
			// Work that is due while the model answers only waits for that turn.
			if h.reason != reasonIdleGoal && (!h.isDue(p.now) || !s.mirror.Turn.IsAnswering()) {
				holds = append(holds, h)
			}
		}
	}
	quietness := func(h *hold) int { return slices.Index(quietReasons, h.reason) }
	slices.SortStableFunc(holds, func(a, b *hold) int { return quietness(a) - quietness(b) })
	return holds
}

func (p *pass) holdEntry(f *family) *agenda.Hold {
	holds := p.listedHolds(f)
	if stuck := p.stuckEntry(f); stuck != nil && (len(holds) == 0 || holds[0].reason == reasonEarlier || f.root.requestError != nil) {
		return stuck
	}
	if len(holds) == 0 {
		return nil
	}
	first := holds[0]
	entry := &agenda.Hold{Reason: first.reason, Why: first.why, Until: first.until, NeedsHuman: first.needsHuman}
	var work []*mirror.Work
	for _, h := range holds {
		if work = append(work, h.work...); h.reason == first.reason {
			entry.Since = mirror.Earliest(entry.Since, h.since())
		}
	}
	isHalfDone := func(w *mirror.Work) bool {
		return w.Cause == mirror.CauseWakeUp && w.RanTool && w.State != mirror.Parked
	}
	lead := f.root.mirror.Lead()
	entry.Work = names(work...)
	entry.HalfDone = slices.ContainsFunc(work, isHalfDone) || lead != nil && isHalfDone(lead) && slices.ContainsFunc(f.subAgents, p.isBlocking)
	return entry
}

func (st *State) isBlocking(s *session) bool { return s.isWaiting && st.blocksRoot(s) }

// stuckEntry lists the work that nothing holds and that DSH hasn't started, whatever the cause.
func (p *pass) stuckEntry(f *family) *agenda.Hold {
	root := f.root
	var work []*mirror.Work
	why, hasError := "DSH has not started it", false
	for _, s := range f.members() {
		if !s.mirror.Turn.Open && (s == root || !s.isLive) {
			work = append(work, f.plans[s].ready...)
		}
		if s.requestError != nil {
			why, hasError = "DSH fails to continue it: "+clause(s.requestError.Error()), true
		}
	}
	if len(work) == 0 && (!hasError || root.isLive) {
		root.readySince, root.requestError = time.Time{}, nil
		return nil
	}
	if root.readySince = mirror.Earliest(root.readySince, p.now); !hasError && !p.reached(root.readySince.Add(stuckAfter)) {
		return nil
	}
	return &agenda.Hold{Reason: reasonStuck, Why: why, Work: names(work...), Since: root.readySince}
}

// standstill says why a session in which nothing is held won't act until the owner writes, if that is so.
func (p *pass) standstill(root *session, entry agenda.Session, standing policy.Standing) *agenda.Hold {
	m := root.mirror
	if n := len(entry.Failures); n > 0 {
		if last := entry.Failures[n-1]; !last.Reported && !m.AnsweredAt.After(last.At) && !m.SpokeAt.After(last.At) {
			return &agenda.Hold{Reason: agenda.Failed, Why: last.Why, Work: last.Work, Since: last.At, NeedsHuman: true}
		}
	}
	if standing.Has(policy.LogUnreadable) {
		return &agenda.Hold{Reason: string(policy.LogUnreadable), Why: standing.Why(), Since: p.startedAt, NeedsHuman: true}
	}
	if streak := p.policy.Streak(&m.Tally); standing.Has(policy.StreakFull) && len(entry.Reminders)+len(m.Work) == 0 {
		if since := streak[len(streak)-1]; since.After(root.record.MigratedAt) {
			return &agenda.Hold{Reason: string(policy.StreakFull), Why: standing.Why(), Since: since, NeedsHuman: true}
		}
	}
	return nil
}

func (p *pass) goalEntry(f *family) *agenda.Goal {
	m := f.root.mirror
	if m.Goal.Phase == "" || m.Goal.Phase == "complete" {
		return nil
	}
	w := m.GoalWork()
	goal := &agenda.Goal{Text: m.Goal.Objective, State: m.Goal.Phase, Rounds: m.Goal.Rounds, MaxRounds: m.Goal.MaxRounds}
	if goal.Running = w != nil && w.State != mirror.Parked; !goal.Running {
		return goal
	}
	goal.BackOffSeconds = int(m.Rounds.BackOff().Seconds())
	if h := f.plans[f.root].holdOn(w); h != nil && h.reason == reasonIdleGoal {
		goal.Due = h.until
	} else if !w.IsInTurn() {
		goal.Due = m.LastAt.Truncate(time.Minute).Add(time.Minute) // Rounded, so that each event doesn't rewrite the agenda.
	}
	return goal
}

// describeTurns says what the family's open turns are doing.
func (p *pass) describeTurns(f *family, entry *agenda.Session) {
	isWorking := false
	for _, s := range f.members() {
		turn := &s.mirror.Turn
		if !s.isLive || !turn.Open {
			continue
		}
		if entry.Turn == nil {
			demand := p.turnDemand(s, p.now)
			entry.Busy, entry.Turn = true, &agenda.Turn{Cause: demand.Cause, Attended: !demand.Unattended}
		}
		if at := turn.ProgressAt.Truncate(time.Minute); !at.Before(entry.Turn.ProgressAt) {
			if entry.Turn.ProgressAt = at; len(turn.Calls) > 0 {
				entry.Turn.Tool = turn.Calls[0].Name
			}
		}
		if asked := turn.Questions; len(asked) > 0 && (entry.Question == nil || asked[0].Since.Before(entry.Question.Since)) {
			entry.Question = &agenda.Question{About: asked[0].Name, Since: asked[0].Since}
		}
		// A turn that waits for a sub-agent is working only if that sub-agent is.
		isAwaited := func(c *session) bool { return c.parent == s.id && c.mirror.Turn.Open && !c.mirror.Background }
		if !s.isWaiting && (len(turn.Calls) == 0 || !slices.ContainsFunc(f.subAgents, isAwaited)) {
			isWorking = true
		}
	}
	entry.Waiting = entry.Busy && !isWorking
}

func (st *State) publishSessionless() {
	entry := agenda.Session{ID: SessionlessID, Title: "A session for each wake-up", Reminders: listed(st.remindersOf(st.session("")))}
	st.actions.Agenda = append(st.actions.Agenda, entry)
}

func listed(reminders []mirror.Reminder) (entries []agenda.Reminder) {
	for _, r := range reminders {
		repeats := r.Rule
		if r.EverySeconds > 0 {
			repeats = "every " + policy.Brief(time.Duration(r.EverySeconds)*time.Second)
		}
		entries = append(entries, agenda.Reminder{ID: r.ID, Text: r.Text, Due: r.Due, Repeats: repeats})
	}
	return entries
}

func (st *State) counts(root *session, standing policy.Standing) []agenda.Count {
	if standing.Has(policy.LogUnreadable) {
		return nil
	}
	return []agenda.Count{
		{Name: "streak", Used: standing.Streak, Limit: st.policy.MaxStreak},
		{Name: "day", Used: standing.Today, Limit: st.policy.MaxPerDay},
		{Name: "hour", Used: standing.LastHour, Limit: st.policy.MaxPerHour},
		{Name: "auto turns", Used: root.autoTurns(), Limit: st.policy.MaxAutoTurns},
	}
}
