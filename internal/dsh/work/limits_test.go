package work_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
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

func TestAgentThatKeepsWakingItselfStopsAtTheLimit(t *testing.T) {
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
			r.WaitOutput(`turn ended.* session=restless counts="streak 2/2, day [12]/48, hour 2`)
			expect(t, "notices", r.notices("reached"), `restless.*streak is full`)
			expect(t, "reminders", promptsOf(session), "water the plants")

			t.Log("The session comes to life by itself, and what falls due is held.")
			r.Restart()
			session = r.awaitLive("restless")
			modelCalls := r.modelCalls.Load()
			bypassLimits(session, "schedule_create", `{"prompt":"one more","after_seconds":1}`, nil)
			expect(t, "what is held", r.awaitHold("restless", "streak").Work, `"one more"`)
			expect(t, "notices after a restart", r.notices("held"), `streak is full.*"one more".*Write to the session`)
			if r.modelCalls.Load() != modelCalls {
				t.Errorf("a held wake-up cost %d model calls", r.modelCalls.Load()-modelCalls)
			}

			t.Log("A human's turn is told of it, and then it is delivered.")
			r.Restart()
			session = r.awaitLive("restless")
			session.Send("Good morning.")
			testbed.Eventually(t, "the wake-up is delivered", func() bool { return wakeUpsIn(session.Events()) == 3 })
			expect(t, "the last inputs", lastInputs(session, 3), `held: the streak is full.*one more`, `Good morning`, `SCHEDULE REMINDER.*"one more"`)
			expect(t, "summaries", r.notices("summary"), `ended a streak of 2`)
		})
	}
}

// lastInputs returns the texts of a session's last inputs, but for DSH's own notes.
func lastInputs(session *dshtest.Session, n int) (texts []string) {
	for _, input := range session.Events().Inputs() {
		if !strings.HasPrefix(input.Sender(), "@") {
			texts = append(texts, input.Content.Text())
		}
	}
	return texts[max(len(texts)-n, 0):]
}

func TestCalls(t *testing.T) {
	for _, on := range []provider{onSubgate, onOther} {
		t.Run(string(on), func(t *testing.T) {
			t.Parallel()
			r := startDSH(t, on, "createLimitCount: 1", nil)
			r.WaitOutput(`key=createLimitCount value=1 origin=\S+limits/agent.yml:1`)
			r.WaitOutput(`key=minIntervalSeconds value=1800 origin=default`)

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

func TestGoalIsNotBlockedBeforeTheThreshold(t *testing.T) {
	t.Parallel()
	d := dshtest.Start(t, dshtest.Options{
		Config: map[string]any{"gateway": absentGateway(t)},
		Files:  map[string]string{"limits/agent.yml": "blockAfterRoundsCount: 4"},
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

// blindfold makes the log of the session "blind" unreadable for subgate.
const blindfold = `export function apply(ctx) {
  ctx.on('session/created', (session) => {
    if (session.id !== 'blind') return
    session.snapshotEvents = () => {
      if (new Error().stack.includes('/compat/sessions.js')) throw new Error('disk on fire')
      return session.events
    }
  })
}`

func TestWakeUps(t *testing.T) {
	t.Parallel()
	r := startDSH(t, onOther, "maxConsecutiveCount: 3", map[string]string{"blindfold": blindfold})
	full := func(id string) *dshtest.Session {
		session := r.NewSession(id)
		for range 3 {
			wake(session, "tick")
		}
		return session
	}

	t.Log("Other input for the step of a held wake-up goes on.")
	session := full("mixed")
	session.Eval(`agent.inject(message('a job ended', { kind: 'plugin', plugin: 'tool-jobs' }))
		agent.inject(message('a note', { kind: 'plugin', plugin: 'other' }))`, nil, nil)
	wake(session, "too late")
	if turn := nextAnswer(session); wakeUpsIn(turn) != 0 || turn.Text() != "done" {
		t.Errorf("the turn had the inputs %+v", turn.Inputs())
	}
	expect(t, "inputs", []string{strings.Join(lastInputs(session, 3), "|")}, `a note\|a job ended`)
	expect(t, "notices", r.notices("held"), "too late")

	t.Log("A human's message that waits behind a held wake-up is answered.")
	for _, send := range []string{"followup", "steer"} {
		session = full("queued-" + send)
		session.Eval(`agent.followup(message('too late', { kind: 'plugin', plugin: 'schedule' })); agent[arg](message('hello'))`, send, nil)
		if stopped, next := session.Wait("turn/end"), session.Wait("turn/end"); stopped.Ending().Kind != "blocked" || next.Text() != "done" {
			t.Errorf("%s: the turns ended as %+v and %+v", send, stopped.Ending(), next.Ending())
		}
	}

	t.Log("The model calls a held one-shot off by its id, and the beats of a repeating reminder merge.")
	session = full("called-off")
	session.Remind("feed the cat", time.Second, 0)
	id := regexp.MustCompile(`schedule-\d+`).FindString(r.awaitHold("called-off", "streak").Work[0])
	for range 3 {
		wake(session, `reminders_json: [{"schedule_id":"schedule-9","reminder_prompt":"stretch"}]`)
	}
	session.Send(fmt.Sprintf(`CALL schedule_delete {"id":%q}`, id))
	testbed.Eventually(t, "nothing is held", func() bool {
		entry := r.entry("called-off")
		return entry.Hold == nil && !entry.Busy && entry.Counts[0].Used == 1
	})
	expect(t, "the last inputs", lastInputs(session, 2), "schedule_delete", "stretch")

	t.Log("A guest's session gets no notice.")
	session = full("telegram-site-1")
	wake(session, "too late")
	r.WaitOutput(`notice.* session=telegram-site-1 kind=held`)
	session.Prompt("hello")
	if inputs := strings.Join(lastInputs(session, 9), "|"); strings.Contains(inputs, "subgate") {
		t.Errorf("a guest's session had the inputs %s", inputs)
	}

	t.Log("A fork's counts are its own.")
	wake(full("parent").Fork("fork"), "tick")
	r.WaitOutput(`turn ended.* session=fork counts="streak 1/3`)

	t.Log("A log that can't be read is not taken for an empty one.")
	session = r.NewSession("blind")
	expect(t, "a one-shot", call(session, `schedule_create {"prompt":"a","after_seconds":1800}`), `disk on fire`, `"afterSeconds":86400`)
	expect(t, "the hold", []string{r.awaitHold("blind", "unreadable-log").Why}, `disk on fire`)

	t.Log("A typo that is saved while DSH runs changes nothing, and its mending takes effect.")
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

func TestWithoutItsBridgeProcess(t *testing.T) {
	t.Parallel()
	r := startDSH(t, onOther, "maxConsecutiveCount: 2", nil)
	session := r.NewSession("alone")
	wake(session, "tick")

	t.Log("A new bridge process counts from the log.")
	r.KillBridge()
	expect(t, "a reminder", results(wake(session, `CALL schedule_create {"prompt":"a","after_seconds":9000}`)), `streak is full, with 2 of 2`)
	if hold := r.awaitHold("alone", "streak"); !hold.NeedsHuman || len(hold.Work) > 0 {
		t.Errorf("a session that sleeps until its owner writes has the hold %+v", hold)
	}

	t.Log("One that is stuck doesn't block a human.")
	stuck := must(os.FindProcess(r.BridgePID()))
	defer stuck.Kill() //nolint:errcheck // It has ended, unless the test fails first.
	must(0, stuck.Signal(syscall.SIGSTOP))
	session.Send("hello")
	session.Wait("assistant/message")

	t.Log("With none, reminders fail closed and people can still talk.")
	installed := filepath.Join("profiles", r.Options.Profile, "subgate", "installed.json")
	good := string(must(os.ReadFile(filepath.Join(r.Home, installed))))
	r.WriteFile(installed, strings.ReplaceAll(good, r.Options.Binary, "/nowhere/subgate"))
	r.KillBridge()
	session.Wait("turn/end")
	expect(t, "a reminder", call(session, `schedule_create {"prompt":"b","after_seconds":9000}`), `limits can't be checked.*ENOENT`)
	modelCalls := r.modelCalls.Load()
	for _, text := range []string{"feed the cat", "water the plants"} {
		if ending := wake(session, text).Ending(); ending.Kind != "blocked" || r.modelCalls.Load() != modelCalls {
			t.Errorf("a wake-up ended as %+v", ending)
		}
	}
	if turn := session.Prompt("hello"); turn.Text() != "done" {
		t.Errorf("a human's turn ended as %+v", turn.Ending())
	}

	t.Log("When one can start again, the wake-ups are delivered in their order.")
	r.WriteFile(installed, good)
	session.Prompt("hello again")
	testbed.Eventually(t, "both are delivered", func() bool { return wakeUpsIn(session.Events()) == 4 })
	expect(t, "the last inputs", lastInputs(session, 2), "feed the cat", "water the plants")
	expect(t, "alerts", []string{strings.Join(r.alerts(), "")}, `held, as the limits can't be checked`)
}
