package history

import (
	"context"
	"fmt"
	"slices"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/picture"
)

// Replay returns the conversation for an engine that has seen none of it, with call IDs that the engine and the
// vendor accept. The messages must pass through [FitImages] before an engine receives them.
func (h *History) Replay() []agentstream.Message {
	replay := slices.Clone(h.messages)
	for i := range replay {
		replay[i].Content = slices.Clone(replay[i].Content)
	}
	repairCallIDs(replay)
	return replay
}

// repairCallIDs replaces the IDs that are repeated, or that the vendor would reject. Other providers
// generate such IDs, and the engine silently drops a call with a repeated one.
func repairCallIDs(messages []agentstream.Message) {
	used := map[string]bool{}
	open := map[string][]string{} // the new IDs of the calls that await a result, by their old ID
	for i, message := range messages {
		if message.Role == agentstream.RoleAssistant {
			clear(open)
		}
		for j := range message.Content {
			switch block := &message.Content[j]; block.Type {
			case agentstream.BlockToolUse:
				id := notInName.ReplaceAllString(block.ID, "_")
				for used[id] {
					id = fmt.Sprintf("%s_%d_%d", id, i, j)
				}
				used[id], open[block.ID], block.ID = true, append(open[block.ID], id), id
			case agentstream.BlockToolResult:
				ids := open[block.ToolUseID]
				open[block.ToolUseID], block.ToolUseID = ids[1:], ids[0]
			}
		}
	}
}

// FitImages returns messages with each image scaled as a live engine would have scaled it. The engine scales the
// images in a prompt and in a live tool result, but not those in a history that it is given. A damaged image is
// replaced with a note, and produces a warning. FitImages fails only if ctx ends.
func FitImages(ctx context.Context, messages []agentstream.Message) (fitted []agentstream.Message, warnings []string, err error) {
	var fit func(agentstream.Content) agentstream.Content
	fit = func(content agentstream.Content) agentstream.Content {
		content = slices.Clone(content)
		for i := range content {
			b := &content[i]
			b.Content = fit(b.Content)
			if b.Source == nil || ctx.Err() != nil {
				continue
			}
			b.Source = new(*b.Source)
			b.Source.Content = fit(b.Source.Content)
			if b.Type != agentstream.BlockImage || b.Source.Type != "base64" {
				continue
			}
			data, info, err := picture.Fit(ctx, b.Source.Data)
			b.Source.Data, b.Source.MediaType = data, info.MediaType
			if err != nil {
				*b = note(b.Type, "it "+err.Error())
				warnings = append(warnings, "an image is left out: it "+err.Error())
			}
		}
		return content
	}
	fitted = slices.Clone(messages)
	for i := range fitted {
		fitted[i].Content = fit(fitted[i].Content)
	}
	return fitted, warnings, context.Cause(ctx)
}
