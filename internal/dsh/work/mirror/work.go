package mirror

import (
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/work/failcode"
)

// The causes of work, as the gateway's ledger shows them.
const (
	CauseHuman    = "human"
	CauseWakeUp   = "wake-up"
	CauseGoal     = "goal"
	CauseJob      = "job"
	CauseSubAgent = "sub-agent"
)

// Work is one piece of work: a message that DSH has accepted, or a goal.
type Work struct {
	// Message is the one that the work began with. A goal has only an ID and a text.
	Message
	State State
	Cause string
	// Since is when the work began to wait. It is zero while the work makes progress.
	Since time.Time
	// TurnAt is the start of the last turn that worked on it.
	TurnAt time.Time
	// Setback is the last failure since the work made progress, or nil.
	Setback *Setback
	// Counted means that the model has begun to answer, so that the work has been counted against its limit.
	Counted bool
	// Resent means that the message has been put in the inbox more than once.
	Resent bool
	// RanTool means that a tool has run for the work.
	RanTool bool
	// ModelCalls is the number of model calls that have been answered.
	ModelCalls int

	// discardedAt is when the message was last removed from the inbox.
	discardedAt time.Time
	// brokenAt is when one of the work's turns first ended with an error that no model call caused.
	brokenAt time.Time
	// restarts has the times in the last day at which DSH went down while the work ran.
	restarts []time.Time
}

// Setback is the latest of a series of transient failures that have the same reason.
type Setback struct {
	Failure
	// At is the time of this failure, and First is that of the first in the series.
	At, First time.Time
	// MidStep means that the model had begun on the step, so that the engine's own tools may have run.
	MidStep bool
}

// Reason returns the word under which the work is listed.
func (s *Setback) Reason() string { return failcode.Reason(s.Code) }

// IsExternal reports whether the cause lies outside the work, so that trying again costs nothing and any other work would fail too.
func (s *Setback) IsExternal() bool {
	return failcode.IsHeld(s.Code) || s.RetryAfterMs > 0 || !s.MidStep && s.Reason() != failcode.ReasonError
}

// IsInTurn reports whether the open turn is working on w.
func (w *Work) IsInTurn() bool { return w.State == Running || w.State == Stalled }

// IsPersons reports whether the work is a message from the owner or a guest.
func (w *Work) IsPersons() bool { return w.Cause == CauseHuman }

// setBack records a transient failure.
func (w *Work) setBack(failure Failure, at time.Time, midStep bool) {
	next := &Setback{Failure: failure, At: at, First: at, MidStep: midStep || failcode.Base(failure.Code) != failure.Code}
	// With the engine's own tools, one step can be a whole turn. A run that was stopped from outside,
	// or that the gateway kept, has therefore made progress although it finished no step.
	if midStep && (next.IsExternal() || strings.HasSuffix(failure.Code, failcode.KeptSuffix)) {
		w.Since, w.Setback, w.RanTool = time.Time{}, nil, true
		if reason := agentstream.HoldReason(next.Reason()); reason == agentstream.HoldPace || reason == agentstream.HoldReserve {
			w.ModelCalls = max(w.ModelCalls, agentstream.ScheduledCalls) // The log doesn't show how many calls the step made.
		}
	}
	if w.Setback != nil && w.Setback.Reason() == next.Reason() {
		next.First = w.Setback.First
	}
	w.Setback, w.Since = next, Earliest(w.Since, at)
}

// replaces reports whether w makes the other work needless: it is another occurrence of the same
// reminders, or a later report from the same sub-agent.
func (w *Work) replaces(other *Work) bool {
	isMissing := func(source string) bool { return !slices.Contains(w.Sources, source) }
	return w.Cause != CauseJob && other.Cause == w.Cause && !other.Counted && !other.IsInTurn() &&
		len(other.Sources) > 0 && !slices.ContainsFunc(other.Sources, isMissing)
}

// Earliest returns the earlier of two times, where a zero time is unknown.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
