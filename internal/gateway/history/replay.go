package history

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/subgate/subgate/agentstream"
)

// maxImageChars is the vendor's limit on an image in base64.
const maxImageChars = 5 << 20

var notInCallID = regexp.MustCompile(`[^a-zA-Z0-9_-]`)

// Replay returns the conversation for an engine that has seen none of it,
// with what that engine would drop or refuse mended.
func (h *History) Replay() []agentstream.Message {
	replay := slices.Clone(h.messages)
	for i := range replay {
		replay[i].Content = liftLargeImages(replay[i].Content)
	}
	mendCallIDs(replay)
	return replay
}

// liftLargeImages returns a copy of content in which an image over the limit follows its tool
// result. The engine scales down a live tool's image or a user's, but not a past result's.
func liftLargeImages(content agentstream.Content) agentstream.Content {
	lifted := slices.Clone(content)
	for i, block := range content {
		lifted[i].Content = slices.Clone(block.Content)
		for j, part := range block.Content {
			if part.Type == agentstream.BlockImage && len(part.Source.Data) > maxImageChars {
				lifted[i].Content[j] = agentstream.TextBlock("[The image follows the results.]")
				lifted = append(lifted, part)
			}
		}
	}
	return lifted
}

// mendCallIDs replaces an ID that is used again, or that the vendor wouldn't take.
// Other providers make such IDs, and the engine drops a repeated call in silence.
func mendCallIDs(messages []agentstream.Message) {
	used, renamed := map[string]bool{}, map[string]string{}
	for i, message := range messages {
		for j := range message.Content {
			switch block := &message.Content[j]; block.Type {
			case agentstream.BlockToolUse:
				id := notInCallID.ReplaceAllString(block.ID, "_")
				for used[id] {
					id = fmt.Sprintf("%s_%d_%d", id, i, j)
				}
				used[id], renamed[block.ID], block.ID = true, id, id
			case agentstream.BlockToolResult:
				block.ToolUseID = renamed[block.ToolUseID]
			}
		}
	}
}
