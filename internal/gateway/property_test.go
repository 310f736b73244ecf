package gateway_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/trial"
)

// chat is one host's conversation.
type chat struct {
	id, forkOf string
	// ancestors holds the IDs of the conversation that it forks, of the one which that forked, and so on.
	ancestors []string
	// echoes means that the host keeps tool calls and their results in its history, as DSH does.
	echoes bool
	// turns each hold a question and all that answered it.
	turns [][]message
}

// madeCall is a tool call that the model made. The text before it is unique, and so shows whether a history includes its turn.
type madeCall struct {
	use  block
	text string
	// chat and request are those of its run, and cut means that the run was stopped or failed.
	chat    *chat
	request []string
	cut     bool
}

// world is a gateway, and all that has happened on it.
type world struct {
	g     *trial.Gateway
	host  *trial.Host
	calls []madeCall
	// builtinTools is the kind of engine that the chats ask for.
	builtinTools bool
	// damaged means that a stored file has been corrupted, so the gateway may have forgotten how a run ended.
	damaged bool
	// lastCut holds, for each conversation ID and request, the call of its last run, if that was cut.
	lastCut map[string]string
	// live counts the runs that were follow-ups, resumed those that had an unechoed call from a
	// transcript, and continued those that continued an interrupted run.
	live, resumed, continued int
}

// TestTheModelSeesExactlyTheCallersHistory draws its words from a tiny set, so that
// conversations collide, and checks every model call against what the caller sent.
func TestTheModelSeesExactlyTheCallersHistory(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "4", "rapid.steps": "35", "rapid.shrinktime": "1s"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			must(t, flag.Set(name, value))
		}
	}
	t.Parallel()
	w := &world{g: start(t, "GATEWAY_MAX_LIVE=3", "CLAUDE_CODE_MAX_RETRIES=0")}
	w.host = newHost(t, func(_ context.Context, call agentstream.Invocation) agentstream.Reply {
		reply := agentstream.Reply{OK: true, Value: []byte("1")}
		if strings.Contains(string(call.Args), "steer") {
			reply.Messages = []message{user("cutting in")}
		}
		return reply
	})

	run := 0
	rapid.Check(t, func(rt *rapid.T) {
		run++
		w.builtinTools, w.damaged, w.lastCut = run%4 == 3, false, map[string]string{}
		// Some histories are short, and others cross the length at which they are loaded in another way.
		opening := append(exchanges(9*(run%2)), user(fmt.Sprint("run ", run)), assistant("ready"))
		chats := []*chat{{}, {echoes: true}, {id: "a"}, {id: "b", echoes: true}}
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
		appendTurn := func(t *rapid.T) {
			w.send(t, pick(t, 0), rapid.SliceOfN(rapid.Map(rapid.SampledFrom([]string{"x", "y"}), user), 1, 2).Draw(t, "question"))
		}
		rt.Repeat(map[string]func(*rapid.T){
			"append": appendTurn, "append again": appendTurn, "append once more": appendTurn,
			"undo": func(t *rapid.T) {
				c := pick(t, 1)
				c.turns = c.turns[:len(c.turns)-1]
			},
			"retry": func(t *rapid.T) {
				c := pick(t, 1)
				last := c.turns[len(c.turns)-1]
				c.turns = c.turns[:len(c.turns)-1]
				if answer := slices.IndexFunc(last, func(m message) bool { return m.Role == agentstream.RoleAssistant }); answer >= 0 {
					last = last[:answer]
				}
				w.send(t, c, last)
			},
			"edit": func(t *rapid.T) {
				c := pick(t, 1)
				turn := c.turns[rapid.IntRange(1, len(c.turns)-1).Draw(t, "turn")]
				if at := rapid.SampledFrom([]int{0, len(turn) - 1}).Draw(t, "message"); turn[at].Content[0].Text != "" {
					turn[at] = from(turn[at].Role, text(turn[at].Content[0].Text+"'"))
				}
			},
			"fork": func(t *rapid.T) {
				c := pick(t, 1)
				fork := &chat{id: fmt.Sprint("fork ", len(chats)), forkOf: c.id, echoes: c.echoes}
				if c.id != "" {
					fork.ancestors = append(slices.Clone(c.ancestors), c.id)
				}
				for _, turn := range c.turns {
					fork.turns = append(fork.turns, slices.Clone(turn))
				}
				chats = append(chats, fork)
				w.send(t, fork, []message{user("x")})
			},
			"restart, kill or damage": func(rt *rapid.T) {
				switch rapid.IntRange(0, 3).Draw(rt, "event") {
				case 0:
					must(t, w.g.Restart(t.Context()))
				case 1:
					must(t, w.g.Crash(t.Context()))
				default:
					w.damage(rt, keptFiles(t, w.g))
				}
			},
		})
	})
	if w.live < 3 || w.resumed < 3 || w.continued < 3 {
		t.Errorf("%d runs were live, %d resumed and %d continued: too few to show anything", w.live, w.resumed, w.continued)
	}
}

func (w *world) damage(t *rapid.T, files []string) {
	if len(files) == 0 {
		t.Skip("nothing is kept")
	}
	w.damaged = true
	// The newest files are the likeliest to be needed.
	path := files[max(0, len(files)-rapid.IntRange(1, 4).Draw(t, "file"))]
	data, _ := os.ReadFile(path)
	at := len(data) * rapid.IntRange(1, 9).Draw(t, "tenths") / 10
	switch rapid.SampledFrom([]string{"remove", "cut", "change", "replace"}).Draw(t, "damage") {
	case "remove":
		_ = os.Remove(path)
		return
	case "cut":
		data = data[:at]
	case "change":
		data = []byte(strings.NewReplacer(`"x"`, `"y"`, `"yes"`, `"no"`, "ready", "steady").Replace(string(data)))
	default:
		data, _ = os.ReadFile(files[0])
	}
	if err := overwrite(path, data); err != nil {
		t.Fatal(err)
	}
}

// send posts a question, checks what the model sees, and adds the turn to the chat as its host would.
func (w *world) send(t *rapid.T, c *chat, question []message) {
	kind := rapid.SampledFrom([]string{"tool", "plain", "tool", "steer"}).Draw(t, "reply")
	ending := rapid.SampledFrom([]string{"stop", "yes", "failure", "no", "yes"}).Draw(t, "ending")
	r := &request{Messages: slices.Concat(slices.Concat(c.turns...), question), BuiltinTools: &w.builtinTools}
	r.ConversationID, r.ForkOf, r.Bridge, r.Stream = c.id, c.forkOf, w.host.Bridge("", echoTool), true
	made := madeCall{
		use: scripted.Use("mcp__dsh__echo", object{"kind": kind}), text: fmt.Sprintf("wait %d;", len(w.calls)),
		chat: c, request: transcript(r.Messages), cut: ending == "stop" || ending == "failure",
	}
	replies := []scripted.Reply{scripted.Answer(text(made.text), made.use), scripted.Say(ending)}
	switch ending {
	case "stop":
		replies[1].Fault = scripted.Stall
	case "failure":
		replies[1] = scripted.Fail(scripted.StatusOverloaded, "Overloaded")
	}
	if kind == "plain" {
		replies = replies[1:]
	}
	w.g.Model.Play(scripted.Steps(replies...))

	live := false
	for event, err := range w.g.Client.Stream(context.Background(), r) {
		if err != nil && ending != "failure" {
			t.Fatal(err)
		}
		if done, ok := event.(agentstream.Done); ok {
			live = done.Engine == agentstream.EngineLive
		}
		if event == (agentstream.Text{Text: "stop"}) {
			break
		}
	}
	w.check(t, c, r, live)

	turn, key := slices.Clone(question), c.id+fmt.Sprint(made.request)
	if !made.cut {
		w.lastCut[key] = ""
	}
	// After a cut run, a host may keep nothing but the question, and after a failure it does.
	if keeps := !made.cut || !rapid.Bool().Draw(t, "drops") && ending == "stop"; kind != "plain" {
		if w.calls = append(w.calls, made); made.cut {
			w.lastCut[key] = made.use.ID
		}
		if keeps {
			turn = append(turn, assistant(made.text))
		}
		if keeps && c.echoes {
			turn = append(turn, from("assistant", made.use), from("user", toolResult(made.use.ID, text("1"))))
		}
		if kind == "steer" && (keeps || ending == "stop") {
			turn = append(turn, user("cutting in"))
		}
	}
	if ending != "failure" {
		turn = append(turn, assistant(ending))
	}
	c.turns = append(c.turns, turn)
}

// check verifies that the model saw only the caller's history, the tool calls
// of its turns, and the steps of its interrupted runs.
func (w *world) check(t *rapid.T, c *chat, r *request, live bool) {
	first := w.g.Model.Calls()[0]
	got, sent := first.History(), transcript(r.Messages)
	lastCut, ranBefore := w.lastCut[c.id+fmt.Sprint(sent)]
	if lastCut != "" && !w.damaged && c.id != "" && !mentions(got, lastCut) {
		t.Fatalf("the same messages did not go on from the call %s", lastCut)
	}
	isRetry := ranBefore && lastCut == "" && !w.damaged
	for _, made := range w.calls {
		if !mentions(got, made.use.ID) || mentions(r.Messages, made.use.ID) {
			continue
		}
		related := made.chat.id == c.id || slices.Contains(c.ancestors, made.chat.id)
		onItsRequest := len(made.request) <= len(sent) && slices.Equal(made.request, sent[:len(made.request)])
		switch {
		case !related || !onItsRequest:
		case mentions(r.Messages, made.text):
			got = without(got, made.use.ID)
			if !live {
				w.resumed++
			}
		case made.cut && (!isRetry || len(made.request) < len(sent)):
			got = withoutStep(got, made)
			w.continued++
		}
	}
	if live {
		w.live++
	}
	// What the user said in an interrupted run is restored if the host has lost it.
	if diff := cmp.Diff(merged(r.Messages), merged(got), cmpopts.IgnoreSliceElements(func(line string) bool {
		return line == "user: cutting in" && slices.ContainsFunc(w.calls, func(made madeCall) bool { return made.cut && mentions(first.History(), made.use.ID) })
	})); diff != "" {
		t.Fatalf("the model saw another history (-want +got):\n%s", diff)
	}
}

func mentions(messages []message, words string) bool {
	return strings.Contains(strings.Join(transcript(messages), ""), words)
}

func without(messages []message, callID string) []message {
	for i := range messages {
		messages[i].Content = slices.DeleteFunc(messages[i].Content, func(b block) bool { return b.ID+b.ToolUseID == callID })
	}
	return messages
}

func withoutStep(messages []message, made madeCall) []message {
	for i := range messages {
		messages[i].Content = slices.DeleteFunc(messages[i].Content, func(b block) bool { return b.Text == made.text })
	}
	return without(messages, made.use.ID)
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
