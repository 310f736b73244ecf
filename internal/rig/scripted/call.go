package scripted

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"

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

	ctx context.Context
}

// Tool is a tool as the model sees it.
type Tool struct {
	Name        string         `json:"name"`
	Description string         `json:"description"`
	InputSchema jsontext.Value `json:"input_schema"`
}

func parseCall(r *http.Request, body []byte) (*Call, error) {
	call := &Call{Header: r.Header, Body: body, ctx: r.Context()}
	return call, json.Unmarshal(body, call, jsonx.Options)
}

// Done is closed when the reply has been written or the engine has hung up.
func (c *Call) Done() <-chan struct{} { return c.ctx.Done() }

// Credential returns the token or API key that the engine sent.
func (c *Call) Credential() string {
	return cmp.Or(c.Header.Get("X-Api-Key"), strings.TrimPrefix(c.Header.Get("Authorization"), "Bearer "))
}

// SessionID is the same for all the calls of one engine process.
func (c *Call) SessionID() string { return c.Header.Get("X-Claude-Code-Session-Id") }

// Tool returns the tool of that name, or nil if the model wasn't offered one.
func (c *Call) Tool(name string) *Tool {
	if i := slices.IndexFunc(c.Tools, func(t Tool) bool { return t.Name == name }); i >= 0 {
		return &c.Tools[i]
	}
	return nil
}

// History returns the conversation without the context that the engine adds to it.
func (c *Call) History() []agentstream.Message {
	var history []agentstream.Message
	for _, message := range c.Messages {
		message.Content = withoutReminders(message.Content)
		if message.Role != agentstream.RoleSystem && len(message.Content) > 0 {
			history = append(history, message)
		}
	}
	return history
}

func withoutReminders(content agentstream.Content) agentstream.Content {
	var kept agentstream.Content
	for _, block := range content {
		if !strings.HasPrefix(block.Text, "<system-reminder>") {
			block.Content = withoutReminders(block.Content)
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

// Text joins the text in content, that of tool results included.
func Text(content agentstream.Content) string {
	var text strings.Builder
	for _, block := range content {
		text.WriteString(block.Text + Text(block.Content))
	}
	return text.String()
}
