package gateway_test

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// chat is one host's conversation.
type chat struct {
	id string
	// echoes means that the host keeps tool calls and their results in its history, as DSH does.
	echoes bool
	// turns each hold a question and all that answered it.
	turns [][]message
	// ownCalls are the calls made by the engine that gave the last answer.
	ownCalls map[string][]string
}

// TestTheModelSeesExactlyTheCallersHistory draws its words from a tiny set, so that
// conversations collide, and checks every model call against what the caller sent.
func TestTheModelSeesExactlyTheCallersHistory(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "5", "rapid.steps": "25", "rapid.shrinktime": "20s"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			must(t, flag.Set(name, value))
		}
	}
	g := testbed.Start(t, trial.Options{Env: []string{"GATEWAY_MAX_LIVE=4"}})
	host := newHost(t, func(_ context.Context, call agentstream.Invocation) agentstream.Reply {
		reply := agentstream.Reply{OK: true, Value: []byte("1")}
		if strings.Contains(string(call.Args), "steer") {
			reply.Messages = []message{user("cutting in")}
		}
		return reply
	})
	var live, rebuilt atomic.Int32

	send := func(t *rapid.T, c *chat, question []message) {
		kind := rapid.SampledFrom([]string{"plain", "plain", "tool", "steer"}).Draw(t, "reply")
		last := rapid.SampledFrom([]string{"yes", "no"}).Draw(t, "answer")
		use := scripted.Use("mcp__dsh__echo", object{"kind": kind})
		if kind == "plain" {
			g.Model.Play(scripted.Steps(scripted.Say(last)))
		} else {
			g.Model.Play(scripted.Steps(scripted.Answer(text("wait"), use), scripted.Say(last)))
		}

		r := lean(slices.Concat(slices.Concat(c.turns...), question)...)
		r.ConversationID, r.Bridge, r.Stream = c.id, host.Bridge("", echoTool), rapid.Bool().Draw(t, "stream")
		answer, err := g.Client.Ask(context.Background(), r)
		if err != nil {
			t.Fatal(err)
		}
		first := g.Model.Calls()[0]
		got, want := first.History(), r.Messages
		if answer.Done().Engine == agentstream.EngineLive {
			live.Add(1)
			// A live engine also has those of its own calls that the host didn't echo.
			got = without(got, slices.DeleteFunc(slices.Clone(c.ownCalls[first.SessionID()]), func(id string) bool { return mentions(want, id) }))
		} else {
			rebuilt.Add(1)
		}
		if diff := cmp.Diff(merged(want), merged(got)); diff != "" {
			t.Fatalf("a %s engine showed the model another history (-want +got):\n%s", answer.Done().Engine, diff)
		}

		turn := slices.Clone(question)
		if kind != "plain" {
			c.ownCalls[first.SessionID()] = append(c.ownCalls[first.SessionID()], use.ID)
			turn = append(turn, assistant("wait"))
			if c.echoes {
				turn = append(turn, from("assistant", use), from("user", toolResult(use.ID, text("1"))))
			}
		}
		if kind == "steer" {
			turn = append(turn, user("cutting in"))
		}
		c.turns = append(c.turns, append(turn, assistant(last)))
	}

	run := 0
	rapid.Check(t, func(t *rapid.T) {
		run++
		// Chats with no ID can't be told apart while their words agree, so they share one record of calls.
		anonymous := map[string][]string{}
		// Some histories are short, and others cross the length at which they are loaded in another way.
		opening := append(exchanges(52*(run%2)), user(fmt.Sprint("run ", run)), assistant("ready"))
		chats := []*chat{
			{ownCalls: anonymous},
			{ownCalls: anonymous, echoes: true},
			{ownCalls: map[string][]string{}, id: "a"},
			{ownCalls: map[string][]string{}, id: "b", echoes: true},
		}
		for _, c := range chats {
			c.turns = [][]message{opening}
		}
		pick := func(t *rapid.T, turns int) *chat {
			c := chats[rapid.IntRange(0, len(chats)-1).Draw(t, "chat")]
			if len(c.turns) <= turns {
				t.Skip("too short")
			}
			return c
		}
		question := func(t *rapid.T) []message {
			return rapid.SliceOfN(rapid.Map(rapid.SampledFrom([]string{"x", "y"}), user), 1, 2).Draw(t, "question")
		}
		appendTurn := func(t *rapid.T) { send(t, pick(t, 0), question(t)) }
		t.Repeat(map[string]func(*rapid.T){
			"append":       appendTurn,
			"append again": appendTurn,
			"undo": func(t *rapid.T) {
				c := pick(t, 1)
				c.turns = c.turns[:len(c.turns)-1]
			},
			"retry": func(t *rapid.T) {
				c := pick(t, 1)
				last := c.turns[len(c.turns)-1]
				c.turns = c.turns[:len(c.turns)-1]
				send(t, c, last[:slices.IndexFunc(last, func(m message) bool { return m.Role == agentstream.RoleAssistant })])
			},
			"edit": func(t *rapid.T) {
				c := pick(t, 1)
				turn := c.turns[rapid.IntRange(1, len(c.turns)-1).Draw(t, "turn")]
				at := rapid.SampledFrom([]int{0, len(turn) - 1}).Draw(t, "message")
				turn[at] = from(turn[at].Role, text(turn[at].Content[0].Text+"'"))
			},
		})
	})
	if live.Load() < 5 || rebuilt.Load() < 5 {
		t.Errorf("%d runs were live and %d rebuilt: too few to show anything", live.Load(), rebuilt.Load())
	}
}

func mentions(messages []message, callID string) bool {
	return strings.Contains(strings.Join(transcript(messages), ""), callID)
}

func without(messages []message, callIDs []string) []message {
	for i := range messages {
		messages[i].Content = slices.DeleteFunc(messages[i].Content, func(b block) bool { return slices.Contains(callIDs, b.ID+b.ToolUseID) })
	}
	return messages
}

// merged is a transcript in which it makes no difference how the assistant's text is split.
func merged(messages []message) []string {
	var lines []string
	isText := func(line string) bool { return strings.HasPrefix(line, "assistant: ") && !strings.HasSuffix(line, "]") }
	for _, line := range transcript(messages) {
		if n := len(lines); n > 0 && isText(lines[n-1]) && isText(line) {
			lines[n-1] += strings.TrimPrefix(line, "assistant: ")
		} else {
			lines = append(lines, line)
		}
	}
	return lines
}
