package scripted

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/subgate/subgate/agentstream"
)

// A Rule is a requirement that the vendor's API places on a request.
type Rule string

// These are the rules. The engine chooses how to recover from a rejection by its message, so each uses the vendor's wording.
const (
	RuleJSON          Rule = "the body is a request in JSON"
	RuleResults       Rule = "each tool call has its result first in the next message, and each result its call"
	RuleErrorContent  Rule = "an error result has content"
	RuleBlankText     Rule = "no text is blank"
	RuleCallID        Rule = "the ids of tool calls are well formed and unique"
	RulePrefill       Rule = "the last message is not the assistant's"
	RuleSystemMessage Rule = "a system message follows the user's, and is last or before the assistant's"
	RuleSignature     Rule = "thinking comes back unchanged, after the prompt that it answered"
	RuleThinkingType  Rule = "the model has the kind of thinking that is asked for"
	RuleImage         Rule = "an image decodes, is of its stated type, and is not too large"
	RuleImageCount    Rule = "there are not too many images"
	RuleBodySize      Rule = "the body is at most 32 MB"
	RuleCacheMarks    Rule = "there are at most four cache marks, the long-lived ones first"
	RuleTools         Rule = "tools have unique, well formed names and valid schemas"
	RuleDocument      Rule = "a document is a PDF or plain text"
	RuleModel         Rule = "the model exists, and the engine is new enough for it"
)

const (
	maxBodyBytes  = 32 << 20
	maxCacheMarks = 4
)

// A Breach is a rule violation for which the model rejected a request.
type Breach struct {
	Rule Rule
	// Message is the error that the engine received.
	Message string

	status int
	code   string
}

func breach(rule Rule, format string, args ...any) *Breach {
	return &Breach{Rule: rule, Message: fmt.Sprintf(format, args...)}
}

func (b *Breach) Error() string {
	return fmt.Sprintf("the model refused a request, by the rule that %s: %s", b.Rule, b.Message)
}

func (b *Breach) reply() Reply {
	return Reply{Status: cmp.Or(b.status, http.StatusBadRequest), Error: b.Message, ErrorCode: b.code}
}

func checkSize(r *request) *Breach {
	if r.bytes > maxBodyBytes {
		return &Breach{Rule: RuleBodySize, Message: "Request exceeds the maximum size", status: http.StatusRequestEntityTooLarge}
	}
	return nil
}

func checkRoles(r *request) *Breach {
	if len(r.Messages) == 0 {
		return breach(RuleJSON, "messages: at least one message is required")
	}
	last := len(r.Messages) - 1
	for i, message := range r.Messages {
		if message.Role != agentstream.RoleSystem {
			continue
		}
		// Consecutive system messages count as one.
		if i == 0 || r.Messages[i-1].Role == agentstream.RoleAssistant {
			return breach(RuleSystemMessage, "messages.%d: role 'system' must follow a 'user' message", i)
		}
		if i < last && r.Messages[i+1].Role == agentstream.RoleUser {
			return breach(RuleSystemMessage, "messages.%d: role 'system' must precede an 'assistant' message or end the array", i)
		}
	}
	if r.Messages[last].Role == agentstream.RoleAssistant {
		return breach(RulePrefill, "This model does not support assistant message prefill. The conversation must end with a user message.")
	}
	return nil
}

var callID = regexp.MustCompile(`^[a-zA-Z0-9_-]+$`)

func checkBlocks(r *request) *Breach {
	for i, message := range r.Messages {
		if len(message.Content) == 0 && message.Role != agentstream.RoleSystem {
			return breach(RuleBlankText, "messages.%d: all messages must have non-empty content except for the optional final assistant message", i)
		}
	}
	for _, b := range r.System {
		if fault := checkText("system", &b); fault != nil {
			return fault
		}
	}
	ids := map[string]bool{}
	for path, b := range r.everyBlock() {
		switch {
		case b.Type == agentstream.BlockToolResult && b.IsError && len(b.Content) == 0:
			return breach(RuleErrorContent, "%s.tool_result: content cannot be empty if `is_error` is true", path)
		case b.Type != agentstream.BlockToolUse:
			if fault := checkText("messages", b); fault != nil {
				return fault
			}
		case !callID.MatchString(b.ID):
			return breach(RuleCallID, "%s.tool_use.id: String should match pattern '%s'", path, callID)
		case ids[b.ID]:
			return breach(RuleCallID, "%s: `tool_use` ids must be unique", path)
		default:
			ids[b.ID] = true
		}
	}
	return nil
}

func checkText(where string, b *block) *Breach {
	switch {
	case b.Type != agentstream.BlockText:
	case b.Text == "":
		return breach(RuleBlankText, "%s: text content blocks must be non-empty", where)
	case strings.TrimSpace(b.Text) == "":
		return breach(RuleBlankText, "%s: text content blocks must contain non-whitespace text", where)
	}
	return nil
}

// checkResults pairs tool calls with their results. Like the vendor, it treats consecutive messages of one role as one message.
func checkResults(prompt []part) *Breach {
	var open []string
	var caller int
	unanswered := func() *Breach {
		return breach(RuleResults, "messages.%d: `tool_use` ids were found without `tool_result` blocks immediately after: %s. "+
			"Each `tool_use` block must have a corresponding `tool_result` block in the next message.", caller, strings.Join(open, ", "))
	}
	for i, p := range prompt {
		isResult := p.block.Type == agentstream.BlockToolResult
		stillCalling := p.role == agentstream.RoleAssistant && i > 0 && prompt[i-1].role == p.role
		switch at := slices.Index(open, p.block.ToolUseID); {
		case isResult && (at < 0 || p.role != agentstream.RoleUser):
			return breach(RuleResults, "messages.%d.content.%d: unexpected `tool_use_id` found in `tool_result` blocks: %s. "+
				"Each `tool_result` block must have a corresponding `tool_use` block in the previous message.", p.message, p.index, p.block.ToolUseID)
		case isResult:
			open = slices.Delete(open, at, at+1)
		case len(open) > 0 && !stillCalling:
			return unanswered()
		case p.block.Type == agentstream.BlockToolUse:
			open, caller = append(open, p.block.ID), p.message
		}
	}
	if len(open) > 0 {
		return unanswered()
	}
	return nil
}

func checkMarks(prompt []part) *Breach {
	count, shortLived := 0, false
	for _, p := range prompt {
		for _, mark := range p.marks {
			if mark.life() == longLife && shortLived {
				return breach(RuleCacheMarks, "messages.%d.content.%d.cache_control.ttl: a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block. "+
					"Note that blocks are processed in the following order: `tools`, `system`, `messages`.", p.message, p.index)
			}
			count, shortLived = count+1, mark.life() == shortLife
		}
	}
	if count > maxCacheMarks {
		return breach(RuleCacheMarks, "A maximum of %d blocks with cache_control may be provided. Found %d.", maxCacheMarks, count)
	}
	return nil
}
