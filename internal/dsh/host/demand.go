package host

import "time"

// Demand says why a session calls the model, and who waits for the answer. It decides which of the gateway's limits apply.
type Demand struct {
	// Cause is the ledger's label for the call, such as "wake-up".
	Cause string
	// Unattended means that no person is present.
	Unattended bool
	// Scheduled means that the turn is a wake-up.
	Scheduled bool
	// LastWordAt is the time of the owner's last message, answer or approval. It is zero unless the turn is the owner's.
	LastWordAt time.Time
}
