package engine

import (
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/jsonx"
)

// Delegates reports whether a built-in tool may make model calls of its own, as a sub-agent or a
// search does. Skill is among them, because a skill can ask to run in a sub-agent.
func Delegates(tool string) bool {
	return slices.Contains([]string{"Agent", "Task", "Skill", "WebSearch", "WebFetch"}, tool)
}

// DelegationEnded reports that a call of a tool that [Delegates] has returned its result.
type DelegationEnded struct{ CallID string }

// SubagentAnswered reports that a sub-agent's model call has ended. It arrives up to a few tenths of
// a second after the call's blocks, and occasionally it doesn't arrive at all.
type SubagentAnswered struct {
	Model string
	// Rest is what the call used beyond the Usage of its first [Block].
	Rest agentstream.Usage
}

func (DelegationEnded) isOutput()  {}
func (SubagentAnswered) isOutput() {}

// delegations tracks the sub-agents and searches of a turn.
type delegations struct {
	// calls holds the IDs of the tool calls that have no result yet.
	calls []string
	// parents maps a sub-agent's ID to the ID of the call that started it.
	parents map[string]string
	// messages maps the ID of each sub-agent message to its first block, or to nil once the message has ended.
	messages map[string]*Block
	// unended counts the entries of messages that are not nil.
	unended int
}

// noteCheck records a call that the engine asks permission for. The engine may ask before it emits the call's block.
func (d *delegations) noteCheck(call hookCall) {
	if Delegates(call.Name) {
		d.calls = append(d.calls, call.ID)
	}
}

// taskFrame announces that a sub-agent, or another long-running task, has started.
type taskFrame struct {
	ID     string `json:"task_id"`
	CallID string `json:"tool_use_id"`
}

// noteTask records a sub-agent's parent call, but only if a [DelegationEnded] will report the end of that call.
func (d *delegations) noteTask(task taskFrame) {
	if slices.Contains(d.calls, task.CallID) {
		if d.parents == nil {
			d.parents = map[string]string{}
		}
		d.parents[task.ID] = task.CallID
	}
}

// originOf returns the agent on whose behalf a hook was called.
func (d *delegations) originOf(input hookInput) Origin {
	return Origin{Subagent: input.Subagent, Parent: d.parents[input.Subagent], Model: input.Model}
}

func (d *delegations) note(block Block) {
	if _, seen := d.messages[block.MessageID]; block.Subagent && !seen {
		if d.messages == nil {
			d.messages = map[string]*Block{}
		}
		d.messages[block.MessageID] = &Block{Model: block.Model, Usage: block.Usage}
		d.unended++
	}
}

// readResults reads a user message, which is how the engine reports tool results.
func (d *delegations) readResults(line []byte, emit func(Output)) {
	var frame struct {
		Message struct {
			Content []struct {
				CallID string `json:"tool_use_id"`
			} `json:"content"`
		} `json:"message"`
	}
	// Content that is not a list contains no results.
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

// readTranscript reads new transcript entries, which are the only source of a sub-agent's final usage before
// the turn ends. An entry that was written before its message ended has no stop reason.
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
	// If the entries have an unknown shape, the usage is taken from the turn's result instead.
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
