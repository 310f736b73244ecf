package gateway_test

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

func wakeUp(words string) *request {
	r := unattended(words)
	r.Scheduled, r.Cause = true, "wake-up"
	return r
}

// evenLoop is [loopForEver] with calls that all cost the same.
func evenLoop(call *scripted.Call) scripted.Reply {
	reply := loopForEver(call)
	reply.Usage = agentstream.Usage{InputTokens: 5, OutputTokens: 3999} // $0.10
	return reply
}

// subgate runs a command as the gateway's user, and returns what it printed.
func subgate(t *testing.T, g *trial.Gateway, args ...string) string {
	t.Helper()
	output, err := g.Command(args...).CombinedOutput()
	if err != nil {
		t.Fatalf("subgate %v: %v\n%s", args, err, output)
	}
	return string(output)
}

func TestALoopIsPacedUntilThePaceIsLifted(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{Script: evenLoop})
	host := testbed.Host(t, trial.EchoArgs)
	// With 95 hours left the line is at 48.9%, and shares apply up to 63%.
	g.Model.SetPlan(scripted.Plan{SevenDay: scripted.Window{Used: 0.5, PerCall: 0.01, Resets: time.Now().Add(95 * time.Hour)}})

	held := wantHeld(t, g, withEcho(unattended("loop"), host), agentstream.HoldPace)
	testbed.Equal(t, "the calls that it takes to learn that the share is used", len(g.Model.Calls()), 4)
	contains(t, "the message", held.Message, "54% used", "pace line is at 49%", "`subgate resume --unpaced 12h`")
	if wait := time.Duration(held.RetryAfterSeconds) * time.Second; wait <= 0 || wait > 11*time.Hour+time.Second {
		t.Errorf("the hold ends in %v, and the line passes the window in 11 hours", wait)
	}

	must(t, g.Crash(t.Context()))
	wantHeld(t, g, unattended("more"), agentstream.HoldPace)
	ask(t, g, wakeUp("a reminder"))
	left := unattended("the owner's turn")
	left.LastWordAt = time.Now().Add(-time.Hour)
	ask(t, g, left)
	long := wakeUp("a long wake-up")
	long.ModelCalls = agentstream.ScheduledCalls - 1
	wantHeld(t, g, withEcho(long, host), agentstream.HoldPace)
	testbed.Equal(t, "the calls, with one of each of those", len(g.Model.Calls()), 7)

	contains(t, "the status", subgate(t, g, "status"), "The week is 57% used, and its pace line is at 49%. At this rate it reaches the reserve at", "WEEK", "~8%")
	_, metrics := call(t, g, http.MethodGet, "/metrics", nil)
	contains(t, "the metrics", metrics, `subgate_hold{reason="pace"} 1`, "subgate_week_pace_line 0.48", "subgate_week_own 0.07",
		`subgate_week_share_used{class="paced"} 0.04`, "subgate_week_reserve_timestamp_seconds", "subgate_week_forecast")

	contains(t, "the answer to --unpaced", subgate(t, g, "resume", "--unpaced", "12h"), "may resume", "the pace is lifted until")
	contains(t, "the answer once it is restored", subgate(t, g, "resume", "--unpaced", "0"), "has had its share")
	subgate(t, g, "resume", "--unpaced", "1d")
	subgate(t, g, "pause")
	subgate(t, g, "resume")
	contains(t, "the hold that is left", wantHeld(t, g, withEcho(unattended("loop on"), host), agentstream.HoldReserve).Message, "75% used")
}

func TestAnEarlyResetEndsAHold(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{})
	reset := time.Now().Add(4 * 24 * time.Hour)
	fillThenReset := func() {
		g.Model.SetPlan(scripted.Plan{SevenDay: scripted.Window{Used: 0.81, Resets: reset}})
		ask(t, g, toolless(user("hi")))
		g.Model.SetPlan(scripted.Plan{SevenDay: scripted.Window{Used: 0.01, Resets: reset}})
		wantHeld(t, g, wakeUp("hi"), agentstream.HoldReserve)
	}
	fillThenReset()
	_, err := g.Client.PauseUnattended(t.Context(), time.Hour)
	must(t, err)
	_, err = g.Client.Resume(t.Context())
	must(t, err)
	testbed.Equal(t, "the model calls, since the end of an upgrade's pause makes no probe", len(g.Model.Calls()), 1)

	spending, err := g.Client.Resume(t.Context())
	must(t, err)
	if len(spending.Holds) > 0 { // A probe that is slow outlasts the answer.
		testbed.Eventually(t, "the probe has ended the hold", func() bool { return len(status(t, g).Holds) == 0 })
	}

	// With no word from the owner or the host, a restarted gateway asks by itself once its figures are old.
	fillThenReset()
	must(t, g.Stop())
	path := filepath.Join(g.StateDir, "plan-token.json")
	data, err := os.ReadFile(path)
	must(t, err)
	must(t, g.WriteFile(path, regexp.MustCompile(`("seenAt":|-5":)"[^"]+"`).ReplaceAllString(string(data), `$1"2020-01-01T00:00:00Z"`)))
	must(t, g.Start(t.Context()))
	testbed.Eventually(t, "the hold has ended", func() bool { return len(status(t, g).Holds) == 0 })
	_, byCause := spent(t, g, agentstream.ByCause)
	testbed.Equal(t, "the probes", byCause["probe"].Calls, 2)
}

func TestAModelsOwnLimitIsAWindowOnThatModel(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{})
	on := func(model string) *request {
		r := wakeUp(model)
		r.Model = model
		return r
	}
	// The scope "5-6" stands for one whose name is no family that we know.
	for scope, held := range map[string]string{"fable": "fable", "5-6": "opus"} {
		g.Model.SetPlan(scripted.Plan{Scopes: map[string]float64{scope: 0.95}})
		ask(t, g, on(held))
		wantHeld(t, g, on(held), agentstream.HoldReserve)
		ask(t, g, on("claude-haiku-4-5"))
	}
	g.Model.SetPlan(scripted.Plan{Scopes: map[string]float64{"sonnet": 0.95}})
	ask(t, g, on("claude-haiku-4-5"))
	wantHeld(t, g, on("sonnet"), agentstream.HoldReserve)
}

func TestAClockThatIsPastAWindowsResetIsNamed(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{})
	g.Model.SetPlan(scripted.Plan{FiveHour: scripted.Window{Used: 0.85}, ClockBehind: 6 * time.Hour})
	ask(t, g, toolless(user("hi")))
	contains(t, "the status", subgate(t, g, "status"), "clock is ahead")

	// Near the limit the vendor warns, and the engine passes the window on with the warning.
	g.Model.SetPlan(scripted.Plan{FiveHour: scripted.Window{Used: 0.91}, ClockBehind: 6 * time.Hour})
	ask(t, g, toolless(user("again")))
	wantHeld(t, g, wakeUp("hi"), agentstream.HoldReserve)

	g.Model.SetPlan(scripted.Plan{})
	ask(t, g, toolless(user("once more")))
	testbed.Equal(t, "the problem once the clocks agree", status(t, g).ClockProblem, "")
}

func TestAPauseHoldsTheOwnersRunningTurn(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{Script: loopForEver})
	host := testbed.Host(t, func(ctx context.Context, call agentstream.Invocation) agentstream.Reply {
		var err error
		switch len(g.Model.Calls()) {
		case 1:
			_, err = g.Client.PauseUnattended(ctx, time.Hour)
		case 2:
			if _, err = g.Client.Pause(ctx, 0); err == nil {
				_, err = g.Client.Attend(ctx, "night", time.Now())
			}
		default:
			_, err = g.Client.Pause(ctx, 0)
		}
		if err != nil {
			t.Error(err)
		}
		return trial.EchoArgs(ctx, call)
	})
	r := withEcho(toolless(user("keep going")), host)
	r.ConversationID = "night"
	wantHeld(t, g, r, agentstream.HoldPaused)
	testbed.Equal(t, "the calls, past an upgrade's pause and a pause with a later word", len(g.Model.Calls()), 3)

	must(t, g.Crash(t.Context()))
	again := toolless(user("keep going"))
	again.LastWordAt = time.Now().Add(-time.Minute)
	wantHeld(t, g, again, agentstream.HoldPaused)
	ask(t, g, toolless(user("a new message, from a client that sends no time")))
}

func TestEachGuestHasABudget(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{Auth: credential.APIKey, Script: func(call *scripted.Call) scripted.Reply {
		reply := loopForEver(call)
		reply.Usage = agentstream.Usage{InputTokens: 1, OutputTokens: 80_000} // $2
		return reply
	}})
	guest := func(id string) *request {
		return &request{Messages: []message{user("hi")}, Guest: true, ConversationID: id}
	}
	held := wantHeld(t, g, withEcho(guest("chat 1"), testbed.Host(t, trial.EchoArgs)), agentstream.HoldBudget)
	contains(t, "the message", held.Message, "$6.00", "$5.00", "GATEWAY_GUEST_DAILY_USD")

	must(t, g.Crash(t.Context()))
	wantHeld(t, g, guest("chat 1"), agentstream.HoldBudget)
	_, err := g.Client.Pause(t.Context(), 0)
	must(t, err)
	ask(t, g, guest("chat 2"))
	owner := toolless(user("hi"))
	owner.ConversationID = "chat 1"
	ask(t, g, owner)
}
