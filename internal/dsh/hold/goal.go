package hold

import (
	"fmt"
	"slices"
	"time"
)

// DSH's phase of a goal that may have further rounds, and its code for one that has had them all.
const (
	phaseActive    = "active"
	codeRoundLimit = "round-limit"
)

// Goal is a session's goal. The zero value is none.
type Goal struct {
	Objective string `json:"objective"`
	Phase     string `json:"phase"`
	Rounds    int    `json:"rounds"`
	MaxRounds int    `json:"maxRounds"`
	// Blocked is the code of the reason for which the goal is blocked.
	Blocked string `json:"blocked,omitzero"`
}

// drive is what DSH doesn't log about a goal.
type drive struct {
	// wanted means that the goal was started in this session, and has not been stopped on purpose since.
	wanted bool
	// halted means that it was paused, cleared or stopped, so not even its last round is to be finished.
	halted bool
	// armed means that DSH starts the next round by itself. A failure or a restart ends that.
	armed bool
	// stoppedAt is when the rounds stopped making progress, and disarmedAt when armed last became false.
	stoppedAt, disarmedAt time.Time
}

func (l *Log) changeGoal(e Event, at time.Time) {
	l.Tally.Add(e.Event)
	l.Goal = e.Goal
	switch e.Operation {
	case "create":
		l.drive = drive{wanted: true, armed: true}
	case "resume":
		l.stopGoal() // The next round takes the place of one that was cut.
		l.drive.wanted, l.drive.armed, l.drive.halted = true, true, false
		if l.Loss != nil && slices.ContainsFunc(l.Loss.Work, func(w Work) bool { return w.Cause == CauseGoal }) {
			l.Loss = nil
		}
	case "pause", "clear":
		l.stopGoal()
		l.drive.stoppedAt = time.Time{}
	case "block":
		if e.Goal.Blocked == codeRoundLimit {
			l.runOutOfRounds(at)
		}
	}
}

func (l *Log) stopGoal() {
	l.drive.wanted, l.drive.armed, l.drive.halted = false, false, true
	l.unfinished = slices.DeleteFunc(l.unfinished, func(w Work) bool { return w.Cause == CauseGoal })
}

func (l *Log) disarm(at time.Time) {
	if l.drive.armed {
		l.drive.armed, l.drive.stoppedAt, l.drive.disarmedAt = false, earliest(l.drive.stoppedAt, at), at
	}
}

// GoalRuns reports whether the goal is to have further rounds with no word from a human.
func (l *Log) GoalRuns(firstRun time.Time) bool {
	return l.goalIsWanted() && (l.drive.armed || !l.drive.disarmedAt.Before(firstRun))
}

func (l *Log) goalIsWanted() bool { return l.Goal.Phase == phaseActive && l.drive.wanted }

// goalIsOwed reports whether the goal waits for us to resume it.
func (l *Log) goalIsOwed() bool {
	return l.goalIsWanted() && !l.drive.armed && l.Goal.Rounds < l.Goal.MaxRounds
}

// checkRounds notes a goal that has no round left to resume, which DSH would leave active for ever.
func (l *Log) checkRounds(at time.Time) {
	isCut := slices.ContainsFunc(l.unfinished, func(w Work) bool { return w.Cause == CauseGoal })
	if l.goalIsWanted() && !l.drive.armed && l.Goal.Rounds >= l.Goal.MaxRounds && !isCut {
		l.runOutOfRounds(at)
	}
}

func (l *Log) runOutOfRounds(at time.Time) {
	failure := Failure{Code: codeRoundLimit, Message: fmt.Sprintf("the goal has had all of its %d rounds", l.Goal.MaxRounds)}
	l.Loss, l.drive.wanted = &Loss{failure, at, []Work{l.goalWork(at)}}, false
}

// HasCutRound reports whether the model was at work on a round of the goal when that was cut short.
func (l *Log) HasCutRound() bool {
	return slices.ContainsFunc(l.unfinished, func(w Work) bool { return w.Cause == CauseGoal && w.counted })
}

func (l *Log) goalWork(at time.Time) Work {
	return Work{Kind: Undriven, Cause: CauseGoal, Text: l.Goal.Objective, Since: earliest(l.drive.stoppedAt, at), touched: at}
}
