package engine

import (
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/jsonx"
)

// Delegates reports whether a built-in tool makes model calls of its own, as a sub-agent or a search does.
func Delegates(tool string) bool {
	return slices.Contains([]string{"Agent", "Task", "WebSearch", "WebFetch"}, tool)
}

// DelegationEnded says that the call of a tool that [Delegates] has its result.
type DelegationEnded struct{ CallID string }

// SubagentAnswered says that a sub-agent's model call has ended. It follows the call's blocks, by up
// to some tenths of a second, and now and then doesn't come at all.
type SubagentAnswered struct {
	Model string
	// Rest is what the call used beyond the Usage of its first [Block].
	Rest agentstream.Usage
}

func (DelegationEnded) isOutput()  {}
func (SubagentAnswered) isOutput() {}

// delegations follows the sub-agents and searches of a turn.
type delegations struct {
	// calls holds the IDs of the tool calls that have no result yet.
	calls []string
	// messages holds the first block of each sub-agent's message, by its ID, and nil once the message has ended.
	messages map[string]*Block
	unended  int
}

func (d *delegations) note(block Block) {
	if Delegates(block.Name) {
		d.calls = append(d.calls, block.ID)
	}
	if _, seen := d.messages[block.MessageID]; block.Subagent && !seen {
		if d.messages == nil {
			d.messages = map[string]*Block{}
		}
		d.messages[block.MessageID] = &Block{Model: block.Model, Usage: block.Usage}
		d.unended++
	}
}

// readResults reads a user's message, which is how the engine shows a tool's result.
func (d *delegations) readResults(line []byte, emit func(Output)) {
	var frame struct {
		Message struct {
			Content []struct {
				CallID string `json:"tool_use_id"`
			} `json:"content"`
		} `json:"message"`
	}
	// Content that is no list holds no result.
	if len(d.calls) == 0 || json.Unmarshal(line, &frame, jsonx.Options) != nil {
		return
	}
	for _, result := range frame.Message.Content {
		if i := slices.Index(d.calls, result.CallID); i >= 0 {
			d.calls = slices.Delete(d.calls, i, i+1)
			emit(DelegationEnded{CallID: result.CallID})
		}
	}
}

// readTranscript reads what the engine added to a transcript, the one place that has a sub-agent's
// final usage before the turn ends. An entry that was written before its message ended has no stop reason.
func (d *delegations) readTranscript(line []byte, emit func(Output)) {
	var frame struct {
		Entries []struct {
			Message struct {
				ID         string `json:"id"`
				StopReason string `json:"stop_reason"`
				Usage      usage  `json:"usage"`
			} `json:"message"`
		} `json:"entries"`
	}
	// Entries of a shape that we don't know leave the usage to the turn's result.
	if d.unended == 0 || json.Unmarshal(line, &frame, jsonx.Options) != nil {
		return
	}
	for _, entry := range frame.Entries {
		message := entry.Message
		if first := d.messages[message.ID]; first != nil && message.StopReason != "" {
			d.messages[message.ID] = nil
			d.unended--
			emit(SubagentAnswered{Model: first.Model, Rest: agentstream.Usage{
				InputTokens:      message.Usage.InputTokens - first.Usage.InputTokens,
				OutputTokens:     message.Usage.OutputTokens - first.Usage.OutputTokens,
				CacheReadTokens:  message.Usage.CacheReadTokens - first.Usage.CacheReadTokens,
				CacheWriteTokens: message.Usage.CacheWriteTokens - first.Usage.CacheWriteTokens,
			}})
		}
	}
}
