package history

import (
	"bufio"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/subgate/subgate/agentstream"
)

type message = agentstream.Message

var (
	user      = agentstream.UserText
	assistant = agentstream.AssistantText
)

func call(id string) message {
	return message{Role: agentstream.RoleAssistant, Content: agentstream.Content{{Type: agentstream.BlockToolUse, ID: id, Name: "f"}}}
}

func result(id string) message {
	return message{Role: agentstream.RoleUser, Content: agentstream.Content{{Type: agentstream.BlockToolResult, ToolUseID: id}}}
}

func mustNew(t *testing.T, messages ...message) *History {
	t.Helper()
	h, err := New(messages)
	if err != nil {
		t.Fatal(err)
	}
	return h
}

// spelled returns a line for each block of messages.
func spelled(messages []message) (lines []string) {
	for _, m := range messages {
		for _, b := range m.Content {
			lines = append(lines, map[agentstream.BlockType]string{agentstream.BlockToolUse: "call ", agentstream.BlockToolResult: "result "}[b.Type]+b.Text+b.ID+b.ToolUseID)
		}
	}
	return lines
}

// said returns the parts of one of the model's messages, whose calls the host ran.
func said(id string, blocks ...message) (parts []Part) {
	for _, m := range blocks {
		parts = append(parts, Part{Kind: Said, Message: id, Block: m.Content[0]})
		if call := m.Content[0].ID; call != "" {
			parts = append(parts, Part{Kind: Bridged, Call: call}, Part{Kind: Returned, Call: call, Bytes: len(call) * len(call) * 10})
		}
	}
	return parts
}

func TestMatch(t *testing.T) {
	const longResult = "a long result"
	q, next := user("q"), user("next")
	request := mustNew(t, q).End()
	finished := func(parts ...[]Part) *Answer {
		return &Answer{Request: request, Parts: slices.Concat(parts...), Finished: true}
	}
	first, last := said("a", assistant("ab"), call("1")), said("z", assistant("cd"))
	plain := finished(first, last)
	steered := finished(first, []Part{{Kind: Interjected, Block: user("wait").Content[0]}}, last)
	silent := finished(said("a", call("1")), said("b", assistant("\n\n"), call(longResult)), said("c", call("3")), last)
	delegating := finished(first, []Part{{Kind: Delegated, Call: "sub"}}, last)
	cut := &Answer{Request: request, Parts: slices.Concat(first, said("b", assistant("ef"), call("2")), last)}
	cutSteered := &Answer{Request: request, Parts: steered.Parts[:len(steered.Parts)-1]}
	wentOn := &Answer{Request: request, Earlier: mustNew(t, q).Match(cut, true).Unechoed, Parts: said("y", assistant("gh")), Finished: true}
	thinking := message{Role: agentstream.RoleAssistant, Content: agentstream.Content{{Type: agentstream.BlockThinking}}}

	for name, c := range map[string]struct {
		answer   *Answer
		messages []message
		want     string
	}{
		"joined text":             {plain, []message{q, assistant("abcd"), next}, "whole [next]"},
		"split otherwise":         {plain, []message{q, thinking, assistant("a"), assistant("bcd"), next, next}, "whole [next next]"},
		"joined with a line":      {plain, []message{q, assistant("ab\ncd\n"), next}, "whole [next]"},
		"with its call":           {plain, []message{q, assistant("ab"), call("1"), result("1"), assistant("cd"), next}, "whole [next]"},
		"with a sub-agent's call": {delegating, []message{q, assistant("ab"), call("sub"), result("sub"), assistant("cd"), next}, "whole [next]"},
		"a turn it never saw":     {plain, []message{q, assistant("abcd"), next, assistant("x"), next}, "whole [next x next]"},
		"less text":               {plain, []message{q, assistant("ab"), next}, "1 [next]"},
		"more text":               {plain, []message{q, assistant("abcde"), next}, "1 [cde next]"},
		"another ending":          {plain, []message{q, assistant("abce"), next}, "1 [ce next]"},
		"another start":           {plain, []message{q, assistant("aBcd"), next}, "none"},
		"no answer":               {plain, []message{q, next}, "none"},
		"a retry":                 {plain, []message{q}, "none"},
		"another question":        {plain, []message{user("Q"), assistant("abcd"), next}, "none"},
		"the question's role":     {plain, []message{assistant("q"), assistant("abcd"), next}, "none"},
		"words it never saw":      {plain, []message{q, assistant("ab"), user("wait"), assistant("cd"), next}, "1 [wait cd next]"},
		"with another's call":     {plain, []message{q, assistant("ab"), call("2"), result("2"), assistant("cd"), next}, "1 [call 2 result 2 cd next]"},
		"its call, twice":         {plain, []message{q, assistant("ab"), call("1"), result("1"), call("1"), result("1")}, "1 [call 1 result 1]"},

		"the interjection":        {steered, []message{q, assistant("ab"), call("1"), result("1"), user("wait"), assistant("cd"), next}, "whole [next]"},
		"a lost interjection":     {steered, []message{q, assistant("abcd"), next}, "1 [cd next]"},
		"an interjection changed": {steered, []message{q, assistant("ab"), user("go"), assistant("cd"), next}, "1 [go cd next]"},

		"no call echoed":     {silent, []message{q, assistant("cd"), next}, "whole [next]"},
		"the first call":     {silent, []message{q, call("1"), result("1"), next}, "1 [next]"},
		"ending in a result": {silent, []message{q, call("1"), result("1")}, "1 []"},
		"a pruned result":    {silent, []message{q, call(longResult), result(longResult), call("3"), result("3")}, "2 [call 3 result 3]"},
		"another answer":     {silent, []message{q, assistant("x"), next}, "none"},

		"cut: the same":          {cut, []message{q}, "2 []"},
		"cut: a note":            {cut, []message{q, next}, "2 [next]"},
		"cut: its text so far":   {cut, []message{q, assistant("abefcd and"), next}, "2 [cd and next]"},
		"cut: less text":         {cut, []message{q, assistant("abe"), next}, "2 [next]"},
		"cut: other text":        {cut, []message{q, assistant("abx"), next}, "1 [x next]"},
		"cut: an interjection":   {cutSteered, []message{q}, "1 [wait]"},
		"went on: its own words": {wentOn, []message{q, assistant("gh"), next}, "whole [next]"},
		"went on: all the words": {wentOn, []message{q, assistant("abef"), call("2"), result("2"), assistant("gh"), next}, "whole [next]"},
	} {
		got := "none"
		switch m := mustNew(t, c.messages...).Match(c.answer, !c.answer.Finished); {
		case m == nil:
		case m.Whole:
			got = fmt.Sprint("whole ", spelled(m.Rest))
		default:
			got = fmt.Sprint(len(m.Steps), " ", spelled(m.Rest))
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

// A field that is added to a block but not to its digest would make two different conversations look the same.
func TestEveryFieldOfABlockIsInItsDigest(t *testing.T) {
	seen := map[string]string{}
	for _, of := range []func(*agentstream.Block) any{
		func(b *agentstream.Block) any { return b },
		func(b *agentstream.Block) any { return b.Source },
	} {
		for field := range reflect.TypeOf(of(&agentstream.Block{})).Elem().Fields() {
			block := agentstream.Block{Source: &agentstream.Source{}}
			switch value := reflect.ValueOf(of(&block)).Elem().FieldByName(field.Name); value.Kind() {
			case reflect.String:
				value.SetString("x")
			case reflect.Bool:
				value.SetBool(true)
			case reflect.Slice:
				value.Set(reflect.MakeSlice(value.Type(), 1, 1))
			default: // The source is left as it is, and stands for a block with no change.
			}
			var written strings.Builder
			w := bufio.NewWriter(&written)
			writeBlock(w, &block)
			w.Flush()
			if other, clash := seen[written.String()]; clash {
				t.Errorf("a change of %s digests as one of %s", field.Name, other)
			}
			seen[written.String()] = field.Name
		}
	}
}
