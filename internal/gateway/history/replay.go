package history

import (
	"context"
	"fmt"
	"slices"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/picture"
)

// Replay returns the conversation for an engine that has seen none of it, with call IDs
// that the engine and the vendor take. What an engine gets of it must first pass [FitImages].
func (h *History) Replay() []agentstream.Message {
	replay := slices.Clone(h.messages)
	for i := range replay {
		replay[i].Content = slices.Clone(replay[i].Content)
	}
	mendCallIDs(replay)
	return replay
}

// mendCallIDs replaces an ID that is used again, or that the vendor wouldn't take.
// Other providers make such IDs, and the engine drops a repeated call in silence.
func mendCallIDs(messages []agentstream.Message) {
	used := map[string]bool{}
	open := map[string][]string{} // the new IDs of the calls that await a result, by the old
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

// FitImages returns messages with each image as a live engine would have sent it. The engine
// scales only those of a prompt and of a live tool's result, and not those of a past that it is given.
// An image that turns out to be damaged gives way to a note, with a warning. It fails only if ctx ends.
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
