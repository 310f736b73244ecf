package policy

import (
	"cmp"
	"slices"
	"strings"
)

// Kinds of DSH's message sources.
const (
	KindUser = "user"
	KindGoal = "goal"
	// KindSettled is that of the notice that a background sub-agent has ended.
	KindSettled = "subagent-settled"
	// KindCoordinator is that of a parent's later message to its sub-agent.
	KindCoordinator = "coordinator"

	kindPlugin   = "plugin"
	kindSchedule = "schedule"
)

// agentKinds are the senders that are themselves agents.
var agentKinds = []string{"a2a", "agent-message", KindCoordinator, KindSettled, "subagent-report"}

// Scheduler is the sender of a wake-up.
var Scheduler = Sender{Kind: kindSchedule}

// Sender is the source of a message, in DSH's terms.
type Sender struct {
	Kind   string `json:"kind"`
	Plugin string `json:"plugin,omitzero"`
	Round  int    `json:"round,omitzero"` // of a goal, from 1
	// Agent is the session of the sub-agent that has ended.
	Agent string `json:"agent,omitzero"`
	// Family means that the message came from the session's own sub-agent or parent. Such a message never ends a streak,
	// although DSH 0.2 gives it the same kind as mail from another agent.
	Family bool `json:"family,omitzero"`
	// Typed means that the message came through DSH's page. A sub-agent's task has the kind user too.
	Typed bool `json:"typed,omitzero"`
}

// Name returns who sent the message. Later versions of DSH give each plugin a kind of its own.
func (s Sender) Name() string {
	return strings.TrimPrefix(strings.ToLower(cmp.Or(s.Plugin, s.Kind)), kindPlugin+":")
}

// IsScheduler reports whether the message is a wake-up.
func (s Sender) IsScheduler() bool { return s.Name() == kindSchedule }

// IsJob reports whether the message reports the end of a background job.
func (s Sender) IsJob() bool { return s.Name() == "tool-jobs" }

// IsAgent reports whether another agent sent the message, a sub-agent included.
func (s Sender) IsAgent() bool { return slices.Contains(agentKinds, s.Name()) }
