package guard

import (
	"context"

	"github.com/subgate/subgate/internal/dsh/hold"
	"github.com/subgate/subgate/internal/dsh/policy"
)

// Host is the DSH that runs the sessions.
type Host interface {
	// Ready waits until DSH has started, and reports whether it is there to stay, unlike a headless run.
	Ready(ctx context.Context) (stays bool, err error)
	// Stored lists the stored sessions, and Read gives the log of one.
	Stored(ctx context.Context) ([]Stored, error)
	Read(ctx context.Context, session string) (Digest, error)
	// Revive brings a stored root session to life, with its own tools and model.
	Revive(ctx context.Context, session string) error
	IsGuest(ctx context.Context, session string) (bool, error)

	// Deliver starts work, and Note adds a note to a session's history. Both do nothing, and
	// report false, if the session has logged more than the guard has seen.
	Deliver(ctx context.Context, delivery Delivery) (bool, error)
	Note(ctx context.Context, at Position, note hold.Note) (bool, error)
	Compact(ctx context.Context, session string) error

	// KeepPolicy lets the last good policy outlive a guard that crashes, for as long as DSH runs.
	KeepPolicy(policy.Snapshot)
}

// Position is a place in a session's digest.
type Position struct {
	Session string `json:"session" ts:"dsh-session.SessionId"`
	// Seen is the number of events before it.
	Seen int `json:"seen"`
}

// Digest is a stretch of a session's own log, in the events that the limits need.
type Digest struct {
	Position
	// Parent is set for a sub-agent.
	Parent string       `json:"parent,omitzero"`
	Events []hold.Event `json:"events"`
	// Unreadable says why earlier events are missing, if they are.
	Unreadable string `json:"unreadable,omitzero"`
}

// Stored is a session in DSH's store. Its revision changes whenever its log does.
type Stored struct {
	ID       string `json:"id"`
	Revision string `json:"revision"`
}

// StoredReminder is a reminder of a DSH that keeps them in a store of their own.
type StoredReminder struct {
	hold.Reminder
	Session string `json:"session"`
	// Status is "active" for one that is still to fire, and "paused" for one that a human or the model stopped.
	Status string `json:"status"`
}

// Delivery is work to start in an idle session.
type Delivery struct {
	Position
	// Parent is set for a stored sub-agent, which only its parent can bring to life.
	Parent string `json:"parent,omitzero" ts:"dsh-session.SessionId"`
	// Messages has the ids of those to send again.
	Messages []string `json:"messages,omitzero"`
	// Note opens the turn, unless the goal's next round does: it then goes ahead of that.
	Note       *hold.Note `json:"note,omitzero"`
	ResumeGoal bool       `json:"resumeGoal,omitzero"`
}
