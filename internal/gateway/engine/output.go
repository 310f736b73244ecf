package engine

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
)

// Output is something that the engine says.
type Output interface{ isOutput() }

// TurnStarted opens each turn.
type TurnStarted struct {
	// Tools names the tools that the model is offered.
	Tools   []string `json:"tools"`
	Model   string   `json:"model"`
	Servers []struct {
		Name   string `json:"name"`
		Status string `json:"status"`
	} `json:"mcp_servers"`
}

// Requesting says that the main agent is calling the model. It can't be held back.
type Requesting struct {
	// ContextFull means that the last answer filled the model's context, and that nothing was compacted since.
	ContextFull bool
}

// Compacting says that the engine is having the model summarise the conversation, of which it streams nothing.
type Compacting struct{}

// StreamStarted opens the stream of one of the main agent's model calls.
type StreamStarted struct {
	MessageID, Model string
	// Usage has the call's input, and next to none of its output.
	Usage agentstream.Usage
}

// Progress is a piece of a stream that has no words, such as part of a tool call's arguments.
type Progress struct{}

// Delta is a piece of text or thinking. It is void if the stream ends before its [Block].
type Delta struct {
	Type agentstream.BlockType
	Text string
}

// StreamEnded closes a stream, whole or cut.
type StreamEnded struct {
	Usage agentstream.Usage
	// Cut means that the vendor never finished the answer, so Usage is a lower bound.
	Cut bool
	// Refused means that the vendor's safeguards stopped the answer.
	Refused bool
}

// Block is a whole block of a model's message. If a stream failed,
// the engine may call again without one, and then no [Delta] comes first.
type Block struct {
	// The words of a thinking block are in Text.
	agentstream.Block
	MessageID, Model string
	Subagent         bool
	// Parent is the ID of the tool call that began the sub-agent.
	Parent string
	// Usage is final only if the call was the main agent's and wasn't streamed.
	// What a sub-agent's call put out comes with [SubagentAnswered] or the [Result].
	Usage agentstream.Usage
	// Written is the input of a streamed MCP call as the model wrote it.
	// In Input, the engine has rounded each number to a float64.
	Written jsontext.Value
}

// Origin is the agent that a [ToolCheck] or a [BatchEnded] comes from.
type Origin struct {
	// Subagent is the sub-agent's ID, and empty for the main agent.
	Subagent string
	// Parent is the ID of the tool call that began the sub-agent. It is empty
	// for one that the engine doesn't show, such as the one that compacts a context.
	Parent string
	// Model is the one that the agent calls.
	Model string
}

// ToolCheck asks whether a tool of any kind may run. The engine waits for Allow or Deny.
type ToolCheck struct {
	Origin
	Call agentstream.Block
	// Allow leaves the user's own rules in force.
	Allow func()
	// Deny gives the model reason as the call's result.
	Deny func(reason string)
}

// ToolRequest asks us to run one of the tools that [Engine.Claim] offered.
type ToolRequest struct {
	CallID string
	Tool   string
	Args   jsontext.Value
	// Withdrawn is done if the engine stops waiting.
	Withdrawn context.Context
	// Answer must be called once, from any goroutine.
	Answer func(ToolResult)
}

// ToolResult is the answer to a [ToolRequest].
type ToolResult struct {
	Content []agentstream.MCPBlock
	IsError bool
	// EndTurn ends the turn after this batch of calls. The engine ignores it on an error.
	EndTurn bool
	// Substitute means that the gateway made the result up, because the host's reply did not arrive.
	Substitute bool
}

// BatchEnded says that the tool calls of one message are over.
// The engine waits for Continue or Stop before it calls the model again.
type BatchEnded struct {
	Origin
	Calls    []agentstream.Block
	Continue func()
	Stop     func(reason string)
}

// Retry says that a model call failed and will be tried again.
type Retry struct {
	Attempt    int     `json:"attempt"`
	MaxRetries int     `json:"max_retries"`
	DelayMs    float64 `json:"retry_delay_ms"`
	// Status is 0 if there was no HTTP answer.
	Status int    `json:"error_status"`
	Kind   string `json:"error"`
}

// Delay is how long the engine will wait.
func (r Retry) Delay() time.Duration { return time.Duration(r.DelayMs) * time.Millisecond }

// Ending is the one that the turn would have if the retries failed too.
func (r Retry) Ending() Ending {
	if r.Status == 0 {
		return Ending{Code: agentstream.CodeUpstream, Passing: true}
	}
	return Result{Status: r.Status, Problem: Problem{Kind: r.Kind}}.ending()
}

// Cause says in a few words why the call failed.
func (r Retry) Cause() string {
	if r.Status == 0 {
		return "no whole answer"
	}
	return fmt.Sprintf("HTTP %d, %s", r.Status, r.Kind)
}

// mirrorFrame repeats what the engine added to its transcript. It never leaves the package.
type mirrorFrame []byte

// Notice is something that a caller should be warned of.
type Notice string

// PlanLimits is the vendor's report on the plan. The engine repeats it only when it changes.
type PlanLimits struct {
	// Status is "allowed", "allowed_warning" or "rejected".
	Status string `json:"status"`
	// Name and Window describe the limit that is nearest.
	Name string `json:"rateLimitType"`
	Window
	// Windows has each limit whose use is known, the nearest included.
	Windows map[string]Window `json:"unifiedWindows"`

	// Scopes has the limits that some models have to themselves.
	Scopes struct {
		// Claimed is the one that the last call counted toward, if any.
		Claimed *Scope `json:"claimed"`
		// Others has the rest by name. The engine leaves out their own Name.
		Others map[string]Scope `json:"others"`
	} `json:"usageScopes"`

	// OverageStatus is the Status of paid extra usage.
	OverageStatus string `json:"overageStatus"`
	// Either of these means that the last call was billed as extra usage.
	IsUsingOverage bool `json:"isUsingOverage"`
	OverageInUse   bool `json:"overageInUse"`
}

// withNearest completes Windows, in which the vendor lists only a few limits. It adds those that
// a model has to itself, and the nearest limit, which may be another one such as seven_day_opus.
func (l PlanLimits) withNearest() PlanLimits {
	if l.Windows == nil {
		l.Windows = map[string]Window{}
	}
	for name, scope := range l.Scopes.Others {
		if scope.Name = name; agentstream.ModelFamily(name) != "" { // Nothing says which models an unknown scope limits.
			l.addScope(scope)
		}
	}
	if l.Scopes.Claimed != nil {
		l.addScope(*l.Scopes.Claimed)
	}
	nearest := cmp.Or(l.Windows[l.Name], l.Window)
	if l.Status == "rejected" {
		nearest.Utilization = max(nearest.Utilization, 1)
	}
	if l.Name != "" && l.Name != "overage" && nearest.Utilization > 0 {
		l.Windows[l.Name] = nearest
	}
	return l
}

func (l PlanLimits) addScope(scope Scope) {
	window := Window{scope.Utilization, scope.ResetsAt}
	if scope.AtLimit {
		window.Utilization = max(window.Utilization, 1)
	}
	if window.Utilization >= l.Windows[scope.WindowName()].Utilization {
		l.Windows[scope.WindowName()] = window
	}
}

// Window is the use of one of the plan's limits.
type Window struct {
	Utilization float64 `json:"utilization"`
	// ResetsAt is in Unix seconds.
	ResetsAt int64 `json:"resetsAt"`
}

// Reset returns the time of the window's reset, which is zero if the vendor gave none.
func (w Window) Reset() time.Time {
	if w.ResetsAt == 0 {
		return time.Time{}
	}
	return time.Unix(w.ResetsAt, 0).UTC()
}

// Scope is the use of a weekly limit that some models have to themselves.
type Scope struct {
	Name        string  `json:"usage_scope"`
	Utilization float64 `json:"utilization"`
	ResetsAt    int64   `json:"resets_at"`
	// AtLimit means that no ordinary request fits under the limit any more.
	AtLimit bool `json:"at_limit"`
}

// WindowName returns the name under which the vendor reports the same limit as a window.
func (s Scope) WindowName() string {
	if s.Name == "fable" {
		return "seven_day_overage_included"
	}
	return "seven_day_" + s.Name
}

func (TurnStarted) isOutput()   {}
func (Requesting) isOutput()    {}
func (StreamStarted) isOutput() {}
func (Compacting) isOutput()    {}
func (Progress) isOutput()      {}
func (ToolCheck) isOutput()     {}
func (Delta) isOutput()         {}
func (StreamEnded) isOutput()   {}
func (Block) isOutput()         {}
func (ToolRequest) isOutput()   {}
func (BatchEnded) isOutput()    {}
func (Retry) isOutput()         {}
func (Notice) isOutput()        {}
func (PlanLimits) isOutput()    {}
func (Result) isOutput()        {}
func (mirrorFrame) isOutput()   {}
func (reply) isOutput()         {}

// isNote reports whether output may come outside a turn.
func isNote(output Output) bool {
	switch output.(type) {
	case Notice, PlanLimits, reply:
		return true
	default:
		return false
	}
}
