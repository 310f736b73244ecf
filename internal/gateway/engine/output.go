package engine

import (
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

// StreamStarted opens the stream of one of the main agent's model calls.
type StreamStarted struct{ MessageID string }

// Delta is a piece of text or thinking. It is void if the stream ends before its [Block].
type Delta struct {
	Type agentstream.BlockType
	Text string
}

// StreamEnded closes a stream, whole or cut.
type StreamEnded struct{ Usage agentstream.Usage }

// Block is a whole block of a model's message. If a stream failed,
// the engine may call again without one, and then no [Delta] comes first.
type Block struct {
	// The words of a thinking block are in Text.
	agentstream.Block
	MessageID string
	Subagent  bool
	// Usage is final only if the call wasn't streamed.
	Usage agentstream.Usage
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
}

// BatchEnded says that the tool calls of one message are over.
// The engine waits for Continue or Stop before it calls the model again.
type BatchEnded struct {
	// Subagent is the sub-agent's ID, and empty for the main agent.
	Subagent string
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

// Code is that of the error in which the retries would end.
func (r Retry) Code() agentstream.Code { return upstreamCode(r.Status, r.Kind) }

// Cause says in a few words why the call failed.
func (r Retry) Cause() string {
	if r.Status == 0 {
		return "no whole answer"
	}
	return fmt.Sprintf("HTTP %d, %s", r.Status, r.Kind)
}

// Notice is something that a caller should be warned of.
type Notice string

// PlanLimits is the vendor's report on the plan. The engine repeats it only when it changes.
type PlanLimits struct {
	// Status is "allowed", "allowed_warning" or "rejected".
	Status string `json:"status"`
	// Name and Window describe the limit that is nearest.
	Name string `json:"rateLimitType"`
	Window
	Windows map[string]Window `json:"unifiedWindows"`
}

// Window is the use of one of the plan's limits.
type Window struct {
	Utilization float64 `json:"utilization"`
	// ResetsAt is in Unix seconds.
	ResetsAt int64 `json:"resetsAt"`
}

func (TurnStarted) isOutput()   {}
func (StreamStarted) isOutput() {}
func (Delta) isOutput()         {}
func (StreamEnded) isOutput()   {}
func (Block) isOutput()         {}
func (ToolRequest) isOutput()   {}
func (BatchEnded) isOutput()    {}
func (Retry) isOutput()         {}
func (Notice) isOutput()        {}
func (PlanLimits) isOutput()    {}
func (Result) isOutput()        {}
func (reply) isOutput()         {}

// isNote reports whether output may come outside a turn.
func isNote(output Output) bool {
	switch output.(type) {
	case Notice, PlanLimits:
		return true
	default:
		return false
	}
}
