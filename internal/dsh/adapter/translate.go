package adapter

import (
	"context"
	"fmt"
	"log/slog"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/dsh/rpc"
	"github.com/subgate/subgate/internal/dsh/tickets"
	"github.com/subgate/subgate/internal/jsonx"
)

// entry is one of DSH's messages in the gateway's terms. Its content may be empty.
type entry struct {
	agentstream.Message
	// note is for the result of this message's tool call.
	note string
}

func messagesOf(history []entry) []agentstream.Message {
	messages := make([]agentstream.Message, 0, len(history))
	for _, entry := range history {
		if len(entry.Content) > 0 {
			messages = append(messages, entry.Message)
		}
	}
	return messages
}

// translator turns DSH's messages into the gateway's. The same message always gives
// the same result, by which a gateway knows the conversation that its engine holds.
type translator struct {
	toolPrefix string
	conn       *rpc.Conn
	log        *slog.Logger
}

func (a *Adapter) translator(session host.Session) translator {
	return translator{"mcp__" + a.host.Config.ServerName + "__", a.host.Conn, a.host.Log.With("session", session.ID)}
}

// messages translates a stretch of history. note is that of the entry before it.
func (t translator) messages(ctx context.Context, messages []message, note string) ([]entry, error) {
	history := make([]entry, len(messages))
	for i, m := range messages {
		content, _ := t.content(ctx, m.Content)
		if note != "" && len(content) > 0 && content[0].Type == agentstream.BlockToolResult && !content[0].IsError {
			content[0].Content = append(content[0].Content, agentstream.TextBlock(note))
		}
		note = m.Source.ReplayState.Response.Note
		history[i] = entry{agentstream.Message{Role: m.Role, Content: content}, note}
	}
	// An image that a cancellation kept from loading must not stay left out.
	return history, ctx.Err()
}

// content leaves out reasoning. It puts a remark in place of a block that can't
// be sent, so that the model knows and the session goes on, and reports that.
func (t translator) content(ctx context.Context, blocks []block) (content agentstream.Content, whole bool) {
	whole = true
	for _, b := range blocks {
		if b.Type == blockReasoning || b.Type == blockText && (b.Text == nil || *b.Text == "") {
			continue
		}
		translated, err := t.block(ctx, b)
		if err != nil {
			t.log.Warn("a block is left out of the request", "type", b.Type, "reason", err)
			translated, whole = agentstream.TextBlock(fmt.Sprintf("[%s left out: %v]", b.Type, err)), false
		}
		content = append(content, translated)
	}
	return content, whole
}

func (t translator) block(ctx context.Context, b block) (agentstream.Block, error) {
	switch b.Type {
	case blockText:
		return agentstream.TextBlock(*b.Text), nil
	case blockImage:
		data, err := b.Attachment.Load(func(ref tickets.ImageRef) (tickets.StoredImage, error) {
			return rpc.Call[tickets.StoredImage](ctx, t.conn, "provider/readImage", ref)
		})
		source := &agentstream.Source{Type: "base64", MediaType: b.Attachment.MediaType, Data: data}
		return agentstream.Block{Type: agentstream.BlockImage, Source: source}, err
	case blockToolCall:
		return agentstream.Block{Type: agentstream.BlockToolUse, ID: b.ID, Name: t.toolPrefix + b.Name, Input: inputOf(b.Arguments)}, nil
	case blockToolResult:
		content, whole := t.content(ctx, b.Content)
		return agentstream.Block{Type: agentstream.BlockToolResult, ToolUseID: b.ToolCallID, Content: content, IsError: b.IsError || !whole}, nil
	}
	return agentstream.Block{}, fmt.Errorf("subgate knows no block of type %.40q", b.Type)
}

// inputOf makes an object of a call's arguments, which from another provider may be any text.
func inputOf(arguments string) jsontext.Value {
	if input := jsontext.Value(arguments); input.Kind() == '{' && input.IsValid(jsonx.Options) {
		return input
	}
	wrapped, _ := json.Marshal(struct {
		Arguments string `json:"arguments,omitzero"`
	}{arguments}, jsonx.Options)
	return wrapped
}

// replyOf returns the answer to /invoke for a tool's result.
func replyOf(result agentstream.Block) agentstream.Reply {
	var texts []string
	var blocks []agentstream.MCPBlock
	for _, b := range result.Content {
		if b.Type == agentstream.BlockImage {
			blocks = append(blocks, agentstream.MCPBlock{Type: b.Type, Data: b.Source.Data, MimeType: b.Source.MediaType})
			continue
		}
		texts = append(texts, b.Text)
		blocks = append(blocks, agentstream.MCPBlock{Type: agentstream.BlockText, Text: b.Text})
	}
	text := strings.Join(texts, "\n")
	if result.IsError {
		return agentstream.Reply{Error: text}
	}
	value, _ := json.Marshal(text, jsonx.Options)
	return agentstream.Reply{OK: true, Value: value, MCPContent: blocks}
}
