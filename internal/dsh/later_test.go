package dsh_test

import (
	"testing"

	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// A shape that didn't reach subgate's plugin would let every test under it pass.
func TestLaterShapesReachOnlySubgate(t *testing.T) {
	dshtest.Later(t, func(t *testing.T) {
		d := dshtest.Start(t, dshtest.Options{})
		const look = `(ctx, { session }) => [typeof session.events, typeof session.inheritedEventCount, typeof ctx.get('sessionPersistence').inspect].join()`
		probe := d.WriteFile("profiles/test/subgate/probe.js", "export default "+look)
		var got [2]string
		d.NewSession("first").Eval(`return [(await import(arg)).default(ctx, agent), (`+look+`)(ctx, agent)]`, probe, &got)
		if want := [2]string{"undefined,number,undefined", "object,undefined,function"}; got != want {
			t.Errorf("subgate and DSH see %q, want %q", got, want)
		}
	}, "session-events", "inherited-count", "stored-sessions")
}

func TestASessionChangesItsFolder(t *testing.T) {
	dshtest.Later(t, func(t *testing.T) {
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

func TestTheModelIsToldOfAJobThatDSHsEndCut(t *testing.T) {
	dshtest.Later(t, func(t *testing.T) {
		r := startRig(t)
		r.play(use("bash", object{"command": "sleep 600", "description": "Wait", "run_in_background": true}), scripted.Say("Started."))
		expectAnswer(t, r.NewSession("worker").Prompt("Start a job."), "Started.")
		r.play(scripted.Say("I see."))
		r.Restart()
		testbed.Eventually(t, "the model is called", func() bool { return len(r.gateway.Model.Calls()) > 0 })
		expectInOrder(t, r.lastCall().LastText(), "Background jobs ended", "sleep 600")
	}, "job-events")
}
