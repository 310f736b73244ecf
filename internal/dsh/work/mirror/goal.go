package mirror

import (
	"fmt"
	"time"
)

const (
	// phaseActive is DSH's phase of a goal that may have further rounds.
	phaseActive = "active"
	// CodeRoundLimit is DSH's code for a goal that has had all of its rounds.
	CodeRoundLimit = "round-limit"

	// After maxIdleRounds, the next round waits for firstIdleWait, and each later one twice as long, up to maxIdleWait.
	maxIdleRounds = 3
	firstIdleWait = time.Minute
	maxIdleWait   = time.Hour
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

// Rounds says whether a goal's latest rounds achieved anything.
type Rounds struct {
	// Idle counts the rounds in a row that called no tool, or repeated the calls and results of the round before. News resets it.
	Idle int
	// EndedAt is when the last round ended. It is zero once the goal has been resumed.
	EndedAt time.Time

	fingerprint uint32
}

// BackOff returns how long after the last round the next may start.
func (r Rounds) BackOff() time.Duration {
	if r.Idle < maxIdleRounds {
		return 0
	}
	return min(firstIdleWait<<min(r.Idle-maxIdleRounds, 10), maxIdleWait)
}

// GoalWork returns the work of a goal that is to have further rounds, or nil.
func (m *Mirror) GoalWork() *Work {
	return first(m.where(func(w *Work) bool { return w.Cause == CauseGoal }))
}

// IsDrivable reports whether w is a goal that DSH can give another round. The last round of a goal is finished like any other turn.
func (m *Mirror) IsDrivable(w *Work) bool {
	return w.Cause == CauseGoal && m.Goal.Rounds < m.Goal.MaxRounds && (m.Goal.Phase == phaseActive || m.isBlockedByAccident())
}

// isBlockedByAccident reports whether DSH blocked the goal only because it could not start a round.
func (m *Mirror) isBlockedByAccident() bool {
	return m.Goal.Blocked == "prompt-rejected" || m.Goal.Blocked == "queue-failed"
}

func (m *Mirror) changeGoal(e Event) {
	m.Tally.Add(e.Event)
	m.Goal = e.Goal
	w := m.GoalWork()
	switch {
	case e.Operation == "create":
		if m.Rounds = (Rounds{}); w != nil {
			m.fire(cancel, w)
		}
		m.armGoal()
	case e.Operation == "resume":
		m.Rounds.EndedAt = time.Time{}
		m.armGoal()
		m.GoalWork().ID = m.goalID() // A mark is about one interruption, and not about the goal for ever.
	case w == nil:
	case e.Operation == "edit":
		w.Text = e.Goal.Objective
	case e.Operation == "pause", e.Operation == "clear":
		m.fire(cancel, w)
	case e.Goal.Blocked == CodeRoundLimit:
		m.failForRounds(w)
	case m.isBlockedByAccident():
		m.breakOff(failureRefused, []*Work{w})
		m.interruptGoal()
	case !w.IsInTurn(): // The goal is complete or blocked. A round that says so itself is finished first.
		m.fire(finish, w)
	}
}

func (m *Mirror) goalID() string { return fmt.Sprint("goal-", m.LastAt.UnixMilli()) }

// armGoal notes that DSH drives the goal.
func (m *Mirror) armGoal() {
	switch w := m.GoalWork(); {
	case w == nil:
		m.Work = append(m.Work, &Work{Message: Message{ID: m.goalID(), Text: m.Goal.Objective}, State: Armed, Cause: CauseGoal, Since: m.LastAt})
	case !w.IsInTurn():
		m.fire(arm, w)
		w.Counted = false
	}
}

// interruptGoal notes that DSH has stopped driving the goal, as it does after any turn that doesn't complete.
func (m *Mirror) interruptGoal() {
	for _, w := range m.inState(Armed) {
		w.Since = Earliest(w.Since, m.LastAt)
		m.fire(interrupt, w)
	}
}

// endRound notes the end of a round that needs no finishing. One that only ran out of model calls is not complete.
func (m *Mirror) endRound(w *Work, isComplete bool) {
	if fingerprint := m.Turn.fingerprint; isComplete && (fingerprint == 0 || fingerprint == m.Rounds.fingerprint) {
		m.Rounds.Idle++
	} else {
		m.Rounds.Idle = 0
	}
	m.Rounds.EndedAt, m.Rounds.fingerprint = m.LastAt, m.Turn.fingerprint
	w.Counted, w.RanTool, w.Setback, w.brokenAt = false, false, nil, time.Time{}
	if m.fire(arm, w); m.Goal.Rounds >= m.Goal.MaxRounds {
		m.failForRounds(w)
	}
}

func (m *Mirror) failForRounds(w *Work) {
	m.Fail(Failure{Code: CodeRoundLimit, Message: fmt.Sprintf("the goal has had all of its %d rounds", m.Goal.MaxRounds)}, w)
}
