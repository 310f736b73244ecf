// Package history checks a caller's conversation, and tells whether an engine has already seen it.
package history

import (
	"errors"
	"fmt"

	"github.com/subgate/subgate/agentstream"
)

// History is a conversation in one canonical form, however its host splits it into messages.
type History struct {
	// System holds the text of the system messages.
	System []string

	// messages alternate between the roles and end with the user's. They hold no thinking and no blank text.
	messages []agentstream.Message
	// digests holds, for each block, a digest of the conversation up to it.
	digests []digest
}

// New checks messages, and names the field at fault if they aren't a conversation that awaits an answer.
func New(messages []agentstream.Message) (*History, error) {
	h := &History{}
	open := map[string]bool{} // the calls that await a result
	for i, message := range messages {
		if err := h.add(message, open); err != nil {
			return nil, fmt.Errorf("messages[%d].%w", i, err)
		}
	}
	if len(h.messages) == 0 || h.messages[len(h.messages)-1].Role != agentstream.RoleUser {
		return nil, errors.New("messages must end with a user message that isn't empty")
	}
	h.fingerprint()
	return h, nil
}

func (h *History) add(message agentstream.Message, open map[string]bool) error {
	content, err := check(message)
	if err != nil || len(content) == 0 {
		return err
	}
	if message.Role == agentstream.RoleSystem {
		for _, block := range content {
			h.System = append(h.System, block.Text)
		}
		return nil
	}
	if n := len(h.messages); n == 0 || h.messages[n-1].Role != message.Role {
		h.messages = append(h.messages, agentstream.Message{Role: message.Role})
		if message.Role == agentstream.RoleAssistant {
			clear(open)
		}
	}
	for j, block := range message.Content {
		switch {
		case block.Type == agentstream.BlockToolUse && open[block.ID]:
			return fmt.Errorf("content[%d].id %.80q is used twice in one turn", j, block.ID)
		case block.Type == agentstream.BlockToolUse:
			open[block.ID] = true
		case block.Type == agentstream.BlockToolResult && !open[block.ToolUseID]:
			// The engine would drop it in silence.
			return fmt.Errorf("content[%d].tool_use_id %.80q answers no open tool_use of the assistant's last turn", j, block.ToolUseID)
		case block.Type == agentstream.BlockToolResult:
			delete(open, block.ToolUseID)
		}
	}
	last := &h.messages[len(h.messages)-1]
	last.Content = append(last.Content, content...)
	return nil
}
