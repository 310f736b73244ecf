package scripted

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
)

func TestEachRuleRefusesABreachAndTakesItsNeighbour(t *testing.T) {
	hi := func() object { return chat(user(text("hi"))) }
	tools := func(name string, schemas ...any) object {
		var all list
		for _, schema := range schemas {
			all = append(all, object{"name": name, "input_schema": schema})
		}
		return with(hi(), "tools", all)
	}
	schema := func(key string, value any) object { return object{"type": "object", key: value} }
	good := schema("properties", object{"a": object{"pattern": "(?<=a)b", "anyOf": list{object{}}}})
	thinking := func(model, kind string) object {
		return with(with(hi(), "model", model), "thinking", object{"type": kind})
	}
	images := func(count, width int) list {
		return slices.Repeat(list{media("image", "image/png", pngOf(width))}, count)
	}
	answered := func(content ...any) object {
		return chat(user(text("hi")), assistant(use("a"), use("b")), user(content...))
	}
	marks := func(ttls ...string) object {
		var content list
		for _, ttl := range ttls {
			content = append(content, marked(text("hi"), ttl))
		}
		return chat(user(content...))
	}

	for name, c := range map[string]struct {
		rule      Rule
		wording   string
		bad, good object
	}{
		"a missing result":      {RuleResults, "messages.1: `tool_use` ids were found without `tool_result` blocks immediately after: b.", answered(result("a")), answered(result("b"), result("a"), text("and"))},
		"text before a result":  {RuleResults, "immediately after: a, b.", answered(text("and"), result("a"), result("b")), chat(user(text("hi")), assistant(use("a")), assistant(use("b")), user(result("a")), user(result("b")))},
		"a result with no call": {RuleResults, "messages.2.content.2: unexpected `tool_use_id`", answered(result("a"), result("b"), result("a")), nil},
		"an empty error":        {RuleErrorContent, "content cannot be empty if `is_error` is true", answered(result("a"), with(result("b"), "is_error", true)), answered(result("a"), with(result("b", text("no")), "is_error", true))},
		"empty text":            {RuleBlankText, "must be non-empty", chat(user(text("a"), text(""))), nil},
		"blank text inside":     {RuleBlankText, "non-whitespace", answered(result("a"), result("b", text(" \n"))), nil},
		"an empty message":      {RuleBlankText, "messages.0: all messages must have non-empty content", chat(user()), nil},
		"a dot in an id":        {RuleCallID, "should match pattern", chat(user(text("hi")), assistant(use("a.b")), user(result("a.b"))), nil},
		"a repeated id":         {RuleCallID, "must be unique", chat(user(text("hi")), assistant(use("a")), user(result("a")), assistant(use("a")), user(result("a"))), nil},
		"prefill":               {RulePrefill, "prefill", chat(user(text("hi")), assistant(text("Well"))), nil},
		"system before user":    {RuleSystemMessage, "must precede", chat(user(text("a")), system("s"), user(text("b"))), chat(user(text("a")), system("s"), assistant(text("b")), user(text("c")), system("s"))},
		"system first":          {RuleSystemMessage, "must follow", chat(system("s"), assistant(text("a")), user(text("b"))), nil},
		"a budget":              {RuleThinkingType, `"thinking.type.enabled" is not supported`, thinking("claude-opus-4-7", "enabled"), thinking("claude-opus-4-6", "enabled")},
		"adaptive":              {RuleThinkingType, "adaptive thinking", thinking("claude-haiku-4-5-20251001", "adaptive"), thinking("claude-sonnet-4-6", "adaptive")},
		"no thinking":           {RuleThinkingType, `"thinking.type.disabled" is not supported`, thinking("claude-opus-5-5", "disabled"), thinking("claude-opus-5", "disabled")},
		"a cut image":           {RuleImage, "Could not process image", chat(user(media("image", "image/png", pngOf(9)[:45]))), nil},
		"a wrong type":          {RuleImage, "appears to be a image/png", chat(user(media("image", "image/jpeg", pngOf(1)))), nil},
		"a heavy image":         {RuleImage, "exceeds 10 MB", chat(user(media("image", "image/png", append(pngOf(1), make([]byte, 8<<20)...)))), nil},
		"a wide image":          {RuleImage, "8000 pixels", chat(user(images(1, 8001)...)), chat(user(images(1, 8000)...))},
		"many wide images":      {RuleImage, "messages.2.content.0.tool_result.content.0.image", answered(result("a", images(21, 2001)...), result("b")), chat(user(images(20, 2001)...))},
		"too many images":       {RuleImageCount, "601 images > 600", chat(user(images(601, 1)...)), chat(user(images(600, 1)...))},
		"on a small model":      {RuleImageCount, "101 images > 100", with(chat(user(images(101, 1)...)), "model", "claude-haiku-4-5"), nil},
		"a large body":          {RuleBodySize, "request_too_large", with(hi(), "metadata", strings.Repeat("a", maxBodyBytes)), nil},
		"five marks":            {RuleCacheMarks, "Found 5", marks("1h", "1h", "1h", "1h", "1h"), marks("1h", "1h", "5m", "5m")},
		"marks out of order":    {RuleCacheMarks, "must not come after", marks("5m", "1h"), nil},
		"a tool's name":         {RuleTools, "tools.0.custom.name", tools(strings.Repeat("a", 129), good), tools(strings.Repeat("a", 128), good)},
		"a repeated tool":       {RuleTools, "must be unique", tools("a", good, good), nil},
		"a union":               {RuleTools, "at the top level", tools("a", schema("oneOf", list{good})), nil},
		"no object":             {RuleTools, "should be 'object'", tools("a", object{"type": "string"}), with(hi(), "tools", list{object{"type": "web_search_20250305", "name": SearchTool}})},
		"an older draft":        {RuleTools, "draft 2020-12", tools("a", schema("properties", object{"a": object{"items": list{good}}})), nil},
		"a document's type":     {RuleDocument, "should be 'application/pdf'", chat(user(media("document", "text/plain", []byte("a")))), chat(user(media("document", "application/pdf", []byte("%PDF-1.4"))))},
		"an unknown model":      {RuleModel, "not_found_error", with(hi(), "model", "claude-opus-7"), nil},
		"an old engine":         {RuleModel, "claude_code_version_too_old", with(hi(), "model", FutureModel), with(hi(), "model", "claude-fable-5-1")},
	} {
		t.Run(name, func(t *testing.T) {
			m := start(t, Echo)
			if c.good != nil {
				if response, _ := post(t, m, c.good); response.Code != http.StatusOK {
					t.Errorf("the good request got %d: %s", response.Code, response.Body)
				}
			}
			response, _ := post(t, m, c.bad)
			if !strings.Contains(strings.ReplaceAll(response.Body.String(), `\"`, `"`), c.wording) || response.Code < http.StatusBadRequest {
				t.Errorf("the bad request got %d: %s\nwant an error with %q", response.Code, response.Body, c.wording)
			}
			if breach, _ := errors.AsType[*Breach](m.Close()); breach == nil || breach.Rule != c.rule {
				t.Errorf("Close reported %v, want a breach of the rule that %s", breach, c.rule)
			}
		})
	}
}

func TestOnlyAnAllowedBreachPassesInSilence(t *testing.T) {
	m := start(t, Echo)
	m.Allow(RuleBlankText)
	post(t, m, chat(user(text(""))))
	post(t, m, chat(user(text("a")), assistant(text("b"))))
	m.Play(Echo)
	if err := m.Close(); err == nil || strings.Contains(err.Error(), "non-empty") || len(m.Breaches()) != 2 {
		t.Errorf("Close reported %v, of %d breaches; want only the second", err, len(m.Breaches()))
	}
}

func TestThinkingIsBoundToItsWordsAndItsPrompt(t *testing.T) {
	m := start(t, Echo)
	_, answer := post(t, m, with(chat(user(marked(text("a"), "1h"))), "system", "s"))
	thought := answer["content"].(list)[1].(object) // A blank text block comes first.
	changed := object{"type": "thinking", "thinking": "Other words.", "signature": thought["signature"]}
	again := func(first string, content ...any) object {
		return with(chat(user(text(first)), assistant(append(content, text("re: a"))...), user(text("b"))), "system", "s")
	}
	deferred := list{object{"name": "t", "input_schema": object{"type": "object"}, "defer_loading": true}}
	for name, c := range map[string]struct {
		request object
		want    string
	}{
		"as it was":       {again("a", thought), "re: b"},
		"left out":        {again("edited"), "re: b"},
		"a deferred tool": {with(again("a", thought), "tools", deferred), "re: b"},
		"changed":         {again("a", changed), "cannot be modified"},
		"an edit":         {again("edited", thought), "bound to a different conversation"},
		"another prompt":  {with(again("a", thought), "system", "other"), "bound to a different conversation"},
		"made up":         {again("a", object{"type": "thinking", "thinking": "a", "signature": "c2ln"}), "Invalid `signature`"},
	} {
		if response, _ := post(t, m, c.request); !strings.Contains(response.Body.String(), c.want) {
			t.Errorf("%s: got %s, want %q", name, response.Body, c.want)
		}
	}
}
