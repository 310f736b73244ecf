package hold

import (
	"slices"
	"time"
)

// Admission is the decision on the messages that a step has taken from the inbox.
type Admission struct {
	// Refused means that the turn ends here, with no model call. Its work is then owed.
	Refused bool `json:"refused,omitzero"`
	// Notes has the messages of a refused step that go back to the inbox, for the next step.
	Notes []string `json:"notes,omitzero"`
	// Withheld has the wake-ups that are taken out of a step that goes on.
	Withheld []string `json:"withheld,omitzero"`
}

// Admit decides on the step that is about to start in a root session. hasRoom says whether one more
// wake-up may start now; they come in crowds, after a restart or on the hour.
func (l *Log) Admit(s Situation, hasRoom bool) (a Admission) {
	t, opening := l.Turn, l.opening()
	passes := func(w Work) bool {
		h, isHeld := l.obstacle(w, s)
		if t.Attended {
			h, isHeld = l.limitOn(w, s)
		}
		return (!isHeld || h.Trying) && !s.withdraws(w)
	}
	for _, m := range t.claimed {
		if w := l.findUndelivered(m.ID); m.Sender.IsScheduler() && (w == nil || !passes(*w)) {
			a.Withheld = append(a.Withheld, m.ID)
		}
	}
	if t.Attended || t.Stepped {
		return a
	}

	// The last message opened the turn, and the others only came along.
	if n := len(opening); n > 0 && len(a.Withheld) == 0 && passes(opening[n-1]) {
		opener := opening[n-1]
		if opener.Cause != CauseWakeUp || opener.resent || hasRoom && !l.owesOlder(opener, s) {
			return a
		}
	}
	a = Admission{Refused: true}
	for _, m := range t.claimed {
		isWork := slices.ContainsFunc(opening, func(w Work) bool { return w.ID == m.ID })
		if !isWork && !m.isGoalRound() && !m.Sender.IsScheduler() {
			a.Notes = append(a.Notes, m.ID)
		}
	}
	return a
}

// owesOlder reports whether a turn or a message that has waited longer than w could go on now.
func (l *Log) owesOlder(w Work, s Situation) bool {
	return slices.ContainsFunc(new(Plan).judge(l, s, l.owed(s)), func(other Work) bool {
		return other.Kind == Unfinished || other.Kind == Undelivered && other.Since.Before(w.Since)
	})
}

// OpensWithWakeUp reports whether the step that is about to start is the first of a wake-up.
func (l *Log) OpensWithWakeUp() bool { return !l.Turn.Stepped && l.Turn.Cause() == CauseWakeUp }

// Response is what an unattended turn does about a failed model call.
type Response string

// The responses to a failure.
const (
	// Pass leaves it to DSH, which may retry or compact.
	Pass Response = "pass"
	// End ends the turn. Its work is then owed, or lost.
	End Response = "end"
	// Retry repeats the model call after a wait. That adds nothing to the history and costs no goal
	// round, so it suits a cause whose end is found by trying. A sub-agent always waits, since its
	// parent would take the end of its turn for the end of its task.
	Retry Response = "retry"
)

// Respond decides on the failure that was the last event.
func (l *Log) Respond() Response {
	switch t := l.trouble; {
	case t == nil || t.reason() == "" || len(l.Turn.work) == 0:
		return Pass
	case t.isFinal(), t.isLong() && !l.SubAgent:
		return End
	default:
		return Retry
	}
}

// IsHeldByGateway reports whether the failure that was the last event is one of the gateway's holds.
func (l *Log) IsHeldByGateway() bool { return l.trouble != nil && l.trouble.isHeld() }

// Warning returns what the model must be told before the model call that failed is repeated, if anything.
// The engine's own tools run within one step, and a step that fails leaves nothing in DSH's history.
func (l *Log) Warning() *Note {
	if l.trouble == nil || !l.trouble.wasMidStep {
		return nil
	}
	return GoOn(l.Turn.work)
}

// IsCalledOff reports whether the open turn is no longer wanted: its goal has been paused or cleared
// since, or its reminder was deleted before the model began on it.
func (l *Log) IsCalledOff(s Situation) bool {
	isWanted := func(w Work) bool { return w.Cause != CauseWakeUp || !s.withdraws(w) }
	return l.Turn.Cause() == CauseGoal && l.drive.halted || l.Turn.Cause() == CauseWakeUp && l.Turn.Stepped && !slices.ContainsFunc(l.Turn.work, isWanted)
}

// minCompactTokens is the size of a history from which a summary pays for itself in one wake-up.
const minCompactTokens = 40_000

// MayCompact reports whether an idle session is long, and the policy asks to compact such a one.
func (l *Log) MayCompact(s Situation) bool {
	return s.Policy.CompactBeforeSleep && !l.SubAgent && !l.Turn.Open && l.tokens >= minCompactTokens && !l.GoalRuns(s.FirstRun) && l.trouble == nil
}

// CompactAt returns when to compact a session that next wakes at the given time, or zero for never.
// After a human's turn it leaves them most of the cache's life to go on in.
func (l *Log) CompactAt(s Situation, wakes time.Time) time.Time {
	cold := l.AnsweredAt.Add(s.Gateway.CacheLife)
	switch {
	case !l.MayCompact(s) || !wakes.After(cold) || !s.Now.Before(cold):
		return time.Time{}
	case l.Turn.Attended:
		return cold.Add(-s.Gateway.CacheLife / 5)
	default:
		return l.AnsweredAt
	}
}
