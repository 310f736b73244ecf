package gateway

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/subgate/subgate/agentstream"
)

// request is the body of POST /v1/agent-stream.
type request struct {
	agentstream.Request
	// MaxTurns tells a limit of 0, which is refused, from none.
	MaxTurns *int `json:"maxTurns"`

	// warnings says what was left out in decoding.
	warnings []string
}

// checkFields checks the fields that need no more than a look. Its error starts with the field at fault.
func (r *request) checkFields() error {
	for _, label := range []struct {
		field, value string
		limit        int
	}{{"model", r.Model, 200}, {"cause", r.Cause, 64}, {"conversationId", r.ConversationID, 1024}, {"forkOf", r.ForkOf, 1024}} {
		if len(label.value) > label.limit || strings.ContainsFunc(label.value, unicode.IsControl) {
			return fmt.Errorf("%s must be a name of at most %d bytes, with no control characters, not %.40q", label.field, label.limit, label.value)
		}
	}
	toolUses := []agentstream.ToolUse{agentstream.ToolsNone, agentstream.ToolsRefuse, agentstream.ToolsSearch}
	switch {
	case r.MaxTurns != nil && *r.MaxTurns < 1:
		return fmt.Errorf("maxTurns must be 1 or more, not %d", *r.MaxTurns)
	case r.ModelCalls < 0:
		return fmt.Errorf("modelCalls must be 0 or more, not %d", r.ModelCalls)
	// The engine would ignore an unknown effort in silence.
	case r.Effort != "" && !slices.Contains(agentstream.Efforts(), r.Effort):
		return fmt.Errorf("effort must be one of %v, not %.40q", agentstream.Efforts(), r.Effort)
	case r.ToolUse != "" && !slices.Contains(toolUses, r.ToolUse):
		return fmt.Errorf("toolUse must be one of %v, not %.40q", toolUses, r.ToolUse)
	default:
		return nil
	}
}
