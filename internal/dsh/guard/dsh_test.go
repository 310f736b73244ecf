package guard_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/testbed"
)

// askFirst is a DSH policy that asks before every tool, ahead of all other policies, and a person who always agrees.
const askFirst = `export function apply(ctx) {
  ctx.on('agent/created', () => void ctx.on('tools/pre-execute', async () => ({ kind: 'ask' }), { prepend: true }))
  ctx.on('approval/request', async () => 'allowed-once', { prepend: true })
}`

func TestDSHAgentThatKeepsWakingItselfStopsAtTheLimit(t *testing.T) {
	for name, tt := range map[string]struct {
		on      provider
		plugins map[string]string
	}{
		"on our provider":                {onSubgate, nil},
		"on another provider":            {onOther, nil},
		"under a policy that asks first": {onSubgate, map[string]string{"ask-first": askFirst}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startDSH(t, tt.on, "minIntervalSeconds: 1\nmaxConsecutiveCount: 2", tt.plugins)
			session := r.NewSession("restless")
			expect(t, "a repeating reminder", call(session, `schedule_create {"prompt":"water the plants","every_seconds":3600}`), `"schedule-1"`)
			call(session, keepGoing)

			first, second := session.Wait("turn/end"), session.Wait("turn/end")
			if tt.on == onSubgate {
				expect(t, "first wake-up", results(first), `"afterSeconds":2`)
			} else {
				expect(t, "first wake-up", results(first), `Call again with after_seconds 2`, `"afterSeconds":2`)
			}
			expect(t, "second wake-up", results(second), `host limit.*streak is full, with 2 of 2`)
			if asked := len(session.Events().OfType("approval/asked")); (asked > 0) != (tt.plugins != nil) {
				t.Errorf("approval was asked %d times", asked)
			}
			r.WaitOutput(`turn ended.* session=restless counts="streak 2/2, day [12]/48, hour 2"`)
			r.WaitOutput(`alert sent`)
			testbed.Eventually(t, "no reminder is left", func() bool { return len(promptsOf(session)) == 0 })
			expect(t, "notices", r.notices("removed"), `"restless".*streak is full.*water the plants.*"everySeconds":3600`)

			r.Restart()
			session.Resume()
			modelCalls := r.modelCalls.Load()
			behindTheGuard(session, "schedule_create", `{"prompt":"one more","after_seconds":1}`, nil)
			if late := session.Wait("turn/end"); late.Ending().Kind != "blocked" || r.modelCalls.Load() != modelCalls {
				t.Errorf("after a restart a wake-up ended as %+v, with %d model calls", late.Ending(), r.modelCalls.Load()-modelCalls)
			}
			expect(t, "notices after a restart", r.notices("stopped"), `streak is full.*SCHEDULE REMINDER.*"one more"`)

			call(session, `schedule_create {"prompt":"once","after_seconds":1}`)
			if turn := session.Wait("turn/end"); wakeUpsIn(turn) != 1 || turn.Text() != "done" {
				t.Errorf("after a human spoke, the wake-up ended as %+v", turn.Ending())
			}
			expect(t, "summaries", r.notices("summary"), `ended a streak of 2`)
			expect(t, "alerts", r.alerts(), `"restless".*streak is full`)
		})
	}
}

func TestDSHCalls(t *testing.T) {
	for _, on := range []provider{onSubgate, onOther} {
		t.Run(string(on), func(t *testing.T) {
			t.Parallel()
			r := startDSH(t, on, "createLimitCount: 1", nil)
			r.WaitOutput(`key=createLimitCount value=1 origin=\S+limits/agent.yml:1`)
			r.WaitOutput(`key=minIntervalSeconds value=1800 origin=default`)
			r.WaitOutput(`the limits do not cover anyone with root`)

			session := r.NewSession("intervals")
			expect(t, "too often", call(session, `schedule_create {"prompt":"a","every_seconds":1799}`), `host limit.*1799.*1800`)
			expect(t, "the minimum", call(session, `schedule_create {"prompt":"b","every_seconds":1800}`), `"everySeconds":1800`)
			expect(t, "a late time", call(session, `schedule_create {"prompt":"c","at":"2999-01-01T10:00:00.250+02:00"}`), `2999-01-01T08:00:00.250Z"[^A]*$`)
			soon := call(session, fmt.Sprintf(`schedule_create {"prompt":"d","at":%q}`, time.Now().Add(10*time.Minute).Format(time.RFC3339)))
			if on == onSubgate {
				expect(t, "an early time", soon, `"kind":"at"`)
				expect(t, "what the model is told", []string{r.lastHeard.Load().(string)}, `"kind":"at".*A host limit delayed this reminder: you asked for at \S+ and got \S+, because`)
			} else {
				expect(t, "an early time", soon, `too soon`, `"afterSeconds":1800`)
			}

			parent := r.NewSession("parent")
			started := call(parent, `subagent {"description":"Set a reminder","prompt":"CALL schedule_create {\"prompt\":\"e\",\"after_seconds\":9000}"}`)
			child := r.WaitOutput(`call refused.* session=(\S+) tool=schedule_create reason=".*a sub-agent may not`)[1]
			expect(t, "the sub-agent", started[:1], child)

			goals := r.NewSession("goals")
			expect(t, "a goal that fails", call(goals, `create_goal {"objective":" "}`), `Error`)
			expect(t, "the first goal", call(goals, `create_goal {"objective":"count sheep","max_goal_rounds":1}`), `"phase":"active"`)
			goals.Wait("turn/end")
			expect(t, "the second goal", call(goals, `create_goal {"objective":"count goats"}`), `host limit.*1 of 1 goals`)
		})
	}
}

func TestDSHGoalIsNotBlockedBeforeTheThreshold(t *testing.T) {
	t.Parallel()
	d := dshtest.Start(t, dshtest.Options{
		Files: map[string]string{"limits/agent.yml": "blockAfterRoundsCount: 4"},
		Model: func(request dshtest.Request) dshtest.Answer {
			last := request.Messages[len(request.Messages)-1]
			switch {
			case last.Source["kind"] == "goal":
				return dshtest.Answer{Tool: "update_goal", Args: map[string]any{
					"goal_id": last.Source["goalId"], "revision": last.Source["revision"], "action": "blocked", "blocked_reason": "no sheep",
				}}
			case slices.ContainsFunc(request.Messages, func(m dshtest.Message) bool { return m.Role == "assistant" }):
				return dshtest.Answer{Text: "done"}
			}
			return dshtest.Answer{Tool: "create_goal", Args: map[string]any{"objective": "count sheep"}}
		},
	})
	session := d.NewSession("goal")
	session.Send("Count sheep.")
	session.Wait("turn/end")
	for _, want := range []string{`from round 4.*round 1`, `round 2`, `host limit.*round 3`, `"phase":"blocked"`} {
		expect(t, "a round", results(session.Wait("turn/end")), want)
	}
}

// blindfold makes the log of the session "blind" unreadable.
const blindfold = `export function apply(ctx) {
  ctx.on('agent/created', ({ agent }) => {
    if (agent.id === 'blind') agent.session.snapshotEvents = () => { throw new Error('disk on fire') }
  })
}`

func TestDSHWakeUps(t *testing.T) {
	t.Parallel()
	r := startDSH(t, onOther, "maxConsecutiveCount: 3", map[string]string{"blindfold": blindfold})
	full := func(id string) *dshtest.Session {
		session := r.NewSession(id)
		for range 3 {
			wake(session, "tick")
		}
		return session
	}

	t.Log("Other input for the step of a stopped wake-up goes on.")
	session := full("mixed")
	session.Eval(`agent.inject(message('a job ended', { kind: 'plugin', plugin: 'tool-jobs' }))`, nil, nil)
	if turn := wake(session, "too late"); wakeUpsIn(turn) != 0 || turn.Inputs()[0].Content.Text() != "a job ended" || turn.Text() != "done" {
		t.Errorf("the turn had the inputs %+v", turn.Inputs())
	}
	expect(t, "notices", r.notices("stopped"), "too late")

	t.Log("A human's message that waits behind a stopped wake-up is answered.")
	for _, send := range []string{"followup", "steer"} {
		session = full("queued-" + send)
		session.Eval(`agent.followup(message('too late', { kind: 'plugin', plugin: 'schedule' })); agent[arg](message('hello'))`, send, nil)
		if stopped, next := session.Wait("turn/end"), session.Wait("turn/end"); stopped.Ending().Kind != "blocked" || next.Text() != "done" {
			t.Errorf("%s: the turns ended as %+v and %+v", send, stopped.Ending(), next.Ending())
		}
	}

	t.Log("A turn that is cancelled ends like any other.")
	session = r.NewSession("cancelled")
	call(session, `schedule_create {"prompt":"feed the cat","every_seconds":1800}`)
	wake(session, "tick")
	wake(session, "tick")
	session.Eval(`const stop = ctx.on('session/event', (_, { type }) => {
		if (type === 'assistant/message') queueMicrotask(() => { stop(); agent.cancel({ kind: 'user' }) })
	})`, nil, nil)
	if ending := wake(session, `CALL bash {"command":"sleep 60","description":"Wait"}`).Ending(); ending.Kind != "aborted" {
		t.Errorf("the turn ended as %+v", ending)
	}
	session.Wait("schedule/change")
	expect(t, "reminders", promptsOf(session))
	expect(t, "notices", r.notices("removed"), "feed the cat")

	t.Log("A guest's reminders stay.")
	session = r.NewSession("telegram-site-1")
	behindTheGuard(session, "schedule_create", `{"prompt":"say hello","every_seconds":1800}`, nil)
	for range 3 {
		wake(session, "tick")
	}
	r.WaitOutput(`notice.* session=telegram-site-1 kind=reached`)
	expect(t, "reminders", promptsOf(session), "say hello")

	t.Log("A fork's counts are its own.")
	full("parent").Eval(`const seed = agent.session.events
		await ctx.agents.create({ sessionId: 'fork', seed, meta: { cwd: process.cwd(), parentSession: agent.id, seedLength: seed.length }, agentOptions: agent.options })`, nil, nil)
	wake(r.Session("fork"), "tick")
	r.WaitOutput(`turn ended.* session=fork counts="streak 1/3`)

	t.Log("A log that can't be read is not taken for an empty one.")
	session = r.NewSession("blind")
	expect(t, "a one-shot", call(session, `schedule_create {"prompt":"a","after_seconds":1800}`), `disk on fire`, `"afterSeconds":86400`)
	r.WaitOutput(`alert sent.*disk on fire`)

	t.Log("A typo that is saved while DSH runs removes no reminder, and its mending takes effect.")
	session = r.NewSession("typo")
	call(session, `schedule_create {"prompt":"water the plants","every_seconds":1800}`)
	r.WriteFile("limits/agent.yml", "limits:\n  maxConsecutiveCuont: 3\n")
	r.WaitOutput(`alert sent.*last good policy stays: \S+agent.yml:2: ..?maxConsecutiveCuont`)
	wake(session, "tick")
	r.KillBridge()
	wake(session, "tick")
	expect(t, "reminders", promptsOf(session), "water the plants")
	r.WriteFile("limits/agent.yml", "limits:\n  maxConsecutiveCount: 2\n")
	if ending := wake(session, "tick").Ending(); ending.Kind != "blocked" {
		t.Errorf("a third wake-up ended as %+v", ending)
	}
}

func TestDSHWithoutItsBridgeProcess(t *testing.T) {
	t.Parallel()
	r := startDSH(t, onOther, "maxConsecutiveCount: 2", nil)
	session := r.NewSession("alone")
	wake(session, "tick")

	t.Log("A new bridge process counts from the log.")
	r.KillBridge()
	expect(t, "a reminder", results(wake(session, `CALL schedule_create {"prompt":"a","after_seconds":9000}`)), `streak is full, with 2 of 2`)
	r.WaitOutput(`alert sent`)

	t.Log("One that is stuck doesn't block a human.")
	stuck := must(os.FindProcess(r.BridgePID()))
	defer stuck.Kill() //nolint:errcheck // It has ended, unless the test fails first.
	must(0, stuck.Signal(syscall.SIGSTOP))
	session.Send("hello")
	session.Wait("assistant/message")

	t.Log("With none, reminders fail closed and people can still talk.")
	installed := filepath.Join("profiles", r.Options.Profile, "subgate", "installed.json")
	r.WriteFile(installed, strings.ReplaceAll(string(must(os.ReadFile(filepath.Join(r.Home, installed)))), r.Options.Binary, "/nowhere/subgate"))
	r.KillBridge()
	session.Wait("turn/end")
	expect(t, "a reminder", call(session, `schedule_create {"prompt":"b","after_seconds":9000}`), `limits can't be checked.*ENOENT`)
	modelCalls := r.modelCalls.Load()
	for _, text := range []string{"feed the cat", "water the plants"} {
		if ending := wake(session, text).Ending(); ending.Kind != "blocked" || r.modelCalls.Load() != modelCalls {
			t.Errorf("a wake-up ended as %+v", ending)
		}
		r.WaitOutput(`notice: .*` + text)
		expect(t, "notices", r.notices("stopped"), `can't be checked.*`+text)
	}
	if turn := session.Prompt("hello"); turn.Text() != "done" {
		t.Errorf("a human's turn ended as %+v", turn.Ending())
	}
	r.WaitOutput(`subgate: alert sent`)
	expect(t, "alerts", r.alerts(), `streak is full`, `"alone".*can't be checked`)
}
