package dsh_test

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// slash runs a command as DSH's page does, and returns "success: " or "error: " and its text.
func slash(session *dshtest.Session, line string) (shown string) {
	session.Eval(`
		const { result } = await ctx.get('commands').execute(agent, arg, [], new AbortController().signal)
		return result.kind + ': ' + result.text`, line, &shown)
	return shown
}

var partlyUsed = scripted.Plan{FiveHour: scripted.Window{Used: 0.42}}

func TestTheSubgateCommand(t *testing.T) {
	t.Parallel()
	dshtest.EachVersion(t, testTheSubgateCommand)
}

func testTheSubgateCommand(t *testing.T) {
	r := newRig(t, testbed.Start(t, trial.Options{}), object{"guests": object{"chat-": []string{}}})
	r.Boot()
	r.gateway.Model.SetPlan(partlyUsed)
	owner, guest := r.NewSession("owner"), r.NewSession("chat-1")
	expect := func(session *dshtest.Session, line, pattern string) {
		t.Helper()
		if shown := slash(session, line); !regexp.MustCompile(pattern).MatchString(shown) {
			t.Errorf("%s showed %q, want %q", line, shown, pattern)
		}
	}
	pausedUntil := func() (until time.Time, paused bool) {
		status, err := r.gateway.Client.Status(t.Context())
		testbed.Must(t, err)
		if len(status.Holds) == 0 {
			return time.Time{}, false
		}
		return status.Holds[0].Until, true
	}

	expect(owner, "/subgate", `^success: Today: \$0.00 .*\nThis session has no reminder`)
	r.play(use("schedule_create", object{"prompt": "Water the plants", "after_seconds": 7230}), scripted.Say("Set."))
	expectAnswer(t, owner.Prompt("Remind me."), "Set.")
	testbed.Eventually(t, "/subgate shows the reminder", func() bool { return strings.Contains(slash(owner, "/subgate"), "Water the plants") })
	expect(owner, "/subgate", `^success: 5h 42% until .* · 7d 0% until .* · Pace line 14% · Today: \$0.\d\d (?s:.*)\nReminder at .* \(in [12] h\): "Water the plants"`)
	expectInOrder(t, r.Subgate("agenda"), "DSH is running", "owner", "Water the plants")

	for _, line := range []string{"/subgate", "/subgate pause"} {
		expect(guest, line, `^error: /subgate is not available in this session.$`)
	}
	for _, line := range []string{"/subgate stop", "/subgate pause soon", "/subgate pause -2h", "/subgate resume 2h", "/subgate pause --for", "/subgate resume --unpaced"} {
		expect(owner, line, `^error: Use /subgate`)
	}
	if _, paused := pausedUntil(); paused {
		t.Fatal("a command that was refused paused the gateway")
	}
	for line, want := range map[string]time.Duration{"/subgate Pause 2h": 2 * time.Hour, "/subgate pause --for 5h": 5 * time.Hour} {
		expect(owner, line, `^success: Paused.`)
		if until, _ := pausedUntil(); time.Until(until).Round(time.Hour) != want {
			t.Errorf("%s paused the gateway until %s", line, until)
		}
	}
	expect(owner, "/subgate", `^success: Held \(paused\) · 5h`)
	expect(owner, "/subgate resume", `^success: Resumed. Held work continues.$`)

	r.play(scripted.Say("Hello."))
	expectAnswer(t, owner.Prompt("Hello."), "Hello.")
	if seen := transcript(r.lastCall()); strings.Contains(seen, "42%") {
		t.Errorf("the model saw a command's answer:\n%s", seen)
	}

	testbed.Must(t, r.gateway.Stop())
	expect(owner, "/subgate", `^success: The gateway doesn't answer(?s:.*)Water the plants`)
	expect(owner, "/subgate pause", `^error: The gateway did not pause`)
	r.Kill()
	expectInOrder(t, r.Subgate("agenda"), "DSH is not running", "Water the plants")
}

func TestTheCommandAndAHoldInThePage(t *testing.T) {
	t.Parallel()
	gateway := testbed.Start(t, trial.Options{Script: func(call *scripted.Call) scripted.Reply {
		if !strings.Contains(transcript(call), "Count the stars") {
			return scripted.Say("Hello from the model.")
		}
		reply := scripted.Say("One star so far")
		reply.Fault = scripted.Stall
		return reply
	}})
	gateway.Model.SetPlan(partlyUsed)
	d := installFor(t, gateway, dshtest.Options{Profile: "web", Args: []string{"--port", "0", "--no-open"}, Patch: noTitles})
	d.Boot()
	script, err := filepath.Abs("testdata/command.mjs")
	testbed.Must(t, err)
	url := d.WaitOutput(`dsh web: (http://\S+)\s`)[1]
	if printed, err := d.Node(script, dshtest.Dir(), url).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, printed)
	}
}
