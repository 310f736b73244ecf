package gateway_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/gateway/reserve"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// unattended is a request, with no built-in tools, for which no one waits.
func unattended(words string) *request {
	return &request{Messages: []message{user(words)}, BuiltinTools: new(false), Unattended: true, Cause: "goal", ConversationID: words}
}

// loopForEver calls the host's tool in every answer, unless a human has written.
func loopForEver(call *scripted.Call) scripted.Reply {
	if call.Tool("mcp__dsh__echo") == nil {
		return scripted.Echo(call)
	}
	return scripted.Answer(scripted.Use("mcp__dsh__echo", object{}))
}

func withEcho(r *request, host *trial.Host) *request {
	r.Bridge = host.Bridge("", echoTool)
	return r
}

// wantHeld checks that a request is held for a reason, and returns the error.
func wantHeld(t *testing.T, g *trial.Gateway, r *request, reason agentstream.HoldReason) agentstream.Error {
	t.Helper()
	_, failure := fail[*agentstream.Error](t, g, r)
	if failure.Code != agentstream.CodeHeld || failure.Reason != reason || !failure.Passing {
		t.Fatalf("got %+v, want a hold for %s", *failure, reason)
	}
	return *failure
}

func spent(t *testing.T, g *trial.Gateway, by agentstream.Grouping) (total agentstream.Spent, rows map[string]agentstream.Spent) {
	t.Helper()
	report, err := g.Client.Usage(t.Context(), agentstream.UsageQuery{By: by})
	must(t, err)
	rows = map[string]agentstream.Spent{}
	for _, row := range report.Rows {
		sum := rows[row.Key] // A key has two rows if some of its calls were billed.
		sum.Add(row.Spent)
		rows[row.Key] = sum
	}
	return report.Total, rows
}

func usageOf(calls []*scripted.Call) (sum agentstream.Usage) {
	for _, call := range calls {
		sum.Add(call.Usage())
	}
	return sum
}

func TestTheReserveHoldsALoopAndLetsAHumanThrough(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{Script: loopForEver})
	host := testbed.Host(t, trial.EchoArgs)
	g.Model.SetPlan(scripted.Plan{FiveHour: scripted.Window{Used: 0.70, PerCall: 0.01}})

	held := wantHeld(t, g, withEcho(unattended("secret words"), host), agentstream.HoldReserve)
	testbed.Equal(t, "the calls from 70% to 75%", len(g.Model.Calls()), 5)
	testbed.Equal(t, "the tools, of which none was cut", len(host.Calls()), 5)
	if wait := time.Duration(held.RetryAfterSeconds) * time.Second; wait < 4*time.Hour || wait > 5*time.Hour+time.Second {
		t.Errorf("the hold ends in %v", wait)
	}
	contains(t, "the message", held.Message, "five-hour window is 75% used", "GATEWAY_RESERVE")

	must(t, g.Crash(t.Context()))
	wantHeld(t, g, unattended("more"), agentstream.HoldReserve)
	total, _ := spent(t, g, "")
	testbed.Equal(t, "the ledger after a kill", total, agentstream.Spent{
		Calls: 5, Usage: usageOf(g.Model.Calls()), USD: total.UnattendedUSD, UnattendedUSD: status(t, g).Today.USD, Runs: 1, HeldRuns: 1,
	})
	testbed.Equal(t, "a human's answer", ask(t, g, toolless(user("hello"))).Text(), "re: hello")
	s := status(t, g)
	if len(s.Holds) != 1 || s.Holds[0].Until.IsZero() || s.WindowsAt.IsZero() || s.Today.BudgetUSD != 0 || s.Runs.Held != 1 || len(s.LastErrors) != 0 {
		t.Errorf("the status is %+v", s)
	}
	_, metrics := call(t, g, http.MethodGet, "/metrics", nil)
	contains(t, "the metrics", metrics, `subgate_hold{reason="reserve"} 1`, `subgate_runs_held_total{reason="reserve"} 1`, `subgate_hold{reason="paused"} 0`)

	for _, pattern := range []string{"ledger/*", "plan-*"} {
		paths, _ := filepath.Glob(filepath.Join(g.StateDir, pattern))
		data, err := os.ReadFile(paths[0])
		must(t, err)
		lacks(t, paths[0], string(data), trial.Token, "hello")
		info, err := os.Stat(paths[0])
		must(t, err)
		testbed.Equal(t, "the mode of "+paths[0], info.Mode(), fs.FileMode(0o600))
	}

	must(t, credential.WriteSecret(g.TokenFile, trial.Token+"-of-another-plan"))
	g.Model.SetPlan(scripted.Plan{})
	testbed.Equal(t, "the holds on a new credential", len(status(t, g).Holds), 0)
	ask(t, g, unattended("more"))
}

func TestTheEnginesOwnSubagentsAreHeldAndCounted(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{Script: func(call *scripted.Call) scripted.Reply {
		if call.LastText() == "delegate" {
			return scripted.Answer(scripted.Use("Agent", object{"description": "d", "prompt": "loop", "model": "sonnet"}))
		}
		return scripted.Answer(scripted.Shell("true"))
	}})
	g.Model.SetPlan(scripted.Plan{FiveHour: scripted.Window{Used: 0.71, PerCall: 0.01}})
	r := unattended("delegate")
	r.BuiltinTools = nil
	wantHeld(t, g, r, agentstream.HoldReserve)
	testbed.Equal(t, "the calls from 71% to 75%", len(g.Model.Calls()), 4)
	total, byModel := spent(t, g, agentstream.ByModel)
	testbed.Equal(t, "the tokens", total.Usage, usageOf(g.Model.Calls()))
	testbed.Equal(t, "calls, cut and estimated", []int64{total.Calls, total.CutCalls, total.EstimatedCalls}, []int64{4, 0, 0})
	testbed.Equal(t, "the sub-agent's calls", byModel[g.Model.LastCall().Model].Calls, 3)
}

func TestFourUnattendedRunsCallTheModelAtOnce(t *testing.T) {
	t.Parallel()
	const runs = reserve.Slots + 2
	var calling atomic.Int64
	answer, finishTools := make(chan struct{}), make(chan struct{})
	g := testbed.Start(t, trial.Options{Script: func(call *scripted.Call) scripted.Reply {
		if call.Tool("mcp__dsh__echo") == nil || len(call.Results()) > 0 {
			return scripted.Say("finished")
		}
		calling.Add(1)
		select {
		case <-answer:
		case <-call.Done():
		}
		return loopForEver(call)
	}})
	host := testbed.Host(t, func(ctx context.Context, call agentstream.Invocation) agentstream.Reply {
		select {
		case <-finishTools:
		case <-ctx.Done():
		}
		return trial.EchoArgs(ctx, call)
	})
	var all sync.WaitGroup
	defer all.Wait()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for i := range runs {
		all.Go(func() {
			if _, err := g.Client.Ask(ctx, withEcho(unattended(fmt.Sprint("run ", i)), host)); err != nil {
				t.Error(err)
			}
		})
	}
	testbed.Eventually(t, "all slots are taken", func() bool { return calling.Load() >= reserve.Slots && status(t, g).Runs.Active == runs })
	ask(t, g, toolless(user("a human needs no slot")))
	testbed.Equal(t, "the calls at once", calling.Load(), reserve.Slots)
	close(answer)
	testbed.Eventually(t, "runs that wait for tools have made room", func() bool { return len(host.Calls()) == runs })
	close(finishTools)
	all.Wait()
}

func TestTheBudgetHoldsUnattendedRunsAndGuests(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{Auth: credential.APIKey, Script: func(call *scripted.Call) scripted.Reply {
		reply := loopForEver(call)
		reply.Usage = agentstream.Usage{InputTokens: 1, OutputTokens: 800_000} // $20
		return reply
	}})
	ask(t, g, toolless(user("a human's turn counts against no budget")))
	held := wantHeld(t, g, withEcho(unattended("loop"), testbed.Host(t, trial.EchoArgs)), agentstream.HoldBudget)
	testbed.Equal(t, "the calls", len(g.Model.Calls()), 1+3)
	contains(t, "the message", held.Message, "$60.00", "$50.00")

	must(t, g.Restart(t.Context()))
	wantHeld(t, g, &request{Messages: []message{user("hi")}, Guest: true}, agentstream.HoldBudget)
	testbed.Equal(t, "today", status(t, g).Today, agentstream.Today{USD: 80.00002, UnattendedUSD: 60.000015, BudgetUSD: 50})
	ask(t, g, toolless(user("a human")))
}

func TestExtraUsage(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{})
	g.Model.SetPlan(scripted.Plan{FiveHour: scripted.Window{Used: 1}, ExtraUsage: true})
	for range 2 {
		contains(t, "a human's warnings", warnings(ask(t, g, toolless(user("hi")))), "extra usage")
	}
	if held := wantHeld(t, g, unattended("hi"), agentstream.HoldExtraUsage); held.RetryAfterSeconds == 0 {
		t.Error("the hold has no end")
	}
	s := status(t, g)
	testbed.Equal(t, "extra usage", s.ExtraUsage, agentstream.ExtraUsage{Available: true, InUse: true})
	testbed.Equal(t, "the window is full", s.Windows[0].Full, true)

	g.Env = append(g.Env, "GATEWAY_EXTRA_USAGE=never")
	must(t, g.Restart(t.Context()))
	wantHeld(t, g, toolless(user("hi")), agentstream.HoldExtraUsage)
	testbed.Equal(t, "the billed calls", g.Model.Plan().ExtraCalls, 2)
}

func TestAModelThatThePlanDoesntCoverIsHeldAndProbed(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{})
	g.Model.SetPlan(scripted.Plan{ExtraUsage: true, Uncovered: []string{"claude-fable-5-2"}})
	on := func(model string) *request {
		r := unattended("hi")
		r.Model = model
		return r
	}
	// anHourLater restarts the gateway as if its figures were old.
	anHourLater := func() {
		must(t, g.Stop())
		path := filepath.Join(g.StateDir, "plan-token.json")
		data, err := os.ReadFile(path)
		must(t, err)
		must(t, g.WriteFile(path, regexp.MustCompile(`(fable-5-2":)"[^"]+"`).ReplaceAllString(string(data), `$1"2020-01-01T00:00:00Z"`)))
		must(t, g.Start(t.Context()))
		status(t, g) // By now an engine has said what the aliases stand for.
	}
	status(t, g)
	contains(t, "the first call's warnings", warnings(ask(t, g, on("fable"))), "extra usage")
	for _, name := range []string{"fable", "claude-fable-5-2"} {
		testbed.Equal(t, "the hold's end", wantHeld(t, g, on(name), agentstream.HoldExtraUsage).RetryAfterSeconds, 0)
	}
	testbed.Equal(t, "another model's warnings", warnings(ask(t, g, on("opus"))), "")

	anHourLater()
	for range 3 {
		wantHeld(t, g, on("fable"), agentstream.HoldExtraUsage)
	}
	testbed.Equal(t, "the billed calls: the first, and one probe", g.Model.Plan().ExtraCalls, 2)
	testbed.Equal(t, "the probe's tools", len(g.Model.LastCall().Tools), 0)

	g.Model.SetPlan(scripted.Plan{ExtraUsage: true})
	anHourLater()
	testbed.Equal(t, "the answer, once it is covered", ask(t, g, on("fable")).Text(), "re: hi")
	_, byCause := spent(t, g, agentstream.ByCause)
	testbed.Equal(t, "the probes in the ledger", byCause["probe"].Calls, 2)
}

func TestAWindowThatOnlyARefusalNamesIsShown(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{})
	g.Model.SetPlan(scripted.Plan{SevenDayOpus: scripted.Window{Used: 1}})
	_, failure := fail[*agentstream.Error](t, g, unattended("hi"))
	testbed.Equal(t, "the code", failure.Code, agentstream.CodeRateLimit)
	wantHeld(t, g, unattended("hi"), agentstream.HoldReserve)
	other := unattended("hi")
	other.Model = "sonnet"
	ask(t, g, other)
	windows := status(t, g).Windows
	last := windows[len(windows)-1]
	testbed.Equal(t, "the window", last, agentstream.PlanWindow{Name: "seven_day_opus", Utilization: 1, ResetsAt: last.ResetsAt, Model: "opus", Full: true})
}

func TestAPauseHoldsARunBetweenItsCalls(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{Script: loopForEver})
	host := testbed.Host(t, func(ctx context.Context, call agentstream.Invocation) agentstream.Reply {
		if _, err := g.Client.Pause(ctx, 0); err != nil {
			t.Error(err)
		}
		return trial.EchoArgs(ctx, call)
	})
	wantHeld(t, g, withEcho(unattended("loop"), host), agentstream.HoldPaused)
	testbed.Equal(t, "the calls", len(g.Model.Calls()), 1)
	must(t, g.Crash(t.Context()))
	wantHeld(t, g, unattended("more"), agentstream.HoldPaused)
	_, err := g.Client.Resume(t.Context())
	must(t, err)
	ask(t, g, unattended("more"))

	for _, target := range []string{
		"POST /v1/pause?for=soon", "POST /v1/pause?for=-1h", "POST /v1/pause?only=guests", "POST /v1/resume?unpaced=12",
		"POST /v1/attend?conversationId=a&lastWordAt=now", "GET /v1/usage?by=colour", "GET /v1/usage?since=monday",
	} {
		method, path, _ := strings.Cut(target, " ")
		code, _ := call(t, g, method, path, nil)
		testbed.Equal(t, target, code, http.StatusBadRequest)
	}
}

func TestARunIsHeldOnceItsPersonHasLeft(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{Script: loopForEver})
	leave := func(id string, want int) {
		if runs, err := g.Client.Leave(t.Context(), id); err != nil || runs != want {
			t.Errorf("leaving %q counted %d runs, want %d: %v", id, runs, want, err)
		}
	}
	host := testbed.Host(t, func(ctx context.Context, call agentstream.Invocation) agentstream.Reply {
		switch len(g.Model.Calls()) {
		case 1:
			leave("another", 0)
		case 2:
			leave("a loop & more", 1)
		default:
			if _, err := g.Client.Pause(ctx, 0); err != nil {
				t.Error(err)
			}
		}
		return trial.EchoArgs(ctx, call)
	})
	r := withEcho(unattended("a loop & more"), host)
	r.Unattended = false
	wantHeld(t, g, r, agentstream.HoldPaused)
	testbed.Equal(t, "the calls", len(g.Model.Calls()), 3)
	if total, _ := spent(t, g, ""); total.UnattendedUSD <= 0 || total.UnattendedUSD >= total.USD {
		t.Errorf("only the last call was unattended, and the ledger has %+v", total)
	}
	leave("a loop & more", 0)
	code, _ := call(t, g, http.MethodPost, "/v1/leave", nil)
	testbed.Equal(t, "leaving with no conversationId", code, http.StatusBadRequest)
}

func TestAnswersGoOnWithNoStateFolder(t *testing.T) {
	t.Parallel()
	g := testbed.Prepare(t, trial.Options{})
	must(t, g.Mkdir(g.StateDir))
	must(t, os.Chmod(g.StateDir, 0))
	must(t, g.Start(t.Context()))
	g.Model.SetPlan(scripted.Plan{FiveHour: scripted.Window{Used: 0.9}})
	ask(t, g, unattended("hi"))
	wantHeld(t, g, unattended("more"), agentstream.HoldReserve)
	contains(t, "the problem", status(t, g).StateProblem, "permission denied")

	must(t, os.Chmod(g.StateDir, 0o700))
	testbed.Equal(t, "the problem, once repaired", status(t, g).StateProblem, "")
	must(t, g.Crash(t.Context()))
	total, _ := spent(t, g, "")
	testbed.Equal(t, "the calls", total.Calls, 1)
}

func TestASummaryCountsForItsConversation(t *testing.T) {
	t.Parallel()
	g := start(t)
	summary := toolless(user("sum it up"))
	summary.ForkOf, summary.OneShot = "main", true
	ask(t, g, summary)
	_, rows := spent(t, g, agentstream.ByConversation)
	testbed.Equal(t, "the conversation's calls", rows["main"].Calls, 1)
}

func TestCutCallsAreMarked(t *testing.T) {
	t.Parallel()
	stalled := scripted.Say("and then")
	stalled.Fault = scripted.Stall
	g := testbed.Start(t, trial.Options{Script: scripted.Steps(scripted.Answer(scripted.Use("mcp__dsh__echo", object{})), stalled)})
	r := withEcho(toolless(user("hi")), testbed.Host(t, trial.EchoArgs))
	r.Stream = true
	for event, err := range g.Client.Stream(t.Context(), r) {
		if _, isText := event.(agentstream.Text); isText || errors.Is(err, context.Canceled) {
			break
		}
		must(t, err)
	}
	testbed.Eventually(t, "the run has ended", func() bool { return status(t, g).Runs.Active == 0 })
	total, _ := spent(t, g, "")
	testbed.Equal(t, "calls, cut and cancelled", []int64{total.Calls, total.CutCalls, total.CancelledRuns}, []int64{2, 1, 1})
	want := usageOf(g.Model.Calls())
	if total.InputTokens != want.InputTokens || total.OutputTokens < scripted.OutputTokens || total.USD == 0 {
		t.Errorf("the ledger has %+v, and the model reported %+v", total, want)
	}
}

// The engine that resumes a conversation loads its earlier turns, and must not bill them again.
func TestTheLedgerIsExactAcrossHoldsAndRestarts(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{Script: scripted.Steps(
		scripted.Say("ready"),
		scripted.Answer(scripted.Use("Agent", object{"description": "d", "prompt": "help"})), scripted.Say("helped"),
		scripted.Answer(scripted.Shell("echo once >> ran")), scripted.Say("finished"),
	)})
	g.Model.SetPlan(scripted.Plan{FiveHour: scripted.Window{Used: 0.71, PerCall: 0.01}})
	r := unattended("begin")
	r.BuiltinTools = nil
	r = followUp(r, ask(t, g, r), "go on")
	must(t, g.Restart(t.Context()))
	testbed.Equal(t, "the held run is kept", wantHeld(t, g, r, agentstream.HoldReserve).Kept, true)
	must(t, g.Restart(t.Context()))
	r.Unattended = false
	testbed.Equal(t, "the answer", ask(t, g, r).Text(), "finished")

	ran, err := os.ReadFile(g.Path("ran"))
	must(t, err)
	testbed.Equal(t, "the command's output", string(ran), "once\n")
	total, _ := spent(t, g, "")
	testbed.Equal(t, "the tokens", total.Usage, usageOf(g.Model.Calls()))
	testbed.Equal(t, "calls, cut and estimated", []int64{total.Calls, total.CutCalls, total.EstimatedCalls}, []int64{5, 0, 0})
}
