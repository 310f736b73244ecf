package work_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
)

func TestGivesAHumansMessageItsTurnAfterOneThatFails(t *testing.T) {
	t.Parallel()
	r := startDSH(t, onSubgate, "", nil)
	for _, tt := range []struct {
		source, send string
		status       int
		ending       string
	}{
		{"user", "followup", http.StatusBadRequest, "error"},
		{"user", "steer", http.StatusBadRequest, "error"},
		{"schedule", "followup", scripted.StatusOverloaded, "aborted"},
	} {
		session, called, hasWritten := r.NewSession(tt.source+"-"+tt.send), make(chan struct{}, 100), make(chan struct{})
		r.gateway.Model.Play(func(call *scripted.Call) scripted.Reply {
			if strings.Contains(transcriptOf(call), "Are you there?") {
				return scripted.Say("Yes.")
			}
			called <- struct{}{}
			<-hasWritten
			return scripted.Fail(tt.status, "no")
		})
		session.Eval(`agent.followup(message('Work.', { kind: arg }))`, tt.source, nil)
		testbed.Eventually(t, "the model is called", func() bool { return len(called) > 0 })
		session.Eval(`agent[arg](message('Are you there?'))`, tt.send, nil)
		close(hasWritten)
		if failed, next := session.Wait("turn/end"), session.Wait("turn/end"); failed.Ending().Kind != tt.ending || next.Text() != "Yes." {
			t.Errorf("%+v: the turns ended as %+v and %+v", tt, failed.Ending(), next.Ending())
		}
	}
}

func TestStoresEachFailedTry(t *testing.T) {
	t.Parallel()
	r := startDSH(t, onSubgate, "", nil)
	r.gateway.Model.Play(scripted.Steps(scripted.Fail(http.StatusUnauthorized, "revoked")))
	session := r.NewSession("main")
	session.Remind("tick", time.Second, 0)
	r.awaitHold("main", "credential")
	r.Restart()
	var digest string
	r.awaitLive("main").Eval(`return JSON.stringify(agent.session.events.flatMap((await import(arg)).condenser()))`,
		filepath.Join(r.Home, "profiles", r.Options.Profile, "subgate", "limits-events.js"), &digest)
	expect(t, "the stored log", []string{digest}, `"type":"failed"[^}]*"code":"AUTH"`)
}

// The gateway warns of each try that the engine makes by itself, and a warning is no answer.
func TestCountsNothingForATryThatOnlyWarned(t *testing.T) {
	t.Parallel()
	r := startDSH(t, onSubgate, "", nil)
	r.gateway.Model.Play(scripted.Steps(scripted.Fail(scripted.StatusOverloaded, "busy")))
	r.NewSession("main").Remind("tick", time.Second, 0)
	r.WaitOutput(`the gateway warns.*retry 1 of 1`)
	r.awaitHold("main", "outage")
	if streak := r.entry("main").Counts[0]; streak.Used != 0 {
		t.Errorf("a wake-up that got no answer was counted: %+v", streak)
	}
}

func TestFirstDelayIsOnlyForAHumansTurn(t *testing.T) {
	t.Parallel()
	session := startDSH(t, onOther, "firstDelaySeconds: 1", nil).NewSession("tea")
	expect(t, "a human's turn", call(session, keepGoing), `"afterSeconds":1\b`)
	expect(t, "the wake-up", results(session.Wait("turn/end")), `too soon`, `"afterSeconds":3600`)
}

func TestWebAppsSessionComesToLifeWithItsOwnToolsAndModel(t *testing.T) {
	t.Parallel()
	r := installDSH(t, onSubgate, "", nil)
	r.Options.Profile, r.Options.Args = "web", []string{"--port", "0", "--no-open"}
	r.Subgate("dsh", "install", "--profile", "web")
	r.Boot()
	for _, id := range []string{"busy", "idle"} {
		r.Eval(`for (const [method, payload] of [['create', { cwd: process.cwd() }], ['selectModel', { provider: 'subgate', model: arg === 'busy' ? 'sonnet' : 'opus' }]]) {
				const { result } = await ctx.get('apiProxy').sessions[method]({ rpcId: method, payload: { sessionId: arg, ...payload } })
				if (!result.ok) throw new Error(result.error.message)
			}`, id, nil)
	}
	r.Session("idle").Prompt("Hello.")
	r.Session("busy").Prompt("Hello.")
	before := r.gateway.Model.LastCall()
	must(r.gateway.Client.Pause(t.Context(), 0))
	r.Session("busy").Remind("tick", time.Second, 0)
	r.awaitHold("busy", "paused")

	r.Stop()
	must(r.gateway.Client.Resume(t.Context()))
	r.Boot()
	testbed.Eventually(t, "the wake-up goes on", func() bool { return r.gateway.Model.LastCall() != before })
	after := r.gateway.Model.LastCall()
	if !strings.Contains(after.Model, "sonnet") || !slices.EqualFunc(before.Tools, after.Tools, func(a, b scripted.Tool) bool { return a.Name == b.Name }) {
		t.Errorf("it had %s and %d tools, and came to life with %s and %d", before.Model, len(before.Tools), after.Model, len(after.Tools))
	}
	if r.Session("idle").IsLive() {
		t.Error("a session with no work came to life")
	}
}

func TestHeadlessRunWakesNoSession(t *testing.T) {
	t.Parallel()
	r := startDSH(t, onSubgate, "", nil)
	bypassLimits(r.NewSession("main"), "schedule_create", `{"prompt":"tick","after_seconds":9000}`, nil)
	r.Stop()
	r.Subgate("dsh", "install", "--profile", "headless", "--gateway", r.gateway.URL, "--gateway-user", r.gateway.Owner())
	printed := string(must(r.Command("--profile", "headless", "Hello.").CombinedOutput()))
	if !strings.Contains(printed, `"turn ended"`) || strings.Contains(printed, "stored sessions read") {
		t.Errorf("a headless run printed:\n%s", printed)
	}
}

func TestWithAStoreOfReminders(t *testing.T) {
	t.Parallel()
	dshtest.On(t, dshtest.Core, func(t *testing.T) {
		r := startDSH(t, onOther, "maxConsecutiveCount: 1", nil)
		session := r.NewSession("main")
		session.Remind("stretch", time.Second, 24*time.Hour)
		nextAnswer(session)

		t.Log("What falls due past a limit is held, and is on the agenda after a restart.")
		session.Remind("feed the cat", time.Second, 0)
		session.Remind("water the plants", time.Second, 0)
		testbed.Eventually(t, "both are held", func() bool { return len(r.awaitHold("main", "streak").Work) == 2 })
		r.Restart()
		session = r.awaitLive("main")
		expect(t, "what is held", r.awaitHold("main", "streak").Work, "feed the cat", "water the plants")
		if reminders := r.entry("main").Reminders; len(reminders) != 1 || reminders[0].Text != "stretch" {
			t.Errorf("the agenda has the reminders %+v", reminders)
		}

		t.Log("One that a person deletes in the page is not delivered.")
		idOf := func(prompt string) (id string) {
			r.Eval(`return (await ctx.get('schedule').catalog()).find((task) => task.prompt === arg).id`, prompt, &id)
			return id
		}
		r.Eval(`await ctx.get('schedule').delete({ id: arg })`, idOf("feed the cat"), nil)
		testbed.Eventually(t, "one is held", func() bool { return len(r.awaitHold("main", "streak").Work) == 1 })
		session.Send("Good morning.")
		testbed.Eventually(t, "the other is delivered", func() bool { return strings.Contains(lastInputs(session, 1)[0], "SCHEDULE REMINDER") })
		expect(t, "the last inputs", lastInputs(session, 3), `held: the streak is full`, "Good morning", "water the plants")

		t.Log("The later tools pass only what the limits can judge.")
		session = r.NewSession("editor")
		edit := func(id, frequency string) string {
			rule := "DTSTART:" + time.Now().UTC().Add(48*time.Hour).Format("20060102T150405Z") + "\nRRULE:FREQ=" + frequency
			return fmt.Sprintf(`schedule_edit {"action":"update","id":%q,"rrule":%q%s}`, id, rule, map[string]string{"any": `,"target":"this_session"`}[id])
		}
		expect(t, "every day", call(session, edit("any", "DAILY")), `it ran`)
		expect(t, "every minute", call(session, edit("any", "MINUTELY")), `host limit.*under the minimum`)
		expect(t, "another session's", call(session, edit(idOf("stretch"), "DAILY")), `host limit.*escape`)
		expect(t, "an unknown argument", call(session, `schedule_edit {"action":"update","id":"any","source":"webhook"}`), `don't know the argument "source"`)
		expect(t, "an unknown tool", call(session, `schedule_run {}`), `can't judge the tool schedule_run`)
	}, "reminder-targets")
}

// In late 0.2.2 a task has a target in place of a session, and the store lists its tasks by the page.
func TestHoldsAReminderThatOpensANewSession(t *testing.T) {
	t.Parallel()
	dshtest.On(t, dshtest.Core, func(t *testing.T) {
		r := startDSH(t, onSubgate, "", nil)
		must(r.gateway.Client.Pause(t.Context(), 0))
		r.Eval(`await ctx.get('schedule').create('other', { prompt: 'later', at: '2999-01-01T00:00:00Z' })
			await ctx.get('schedule').create('new', { prompt: 'report', every_seconds: 86400, at: new Date().toISOString() })`, nil, nil)
		const opened = "opened-by-reminder"
		expect(t, "what is held", r.awaitHold(opened, "paused").Work, `"report"`)
		testbed.Eventually(t, "the agenda lists the reminder", func() bool {
			listed := r.entry("new").Reminders
			return len(listed) == 1 && listed[0].Text == "report"
		})
		must(r.gateway.Client.Resume(t.Context()))
		testbed.Eventually(t, "the wake-up is answered, and counts for its session", func() bool {
			entry := r.entry(opened)
			return entry.Hold == nil && !entry.Busy && entry.Counts[0].Used == 1
		})
	}, "reminder-targets")
}

// DSH 0.1 keeps a job's notice back after three wake-ups by jobs.
func TestEachOfSixJobsWakesTheAgent(t *testing.T) {
	t.Parallel()
	r := installDSH(t, onOther, "", nil)
	var started atomic.Int32
	r.Options.Model = func(request dshtest.Request) dshtest.Answer {
		if strings.HasPrefix(request.Messages[len(request.Messages)-1].Content.Text(), "started") || started.Load() == 6 {
			return dshtest.Answer{Text: "done"}
		}
		command := fmt.Sprintf("until [ -e gate%d ] || [ ! -e alert ]; do sleep 0.05; done", started.Add(1))
		return dshtest.Answer{Tool: "bash", Args: map[string]any{"description": "Work", "command": command, "run_in_background": true}}
	}
	r.Boot()
	session := r.NewSession("main")
	session.Send("Run six jobs, one after the other.")
	for i := range int32(6) {
		if session.Wait("turn/end"); started.Load() != i+1 {
			t.Fatalf("turn %d ended with %d jobs started", i+1, started.Load())
		}
		must(0, os.WriteFile(filepath.Join(r.Work, fmt.Sprint("gate", i+1)), nil, 0o644))
	}
	expect(t, "the last answer", []string{session.Wait("turn/end").Text()}, "done")
}

func TestAGoalThatOnlyWaitsBacksOffUntilThereIsNews(t *testing.T) {
	t.Parallel()
	dshtest.EachVersion(t, func(t *testing.T) {
		r := installDSH(t, onOther, "", nil)
		// Each round makes the same call, and gets the same result.
		r.Options.Model = func(request dshtest.Request) dshtest.Answer {
			if request.Messages[len(request.Messages)-1].Sender() == "goal" {
				return dshtest.Answer{Tool: "bash", Args: jsontext.Value(`{"description":"Look","command":"echo still waiting"}`)}
			}
			return dshtest.Answer{Text: "Still waiting."}
		}
		r.Boot()
		session := r.NewSession("main")
		session.Prompt("Hello.")
		session.Eval(`ctx.get('goals').create(agent, { objective: 'Wait for the report' })`, nil, nil)
		awaitBackOff := func(rounds int) {
			testbed.Eventually(t, fmt.Sprint("the goal backs off after round ", rounds), func() bool {
				entry := r.entry("main")
				return entry.Goal != nil && entry.Goal.Rounds == rounds && entry.Goal.BackOffSeconds == 60 && entry.Goal.Running && !entry.Busy && entry.Hold == nil
			})
		}
		awaitBackOff(4)
		session.Eval(`agent.followup(message('Here is the report.', { kind: 'a2a' }))`, nil, nil)
		awaitBackOff(7)
	})
}

func TestOnlyAPersonsReplyShowsPresence(t *testing.T) {
	t.Parallel()
	r := startDSH(t, onOther, "", nil)
	var got []string
	r.Eval(`const { condenser } = await import(arg)
		const end = (asked, time, type, data) => [{ time: 0, ...asked }, { time, type, data }].flatMap(condenser()).at(-1).type
		const approval = (time, outcome) => end({ type: 'approval/asked', data: { id: 'a' } }, time, 'approval/decided', { id: 'a', outcome })
		const answer = (text, isError) => end({ type: 'tool/call', data: { callId: 'c', name: 'ask_user_question' } }, 5000,
			'tool/result', { message: { toolCallId: 'c', isError, content: [{ type: 'text', text }] } })
		return [approval(5000, 'rejected'), answer('Yes.'), approval(2, 'allowed-once'), approval(5000, 'unavailable'), answer('No one.', true), answer('{"pending":true}')]`,
		filepath.Join(r.Home, "profiles", r.Options.Profile, "subgate", "limits-events.js"), &got)
	expect(t, "the replies", got, "replied", "replied", "withdrawn", "withdrawn", "withdrawn", "withdrawn")
}
