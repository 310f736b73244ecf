//go:build slow

package alert_test

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

const (
	// quickPolicy lets a reminder come after a second.
	quickPolicy = "intervalMode: even\nevenIntervalSeconds: 1\n"
	// askFirst is a plugin whose tool waits for an approval that never comes.
	askFirst = `
export const inject = ['tools']
export function apply(ctx) {
  ctx.tools.register({
    name: 'ask_first', description: 'Asks first.', parameters: { type: 'object' },
    output: { schema: { type: 'string' }, render: (_, text) => [{ type: 'text', text }] }, execute: async () => 'done',
  })
  ctx.on('tools/pre-execute', (call, next) => (call.name === 'ask_first' ? { kind: 'ask' } : next()))
  ctx.on('approval/request', () => new Promise(() => {}))
}`
)

var order = regexp.MustCompile(`CALL (\w+) (\{.*\})`)

// agent is a real DSH on a real gateway, with an alert command that keeps what it gets.
type agent struct {
	*dshtest.DSH
	t       *testing.T
	gateway *trial.Gateway
	// tokenIsDead makes the model refuse every call, and isOverloaded makes it fail every wake-up.
	tokenIsDead, isOverloaded atomic.Bool
}

func startAgent(t *testing.T) *agent {
	t.Parallel()
	a := &agent{t: t}
	a.gateway = testbed.Start(t, trial.Options{Script: a.answer, Env: []string{"CLAUDE_CODE_MAX_RETRIES=0"}})
	a.DSH = dshtest.Install(t, dshtest.Options{
		Config:  map[string]any{"gateway": a.gateway.URL, "gatewayUser": a.gateway.Owner(), "alertCommand": "./alert"},
		Files:   map[string]string{"limits/agent.yml": quickPolicy},
		Plugins: map[string]string{"ask-first": askFirst},
		Patch:   []map[string]any{{"id": "session-title-llm", "disabled": true}},
		Env:     []string{"DSH_PERMISSION_MODE=workspace-write", "GATEWAY_PORT=" + strings.TrimPrefix(a.gateway.URL, "http://127.0.0.1:")},
	})
	testbed.Must(t, os.WriteFile(filepath.Join(a.Work, "alert"), []byte("#!/bin/sh\nprintf '%s\\0' \"$1\" >>alerts\n"), 0o700))
	a.Boot()
	return a
}

// answer makes the call that a line "CALL tool {args}" asks for, and refuses a wake-up that says "Fail now".
func (a *agent) answer(call *scripted.Call) scripted.Reply {
	history := call.History()
	heard := scripted.Text(history[len(history)-1].Content)
	switch ordered := order.FindStringSubmatch(heard); {
	case a.tokenIsDead.Load():
		return scripted.Fail(http.StatusUnauthorized, "OAuth token has been revoked")
	case len(call.Results()) > 0:
	case ordered != nil:
		return scripted.Answer(scripted.Use("mcp__bridge__"+ordered[1], jsontext.Value(ordered[2])))
	case a.isOverloaded.Load() && strings.Contains(heard, "Water them"):
		return scripted.Fail(http.StatusInternalServerError, "overloaded")
	case strings.Contains(heard, "Fail now"):
		refusal := scripted.Say("No.")
		refusal.StopReason = "refusal"
		return refusal
	}
	return scripted.Say("Done.")
}

// ask opens a session that DSH names by the title, and has the model make a call in it.
func (a *agent) ask(title, call string) *dshtest.Session {
	session := a.NewSession(strings.ToLower(title))
	session.Prompt(title)
	session.Send("CALL " + call)
	return session
}

func remind(text string) string { return `schedule_create {"prompt":"` + text + `","after_seconds":1}` }

func (a *agent) alerts() []string {
	text, _ := os.ReadFile(filepath.Join(a.Work, "alerts"))
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == 0 })
}

func (a *agent) notices() (texts []string) {
	paths, _ := filepath.Glob(filepath.Join(a.Home, "subgate-notices", "*.txt"))
	for _, path := range paths {
		text, _ := os.ReadFile(path)
		texts = append(texts, string(text))
	}
	return texts
}

func (a *agent) agenda() []string { return []string{a.Subgate("agenda")} }

// status returns what `subgate status` prints, and then how it ends.
func (a *agent) status() []string {
	command := a.Node()
	command.Path, command.Args = a.Options.Binary, []string{"subgate", "status"}
	printed, err := command.CombinedOutput()
	if err == nil {
		err = errors.New("exit status 0")
	}
	return []string{string(printed) + err.Error()}
}

// await waits for one of texts to match all the patterns.
func (a *agent) await(texts func() []string, patterns ...string) {
	a.t.Helper()
	matches := func(text string) bool {
		return !slices.ContainsFunc(patterns, func(pattern string) bool { return !regexp.MustCompile("(?s)" + pattern).MatchString(text) })
	}
	for deadline := time.Now().Add(dshtest.Timeout); ; time.Sleep(500 * time.Millisecond) {
		got := texts()
		if at := slices.IndexFunc(got, matches); at >= 0 {
			a.t.Log(got[at])
			return
		}
		if time.Now().After(deadline) {
			a.t.Errorf("nothing matches %q in:\n%s", patterns, strings.Join(got, "\n--\n"))
			return
		}
	}
}

// expectAlerts stops DSH, which sends the alerts that are on their way, and counts them all.
func (a *agent) expectAlerts(want int) {
	a.t.Helper()
	a.Stop()
	if got := a.alerts(); len(got) != want {
		a.t.Errorf("there were %d alerts, want %d:\n%s", len(got), want, strings.Join(got, "\n--\n"))
	}
}

// named is how every alert starts.
const named = `^subgate: \S+: `

func TestSlowTheOwnerIsToldOfALongWait(t *testing.T) {
	a := startAgent(t)
	started := time.Now()
	a.ask("Deploy", "ask_first {}").Wait("approval/asked")
	_, err := a.gateway.Client.Pause(t.Context(), 0)
	testbed.Must(t, err)
	plants := a.ask("Plants", remind("Water them"))
	a.ask("Cats", remind("Feed them"))
	a.ask("Tests", `create_goal {"objective":"Mend the tests","max_goal_rounds":1}`)

	a.await(a.notices, `^Agent \S+ Session "Plants"`, "paused", "Water them", "subgate resume")
	a.await(a.notices, `Session "Tests"`, "Mend the tests")
	a.await(func() (inputs []string) {
		for _, input := range plants.Events().Inputs() {
			inputs = append(inputs, input.Content.Text())
		}
		return inputs
	}, "work is held", "Water them")
	a.await(a.agenda, `DSH is running`, `Cats \(cats\)\n +Held since .*paused.*Feed them`, `Goal, .*"Mend the tests"`, `Counts: streak 0/`,
		`Deploy \(deploy\)\n +A turn has waited for you since .*approval of ask_first`)
	a.await(a.status, "paused", "work is held in 3 sessions", "exit status 0$")
	held := time.Now()

	time.Sleep(time.Until(started.Add(4*time.Minute + 45*time.Second)))
	if early := a.alerts(); len(early) > 0 {
		t.Errorf("an alert came within five minutes: %q", early)
	}
	a.await(a.alerts, named+"A turn has waited five minutes", `Session "Deploy"`, "ask_first", "Open the session")
	// The pause gives no alert, however long it lasts.
	time.Sleep(time.Until(held.Add(5*time.Minute + 15*time.Second)))
	a.expectAlerts(1)
	a.await(a.agenda, "DSH is not running", "Water them")
	a.await(a.status, "work is due in 3 sessions", "exit status 1$")

	a.Boot()
	a.await(a.agenda, "DSH is running", "Water them")
	testbed.Eventually(t, "the agenda has dropped the question that ended with the last DSH", func() bool {
		return !strings.Contains(a.agenda()[0], "has waited for you")
	})
	_, err = a.gateway.Client.Resume(t.Context())
	testbed.Must(t, err)
	a.await(a.alerts, named+"Work has failed", `Session "Tests".*Mend the tests`, "more rounds")
	a.await(a.alerts, named+"DSH has started again", "a person's message")
	a.expectAlerts(3)
}

func TestSlowTheOwnerIsToldOfALongHoldAndOfItsEnd(t *testing.T) {
	a := startAgent(t)
	a.isOverloaded.Store(true)
	started := time.Now()
	plants := a.ask("Plants", remind("Water them"))
	a.await(a.agenda, "Held since")
	time.Sleep(time.Until(started.Add(4*time.Minute + 45*time.Second)))
	if early := a.alerts(); len(early) > 0 {
		t.Errorf("an alert came within five minutes: %q", early)
	}
	a.await(a.alerts, named+"Work is held", `Session "Plants".*Water them`)
	a.await(a.status, "URGENT: Work is held", "exit status 1$")

	a.isOverloaded.Store(false)
	plants.Prompt("Try again now.")
	a.await(a.alerts, named+"The hold .* has ended")
	a.expectAlerts(2)
}

func TestSlowTheOwnerIsToldOfFailuresAndThePlan(t *testing.T) {
	a := startAgent(t)
	a.ask("Doomed", remind("Fail now"))
	a.await(a.alerts, named+"Work has failed.*refus", `Session "Doomed".*Fail now`, "the cause")
	a.await(a.agenda, `Doomed \(doomed\)\n +Failed at .*refus.*Not done: .*Fail now`)

	a.WriteFile("limits/agent.yml", quickPolicy+"maxPerDayCount: 999\n")
	a.await(a.alerts, named+`The policy was loosened: maxPerDayCount from \d+ to 999`, "agent.yml")

	a.gateway.Model.SetPlan(scripted.Plan{FiveHour: scripted.Window{Used: 0.85, Resets: time.Now().Add(time.Hour)}})
	plants := a.ask("Plants", remind("Water them"))
	a.await(a.alerts, named+"The plan's five-hour window is 85% used, and has reached its reserve", "spent 100%", "subgate usage")
	a.await(a.agenda, `Plants \(plants\)\n +Held since \S+ until .*Water them`)
	a.await(a.status, "85%", "reserve", "exit status 0$")

	a.gateway.Model.SetPlan(scripted.Plan{FiveHour: scripted.Window{Used: 1}, ExtraUsage: true})
	plants.Prompt("Hello.")
	a.await(a.alerts, named+"Paid extra usage has started", "GATEWAY_EXTRA_USAGE")

	a.tokenIsDead.Store(true)
	plants.Prompt("Hello again.")
	a.await(a.alerts, named+"The gateway's credential doesn't work.*revoked", "subgate token set")
	a.await(a.status, "token REJECTED", "exit status 1$")
	a.expectAlerts(5)
}
