package adapter

import (
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/dsh/tickets"
)

// modelRequest is DSH's request, less what an earlier one, Base, has already carried.
// With no Base it is whole.
type modelRequest struct {
	Session host.Session `json:"session"`
	Model   string       `json:"model"`
	Effort  string       `json:"effort,omitzero"`
	// Purpose is DSH's word for a request that is no step of a turn.
	Purpose string `json:"purpose,omitzero"`

	Revision int `json:"revision,omitzero"`
	Base     int `json:"base,omitzero"`
	// Messages follow the first Keep messages of Base.
	Keep     int       `json:"keep,omitzero"`
	Messages []message `json:"messages"`
	// System and Tools are nil if they are as in Base.
	System *string      `json:"system,omitzero"`
	Tools  []toolSchema `json:"tools,omitzero"`
}

// stepResult follows a step's chunks, which go as the call's progress.
type stepResult struct {
	// Resend asks for the whole request, because its Base is no longer held.
	Resend bool `json:"resend,omitzero"`
}

// stepRef names one step of a session.
type stepRef struct {
	Session  string `json:"session" ts:"dsh-session.SessionId"`
	Revision int    `json:"revision"`
}

// The types below are DSH's own, from @deepseek-ai/dsh-llm.

// The purposes of a request.
const (
	dshTitle   = "session-title"
	dshSummary = "compaction"
)

// The types of block.
const (
	blockText       = "text"
	blockReasoning  = "reasoning"
	blockImage      = "image"
	blockToolCall   = "tool-call"
	blockToolResult = "tool-result"
)

type toolSchema struct {
	Name        string         `json:"name"`
	Description string         `json:"description"`
	Parameters  jsontext.Value `json:"parameters"`
}

type message struct {
	Role    agentstream.Role `json:"role"`
	Content []block          `json:"content"`
	Source  struct {
		ReplayState replayState `json:"replayState,omitzero"`
	} `json:"source,omitzero"`
}

type block struct {
	Type string `json:"type"`
	// Text is a pointer because DSH needs it even when it is empty, and only on some types.
	Text       *string          `json:"text,omitzero"`
	Attachment tickets.ImageRef `json:"attachment,omitzero"`
	// Offloaded marks an image that the model is no longer to see.
	Offloaded bool `json:"offloaded,omitzero"`
	picture   picture

	ID        string `json:"id,omitzero"`
	Name      string `json:"name,omitzero"`
	Arguments string `json:"arguments,omitzero"`

	ToolCallID string  `json:"toolCallId,omitzero"`
	Content    []block `json:"content,omitzero"`
	IsError    bool    `json:"isError,omitzero"`
}

type chunk struct {
	Type      string `json:"type"`
	Index     *int   `json:"index,omitzero"`
	BlockType string `json:"blockType,omitzero"`
	Text      string `json:"text,omitzero"`

	ID             string `json:"id,omitzero"`
	Name           string `json:"name,omitzero"`
	ArgumentsDelta string `json:"argumentsDelta,omitzero"`

	Block       *block             `json:"block,omitzero"`
	Usage       *agentstream.Usage `json:"usage,omitzero"`
	Reason      *finishReason      `json:"reason,omitzero"`
	ReplayState replayState        `json:"replayState,omitzero"`
}

type finishReason struct {
	Kind    string   `json:"kind"`
	Failure *failure `json:"failure,omitzero"`
}

type failure struct {
	Code         string `json:"code"`
	Message      string `json:"message"`
	RetryAfterMs int64  `json:"providerRetryAfterMs,omitzero"`
}

// TypeScript gives the plugin's name for the type.
func (toolSchema) TypeScript() string { return "dsh-llm.ToolSchema" }

// TypeScript gives the plugin's name for the type.
func (message) TypeScript() string { return "dsh-llm.Message" }

// TypeScript gives the plugin's name for the type.
func (block) TypeScript() string { return "dsh-llm.ContentBlock" }

// TypeScript gives the plugin's name for the type.
func (chunk) TypeScript() string { return "dsh-llm.StreamChunk" }
