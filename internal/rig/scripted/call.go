package scripted

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/jsonx"
)

// Call is one request from the engine to the model.
type Call struct {
	Model  string              `json:"model"`
	System agentstream.Content `json:"system"`
	// Messages includes the engine's own context; see [Call.History].
	Messages     []agentstream.Message `json:"messages"`
	Tools        []Tool                `json:"tools"`
	Stream       bool                  `json:"stream"`
	OutputConfig struct {
		Effort string `json:"effort"`
	} `json:"output_config"`

	Header http.Header `json:"-"`
	Body   []byte      `json:"-"`
	// Breach is set if the call was rejected for breaking a rule. The script is not consulted in that case.
	Breach *Breach `json:"-"`

	ctx      context.Context
	bill     atomic.Pointer[bill]
	finished atomic.Bool
}

type bill struct {
	cost  Cost
	usage agentstream.Usage
}

// reminderTag starts the text that the engine adds to a user message.
const reminderTag = "<system-reminder>"

// Tool is a tool as the model sees it.
type Tool struct {
	Name        string         `json:"name"`
	Description string         `json:"description"`
	InputSchema jsontext.Value `json:"input_schema"`
}

// Cost returns the cost of the call's input. It is zero until the answer starts.
func (c *Call) Cost() Cost { return cmp.Or(c.bill.Load(), &bill{}).cost }

// Usage returns the usage that the answer reports if it completes. It is zero until the answer starts.
func (c *Call) Usage() agentstream.Usage { return cmp.Or(c.bill.Load(), &bill{}).usage }

// Finished reports whether the model completed its answer.
func (c *Call) Finished() bool { return c.finished.Load() }

// Thoughts returns the text of each thinking block that was sent back to the model.
func (c *Call) Thoughts() (thoughts []string) {
	var r request
	_ = json.Unmarshal(c.Body, &r, jsonx.Options) // An undecodable body has already been reported as a breach.
	for _, block := range r.everyBlock() {
		if block.Type == agentstream.BlockThinking {
			thoughts = append(thoughts, block.Thinking)
		}
	}
	return thoughts
}

// Done returns a channel that is closed when the reply has been written or the engine has disconnected.
func (c *Call) Done() <-chan struct{} { return c.ctx.Done() }

// Credential returns the token or API key that the engine sent.
func (c *Call) Credential() string {
	return cmp.Or(c.Header.Get("X-Api-Key"), strings.TrimPrefix(c.Header.Get("Authorization"), "Bearer "))
}

// SessionID returns the engine's session ID, which is the same for all the calls of one engine process.
func (c *Call) SessionID() string { return c.Header.Get("X-Claude-Code-Session-Id") }

// Tool returns the tool of that name, or nil if the model wasn't offered one.
func (c *Call) Tool(name string) *Tool {
	if i := slices.IndexFunc(c.Tools, func(t Tool) bool { return t.Name == name }); i >= 0 {
		return &c.Tools[i]
	}
	return nil
}

// History returns the conversation without its thinking, and without the context that the engine adds to it.
func (c *Call) History() []agentstream.Message {
	var history []agentstream.Message
	for _, message := range c.Messages {
		message.Content = withoutAsides(message.Content)
		if message.Role != agentstream.RoleSystem && len(message.Content) > 0 {
			history = append(history, message)
		}
	}
	return history
}

func withoutAsides(content agentstream.Content) agentstream.Content {
	var kept agentstream.Content
	for _, block := range content {
		if block.Type != agentstream.BlockThinking && !strings.HasPrefix(block.Text, reminderTag) {
			block.Content = withoutAsides(block.Content)
			kept = append(kept, block)
		}
	}
	return kept
}

// LastText returns the last text that the user wrote.
func (c *Call) LastText() string {
	for _, message := range slices.Backward(c.History()) {
		for _, block := range slices.Backward(message.Content) {
			if message.Role == agentstream.RoleUser && block.Type == agentstream.BlockText {
				return block.Text
			}
		}
	}
	return ""
}

// Results returns the tool results in the last message, which the model has yet to answer.
func (c *Call) Results() agentstream.Content {
	history := c.History()
	if len(history) == 0 {
		return nil
	}
	return slices.DeleteFunc(history[len(history)-1].Content, func(b agentstream.Block) bool {
		return b.Type != agentstream.BlockToolResult
	})
}

// Text concatenates the text in content, including that of tool results.
func Text(content agentstream.Content) string {
	var text strings.Builder
	for _, block := range content {
		text.WriteString(block.Text + Text(block.Content))
	}
	return text.String()
}
