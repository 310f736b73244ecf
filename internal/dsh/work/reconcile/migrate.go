package reconcile

import (
	"cmp"
	"time"

	"github.com/subgate/subgate/internal/dsh/work/mirror"
)

// longOverdue is how late a reminder must have been when subgate first ran, for its session not to be reopened.
const longOverdue = 24 * time.Hour

// Legacy marks the record of a session whose log was written before this release first ran, or whose record was lost.
type Legacy struct {
	// HeldSince is when the previous release, which held only the agent's own work, first ran. It is zero if it never did.
	HeldSince time.Time `json:"heldSince,omitzero"`
}

// migrate sorts out the unfinished work of an old log, once. What the previous release was holding stays held.
// Everything else is parked, so that an upgrade runs no old work.
func (st *State) migrate(s *session, old *mirror.Mirror, now time.Time) {
	heldSince := s.record.Legacy.HeldSince
	s.record.Legacy, s.record.MigratedAt = nil, old.LastAt
	for _, w := range old.Work {
		switch {
		case !heldSince.IsZero() && w.Since.After(heldSince) && wasHeld(old, w):
		case old.SpokeAt.After(w.Since): // The owner has moved on.
			s.mark(mirror.Cancelled, w)
		default:
			s.mark(mirror.Parked, w)
		}
	}
	for _, r := range old.Reminders {
		if r.Due.Before(cmp.Or(heldSince, now).Add(-longOverdue)) {
			s.mark(mirror.Parked, r.WakeUp())
		}
	}
	for _, o := range old.TakeOutcomes() {
		if o.State == mirror.Failed && now.Sub(o.At) < failureLife {
			failure := failureOf(o)
			// The previous release alerted the owner to an agent's latest failure, for a day. The watcher knows whether it got through.
			isLatest := !heldSince.IsZero() && o.At.After(heldSince) && now.Sub(o.At) < 24*time.Hour && !old.AnsweredAt.After(o.At)
			failure.Reported = !isLatest || o.IsPersons() || o.Receipt
			s.record.Failures = append(s.record.Failures, failure)
		}
	}
}

// wasHeld reports whether the previous release was keeping work back, rather than having dropped it or given it up.
func wasHeld(old *mirror.Mirror, w *mirror.Work) bool {
	switch {
	case w.IsPersons():
		return false
	case w.Setback != nil:
		return w.Setback.IsExternal()
	case w.State == mirror.Queued:
		return !w.Sender.IsJob() || !old.IsInInbox(w.ID)
	default:
		return w.Cause == mirror.CauseGoal
	}
}
