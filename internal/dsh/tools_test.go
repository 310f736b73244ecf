package dsh_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// expectCalls checks that DSH's own log has these calls, and that none failed.
func expectCalls(t *testing.T, turn dshtest.Events, names ...string) []dshtest.Call {
	t.Helper()
	calls := turn.Calls()
	if !slices.EqualFunc(calls, names, func(call dshtest.Call, name string) bool { return call.Name == name && !call.IsError }) {
		t.Fatalf("DSH logged the calls %+v, want %v with no error", calls, names)
	}
	return calls
}

// inTurn returns a script whose replies may depend on the result of the call before.
func inTurn(steps ...func(result string) scripted.Reply) scripted.Script {
	next := make(chan func(string) scripted.Reply, len(steps))
	for _, step := range steps {
		next <- step
	}
	close(next)
	return func(call *scripted.Call) scripted.Reply {
		if step, ok := <-next; ok {
			return step(scripted.Text(call.Results()))
		}
		return scripted.Say("done")
	}
}

func always(reply scripted.Reply) func(string) scripted.Reply {
	return func(string) scripted.Reply { return reply }
}

func find(pattern, text string) string { return regexp.MustCompile(pattern).FindString(text) }

func TestDSHRunsItsOwnTools(t *testing.T) {
	t.Parallel()
	dshtest.EachVersion(t, testDSHRunsItsOwnTools)
}

func testDSHRunsItsOwnTools(t *testing.T) {
	r := newRig(t, testbed.Start(t, trial.Options{}), nil)
	r.WriteFile("limits/agent.yml", "limits:\n  minIntervalSeconds: 2\n")
	r.Boot()
	model := r.gateway.Model

	r.run("a goal and its round", func(t *testing.T, session *dshtest.Session) {
		model.Play(inTurn(
			always(use("create_goal", object{"objective": "Tidy up"})),
			always(scripted.Say("set")),
			always(use("get_goal", nil)),
			func(goal string) scripted.Reply {
				return use("update_goal", object{"goal_id": find(`goal-[\w-]+`, goal), "revision": 1, "action": "complete"})
			},
		))
		session.Send("Make tidying up your goal.")
		expectCalls(t, session.Wait("turn/end"), "create_goal")
		round := session.Wait("turn/end")
		expectInOrder(t, expectCalls(t, round, "get_goal", "update_goal")[1].Result, "complete")
		if source := round.Inputs()[0].Source; source["kind"] != "goal" {
			t.Errorf("the second turn came from %v, want a goal round", source)
		}
	})

	r.run("jobs", func(t *testing.T, session *dshtest.Session) {
		const job = `bash-\d+`
		var id string
		model.Play(inTurn(
			always(use("bash", object{"command": "sleep 600", "description": "Wait", "run_in_background": true})),
			always(use("job_list", nil)),
			func(list string) scripted.Reply { id = find(job, list); return use("job_output", object{"job_id": id}) },
			func(string) scripted.Reply { return use("job_kill", object{"job_id": id}) },
		))
		calls := expectCalls(t, session.Prompt("Start a job, and stop it."), "bash", "job_list", "job_output", "job_kill")
		expectInOrder(t, calls[2].Result, "running")
	})

	r.run("reminders, of which one is delayed and fires", func(t *testing.T, session *dshtest.Session) {
		model.Play(inTurn(
			always(use("schedule_create", object{"prompt": "Never mind", "after_seconds": 9000})),
			always(use("schedule_list", nil)),
			func(list string) scripted.Reply {
				return use("schedule_delete", object{"id": find(`schedule-[\w-]+`, list)})
			},
			always(use("schedule_create", object{"prompt": "Water the plants", "after_seconds": 1})),
		))
		session.Send("Remind me.")
		calls := expectCalls(t, session.Wait("turn/end"), "schedule_create", "schedule_list", "schedule_delete", "schedule_create")
		expectInOrder(t, calls[3].Arguments, `"after_seconds":2`)
		expectAnswer(t, session.Wait("turn/end"), "done")
		expectInOrder(t, r.lastCall().LastText(), "Water the plants")

		// What the model was told of the delay is not in DSH's result, and a rebuild keeps it.
		told := model.Calls()[4].Results()[0].Content
		if len(told) != 2 || told[0].Text != calls[3].Result {
			t.Fatalf("the model was told %+v, want DSH's result and a note", told)
		}
		r.KillBridge()
		session.Eval(`selection.current = { provider: 'subgate', model: 'claude-sonnet-5' }`, nil, nil)
		session.Prompt("Again?")
		expectInOrder(t, transcript(r.lastCall()), told[1].Text, "Again?")
	})

	r.run("another plugin's tool", func(t *testing.T, session *dshtest.Session) {
		const args = `{"extra":{"a":[1,null]},"text":"привет` + "\u2028" + `<b>"}`
		call := scripted.Use("mcp__bridge__echo", object{"text": "привет\u2028<b>", "extra": object{"a": []any{1, nil}}})
		r.play(scripted.Answer(call), scripted.Say("done"))
		turn := session.Prompt("Echo.")
		if got := expectCalls(t, turn, "echo")[0]; got.ID != call.ID || got.Result != args || turn.Reasoning() != scripted.Thought+scripted.Thought {
			t.Errorf("DSH logged %+v after the reasoning %q, want the id %s and the result %s", got, turn.Reasoning(), call.ID, args)
		}
		expectInOrder(t, transcript(r.lastCall()), "tool_result: "+args)
		tool := r.lastCall().Tool("mcp__bridge__echo")
		if tool.Description != "The tool echo." || !strings.Contains(string(tool.InputSchema), `"extra":{"type":"object"}`) {
			t.Errorf("the model saw the tool as %+v", tool)
		}
		if r.lastCall().Tool("Bash") != nil {
			t.Error("the model was offered the engine's own shell")
		}
	})

	r.run("two calls in one answer, and one against its schema", func(t *testing.T, session *dshtest.Session) {
		echo := func(text any) scripted.Reply { return use("echo", object{"text": text}) }
		r.play(scripted.Answer(slices.Concat(echo("one").Blocks, echo(2).Blocks, echo("three").Blocks)...), scripted.Say("done"))
		turn := session.Prompt("Echo thrice.")
		expectCalls(t, turn, "echo", "echo")
		expectInOrder(t, transcript(r.lastCall()), "one", "REFUSED", "three")
		expectInOrder(t, turn.Reasoning(), "mcp__bridge__echo")
	})

	r.run("a number that JavaScript would change", func(t *testing.T, session *dshtest.Session) {
		r.play(use("echo", object{"extra": object{"n": 1152921504606846977}}), use("echo", object{"extra": object{"n": 1<<53 - 1}}), scripted.Say("done"))
		expectInOrder(t, expectCalls(t, session.Prompt("Count."), "echo")[0].Result, "9007199254740991")
		expectInOrder(t, transcript(r.lastCall()), "REFUSED", "9007199254740991")
	})

	r.run("approvals", func(t *testing.T, session *dshtest.Session) {
		for outcome, want := range map[string]string{"allowed-once": "tool_result: did it", "rejected": "tool_result: REFUSED"} {
			r.Eval(`globalThis.approval = arg`, outcome, nil)
			r.play(use("ask_first", object{"text": "it"}), scripted.Say("done"))
			turn := session.Prompt("Do it, " + outcome)
			expectInOrder(t, string(turn.OfType("approval/decided")[0].Data), outcome)
			expectInOrder(t, transcript(r.lastCall()), outcome, want)
		}
	})

	r.run("a tool's own time limit", func(t *testing.T, session *dshtest.Session) {
		r.play(use("hasty", nil), scripted.Say("done"))
		expectAnswer(t, session.Prompt("Hurry."), "done")
		expectInOrder(t, transcript(r.lastCall()), "REFUSED", "timed out")
	})

	r.run("a sub-agent", func(t *testing.T, session *dshtest.Session) {
		r.play(
			use("subagent", object{"description": "Help", "prompt": "You are the helper.", "run_in_background": false}),
			use("create_goal", object{"objective": "Take over"}),
			scripted.Say("helped"),
			scripted.Say("done"),
		)
		expectInOrder(t, expectCalls(t, session.Prompt("Delegate."), "subagent")[0].Result, "helped")
		parent, child := model.Calls()[0], model.Calls()[2]
		expectInOrder(t, transcript(child), "You are the helper.", "tool_result: REFUSED")
		if child.SessionID() == parent.SessionID() || child.Tool("mcp__bridge__schedule_create") != nil {
			t.Error("the sub-agent had its parent's engine or catalog")
		}
	})
}
