package mirror

import (
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/dsh/work/failcode"
	"github.com/subgate/subgate/internal/jsonx"
)

// The types of [Event], besides those of package policy. Those with a slash are DSH's own.
const (
	TurnEnd        = "turn/end"
	InboxSpliced   = "agent/inbox/spliced"
	ScheduleChange = "schedule/change"
	Titled         = "session/title"
	ToolCalled     = "tool/call"
	ToolReturned   = "tool/result"
	// Reopened marks the end of what an earlier DSH process logged.
	Reopened = "session/end-seed"
	// Delegated is in the log of a sub-agent that works in the background, and can be sent further messages.
	Delegated = "delegated"
	// Output means that the model is producing an answer, and Answer that a step's answer is complete.
	Output = "output"
	Answer = "answer"
	// CallFailed is the failure of a model call, in a turn that may yet retry it.
	CallFailed = "failed"
	// Asked is a request for an approval or an answer. Replied ends it with a person's reply, and Withdrawn in any other way.
	Asked     = "asked"
	Replied   = "replied"
	Withdrawn = "withdrawn"
	Compacted = "compacted"
	// HoldNoted means that subgate has added a note about a hold to the history.
	HoldNoted = "hold-noted"
)

// Ending says how a turn ended.
type Ending string

// The endings. Any other is treated as an error.
const (
	Completed Ending = "completed"
	// Blocked means that a plugin, which may be ours, refused a step.
	Blocked   Ending = "blocked"
	Errored   Ending = "error"
	MaxTokens Ending = "max-tokens"
	// Stopped means that someone ended the turn on purpose.
	Stopped Ending = "stopped"
	// Yielded means that subgate ended a held turn.
	Yielded Ending = "yielded"
	// ShutDown means that DSH stopped in good order, and Crashed that it didn't.
	ShutDown Ending = "shut-down"
	Crashed  Ending = "interrupted"
)

// The two queues of an inbox. Each turn takes one message from the first, and each step takes all of the second.
const (
	NextTurn = "next-turn"
	NextStep = "next-step"
)

// Event is an event of a session's log, as plugin/limits-events.js condenses it. Its type says which fields are set.
type Event struct {
	policy.Event
	// ID is that of a message, a reminder, a tool call or a question.
	ID string `json:"id,omitzero"`
	// Text is a title, a tool's name, or the subject of a question.
	Text     string   `json:"text,omitzero"`
	Splice   Splice   `json:"splice,omitzero"`
	Ending   Ending   `json:"ending,omitzero"`
	Failure  Failure  `json:"failure,omitzero"`
	Goal     Goal     `json:"goal,omitzero"`
	Reminder Reminder `json:"reminder,omitzero"`
	// Tokens is the size of the history to which an answer was given.
	Tokens int `json:"tokens,omitzero"`
	// Fingerprint stands for a tool's arguments or result in a goal's round, or for the engine's own calls in an answer.
	Fingerprint string `json:"fingerprint,omitzero"`
}

// UnmarshalJSON keeps only the time of an event that doesn't decode, so that it costs no more than itself.
func (e *Event) UnmarshalJSON(data []byte) error {
	type fields Event
	if json.Unmarshal(data, (*fields)(e), jsonx.Options) != nil {
		*e = Event{Event: policy.Event{UnixMilli: e.UnixMilli}}
	}
	return nil
}

// Splice is a change to one queue of the inbox.
type Splice struct {
	Queue    string    `json:"queue"`
	Start    int       `json:"start"`
	Removed  int       `json:"removed,omitzero"`
	Inserted []Message `json:"inserted,omitzero"`
	// Discarded means that the removed messages were thrown away, rather than claimed by a step.
	Discarded bool `json:"discarded,omitzero"`
}

// Message is an input of a session.
type Message struct {
	ID     string        `json:"id"`
	Sender policy.Sender `json:"source"`
	// Text is what the owner is shown of the message. It is empty for one that a person wrote.
	Text string `json:"text,omitzero"`
	// Sources has the IDs of the reminders, jobs or sub-agents that the message is about.
	Sources []string `json:"sources,omitzero"`
	// Due is the time for which a wake-up was set.
	Due time.Time `json:"due,omitzero"`
	// Receipt means that a channel tells the sender what becomes of the message.
	Receipt bool `json:"receipt,omitzero"`
	// Resumes has the IDs of the work that one of subgate's own messages asks the model to finish.
	Resumes []string `json:"resumes,omitzero"`
}

// IsOurs reports whether subgate wrote the message.
func (m Message) IsOurs() bool { return m.Sender.Name() == "subgate" }

// IsGoalRound reports whether the message opens a round of a goal.
func (m Message) IsGoalRound() bool { return m.Sender.Kind == policy.KindGoal && m.Sender.Round > 0 }

// IsPrompt reports whether the message exists only to start work that is tracked apart from it.
// Once that work has ended, the message must not reach the model.
func (m Message) IsPrompt() bool {
	return m.Sender.IsScheduler() || m.IsGoalRound() || len(m.Resumes) > 0
}

// Failure is why a model call or a turn failed, as DSH logs it.
type Failure struct {
	Code         string `json:"code"`
	Message      string `json:"message"`
	RetryAfterMs int64  `json:"retryAfterMs,omitzero"`
}

// IsFinal reports whether retrying is known to be useless. A guest whom the plan may not serve has the same code as a dead credential.
func (f Failure) IsFinal() bool {
	return failcode.IsFinal(f.Code) || f.Code == failcode.Auth && strings.Contains(f.Message, string(agentstream.RefusedGuest))
}
