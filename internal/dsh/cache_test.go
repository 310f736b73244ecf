package dsh_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// mayMiss is the most bytes of a request that may be outside the prompt cache.
const mayMiss = 10_000

func TestASessionKeepsItsCache(t *testing.T) {
	t.Parallel()
	for _, hands := range []string{"platform", "engine"} {
		t.Run(hands, func(t *testing.T) {
			t.Parallel()
			testASessionKeepsItsCache(t, hands)
		})
	}
}

func testASessionKeepsItsCache(t *testing.T, hands string) {
	r := newRig(t, testbed.Start(t, trial.Options{}), object{"hands": hands})
	r.Work = r.gateway.Path("project") // The gateway's user must be able to enter it.
	testbed.Must(t, r.gateway.Mkdir(r.Work))
	r.Boot()
	model, session := r.gateway.Model, r.NewSession("long")
	shell := func(command string) scripted.Reply {
		if hands == "engine" {
			return scripted.Answer(scripted.Shell(command))
		}
		return use("bash", object{"command": command, "description": "Run it"})
	}
	for i := range 5 {
		large := shell(fmt.Sprintf(`printf 'result-%%s ' %d; head -c 28000 /dev/zero | tr '\0' x`, i))
		r.play(large, use("echo", object{"text": strings.Repeat("y", 14_000)}), scripted.Say(fmt.Sprint("Answer ", i)))
		session.Prompt(fmt.Sprint("Question ", i))
	}
	thoughts := len(r.lastCall().Thoughts())

	// check looks at the calls since the last play.
	check := func(after string) {
		t.Helper()
		missed, last := scripted.MissedBytes(model.Calls()), r.lastCall()
		t.Logf("after %s, of %d bytes, %v missed the cache", after, last.Cost().Bytes, missed)
		if slices.Max(missed) > mayMiss || len(last.Thoughts()) < thoughts || !strings.Contains(transcript(last), "result-0") {
			t.Errorf("after %s, %v bytes missed the cache, or a result or one of %d thoughts is forgotten", after, missed, thoughts)
		}
	}
	goOn := func(session *dshtest.Session, after string) {
		t.Helper()
		r.play(scripted.Say("Going on."))
		expectAnswer(t, session.Prompt("Go on after "+after), "Going on.")
		check(after)
	}
	stop := func() {
		session.Eval(`agent.cancel({ kind: 'user' })`, nil, nil)
		session.Wait("turn/end")
		r.awaitNoRuns()
	}

	r.play(shell("echo short"), scripted.Reply{Blocks: scripted.Say("Half an answer").Blocks, Fault: scripted.Stall})
	session.Send("Talk.")
	for !strings.Contains(string(session.Wait("assistant/chunk").OfType("assistant/chunk")[0].Data), "Half an answer") {
		continue
	}
	stop()
	goOn(session, "a stop in the text")

	r.startHolding(session)
	stop()
	goOn(session, "a stop in a tool")

	overloaded := scripted.Fail(529, "Overloaded")
	overloaded.Header = http.Header{"X-Should-Retry": {"false"}}
	var mended atomic.Bool
	model.Play(func(call *scripted.Call) scripted.Reply {
		switch {
		case len(call.Results()) == 0:
			return shell("echo once >> ran; cat ran")
		case mended.Load():
			return scripted.Say("It ran " + strings.TrimSpace(scripted.Text(call.Results())))
		default:
			return overloaded
		}
	})
	session.Send("Run it.")
	session.Wait("llm/retry")
	mended.Store(true)
	expectAnswer(t, session.Wait("turn/end"), "It ran once")
	check("a failure")
	goOn(session, "the turn that had the failure")

	testbed.Must(t, r.gateway.Restart(t.Context()))
	r.Restart()
	session.Resume()
	goOn(session, "a restart of both")

	goOn(session.Fork("fork"), "a fork")

	// DSH edits a message by forking from the turn before it.
	session.Eval(`
		const { events, header } = agent.session
		const seed = events.slice(0, events.filter(({ type }) => type === 'turn/end').at(-3).seq + 1)
		const meta = { cwd: header.cwd, parentSession: agent.id, seedLength: seed.length }
		await ctx.agents.create({ sessionId: 'edited', seed, meta, agentOptions: agent.options })`, nil, nil)
	goOn(r.Session("edited"), "an edit")

	r.play(use("echo", nil), scripted.Say("SUMMARY"))
	r.compact(session)
	check("a summary")
	if results := r.lastCall().Results(); len(results) != 1 || !results[0].IsError {
		t.Errorf("the summary's call of a tool gave %+v, want a refusal", results)
	}
}
