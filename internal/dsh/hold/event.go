// Package hold decides what unattended work a session is owed, and when that work may go on.
//
// The session's own log is the only store. A [Log] folds its events, and [Log.Plan] is a pure
// function of that and a [Situation]: the policy, the gateway's last word and the time.
//
// There are three kinds of [Work]: a message that entered the session's inbox and never reached
// the model; a turn that was cut short; and a goal that DSH has stopped driving, though no one paused it.
package hold

import (
	"time"

	"github.com/subgate/subgate/internal/dsh/policy"
)

// The types of [Event], besides those of package policy. Those with a slash are DSH's own.
const (
	TurnEnd        = "turn/end"
	InboxSpliced   = "agent/inbox/spliced"
	ScheduleChange = "schedule/change"
	Titled         = "session/title"
	// Reopened marks the end of what an earlier process logged.
	Reopened = "session/end-seed"
	// Delegated is in the log of a sub-agent that can be sent further messages.
	Delegated = "delegated"
	// Output means that a model call has begun to answer, and Answer that a step's answer is whole.
	Output = "output"
	Answer = "answer"
	// Failed is a model call's failure, in a turn that may yet try again.
	Failed = "failed"
	// Asked is a request for a human's approval or answer, and Replied is its end.
	Asked     = "asked"
	Replied   = "replied"
	Compacted = "compacted"
	// JobsChanged lists the background jobs that run. DSH doesn't store it.
	JobsChanged = "jobs"
)

// DSH's words for how a turn ended, and for who aborted it.
const (
	endCompleted   = "completed"
	endBlocked     = "blocked"
	endAborted     = "aborted"
	endError       = "error"
	endInterrupted = "interrupted"
	endMaxTokens   = "max-tokens"

	byParent   = "parent"
	byDisposal = "disposed"
)

// The two queues of an inbox. Each turn takes one message from the first, and each step all of the second.
const (
	NextTurn = "next-turn"
	NextStep = "next-step"
)

// Event is what the limits need of an event in a session's log. Its type says which fields are set.
type Event struct {
	policy.Event
	// ID is that of a message, a reminder or a question.
	ID string `json:"id,omitzero"`
	// Text is a title, or what a question is about.
	Text   string `json:"text,omitzero"`
	Splice Splice `json:"splice,omitzero"`
	// Ending is how a turn ended, and By is who aborted it.
	Ending   string   `json:"ending,omitzero"`
	By       string   `json:"by,omitzero"`
	Failure  Failure  `json:"failure,omitzero"`
	Goal     Goal     `json:"goal,omitzero"`
	Reminder Reminder `json:"reminder,omitzero"`
	Jobs     []string `json:"jobs,omitzero"`
	// Tokens is the size of the history that an answer was given to.
	Tokens int `json:"tokens,omitzero"`
}

// Reopening is the event that ends a stored log, as DSH will when it opens the session again.
func Reopening() Event { return Event{Event: policy.Event{Type: Reopened}} }

func (e Event) time() time.Time { return time.UnixMilli(e.UnixMilli) }

// Splice is a change to one queue of the inbox.
type Splice struct {
	Queue    string    `json:"queue"`
	Start    int       `json:"start"`
	Removed  int       `json:"removed,omitzero"`
	Inserted []Message `json:"inserted,omitzero"`
	// Discarded means that the removed messages were thrown away, and not taken by a step.
	Discarded bool `json:"discarded,omitzero"`
}

// Message is an input of a session.
type Message struct {
	ID     string        `json:"id"`
	Sender policy.Sender `json:"source"`
	// Text is left out of a human's message.
	Text string `json:"text,omitzero"`
}

// isOurs reports whether subgate wrote the message.
func (m Message) isOurs() bool { return m.Sender.Name() == "subgate" }

func (m Message) isGoalRound() bool { return m.Sender.Kind == policy.KindGoal && m.Sender.Round > 0 }
