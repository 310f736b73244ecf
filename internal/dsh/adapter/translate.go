package adapter

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/jsonx"
)

// translator turns DSH's messages, whose pictures are loaded, into the gateway's. The same
// message always gives the same result, by which a gateway knows a conversation that it holds.
type translator struct {
	toolPrefix string
	log        *slog.Logger
}

func (a *Adapter) translator(session host.Session) translator {
	return translator{a.toolPrefix(), a.host.Log.With("session", session.ID)}
}

// toolPrefix starts the model's name for each of DSH's tools.
func (a *Adapter) toolPrefix() string { return "mcp__" + a.host.Config.ServerName + "__" }

// messages translates a stretch of history, less the messages that have nothing for the model.
func (t translator) messages(history []message) []agentstream.Message {
	messages := make([]agentstream.Message, 0, len(history))
	var state responseState // that of the assistant's last message
	for _, m := range history {
		if m.Role == agentstream.RoleAssistant {
			state = m.Source.ReplayState.Response
		}
		content, _ := t.content(m.Content)
		for i, b := range content {
			// The notice that a sub-agent has ended quotes its last message, which may be a tool call.
			if b.Type == agentstream.BlockToolUse && m.Role != agentstream.RoleAssistant {
				content[i] = agentstream.TextBlock(fmt.Sprintf("[a call of %s with %s]", b.Name, b.Input))
			}
			if note := cmp.Or(state.Notes[b.ToolUseID], state.Note); note != "" && b.Type == agentstream.BlockToolResult && !b.IsError {
				content[i].Content = append(content[i].Content, agentstream.TextBlock(note))
			}
		}
		if len(content) > 0 {
			messages = append(messages, agentstream.Message{Role: m.Role, Content: content})
		}
	}
	return messages
}

// content leaves out reasoning. It puts a remark in place of a block that isn't sent, so that
// the model knows and the session continues, and reports whether that is because of a fault.
func (t translator) content(blocks []block) (content agentstream.Content, faulty bool) {
	for _, b := range blocks {
		if b.Type == blockReasoning || b.Type == blockText && (b.Text == nil || *b.Text == "") {
			continue
		}
		translated, err := t.block(b)
		if err != nil {
			translated = agentstream.TextBlock(fmt.Sprintf("[%s left out: %v]", b.Type, err))
		}
		if err != nil && !errors.Is(err, errOverBudget) && !errors.Is(err, errOffloaded) {
			t.log.Warn("a block is left out of the request", "type", b.Type, "reason", err)
			faulty = true
		}
		content = append(content, translated)
	}
	return content, faulty
}

func (t translator) block(b block) (agentstream.Block, error) {
	switch b.Type {
	case blockText:
		return agentstream.TextBlock(*b.Text), nil
	case blockImage:
		source := &agentstream.Source{Type: "base64", MediaType: b.Attachment.MediaType, Data: b.picture.data}
		return agentstream.Block{Type: agentstream.BlockImage, Source: source}, b.picture.leftOut
	case blockToolCall:
		return agentstream.Block{Type: agentstream.BlockToolUse, ID: b.ID, Name: t.toolPrefix + b.Name, Input: jsonx.Arguments(b.Arguments)}, nil
	case blockToolResult:
		content, faulty := t.content(b.Content)
		return agentstream.Block{Type: agentstream.BlockToolResult, ToolUseID: b.ToolCallID, Content: content, IsError: b.IsError || faulty}, nil
	}
	return agentstream.Block{}, fmt.Errorf("subgate knows no block of type %.40q", b.Type)
}

// lastWriter returns the last session, other than except, in which the model wrote a part of
// the history. That is how a fork's source is found: some versions of DSH don't record it.
func lastWriter(history []message, except string) string {
	for _, m := range slices.Backward(history) {
		if writer := m.Source.ReplayState.Response.Session; writer != "" && writer != except {
			return writer
		}
	}
	return ""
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
