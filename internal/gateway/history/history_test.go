package history

import (
	"bufio"
	"reflect"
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

func TestContinues(t *testing.T) {
	q, next := user("q"), user("next")
	plain := mustNew(t, q).Remember()
	plain.Said("ab")
	plain.Called("1")
	plain.Said("cd")
	steered := mustNew(t, q).Remember()
	steered.Said("ab")
	steered.Called("1")
	steered.Interjected(user("wait").Content)
	steered.Said("cd")
	thinking := message{Role: agentstream.RoleAssistant, Content: agentstream.Content{{Type: agentstream.BlockThinking}}}

	for name, c := range map[string]struct {
		memory   *Memory
		messages []message
		news     int
	}{
		"joined text":             {plain, []message{q, assistant("abcd"), next}, 1},
		"split otherwise":         {plain, []message{q, thinking, assistant("a"), assistant("bcd"), next, next}, 2},
		"with its call":           {plain, []message{q, assistant("ab"), call("1"), result("1"), assistant("cd"), next}, 1},
		"with another's call":     {plain, []message{q, assistant("ab"), call("2"), result("2"), assistant("cd"), next}, 0},
		"less text":               {plain, []message{q, assistant("ab"), next}, 0},
		"no answer":               {plain, []message{q, next}, 0},
		"the same request":        {plain, []message{q}, 0},
		"another question":        {plain, []message{user("Q"), assistant("abcd"), next}, 0},
		"the question's role":     {plain, []message{assistant("q"), assistant("abcd"), next}, 0},
		"words it never saw":      {plain, []message{q, assistant("ab"), user("wait"), assistant("cd"), next}, 0},
		"a turn it never saw":     {plain, []message{q, assistant("abcd"), next, assistant("x"), next}, 0},
		"nothing new":             {plain, []message{q, assistant("abcd"), call("1"), result("1")}, 0},
		"the interjection":        {steered, []message{q, assistant("ab"), call("1"), result("1"), user("wait"), assistant("cd"), next}, 1},
		"a lost interjection":     {steered, []message{q, assistant("abcd"), next}, 0},
		"an interjection moved":   {steered, []message{q, assistant("abcd"), user("wait"), next}, 0},
		"an interjection changed": {steered, []message{q, assistant("ab"), user("go"), assistant("cd"), next}, 0},
	} {
		news, ok := mustNew(t, c.messages...).Continues(c.memory)
		if ok != (c.news > 0) || ok && len(news) != c.news {
			t.Errorf("%s: got %v, %t, want %d new blocks", name, news, ok, c.news)
		}
	}
}

// A field that is added to a block and not to its digest would let two conversations pass for one.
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
