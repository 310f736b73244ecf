package gateway_test

import (
	"context"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

func delegateTo(prompts ...string) scripted.Reply {
	var calls []block
	for _, prompt := range prompts {
		calls = append(calls, scripted.Use("Agent", object{"description": "d", "prompt": prompt}))
	}
	return scripted.Answer(calls...)
}

// pausingAtTheLast gives the replies in turn, and pauses the gateway during the last.
func pausingAtTheLast(t *testing.T, g *trial.Gateway, replies ...scripted.Reply) scripted.Script {
	var calls atomic.Int64
	next := scripted.Steps(replies...)
	return func(call *scripted.Call) scripted.Reply {
		if calls.Add(1) == int64(len(replies)) {
			if _, err := g.Client.Pause(t.Context(), 0); err != nil {
				t.Error(err)
			}
		}
		return next(call)
	}
}

func unattendedWithTools(words string) *request {
	r := unattended(words)
	r.BuiltinTools = nil
	return r
}

func TestSubagentsAskedForTogetherPassTheReserveByOneCall(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{Script: func(call *scripted.Call) scripted.Reply {
		if call.LastText() == "delegate" {
			return delegateTo(slices.Repeat([]string{"loop"}, 8)...)
		}
		return scripted.Answer(scripted.Shell("true"))
	}})
	g.Model.SetPlan(scripted.Plan{FiveHour: scripted.Window{Used: 0.72, PerCall: 0.01}})
	wantHeld(t, g, unattendedWithTools("delegate"), agentstream.HoldReserve)
	if calls := len(g.Model.Calls()); calls < 3 || calls > 3+1 {
		t.Errorf("it took %d calls from 72%% to 75%%", calls)
	}
}

func TestSubagentsThatTakeTurnsAllFinish(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{Env: []string{"CLAUDE_CODE_MAX_RETRIES=0"}, Script: func(call *scripted.Call) scripted.Reply {
		switch task := call.LastText(); {
		case len(call.Results()) > 0:
			return scripted.Say("finished")
		case task == "delegate":
			return delegateTo("wait", "fail", "answer", "search", "nest", "signal")
		case task == "wait":
			return scripted.Answer(scripted.Shell("until [ -e signal ]; do sleep 0.1; done"))
		case task == "signal":
			return scripted.Answer(scripted.Shell("touch signal"))
		case task == "search":
			// The engine runs the whole calls of a stream that is cut. A turn given to one that it had dropped would never end.
			searches := content{scripted.Use("WebSearch", object{"query": "cats"}), scripted.Use("WebSearch", object{"query": "dogs"}), text("and")}
			return scripted.Reply{Blocks: searches, Fault: scripted.Cut}
		case task == "nest":
			return delegateTo("search", "answer")
		case task == "fail":
			return scripted.Fail(500, "oops")
		default:
			return scripted.Say("answered")
		}
	}})
	ctx, cancel := context.WithTimeout(t.Context(), 2*testbed.Timeout)
	defer cancel()
	answer, err := g.Client.Ask(ctx, unattendedWithTools("delegate"))
	must(t, err)
	testbed.Equal(t, "the answer, and its results", []any{answer.Text(), len(g.Model.LastCall().Results())}, []any{"finished", 6})
}

func TestASubagentsSearchesPassTheReserveByOneCall(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{Script: func(call *scripted.Call) scripted.Reply {
		switch call.LastText() {
		case "delegate":
			return delegateTo("search")
		case "search":
			var searches []block
			for range 8 {
				searches = append(searches, scripted.Use("WebSearch", object{"query": "cats"}))
			}
			return scripted.Answer(searches...)
		default:
			return scripted.Say("found")
		}
	}})
	g.Model.SetPlan(scripted.Plan{FiveHour: scripted.Window{Used: 0.71, PerCall: 0.01}})
	wantHeld(t, g, unattendedWithTools("delegate"), agentstream.HoldReserve)
	if calls := len(g.Model.Calls()); calls < 4 || calls > 4+1 {
		t.Errorf("it took %d calls from 71%% to 75%%", calls)
	}
}

// A skill that asks for a context of its own runs as a sub-agent.
func TestASkillsSubagentTakesItsTurnAndSaysIfItWasStopped(t *testing.T) {
	t.Parallel()
	g := testbed.Prepare(t, trial.Options{})
	must(t, g.WriteFile(".claude/skills/aside/SKILL.md", "---\nname: aside\ndescription: d\ncontext: fork\n---\nWork.\n"))
	must(t, g.Start(t.Context()))
	skill := func() block { return scripted.Use("Skill", object{"skill": "aside"}) }
	g.Model.Play(pausingAtTheLast(t, g,
		scripted.Answer(skill(), delegateTo("help").Blocks[0]),
		scripted.Answer(scripted.Shell("true")), scripted.Say("the skill's answer"), scripted.Say("helped"),
		scripted.Answer(skill()), scripted.Answer(scripted.Shell("echo half of it")),
	))
	ctx, cancel := context.WithTimeout(t.Context(), 2*testbed.Timeout)
	defer cancel()
	r := unattendedWithTools("begin")
	_, err := g.Client.Ask(ctx, r)
	wantError(t, err, agentstream.CodeHeld, false)

	g.Model.Play(scripted.Echo)
	r.Unattended = false
	ask(t, g, r)
	contains(t, "what the main agent is told", scripted.Text(g.Model.LastCall().Results()), "did not finish", "echo half of it")
}

// The engine bills a sub-agent only at the end of the turn, which a loop doesn't reach.
func TestWhatASubagentWritesCountsAgainstTheBudgetAtOnce(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{Auth: credential.APIKey, Script: func(call *scripted.Call) scripted.Reply {
		if call.LastText() == "delegate" {
			return delegateTo("loop")
		}
		reply := scripted.Answer(scripted.Shell("sleep 0.3"))
		reply.Usage = agentstream.Usage{InputTokens: 1, OutputTokens: 800_000} // $20
		return reply
	}})
	r := unattendedWithTools("delegate")
	r.Model = "claude-opus-5"
	wantHeld(t, g, r, agentstream.HoldBudget)
	if calls := len(g.Model.Calls()) - 1; calls < 3 || calls > 3+1 {
		t.Errorf("the sub-agent made %d calls of $20", calls)
	}
	total, _ := spent(t, g, "")
	testbed.Equal(t, "the tokens", total.Usage, usageOf(g.Model.Calls()))
}

func TestHeldWorkKeepsItsCacheAndRepeatsNoTool(t *testing.T) {
	onEachKind(t, func(t *testing.T, w *worker) {
		// hold pauses the gateway during the last of the replies, and resumes it once the run is held.
		hold := func(replies ...scripted.Reply) {
			w.g.Model.Play(pausingAtTheLast(t, w.g, replies...))
			w.add(user("to be held"))
			testbed.Equal(t, "the run is kept", wantHeld(t, w.g, w.r, agentstream.HoldPaused).Kept, true)
			_, err := w.g.Client.Resume(t.Context())
			must(t, err)
		}
		w.r.Unattended = true
		w.turn("work", 3)
		hold(w.calls(2, 100)...)
		w.wantCached("a hold")
		replies := w.calls(2, 100)
		hold(replies...)
		w.echo(replies)
		must(t, w.g.Restart(t.Context()))
		w.wantCached("a hold and a restart")
		if !*w.r.BuiltinTools {
			return
		}

		commands := []string{"echo first >>ran", "echo second >>ran"}
		hold(delegateTo("help"), scripted.Answer(scripted.Shell(commands[0])), scripted.Answer(scripted.Shell(commands[1])))
		w.thoughts++
		w.wantCached("a sub-agent's hold")
		contains(t, "what the main agent is told", scripted.Text(w.g.Model.LastCall().Results()), "did not finish", "echo first", "echo second")
		ran, err := os.ReadFile(w.g.Path("ran"))
		must(t, err)
		testbed.Equal(t, "commands run", len(strings.Fields(string(ran))), len(w.results)+len(commands))
	})
}
