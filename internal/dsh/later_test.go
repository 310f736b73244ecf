package dsh_test

import (
	"net/http"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// A core or a shape that didn't reach subgate's plugin would let every test under it pass.
func TestLaterShapesReachOnlySubgate(t *testing.T) {
	t.Parallel()
	dshtest.On(t, dshtest.Core, func(t *testing.T) {
		d := dshtest.Start(t, dshtest.Options{})
		const look = `(ctx, { session }) => [session.header.version, typeof session.events, typeof ctx.get('tools').setExecutor].join()`
		probe := d.WriteFile("profiles/test/subgate/probe.js", "export default "+look)
		var got [2]string
		d.NewSession("first").Eval(`return [(await import(arg)).default(ctx, agent), (`+look+`)(ctx, agent)]`, probe, &got)
		if want := [2]string{"4,undefined,function", "4,undefined,undefined"}; got != want {
			t.Errorf("subgate and DSH see %q, want %q", got, want)
		}
	}, "tool-batches")
}

func TestASessionChangesItsFolder(t *testing.T) {
	t.Parallel()
	dshtest.On(t, dshtest.Core, func(t *testing.T) {
		gateway := testbed.Start(t, trial.Options{Script: scripted.Steps(scripted.Say("Here."), scripted.Say("There."))})
		tap := newTap(t, gateway)
		r := newRig(t, gateway, object{"gateway": tap.URL, "gatewayUser": nil})
		r.Boot()
		session, next := r.NewSession("mover"), t.TempDir()
		session.Prompt("Where?")
		session.Eval(`await ctx.get('workingDirectory').set(agent, arg)`, next, nil)
		expectAnswer(t, session.Prompt("And now?"), "There.")
		if runs := tap.all(); runs[0].Cwd != r.Work || runs[len(runs)-1].Cwd != next {
			t.Errorf("the runs were in %s and %s, want %s and %s", runs[0].Cwd, runs[len(runs)-1].Cwd, r.Work, next)
		}
	}, "working-directory")
}

func TestLaterKindsOfMessagesReachTheModel(t *testing.T) {
	t.Parallel()
	dshtest.On(t, dshtest.Core, func(t *testing.T) {
		r := startRig(t)
		r.play(use("echo", nil), scripted.Say("Done."))
		expectAnswer(t, r.NewSession("sections").Prompt("Echo."), "Done.")
		expectInOrder(t, scripted.Text(r.lastCall().System), "One more section.")
		if engines(r.gateway.Model.Calls()) != 1 {
			t.Error("the second step cost the session its engine")
		}
	}, "later-requests")
}

func TestTheModelIsToldOfAJobThatDSHsEndCut(t *testing.T) {
	t.Parallel()
	dshtest.On(t, dshtest.Core, func(t *testing.T) {
		r := startRig(t)
		r.play(use("bash", object{"command": "sleep 600", "description": "Wait", "run_in_background": true}), scripted.Say("Started."))
		expectAnswer(t, r.NewSession("worker").Prompt("Start a job."), "Started.")
		r.play(scripted.Say("I see."))
		r.Restart()
		testbed.Eventually(t, "the model is called", func() bool { return len(r.gateway.Model.Calls()) > 0 })
		expectInOrder(t, r.lastCall().LastText(), "Background jobs ended", "sleep 600")
	})
}

func TestWhatAHumanDoesInThePageIsNeverHeld(t *testing.T) {
	t.Parallel()
	dshtest.On(t, dshtest.Core, func(t *testing.T) {
		r := startRig(t)
		session := r.NewSession("owner")
		slash(session, "/subgate pause 2h")
		r.play(scripted.Fail(http.StatusBadRequest, "no"))
		if ending := session.Prompt("Work.").Ending(); ending.Kind != "error" {
			t.Fatalf("the turn ended as %+v", ending)
		}
		for _, action := range []string{"continue", "answerLate"} {
			r.play(scripted.Say("Done."))
			session.Eval(`ctx.get('dshtestPage')[arg](agent)`, action, nil)
			expectAnswer(t, session.Wait("turn/end"), "Done.")
		}

		t.Log("A plugin that retries by itself is no human.")
		session.Eval(`agent.followup(message('Again.', { kind: 'retry' }))`, nil, nil)
		if turn := session.Wait("turn/end"); turn.Ending().Kind != "aborted" || turn.Text() != "" {
			t.Errorf("the turn ended as %+v, want it held", turn.Ending())
		}

		t.Log("Some versions log the press as an event of its own, and not as a message.")
		var condensed string
		r.Eval(`const event = { type: 'agent/retry', time: 1, data: { inputId: 'm1', source: { kind: 'retry', rpcId: 'r1' } } }
			return JSON.stringify((await import(arg)).condenser()(event))`, filepath.Join(r.Home, "profiles/test/subgate/limits-events.js"), &condensed)
		if want := `[{"type":"user/message","time":1,"id":"m1","source":{"kind":"user","typed":true}}]`; condensed != want {
			t.Errorf("the event became %s, want %s", condensed, want)
		}
	}, "page-inputs")
}

func TestAChangeToAReminderIsNoWakeUp(t *testing.T) {
	t.Parallel()
	dshtest.On(t, dshtest.Core, func(t *testing.T) {
		d := dshtest.Start(t, dshtest.Options{Model: greet})
		session := d.NewSession("owner")
		session.Eval(`ctx.get('dshtestPage').changeReminder(agent)`, nil, nil)
		inputs := session.Prompt("Hello.").Inputs()
		if !slices.ContainsFunc(inputs, func(m dshtest.Message) bool { return m.Source["kind"] == "schedule" }) {
			t.Errorf("the model wasn't told of the change: %+v", inputs)
		}
		session.Eval(`agent.followup(message('[SCHEDULE REMINDER]', { kind: 'schedule' }))`, nil, nil)
		expectInOrder(t, d.WaitOutput(`turn ended.* session=owner counts="streak 1/.*`)[0], "day 1/")
	}, "page-inputs")
}

// Only a message of ours takes up a sub-agent's unfinished work, so under its parent's name that work would be sent again.
func TestOurMessageToASubAgentStaysOurs(t *testing.T) {
	t.Parallel()
	dshtest.EachVersion(t, func(t *testing.T) {
		var delegated atomic.Bool
		d := dshtest.Start(t, dshtest.Options{Model: func(request dshtest.Request) dshtest.Answer {
			if delegated.Swap(true) {
				return greet(request)
			}
			return dshtest.Answer{Tool: "subagent", Args: object{"description": "Help", "prompt": "Help.", "run_in_background": true}}
		}})
		parent := d.NewSession("parent")
		parent.Prompt("Delegate.")
		var child string
		testbed.Eventually(t, "the sub-agent has ended", func() bool {
			for _, input := range parent.Events().Inputs() {
				child, _ = input.Source["senderSessionId"].(string)
				if child != "" {
					break
				}
			}
			return child != ""
		})
		var sender string
		parent.Eval(`const { ourMessage, senderName, sendToSubAgent } = await import(arg.module)
			const received = new Promise((resolve) => ctx.on('session/event', (session, { type, data }) =>
				session.id === arg.child && type === 'user/message' && data.content[0].text === 'Go on.' && resolve(senderName(data))))
			await sendToSubAgent(ctx, agent, arg.child, ourMessage(agent.session, { summary: 'Go on', text: 'Go on.' }), new AbortController().signal)
			return received`, object{"module": filepath.Join(d.Home, "profiles/test/subgate/compat/work.js"), "child": child}, &sender)
		if sender != "subgate" {
			t.Errorf("the message came from %q", sender)
		}
	})
}

func greet(dshtest.Request) dshtest.Answer { return dshtest.Answer{Text: "Hi."} }

// Later versions can neither read nor upgrade a log that has a message before its first step.
func TestNoNoteComesBeforeASessionsFirstStep(t *testing.T) {
	t.Parallel()
	d := dshtest.Start(t, dshtest.Options{Model: greet})
	session := d.NewSession("fresh")
	addNote := func() {
		session.Eval(`(await import(arg)).addNote(agent.session, { summary: 'Held', text: 'Work is held.' })`,
			filepath.Join(d.Home, "profiles/test/subgate/limits-work.js"), nil)
	}
	if addNote(); len(session.Events().Inputs()) > 0 {
		t.Errorf("a session with no step has the messages %+v", session.Events().Inputs())
	}
	session.Prompt("Hello.")
	addNote()
	if inputs := session.Events().Inputs(); inputs[len(inputs)-1].Content.Text() != "Work is held." {
		t.Errorf("after a step, the session has the messages %+v", inputs)
	}
}
