package engine

import (
	"fmt"
	"slices"
	"unicode/utf16"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/jsonx"
)

// These are the engine's limits on the text of one tool result, in the UTF-16 units in which it counts.
const (
	MaxResultChars   = 500_000
	maxErrorChars    = 10_000
	maxExternalChars = 50_000 // for an external server, whose tools we can't give a higher limit
)

// noteChars reserves room for the note that tells the model about a truncation.
const noteChars = 200

// Fit truncates the result to the size that the engine accepts. It returns a warning if anything was removed.
func (r ToolResult) Fit(tool string) (fitted ToolResult, warning string) {
	limit := MaxResultChars
	if r.IsError {
		limit = maxErrorChars
	}
	r.Content = slices.Clone(r.Content)
	var texts []*string
	for i := range r.Content {
		texts = append(texts, &r.Content[i].Text)
	}
	warning = cut(tool, texts, limit)
	if warning != "" {
		r.Content = slices.DeleteFunc(r.Content, func(b agentstream.MCPBlock) bool { return b.Type == agentstream.BlockText && b.Text == "" })
	}
	return r, warning
}

// fitExternal is like [ToolResult.Fit], for a result in the engine's own form: a string or a list of blocks.
func fitExternal(tool string, result jsontext.Value) (fitted any, warning string) {
	if len(result) <= maxExternalChars {
		return nil, ""
	}
	var text string
	if json.Unmarshal(result, &text, jsonx.Options) == nil {
		warning = cut(tool, []*string{&text}, maxExternalChars)
		return text, warning
	}
	var blocks []struct {
		Text string         `json:"text,omitzero"`
		Rest jsontext.Value `json:",embed"`
	}
	if json.Unmarshal(result, &blocks, jsonx.Options) != nil {
		return nil, ""
	}
	var texts []*string
	for i := range blocks {
		texts = append(texts, &blocks[i].Text)
	}
	whole := slices.Clone(blocks)
	warning = cut(tool, texts, maxExternalChars)
	var kept []any
	for i, block := range blocks {
		if block.Text != "" || whole[i].Text == "" {
			kept = append(kept, block)
		}
	}
	return kept, warning
}

// cut truncates texts whose combined length exceeds limit. One of them then ends in a note, and
// the later ones become empty. It returns a warning if it changed anything.
func cut(tool string, texts []*string, limit int) (warning string) {
	kept, total := limit-noteChars, 0
	last, end := -1, 0 // where the kept part ends
	for i, text := range texts {
		for at, r := range *text {
			if total += utf16.RuneLen(r); total > kept && last < 0 {
				last, end = i, at
			}
		}
	}
	if total <= limit {
		return ""
	}
	*texts[last] = (*texts[last])[:end] + fmt.Sprintf("\n[Cut: these are the first %d of %d characters. Ask for less at a time to see the rest.]", kept, total)
	for _, text := range texts[last+1:] {
		*text = ""
	}
	return fmt.Sprintf("the result of %q has %d characters, and the model gets only the first %d", tool, total, kept)
}
