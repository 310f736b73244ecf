package mirror

import (
	"slices"
	"time"
)

// State is where a piece of work stands. docs/architecture.md has the diagram.
type State string

// The states of work.
const (
	// Queued is a message that DSH has accepted and that has not reached the model. It need not be in the inbox any more.
	Queued State = "queued"
	// Discarded is a message that was removed from the inbox. A person and a DSH that is shutting down
	// log that in the same way, so only the next events show which it was.
	Discarded State = "discarded"
	// Armed is a goal whose next round DSH will start by itself.
	Armed State = "armed"
	// Running is work of the open turn.
	Running State = "running"
	// Stalled is work of the open turn whose last model call failed.
	Stalled State = "stalled"
	// Interrupted is a turn that ended before it was finished, or a goal that DSH has stopped driving although nobody paused it.
	Interrupted State = "interrupted"
	// Parked is work that is too old to resume without a word from a person.
	Parked State = "parked"

	Done      State = "done"
	Cancelled State = "cancelled"
	Failed    State = "failed"
)

// trigger is something that happens to a piece of work.
type trigger string

const (
	start     trigger = "start"     // its message enters the history, or the model begins to answer
	stall     trigger = "stall"     // a model call fails, and the failure isn't final
	interrupt trigger = "interrupt" // its turn ends early
	arm       trigger = "arm"       // a goal's round ends, or the goal is resumed
	discard   trigger = "discard"   // its message is removed from the inbox
	requeue   trigger = "requeue"   // DSH starts again, or the message is put back
	park      trigger = "park"      // it has waited for too long
	finish    trigger = "finish"    // its turn completes
	cancel    trigger = "cancel"    // it is stopped on purpose, or replaced by later work
	fail      trigger = "fail"      // it can't be tried again
)

// transitions is the only place that changes a state. A trigger that a state doesn't list has no effect on it.
var transitions = map[State]map[trigger]State{
	Queued:      {start: Running, discard: Discarded, park: Parked, cancel: Cancelled, fail: Failed},
	Discarded:   {requeue: Queued, cancel: Cancelled, fail: Failed},
	Armed:       {start: Running, interrupt: Interrupted, finish: Done, cancel: Cancelled, fail: Failed},
	Running:     {stall: Stalled, interrupt: Interrupted, arm: Armed, finish: Done, cancel: Cancelled, fail: Failed},
	Stalled:     {start: Running, interrupt: Interrupted, arm: Armed, park: Parked, finish: Done, cancel: Cancelled, fail: Failed},
	Interrupted: {start: Running, arm: Armed, park: Parked, finish: Done, cancel: Cancelled, fail: Failed},
	Parked:      {start: Running, arm: Armed, finish: Done, cancel: Cancelled, fail: Failed},
}

// Outcome is a piece of work that has reached a final state.
type Outcome struct {
	*Work
	At time.Time
}

// fire applies a trigger to pieces of work, and moves those that end to the outcomes.
func (m *Mirror) fire(t trigger, work ...*Work) {
	for _, w := range slices.Clone(work) {
		next, isAllowed := transitions[w.State][t]
		if !isAllowed {
			continue
		}
		at := m.LastAt
		if w.State == Parked && t == fail { // It has expired, which no event shows.
			at = w.Since.Add(MaxWait)
		}
		if w.State = next; transitions[next] == nil {
			m.Work = slices.DeleteFunc(m.Work, func(other *Work) bool { return other == w })
			m.outcomes = append(m.outcomes, Outcome{w, at})
		}
	}
}

// Fail ends pieces of work permanently, with the reason.
func (m *Mirror) Fail(failure Failure, work ...*Work) {
	for _, w := range work {
		w.Setback = &Setback{Failure: failure}
	}
	m.fire(fail, work...)
}

// TakeOutcomes returns the work that has ended since the last call.
func (m *Mirror) TakeOutcomes() (outcomes []Outcome) {
	outcomes, m.outcomes = m.outcomes, nil
	return outcomes
}
