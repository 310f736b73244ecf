// Package history validates a caller's conversation, repairs what the vendor would reject
// in it, and determines how much of it an engine has already seen.
package history

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/subgate/subgate/agentstream"
)

const (
	// MaxVendorBytes is the vendor's limit on the size of a request.
	MaxVendorBytes = 32_000_000
	// maxWarnings prevents a long history with many omissions from burying the answer in warnings.
	maxWarnings = 5
)

// History is a conversation in canonical form, which doesn't depend on how its host splits it into messages.
type History struct {
	// System holds the text of the system messages.
	System []string

	// messages alternate between the two roles and end with a user message. They contain no thinking and no blank text.
	messages []agentstream.Message
	// digests holds, for each block, a digest of the conversation up to and including that block.
	digests []digest
	losses  []loss
}

// loss describes something that the caller sent and the model doesn't receive.
type loss struct {
	// message is the index, in the canonical form, of the message that caused it.
	message int
	warning string
}

// New validates messages, which must be a conversation that awaits an answer. An error names the invalid field.
func New(messages []agentstream.Message) (*History, error) {
	h := &History{}
	open := map[string]int{}
	for i, message := range messages {
		check := checker{newest: i == len(messages)-1}
		if message.Role == agentstream.RoleAssistant && h.lastRole() != message.Role && slices.ContainsFunc(message.Content, isSent) {
			clear(open)
		}
		content, err := check.message(message, open)
		if err != nil {
			return nil, fmt.Errorf("messages[%d].%w", i, err)
		}
		h.add(message.Role, content)
		for _, what := range check.leftOut {
			h.losses = append(h.losses, loss{len(h.messages) - 1, fmt.Sprintf("messages[%d]: %s", i, what)})
		}
	}
	if h.lastRole() != agentstream.RoleUser {
		return nil, errors.New("messages must end with a user message that isn't empty")
	}
	for _, message := range h.messages {
		slices.SortStableFunc(message.Content, resultsFirst)
	}
	h.budgetMedia()
	h.fingerprint()
	return h, nil
}

// isSent reports whether an assistant block reaches the model.
func isSent(b agentstream.Block) bool {
	return b.Type == agentstream.BlockToolUse || b.Type == agentstream.BlockText && !IsBlank(b.Text)
}

// resultsFirst sorts tool results before other blocks, as the vendor requires in the message that follows a tool call.
func resultsFirst(a, b agentstream.Block) int {
	rank := func(block agentstream.Block) int {
		if block.Type == agentstream.BlockToolResult {
			return 0
		}
		return 1
	}
	return cmp.Compare(rank(a), rank(b))
}

func (h *History) lastRole() agentstream.Role {
	if len(h.messages) == 0 {
		return ""
	}
	return h.messages[len(h.messages)-1].Role
}

func (h *History) add(role agentstream.Role, content agentstream.Content) {
	switch {
	case len(content) == 0:
	case role == agentstream.RoleSystem:
		for _, block := range content {
			h.System = append(h.System, block.Text)
		}
	case role == h.lastRole():
		last := &h.messages[len(h.messages)-1]
		last.Content = append(last.Content, content...)
	default:
		h.messages = append(h.messages, agentstream.Message{Role: role, Content: content})
	}
}

// Continues reports whether the conversation has an earlier answer.
func (h *History) Continues() bool { return len(h.messages) > 1 }

// Warnings describes what the model doesn't receive of the conversation. With
// onlyNew, it covers only what follows the last answer.
func (h *History) Warnings(onlyNew bool) []string {
	var warnings []string
	for _, loss := range h.losses {
		if !onlyNew || loss.message == len(h.messages)-1 {
			warnings = append(warnings, loss.warning)
		}
	}
	if earlier := len(warnings) - maxWarnings; earlier > 1 {
		return append(warnings[earlier:], fmt.Sprintf("%d more blocks are left out in the same way", earlier))
	}
	return warnings
}

// VendorBytes estimates the most that the conversation adds to the size of a request to the vendor.
func (h *History) VendorBytes() (size int) {
	for _, message := range h.messages {
		for block := range nested(message.Content) {
			size += vendorBytes(block)
		}
	}
	return size
}
