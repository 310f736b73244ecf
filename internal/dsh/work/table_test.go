package work_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// The kinds of work. Each has a session of that name, and ends by adding its name to the file "done".
const (
	oneShot   = "one-shot"
	repeating = "repeating"
	goal      = "goal"
	job       = "job"
	subAgent  = "sub-agent"
	midTurn   = "mid-turn"
	// owner and guest are turns that those people began and left.
	owner = "owner"
	guest = "guest"
	// child is the part of a sub-agent's work that it does itself. Its parent does the rest when it is told.
	child = "child"
)

var (
	kindsOfWork = []string{oneShot, repeating, goal, job, subAgent, midTurn, owner, guest}
	// gated is the work that is under way when the cause strikes: its first command waits for the file "gate".
	gated = []string{child, job, midTurn, owner, guest}
)

// briefPresence is the policy by which the owner has left two seconds after their message.
const briefPresence = "attendedMinutes: 0.03\n"

// cause is something that keeps unattended work from running for a while.
type cause struct {
	name string
	// reason is what the agenda says meanwhile. It is empty if nothing can be asked of DSH then.
	reason string
	// guestReason is the same for the guest, who has a gateway of their own. It is empty if they are still served.
	guestReason string
	// cutsTools means that commands which are running are cut short.
	cutsTools    bool
	strike, lift func(*table)
}

var causes = []cause{
	{name: "pause", reason: "paused", strike: func(t *table) {
		must(t.gateway.Client.Pause(t.t.Context(), 0))
		must(t.guestGateway.Client.Pause(t.t.Context(), 0))
	}, lift: func(t *table) {
		must(t.gateway.Client.Resume(t.t.Context()))
	}},
	{name: "reserve", reason: "reserve", strike: func(t *table) { t.fillWindow(0.85) }, lift: (*table).changeAccount},
	{name: "full window", reason: "rate-limit|reserve", strike: func(t *table) { t.fillWindow(1) }, lift: (*table).changeAccount},
	{name: "529s", reason: "outage", guestReason: "outage", strike: func(t *table) {
		t.failure.Store(scripted.StatusOverloaded)
	}, lift: func(t *table) {
		t.failure.Store(0)
	}},
	{name: "dead token", reason: "credential", guestReason: "credential", strike: func(t *table) {
		t.failure.Store(http.StatusUnauthorized)
	}, lift: func(t *table) {
		t.failure.Store(0)
		t.changeAccount()
		must(0, t.guestGateway.WriteFile(t.guestGateway.TokenFile, trial.APIKey+"-new\n"))
	}},
	{name: "gateway down", reason: "outage", guestReason: "outage", cutsTools: true, strike: func(t *table) {
		t.gateway.Kill()
		t.guestGateway.Kill()
	}, lift: func(t *table) {
		must(0, errors.Join(t.gateway.Start(t.t.Context()), t.guestGateway.Start(t.t.Context())))
	}},
	{name: "DSH stopped", cutsTools: true, strike: func(t *table) { t.Stop() }, lift: func(t *table) { t.Boot() }},
	{name: "DSH killed", cutsTools: true, strike: func(t *table) {
		t.Eval(`for (const { session } of ctx.agents.list()) await ctx.get('sessions').flush(session)`, nil, nil)
		t.Kill()
	}, lift: func(t *table) { t.Boot() }},
	{name: "bridge killed", cutsTools: true, strike: func(t *table) { t.KillBridge() }, lift: func(*table) {}},
	{name: "limit", reason: "streak|auto-turns", strike: (*table).fillLimits, lift: func(t *table) { t.WriteFile("limits/agent.yml", briefPresence) }},
}

// TestWorkGoesOn is the quick part of TestSlowWorkGoesOn.
func TestWorkGoesOn(t *testing.T) {
	t.Parallel()
	dshtest.On(t, dshtest.Whole, func(t *testing.T) { testCause(t, causeNamed("pause"), "engine") })
	dshtest.On(t, dshtest.Core, func(t *testing.T) { testCause(t, causeNamed("DSH stopped"), "platform") })
}

func causeNamed(name string) cause {
	return causes[slices.IndexFunc(causes, func(c cause) bool { return c.name == name })]
}

// table is one DSH on one gateway, with a session for each kind of work.
type table struct {
	*rig
	guestGateway *trial.Gateway
	hands        string
	// failure, if set, is the status with which the model fails.
	failure atomic.Int32
	// childCalled is closed by noteChildsCall.
	childCalled    <-chan struct{}
	noteChildsCall func()
}

func testCause(test *testing.T, c cause, hands string) {
	childsCall, noteChildsCall := context.WithCancel(test.Context())
	t := &table{rig: installDSH(test, onSubgate, briefPresence, nil), hands: hands, childCalled: childsCall.Done(), noteChildsCall: noteChildsCall}
	t.Options.Config["hands"] = hands
	t.gateway.Model.Play(t.answer)
	t.guestGateway = testbed.Start(test, trial.Options{Auth: credential.APIKey, Script: t.answer, Env: []string{"CLAUDE_CODE_MAX_RETRIES=1"}})
	t.Options.Config["guestGateway"], t.Options.Config["guestGatewayUser"] = t.guestGateway.URL, t.guestGateway.Owner()
	t.Options.Config["guests"] = map[string]any{guest: []string{"bash"}}
	// With the engine's hands the commands run as the gateway's user, who need not be ours.
	must(0, errors.Join(os.Chmod(t.Work, 0o777), os.Chmod(filepath.Dir(t.Work), 0o755), os.Chmod(filepath.Join(t.Work, "../.."), 0o755)))
	for _, file := range []string{"begun", "done"} {
		must(0, errors.Join(os.WriteFile(filepath.Join(t.Work, file), nil, 0o666), os.Chmod(filepath.Join(t.Work, file), 0o666)))
	}
	t.Boot()

	for _, kind := range kindsOfWork {
		t.NewSession(kind)
	}
	for _, kind := range []string{oneShot, repeating} {
		t.Session(kind).Prompt("Hello.") // DSH 0.2 doesn't store a session with an empty log.
	}
	t.Session(job).Prompt("SET UP " + job)
	// With the engine's hands the model has no tool that starts a job.
	t.Session(job).Eval(`await ctx.get('tools').execute({ callId: 'job', name: 'bash', arguments: arg, agent, signal: new AbortController().signal })`,
		map[string]any{"command": firstCommand(job), "description": "Begin", "run_in_background": true}, nil)
	t.Session(subAgent).Prompt("SET UP " + subAgent)
	t.Session(owner).Send("WORK " + owner)
	t.Session(guest).Send("WORK " + guest)
	t.Session(midTurn).Remind("WORK "+midTurn, time.Second, 0)
	t.awaitLines("begun", gated)
	for _, kind := range []string{owner, subAgent} {
		testbed.Eventually(test, "the owner has left the session "+kind, func() bool {
			turn := t.entry(kind).Turn
			return turn != nil && !turn.Attended
		})
	}

	if c.reason == "" { // The rest has to be set going beforehand.
		t.Session(goal).Eval(`ctx.get('goals').create(agent, { objective: 'WORK goal, GATED' })`, nil, nil)
		t.awaitLines("begun", append([]string{goal}, gated...))
		t.setReminders()
		c.strike(t)
	} else {
		c.strike(t)
		t.Session(goal).Eval(`ctx.get('goals').create(agent, { objective: 'WORK goal' })`, nil, nil)
		t.setReminders()
	}
	must(0, os.WriteFile(filepath.Join(t.Work, "gate"), nil, 0o644))
	if c.reason != "" {
		t.expectHeld(c)
	}
	c.lift(t)

	everything := append([]string{child}, kindsOfWork...)
	t.awaitLines("done", everything)
	for _, kind := range kindsOfWork {
		testbed.Eventually(test, kind+" has nothing more to do", func() bool {
			entry := t.entry(kind)
			return entry.Hold == nil && !entry.Busy && entry.Goal == nil && len(entry.Failures) == 0
		})
	}
	for _, file := range []string{"begun", "done"} {
		if lines := t.lines(file); len(slices.Compact(slices.Clone(lines))) != len(lines) {
			test.Errorf("a command ran twice: the file %s has %q", file, lines)
		}
	}
	t.expectModelKnew(c)
	t.expectCausesInLedger()
}

func (t *table) setReminders() {
	t.Session(oneShot).Remind("WORK "+oneShot, time.Second, 0)
	t.Session(repeating).Remind("WORK "+repeating, time.Second, time.Hour)
}

// expectHeld waits until all the work is held, and checks that the owner has a notice of each piece.
func (t *table) expectHeld(c cause) {
	var served []string
	if c.guestReason == "" {
		served = append(served, guest)
	}
	if c.name == "limit" { // A limit stops no turn that has begun.
		served = append(served, child, midTurn, owner)
	}
	t.awaitLines("done", served)
	var notices string
	for _, kind := range kindsOfWork {
		if slices.Contains(served, kind) {
			continue
		}
		reason := cmp.Or(map[string]string{guest: c.guestReason}[kind], c.reason)
		testbed.Eventually(t.t, kind+" is held for the reason "+reason, func() bool {
			hold := t.entry(kind).Hold
			return hold != nil && slices.Contains(strings.Split(reason, "|"), hold.Reason)
		})
		for !strings.Contains(notices, "("+kind+")") && !strings.Contains(notices, "Session "+kind+".") {
			notices += strings.Join(t.notices("held"), "\n")
		}
	}
	for _, kind := range t.lines("done") {
		if !slices.Contains(served, kind) {
			t.t.Errorf("%s was done while it should have been held", kind)
		}
	}
}

// expectModelKnew checks what the model was told of each command that was running when the cause struck.
func (t *table) expectModelKnew(c cause) {
	for _, call := range slices.Concat(t.gateway.Model.Calls(), t.guestGateway.Model.Calls()) {
		seen := transcriptOf(call)
		kind := workIn(seen)
		if !slices.Contains(gated, kind) || !strings.Contains(seen, "done with "+kind) {
			continue
		}
		want := `passed the gate`
		switch {
		case kind == job:
			want = `finished \[status|Background jobs ended when DSH stopped`
		case c.cutsTools:
			want += `|may have run|abort|cancel|interrupted|no longer waits`
		}
		if !regexp.MustCompile(want).MatchString(seen) {
			t.t.Errorf("%s: the model was told nothing that matches %s:\n%s", kind, want, seen)
		}
	}
}

// expectCausesInLedger checks that DSH told the gateway why it made each request.
func (t *table) expectCausesInLedger() {
	var got []string
	for _, row := range must(t.gateway.Client.Usage(t.t.Context(), agentstream.UsageQuery{By: "cause"})).Rows {
		got = append(got, row.Key)
	}
	if slices.Sort(got); !slices.Equal(got, []string{"goal", "human", "job", "sub-agent", "wake-up"}) {
		t.t.Errorf("the ledger has the causes %q", got)
	}
}

// answer is the model. It goes by the history alone, and so repeats any command that the history has lost.
func (t *table) answer(call *scripted.Call) scripted.Reply {
	if status := t.failure.Load(); status != 0 {
		return scripted.Fail(int(status), http.StatusText(int(status)))
	}
	seen := transcriptOf(call)
	kind := workIn(seen)
	has := func(text string) bool { return strings.Contains(seen, text) }
	if kind == child {
		t.noteChildsCall()
	}
	isGated := kind != job && slices.Contains(gated, kind) || has("GATED")

	switch {
	case kind == "":
	case kind == subAgent && !has("WORK child"):
		return useTool("subagent", map[string]any{"description": "Work", "prompt": "WORK child"})
	case kind == subAgent && !has("Background subagent"):
		<-t.childCalled // So the child's run begins while a human waits.
	case kind == job && !has("[status") && !has("Background jobs ended"):
	case isGated && !has(">> begun") && !has("may have run"):
		return t.shell(kind, firstCommand(kind))
	case !has(">> done"):
		return t.shell(kind, fmt.Sprintf("echo %s >> done; echo done with' '%[1]s", kind))
	case kind == goal && !has(`"phase":"complete"`):
		if found := goalRef.FindAllStringSubmatch(call.LastText()+scripted.Text(call.Results()), -1); found != nil {
			return useTool("update_goal", map[string]any{"action": "complete", "goal_id": found[0][1], "revision": must(strconv.Atoi(found[0][2]))})
		}
		return useTool("get_goal", map[string]any{})
	}
	return scripted.Say("That is all.")
}

var (
	workName = regexp.MustCompile(`(?:WORK|SET UP) ([a-z-]+)`)
	goalRef  = regexp.MustCompile(`"id":"(goal-[^"]+)","revision":(\d+)`)
)

// firstCommand waits for the gate, but not for ever: it may outlive a DSH that is killed.
func firstCommand(kind string) string {
	return fmt.Sprintf("echo %s >> begun; until [ -e gate ] || [ ! -e begun ]; do sleep 0.1; done; echo passed the' 'gate", kind)
}

func workIn(transcript string) string {
	if found := workName.FindStringSubmatch(transcript); found != nil {
		return found[1]
	}
	return ""
}

func transcriptOf(call *scripted.Call) string {
	var text strings.Builder
	for _, message := range call.History() {
		for _, block := range message.Content {
			fmt.Fprintf(&text, "%s%s\n", strings.ReplaceAll(string(block.Input), `\u003e`, ">"), scripted.Text(agentstream.Content{block}))
		}
	}
	return text.String()
}

func useTool(name string, args map[string]any) scripted.Reply {
	return scripted.Answer(scripted.Use("mcp__bridge__"+name, args))
}

func (t *table) shell(kind, command string) scripted.Reply {
	if t.hands == "engine" && kind != guest {
		return scripted.Answer(scripted.Shell(command))
	}
	return useTool("bash", map[string]any{"command": command, "description": "Work"})
}

// fillWindow uses up a part of the plan, and lets the gateway learn of it from a human's turn.
func (t *table) fillWindow(used float64) {
	t.gateway.Model.SetPlan(scripted.Plan{FiveHour: scripted.Window{Used: used, Resets: time.Now().Add(time.Hour)}})
	t.NewSession("human").Prompt("Hello.")
}

func (t *table) changeAccount() {
	t.gateway.Model.SetPlan(scripted.Plan{})
	must(0, t.gateway.WriteFile(t.gateway.TokenFile, trial.Token+"-new\n"))
}

// fillLimits gives each idle session all the wake-ups and other turns that a tight policy allows.
func (t *table) fillLimits() {
	for _, kind := range []string{oneShot, repeating, goal, job} {
		for _, source := range []string{"schedule", "a2a"} {
			t.Session(kind).Eval(`agent.followup(message('Hello.', { kind: arg })); await agent.whenIdle()`, source, nil)
		}
	}
	t.Session(subAgent).Eval(`agent.followup(message('Hello.', { kind: 'a2a' })); await agent.whenIdle()`, nil, nil)
	t.WriteFile("limits/agent.yml", briefPresence+"maxConsecutiveCount: 1\nmaxAutoTurnsCount: 1")
}

func (t *table) lines(file string) []string {
	text, _ := os.ReadFile(filepath.Join(t.Work, file))
	return slices.Sorted(strings.FieldsSeq(string(text)))
}

func (t *table) awaitLines(file string, want []string) {
	t.t.Helper()
	for _, line := range want {
		testbed.Eventually(t.t, fmt.Sprintf("the file %s has %s", file, line), func() bool { return slices.Contains(t.lines(file), line) })
	}
}
