// Package agentstream holds the wire types of a subgate gateway and a client for it.
//
// A caller posts its whole conversation with every [Request] and reads the
// answer as a sequence of [Event] values. The caller's history is the only truth:
// what the gateway keeps of a conversation is a cache of it.
package agentstream

import (
	"bytes"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/jsonx"
)

// The gateway refuses a request past any of these limits.
const (
	MaxBodyBytes = 64 << 20
	MaxMessages  = 20_000
	MaxBlocks    = 100_000
	MaxTools     = 512
)

// DefaultModel answers a request that names none.
const DefaultModel = "claude-opus-5"

// Efforts returns the values of [Request.Effort], from least to most.
func Efforts() []string { return []string{"low", "medium", "high", "xhigh", "max"} }

// Request is the body of POST /v1/agent-stream. Only Messages is required.
type Request struct {
	// Messages is the whole conversation, ending with the user's turn.
	Messages []Message `json:"messages"`
	Model    string    `json:"model,omitzero"`
	// System is appended to the engine's own prompt. Without built-in tools it is the whole prompt.
	System string `json:"system,omitzero"`
	// Cwd is the folder in which the built-in tools work.
	Cwd string `json:"cwd,omitzero"`
	// MaxTurns lowers the gateway's limit on model calls for this request.
	MaxTurns int `json:"maxTurns,omitzero"`
	// ModelCalls is how many model calls this turn has made in earlier runs. They count against the limit.
	ModelCalls int     `json:"modelCalls,omitzero"`
	Bridge     *Bridge `json:"bridge,omitzero"`
	// Stream asks for text and thinking as deltas in place of whole blocks.
	Stream bool `json:"stream,omitzero"`
	// BuiltinTools, if false, takes away the engine's shell, file and web tools.
	BuiltinTools *bool `json:"builtinTools,omitzero"`
	// Guest marks text that comes from someone other than the plan's owner.
	Guest bool `json:"guest,omitzero"`
	// ConversationID keeps this conversation's engine from serving any other.
	ConversationID string `json:"conversationId,omitzero"`
	// ForkOf names another conversation of the same OS user, whose kept history this one may continue.
	ForkOf string `json:"forkOf,omitzero"`
	Effort string `json:"effort,omitzero"`
	// ToolUse narrows what the model can do with tools.
	ToolUse ToolUse `json:"toolUse,omitzero"`
	// OneShot says that no follow-up is expected. No engine is kept, and with no ConversationID nothing is.
	OneShot bool `json:"oneShot,omitzero"`
	// Unattended says that no human waits for the answer. Such a run may be held: see [CodeHeld].
	Unattended bool `json:"unattended,omitzero"`
	// Scheduled marks an unattended run as short work that is due at a set time, such as a wake-up.
	// Its first model calls are not paced, and may continue up to the reserve.
	Scheduled bool `json:"scheduled,omitzero"`
	// LastWordAt is when the person whose message began this turn last wrote, answered or approved.
	// The turn is not paced for two hours after it, and a pause that began later holds the turn even if it is attended.
	LastWordAt time.Time `json:"lastWordAt,omitzero"`
	// Cause is a short label for the ledger, such as "wake-up".
	Cause string `json:"cause,omitzero"`
}

// ToolUse is a restriction on a run's tools. The zero value is none.
type ToolUse string

// The restrictions on tools.
const (
	// ToolsNone offers no tool of any kind.
	ToolsNone ToolUse = "none"
	// ToolsRefuse offers the tools as usual, so that the prompt cache holds, and runs none.
	ToolsRefuse ToolUse = "refuse"
	// ToolsSearch offers the engine's web search, and no other tool.
	ToolsSearch ToolUse = "search"
)

// Role says who wrote a message.
type Role string

// The roles. A system message joins the system prompt.
const (
	RoleUser      Role = "user"
	RoleAssistant Role = "assistant"
	RoleSystem    Role = "system"
)

// Message is one message of a conversation.
type Message struct {
	Role    Role    `json:"role"`
	Content Content `json:"content"`
}

// UserText returns a user message that holds only text.
func UserText(text string) Message {
	return Message{Role: RoleUser, Content: Content{TextBlock(text)}}
}

// AssistantText returns an assistant message that holds only text.
func AssistantText(text string) Message {
	return Message{Role: RoleAssistant, Content: Content{TextBlock(text)}}
}

// Content is a list of blocks. On the wire, a string stands for one text block.
type Content []Block

// UnmarshalJSONFrom implements [json.UnmarshalerFrom].
func (c *Content) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if dec.PeekKind() != '"' {
		return json.UnmarshalDecode(dec, (*[]Block)(c))
	}
	*c = Content{{Type: BlockText}}
	return json.UnmarshalDecode(dec, &(*c)[0].Text)
}

// UnmarshalJSON lets package encoding/json read both forms too.
func (c *Content) UnmarshalJSON(data []byte) error {
	return c.UnmarshalJSONFrom(jsontext.NewDecoder(bytes.NewBuffer(data), jsonx.Options))
}

// BlockType says which fields of a [Block] are in use.
type BlockType string

// The block types. Thinking is accepted in a history, and left out of it.
const (
	BlockText             BlockType = "text"
	BlockImage            BlockType = "image"
	BlockDocument         BlockType = "document"
	BlockToolUse          BlockType = "tool_use"
	BlockToolResult       BlockType = "tool_result"
	BlockThinking         BlockType = "thinking"
	BlockRedactedThinking BlockType = "redacted_thinking"
)

// Block is a content block of the Messages API.
type Block struct {
	Type BlockType `json:"type"`

	// A text block.
	Text string `json:"text,omitzero"`

	// An image or a document.
	Source    *Source        `json:"source,omitzero"`
	Title     string         `json:"title,omitzero"`
	Context   string         `json:"context,omitzero"`
	Citations jsontext.Value `json:"citations,omitzero"`

	// A tool call. ID is the CallID of its [ToolCall] event.
	ID    string         `json:"id,omitzero"`
	Name  string         `json:"name,omitzero"`
	Input jsontext.Value `json:"input,omitzero"`

	// A tool result.
	ToolUseID string  `json:"tool_use_id,omitzero"`
	Content   Content `json:"content,omitzero"`
	IsError   bool    `json:"is_error,omitzero"`
}

// TextBlock returns a block that holds text.
func TextBlock(text string) Block {
	return Block{Type: BlockText, Text: text}
}

// ImageTypes returns the media types of the images that the model takes.
func ImageTypes() []string { return []string{"image/png", "image/jpeg", "image/gif", "image/webp"} }

// Source holds an image or a document.
type Source struct {
	// Type is "base64" or "url"; for a document, also "text" or "content".
	Type      string  `json:"type"`
	MediaType string  `json:"media_type,omitzero"`
	Data      string  `json:"data,omitzero"`
	URL       string  `json:"url,omitzero"`
	Content   Content `json:"content,omitzero"`
}
