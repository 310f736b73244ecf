package agentstream

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

const (
	// ScheduledCalls is how many model calls of a scheduled turn belong to [ClassScheduled].
	ScheduledCalls = 20
	// RecentFor is how long after the owner's last word an unattended turn belongs to [ClassRecent].
	RecentFor = 2 * time.Hour
)

// Class decides which limits apply to a model call. A run's class can change from one call to the next.
type Class string

// The classes.
const (
	ClassAttended  Class = "attended"  // the owner is waiting for the answer
	ClassGuest     Class = "guest"     // a guest is waiting for the answer
	ClassScheduled Class = "scheduled" // the first calls of work that is due at a set time
	ClassRecent    Class = "recent"    // the owner's turn, shortly after they have left
	ClassPaced     Class = "paced"     // all other unattended work
)

// Class returns the class of the request's next model call.
func (r *Request) Class(now time.Time) Class {
	switch {
	case !r.Unattended && r.Guest:
		return ClassGuest
	case !r.Unattended:
		return ClassAttended
	case r.Scheduled && r.ModelCalls < ScheduledCalls:
		return ClassScheduled
	case now.Sub(r.LastWordAt).Abs() < RecentFor: // A clock that was set back must not make a turn recent for days.
		return ClassRecent
	default:
		return ClassPaced
	}
}

// HoldReason says why the gateway lets a run make no more model calls for now.
type HoldReason string

// The reasons for a hold.
const (
	HoldReserve    HoldReason = "reserve"     // the rest of the plan is kept for people, or for scheduled work
	HoldPace       HoldReason = "pace"        // the week is being spent faster than it passes
	HoldBudget     HoldReason = "budget"      // the day's budget is spent
	HoldExtraUsage HoldReason = "extra_usage" // the call would be billed on top of the plan
	HoldPaused     HoldReason = "paused"      // the owner has paused the agent
)

// Hold is a reason for which some runs may not call the model now. [Hold.Covers] says which.
type Hold struct {
	Reason HoldReason `json:"reason"`
	// Classes lists the classes of run that are held.
	Classes []Class `json:"classes"`
	// Model is the one model, or family of models, that is held. It is empty if all are.
	Model string `json:"model,omitzero"`
	// Window names the plan's window that causes the hold, if one does.
	Window string `json:"window,omitzero"`
	// ConversationID names the one guest conversation that is held. It is empty if the hold is not about one guest.
	ConversationID string `json:"conversationId,omitzero"`
	// Since is when a pause began. The pause holds an attended turn only if its person has not written since.
	Since time.Time `json:"since,omitzero"`
	// Until is zero if the end isn't known. A hold can end sooner, for example when the owner resets the plan's limits.
	Until time.Time `json:"until,omitzero"`
	// Attended means that even the owner's new messages are held.
	Attended bool `json:"attended,omitzero"`
	// Message explains the hold, says when it ends, and gives the command that lifts it.
	Message string `json:"message"`
}

// Covers reports whether the hold would stop the request's next model call at the given time.
// It reads only Model, ModelCalls, Guest, ConversationID, ForkOf, Unattended, Scheduled and LastWordAt.
func (h Hold) Covers(r *Request, now time.Time) bool {
	class := r.Class(now)
	switch {
	case !slices.Contains(h.Classes, class), !h.Until.IsZero() && !now.Before(h.Until):
		return false
	case h.ConversationID != "" && (!r.Guest || h.ConversationID != cmp.Or(r.ConversationID, r.ForkOf)):
		return false
	case class == ClassAttended && !h.Since.IsZero():
		// A host may round its times down to the millisecond, as DSH does, and a new message must not seem older than the pause.
		return !r.LastWordAt.IsZero() && r.LastWordAt.Before(h.Since.Truncate(time.Millisecond))
	default:
		return IncludesModel(h.Model, cmp.Or(r.Model, DefaultModel))
	}
}

// IncludesModel reports whether the Model of a [Hold] or a [PlanWindow] includes a called model,
// which may be named by its family. A model of an unknown family may belong to any.
func IncludesModel(limited, called string) bool {
	called = strings.ToLower(called)
	switch family := ModelFamily(limited); limited {
	case "", called:
		return true
	case family:
		return ModelFamily(called) == family || ModelFamily(called) == ""
	default:
		return family != "" && called == family
	}
}

// ModelFamily returns the family, such as "opus", that a model's or a window's name contains, or "".
func ModelFamily(name string) string {
	for _, family := range []string{"opus", "sonnet", "haiku", "fable"} {
		if strings.Contains(name, family) {
			return family
		}
	}
	return ""
}
