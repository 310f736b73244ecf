package gateway_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

const (
	// missedLimit is the most bytes of a model call that may miss the cache after any event.
	missedLimit = 10_000
	resultBytes = 28_000
)

// worker is a conversation in which the model works with tools: its own, or else the host's.
type worker struct {
	t *testing.T
	g *trial.Gateway
	// r is the last request, with its answer once that has come.
	r *request
	// results names the tools' results so far, and thoughts counts the model's messages.
	results  []string
	thoughts int
}

func newWorker(t *testing.T, g *trial.Gateway, builtinTools bool) *worker {
	host := newHost(t, func(_ context.Context, call agentstream.Invocation) agentstream.Reply {
		return agentstream.Reply{OK: true, MCPContent: []agentstream.MCPBlock{{Type: "text", Text: hostsResult(call.Args)}}}
	})
	return &worker{t: t, g: g, r: &request{BuiltinTools: &builtinTools, ConversationID: "main", System: "Work.", Bridge: host.Bridge("", echoTool)}}
}

func hostsResult(args []byte) string {
	var n, size int
	_, _ = fmt.Sscanf(string(args), `{"n":%d,"size":%d}`, &n, &size)
	return fmt.Sprintf("RESULT-%d %s", n, strings.Repeat("x", size))
}

// calls returns replies that each call a tool, whose result has size bytes.
func (w *worker) calls(count, size int) (replies []scripted.Reply) {
	for range count {
		n := len(w.results)
		use := scripted.Use("mcp__dsh__echo", object{"n": n, "size": size})
		if *w.r.BuiltinTools {
			use = scripted.Shell(fmt.Sprintf("echo %d >>ran; printf 'RESULT-%%d %%%ds' %d x", n, size, n))
		}
		w.results, w.thoughts, replies = append(w.results, fmt.Sprintf("RESULT-%d ", n)), w.thoughts+1, append(replies, scripted.Answer(use))
	}
	return replies
}

// echo adds the bridged calls of replies to the history, as a host that keeps them would.
func (w *worker) echo(replies []scripted.Reply) {
	for _, reply := range replies {
		if use := reply.Blocks[0]; !*w.r.BuiltinTools {
			w.add(from("assistant", use), from("user", toolResult(use.ID, text(hostsResult(use.Input)))))
		}
	}
}

func (w *worker) add(messages ...message) { w.r.Messages = slices.Concat(w.r.Messages, messages) }

func (w *worker) turn(question string, calls int) {
	w.t.Helper()
	replies := w.calls(calls, resultBytes)
	w.g.Model.Play(scripted.Steps(append(slices.Clone(replies), scripted.Say("done"))...))
	w.add(user(question))
	answer := ask(w.t, w.g, w.r)
	w.echo(replies)
	w.add(assistant(answer.Text()))
	w.thoughts++
}

// stop asks a question, and disconnects once the model has made its calls and begun to write.
func (w *worker) stop(calls int) {
	w.t.Helper()
	replies := w.calls(calls, 100)
	w.g.Model.Play(scripted.Steps(append(slices.Clone(replies), scripted.Reply{Blocks: content{text("half a")}, Fault: scripted.Stall})...))
	w.add(user("to be stopped"))
	w.r.Stream = true
	for event, err := range w.g.Client.Stream(w.t.Context(), w.r) {
		must(w.t, err)
		if _, ok := event.(agentstream.Text); ok {
			break
		}
	}
	w.echo(replies)
	w.add(assistant("half a"))
}

// fail asks a question whose run fails after its calls, and returns those.
func (w *worker) fail(calls int) []scripted.Reply {
	w.t.Helper()
	replies := w.calls(calls, 100)
	w.g.Model.Play(scripted.Steps(append(slices.Clone(replies), scripted.Fail(scripted.StatusOverloaded, "Overloaded"))...))
	w.add(user("to fail"))
	_, failure := fail[*agentstream.Error](w.t, w.g, w.r)
	testbed.Equal(w.t, "the run is kept", failure.Kept, true)
	return replies
}

// hold asks a question whose run is paused after its calls, and lifts the pause.
func (w *worker) hold(calls int) {
	w.t.Helper()
	w.g.Model.Play(pausingAtTheLast(w.t, w.g, w.calls(calls, 100)...))
	w.add(user("to be held"))
	unattended := *w.r
	unattended.Unattended = true
	_, failure := fail[*agentstream.Error](w.t, w.g, &unattended)
	testbed.Equal(w.t, "the code, and the run is kept", []any{failure.Code, failure.Kept}, []any{agentstream.CodeHeld, true})
	_, err := w.g.Client.Resume(w.t.Context())
	must(w.t, err)
}

// resume posts the history with more messages, and returns the next model call, which must have every tool result.
func (w *worker) resume(messages ...message) *scripted.Call {
	w.t.Helper()
	w.g.Model.Play(scripted.Steps(scripted.Say("next")))
	w.add(messages...)
	ask(w.t, w.g, w.r)
	w.add(assistant("next"))
	call := w.g.Model.Calls()[0]
	seen := strings.Join(transcript(call.History()), "\n")
	for _, result := range w.results {
		testbed.Equal(w.t, "how often the model saw "+result, strings.Count(seen, result), 1)
	}
	last := call.History()[len(call.History())-1]
	if len(messages) > 0 {
		testbed.Equal(w.t, "the last words", spell(last.Content[len(last.Content)-1]), spell(messages[len(messages)-1].Content[0]))
	} else if len(call.Results()) == 0 {
		testbed.Equal(w.t, "the last words", call.LastText(), scripted.Text(w.r.Messages[len(w.r.Messages)-2].Content))
	}
	lacks(w.t, "what the model saw", string(call.Body), "No response requested", "(no content)", "directories removed")
	return call
}

// wantCached calls resume, and checks that the call misses little of the cache and has all of the thinking.
func (w *worker) wantCached(event string, messages ...message) {
	w.t.Helper()
	call := w.resume(messages...)
	w.t.Logf("%s: %d of %d bytes missed the cache", event, call.Cost().MissedBytes, call.Cost().Bytes)
	if missed := call.Cost().MissedBytes; missed > missedLimit {
		w.t.Errorf("after %s, %d bytes missed the cache", event, missed)
	}
	testbed.Equal(w.t, "thoughts after "+event, len(call.Thoughts()), w.thoughts)
	w.thoughts++
}

// undo removes the last exchange, which had no tool call.
func (w *worker) undo() (question message) {
	n := len(w.r.Messages) - 2
	question, w.r.Messages = w.r.Messages[n], w.r.Messages[:n]
	w.thoughts--
	return question
}

func onEachKind(t *testing.T, test func(*testing.T, *worker), env ...string) {
	t.Parallel()
	for name, builtinTools := range map[string]bool{"built-in tools": true, "the host's tools": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newWorker(t, start(t, append(env, "CLAUDE_CODE_MAX_RETRIES=0")...), builtinTools))
		})
	}
}

func TestAConversationKeepsItsCacheWhateverHappens(t *testing.T) {
	onEachKind(t, func(t *testing.T, w *worker) {
		g, next := w.g, user("next")
		for range 3 {
			w.turn("work", 4)
		}
		w.wantCached("a follow-up", next)

		w.stop(0)
		w.wantCached("a stop", user("go on"))
		w.fail(0)
		w.wantCached("a failure")
		w.stop(29)
		w.wantCached("a stop at the 30th call", user("go on"))
		w.fail(29)
		w.wantCached("a failure at the 30th call")
		w.echo(w.fail(2))
		w.wantCached("a failure, with the calls echoed")
		w.fail(2)
		w.wantCached("a failure and a note", user("go on"))

		w.hold(2)
		w.wantCached("a hold")

		must(t, g.Restart(t.Context()))
		w.wantCached("a restart", next)
		must(t, g.Crash(t.Context()))
		w.wantCached("a kill", next)
		must(t, g.WriteFile(g.TokenFile, trial.Token+"-2\n"))
		w.wantCached("a rotation", next)
		testbed.Equal(t, "the token", g.Model.LastCall().Credential(), trial.Token+"-2")
		other := *w.r
		other.ConversationID, other.Messages = "other", []message{user("hi")}
		ask(t, g, &other)
		w.wantCached("an eviction", user("to be undone"))
		w.undo()
		w.wantCached("an edit", user("edited"))
		lacks(t, "the edited conversation", string(g.Model.LastCall().Body), "to be undone")
		w.wantCached("a retry", w.undo())
		w.r.ConversationID, w.r.ForkOf = "fork", "main"
		w.wantCached("a fork", next)
		w.wantCached("the fork's follow-up", next)

		if *w.r.BuiltinTools {
			ran, err := os.ReadFile(g.Path("ran"))
			must(t, err)
			testbed.Equal(t, "commands run", len(strings.Fields(string(ran))), len(w.results))
		}
	}, "GATEWAY_MAX_LIVE=1")
}

func TestASummaryReadsTheCacheAndDisturbsNothing(t *testing.T) {
	onEachKind(t, func(t *testing.T, w *worker) {
		w.turn("old", 3)
		older := len(w.r.Messages)
		w.turn("recent", 3)
		cuts := []int{len(w.r.Messages), older}
		if !*w.r.BuiltinTools {
			cuts = append(cuts, older+3) // In mid-turn, after the first call's result.
		}
		for _, cut := range cuts {
			summary := *w.r
			summary.ConversationID, summary.ForkOf, summary.OneShot, summary.ToolUse = "", "main", true, agentstream.ToolsRefuse
			summary.Messages = slices.Concat(w.r.Messages[:cut], []message{user("summarise")})
			_, results := useTools(t, w.g, &summary, scripted.Shell("touch summary-ran"), scripted.Use("mcp__dsh__echo", object{"n": 99, "size": 1}))
			first := w.g.Model.Calls()[0]
			if missed := first.Cost().MissedBytes; missed > missedLimit {
				t.Errorf("a summary of %d messages missed %d bytes", cut, missed)
			}
			testbed.Equal(t, "the last result is in the summary", strings.Contains(string(first.Body), "RESULT-5 "), cut == len(w.r.Messages))
			testbed.Equal(t, "errors, and a command that ran", []bool{results[0].IsError, results[1].IsError, exists(w.g.Path("summary-ran"))}, []bool{true, true, false})
		}
		testbed.Equal(t, "live engines", status(t, w.g).Engines.Live, 1)
		w.wantCached("the summaries", user("next"))
		lacks(t, "the conversation", string(w.g.Model.LastCall().Body), "summarise")
	})
}

func TestAChangeOfSettingsForgetsNoResultAndSendsNoStaleThinking(t *testing.T) {
	onEachKind(t, func(t *testing.T, w *worker) {
		w.turn("work", 2)
		for _, change := range []func(*request){
			func(r *request) { r.Model = "claude-sonnet-5" },
			func(r *request) { r.Effort = "low" },
			func(r *request) { r.System = "Plan." },
			func(r *request) { r.Bridge.Tools = append(r.Bridge.Tools, agentstream.Tool{Name: "new"}) },
			func(r *request) { r.BuiltinTools = new(!*r.BuiltinTools) },
		} {
			change(w.r)
			call := w.resume(user("next"))
			testbed.Equal(t, "thoughts, and the model", []any{len(call.Thoughts()), call.Model}, []any{0, "claude-sonnet-5"})
			contains(t, "the system prompt", scripted.Text(call.System), w.r.System)
		}
		must(t, w.g.Restart(t.Context()))
		w.thoughts = 1
		w.wantCached("a restart after the changes", user("next"))
	})
}

func TestARunThatIsCutInItsToolsRepeatsNone(t *testing.T) {
	t.Parallel()
	g := start(t, "GATEWAY_STOP_GRACE=10ms")
	for name, cut := range map[string]func(hangUp func()){
		"a stop":           func(hangUp func()) { hangUp() },
		"a restart":        func(func()) { must(t, g.Restart(t.Context())) },
		"a kill":           func(func()) { must(t, g.Crash(t.Context())) },
		"an engine's kill": func(func()) { killEngines(t, g) },
	} {
		first, long, never := scripted.Shell("echo FIRST"), scripted.Shell("touch started; sleep 306"), scripted.Shell("touch never")
		g.Model.Play(scripted.Steps(scripted.Answer(text("at work"), first, long, never)))
		r := full(user(name))
		ctx, hangUp := context.WithCancel(t.Context())
		wait := inBackground(ctx, g, r)
		testbed.Eventually(t, "the tool runs", func() bool { return os.Remove(g.Path("started")) == nil })
		cut(hangUp)
		_ = wait()
		hangUp()
		testbed.Eventually(t, "the run has ended", func() bool { return status(t, g).Runs.Active == 0 })

		g.Model.Play(scripted.Steps(scripted.Say("went on")))
		answer := ask(t, g, r)
		call := g.Model.Calls()[0]
		testbed.Equal(t, "the calls after "+name, transcript(call.History()[:2]), transcript([]message{user(name), from("assistant", text("at work"), first, long, never)}))
		results := call.Results()
		if len(results) != 3 || !results[1].IsError || !results[2].IsError {
			t.Fatalf("after %s the model got the results %q", name, transcript(call.History()[2:]))
		}
		if !strings.Contains(name, "kill") {
			testbed.Equal(t, "the first result after "+name, scripted.Text(results[:1]), "FIRST")
		}
		testbed.Equal(t, "the follow-up's engine", ask(t, g, followUp(r, answer, "more")).Done().Engine, agentstream.EngineLive)

		ask(t, g, r)
		wantSeen(t, g, r.Messages...)
	}
	testbed.Equal(t, "the last command ran", exists(g.Path("never")), false)
}

func TestTheHostsResultStandsForOneThatTheEngineNeverGotOrThatWasPruned(t *testing.T) {
	t.Parallel()
	g := start(t)
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	host := newHost(t, func(ctx context.Context, call agentstream.Invocation) agentstream.Reply {
		if strings.Contains(string(call.Args), "wait") {
			hangUp()
			<-ctx.Done()
		}
		return agentstream.Reply{OK: true, MCPContent: []agentstream.MCPBlock{{Type: "text", Text: strings.Repeat("long ", 2000)}}}
	})
	own, waits, long := scripted.Shell("echo OWN"), scripted.Use("mcp__dsh__echo", object{"wait": true}), scripted.Use("mcp__dsh__echo", object{})
	r := full(user("go"))
	r.ConversationID, r.Bridge = "a", host.Bridge("", echoTool)
	g.Model.Play(scripted.Steps(scripted.Answer(own, waits)))
	if err := inBackground(ctx, g, r)(); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}

	r.Messages = append(r.Messages, from("assistant", waits), from("user", toolResult(waits.ID, text("LATE"))))
	g.Model.Play(scripted.Steps(scripted.Answer(long), scripted.Say("done")))
	ask(t, g, r)
	first := g.Model.Calls()[0]
	testbed.Equal(t, "the results, and thoughts", []any{scripted.Text(first.Results()), len(first.Thoughts())}, []any{"OWNLATE", 1})

	r.Messages = append(r.Messages, from("assistant", long), from("user", toolResult(long.ID, text("PRUNED"))), assistant("done"), user("more"))
	ask(t, g, r)
	contains(t, "what the model saw", string(g.Model.LastCall().Body), `"OWN"`, "LATE", "PRUNED")
	lacks(t, "what the model saw", string(g.Model.LastCall().Body), "long long")
}
