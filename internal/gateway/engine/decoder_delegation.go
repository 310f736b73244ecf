package engine

import (
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/jsonx"
)

// Delegates reports whether a built-in tool may make model calls of its own, as a sub-agent or a search does.
// A skill can ask to be run by a sub-agent.
func Delegates(tool string) bool {
	return slices.Contains([]string{"Agent", "Task", "Skill", "WebSearch", "WebFetch"}, tool)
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
	// parents holds, by a sub-agent's ID, the one of those calls that began it.
	parents map[string]string
	// messages holds the first block of each sub-agent's message, by its ID, and nil once the message has ended.
	messages map[string]*Block
	unended  int
}

// noteCheck takes a call that the engine asks about, which it may do before it shows the call's block.
func (d *delegations) noteCheck(call hookCall) {
	if Delegates(call.Name) {
		d.calls = append(d.calls, call.ID)
	}
}

// taskFrame says that a sub-agent, or other work that takes time, has begun.
type taskFrame struct {
	ID     string `json:"task_id"`
	CallID string `json:"tool_use_id"`
}

// noteTask gives a sub-agent a parent only if its end will be told, by a [DelegationEnded].
func (d *delegations) noteTask(task taskFrame) {
	if slices.Contains(d.calls, task.CallID) {
		if d.parents == nil {
			d.parents = map[string]string{}
		}
		d.parents[task.ID] = task.CallID
	}
}

// originOf says whose hook has been called.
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
