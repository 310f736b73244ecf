package agenda

import (
	"time"

	"github.com/subgate/subgate/internal/statefile"
)

// The journal forgets an event after this time, or when this many have followed it.
const (
	journalLife      = 31 * 24 * time.Hour
	maxJournalEvents = 20_000
)

// journalFile is the history from which reports are made. Like the agenda, it can be deleted without losing work.
var journalFile = statefile.Format[Event]{Name: "subgate-journal.json", Version: 1}

// Event is a change in the state of one piece of work.
type Event struct {
	At      time.Time `json:"at"`
	Session string    `json:"session"`
	Outcome Outcome   `json:"outcome"`
	// Cause is the ledger's label for the work, such as "wake-up".
	Cause string `json:"cause,omitzero"`
	// Work names the work, such as a reminder by its text.
	Work string `json:"work,omitzero"`
	// Reason is the [Hold.Reason] of work that is held or resumed.
	Reason string `json:"reason,omitzero"`
	// Guest means that the work is a guest's message.
	Guest bool `json:"guest,omitzero"`
}

// Outcome is the state that an [Event] leads to.
type Outcome string

// The outcomes.
const (
	WorkDone      Outcome = "done"
	WorkHeld      Outcome = "held"
	WorkResumed   Outcome = "resumed"
	WorkFailed    Outcome = "failed"
	WorkCancelled Outcome = "cancelled"
)

// NewJournalReader returns a reader that streams the events of a DSH home, in the order in which they were recorded.
func NewJournalReader(home string) *statefile.Reader[Event] { return journalFile.NewReader(home) }
