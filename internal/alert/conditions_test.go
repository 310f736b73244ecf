package alert

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/agenda"
)

func reminded(s agenda.Session) agenda.Session {
	s.ID, s.Reminders = "s", []agenda.Reminder{{ID: "r", Text: "Water them", Due: epoch}}
	return s
}

func working(tool string, progress time.Time) agenda.Session {
	return agenda.Session{ID: "s", Busy: true, Turn: &agenda.Turn{Tool: tool, ProgressAt: progress}}
}

func holdAtGateway(a *Agent, reason agentstream.HoldReason) {
	a.Gateway.Status.Holds = []agentstream.Hold{{Reason: reason}}
	a.set(reminded(held("s", string(reason), epoch)))
}

var fullWindow = agentstream.PlanWindow{Name: "five_hour", Utilization: 1, Full: true, ResetsAt: epoch.Add(3 * time.Hour)}

// events has a state for each event, the delay that the manual gives for it, and the one alert that it must cause.
var events = map[string]struct {
	make  func(a *Agent)
	delay time.Duration
	alert string
}{
	"a gateway is down, and holds work": {func(a *Agent) {
		a.Gateway = &Gateway{User: "ada", Problem: "nothing listens"}
		a.set(held("s", "outage", epoch))
	}, downDelay, "gateway-down urgent subgate: ada: The gateway of ada is down: nothing listens.*`sudo subgate agent add ada`"},
	"an engine can't start": {func(a *Agent) { a.Gateway.Status.Engines.Problem = "no engine" }, downDelay, "gateway-down urgent.*no engine"},
	"the guests' gateway is down": {
		func(a *Agent) { a.Guests = &Gateway{User: "guests", Problem: "nothing listens"} },
		downDelay, "gateway-down urgent.*serves the guests of ada.*agent add guests`",
	},
	"DSH is stopped, with work due": {func(a *Agent) {
		a.DSH.Running = false
		a.set(reminded(agenda.Session{}), held("t", "day", epoch))
	}, downDelay, "dsh-down urgent.*due in 2 sessions.*`sudo subgate agent add ada`.*subgate-dsh@ada"},
	"the agenda can't be read":          {func(a *Agent) { a.DSH.Unreadable = "it is a pipe" }, downDelay, "unreadable urgent.*it is a pipe"},
	"the home can't be written":         {func(a *Agent) { a.DSH.Unsaved = true; a.set(reminded(agenda.Session{})) }, 0, "storage urgent.*/home/ada/.dsh"},
	"the state folder can't be written": {func(a *Agent) { a.Gateway.Status.StateProblem = "the disk is full" }, 0, "storage urgent.*the disk is full"},
	"the credential is dead, and holds work": {func(a *Agent) {
		a.Gateway.Status.Credential = agentstream.CredentialStatus{State: agentstream.CredentialRejected, Problem: "revoked"}
		a.set(held("s", "credential", epoch))
	}, 0, "credential urgent.*revoked.*`sudo subgate doctor ada`"},
	"a key in root's folder is dead": {func(a *Agent) {
		a.Gateway.Status.Credential = agentstream.CredentialStatus{Kind: "api-key", State: agentstream.CredentialRejected, Problem: "refused; replace it with `subgate token set`"}
		a.Gateway.Status.Settings = []agentstream.Setting{{Name: "GATEWAY_TOKEN_FILE", Value: "/etc/subscription-gateway/guests.key"}}
	}, 0, "credential urgent.*: refused.\nReplace it with `sudo subgate token set --file /etc/subscription-gateway/guests.key`"},
	"a window is full, and holds work": {func(a *Agent) {
		a.reachReserve(fullWindow.ResetsAt, agentstream.ClassScheduled)
		a.Gateway.Status.Windows[0] = fullWindow
		a.set(held("s", "rate-limit", epoch), held("t", "reserve", epoch))
	}, 0, "full urgent.*five-hour window is full, so nothing is answered until 03:00, not even your own"},
	"one model's window is full": {func(a *Agent) {
		a.Gateway.Status.Windows = []agentstream.PlanWindow{{Name: "seven_day_opus", Model: "opus", Full: true}}
	}, 0, "full warning.*Other models"},
	"extra usage begins": {func(a *Agent) {
		holdAtGateway(a, agentstream.HoldExtraUsage)
		a.Gateway.Status.Windows, a.Gateway.Status.ExtraUsage.InUse = []agentstream.PlanWindow{fullWindow}, true
	}, 0, "extra-usage warning.*is full until 03:00.*--set GATEWAY_EXTRA_USAGE=never"},
	"long-running work stops before the reserve": {func(a *Agent) {
		a.reachReserve(epoch.Add(3*time.Hour), agentstream.ClassPaced)
		a.set(held("s", "reserve", epoch))
	}, 0, "reserve warning.*Long-running work waits until 03:00"},
	"the week is running out": {func(a *Agent) {
		a.Gateway.Status.Week = &agentstream.Week{Utilization: 0.6, PaceLine: 0.4, ReserveAt: epoch.Add(day), ResetsAt: epoch.Add(4 * day)}
	}, 0, "forecast warning.*at Sun 00:00, 3 days before its reset"},
	"the clock is ahead": {func(a *Agent) { a.Gateway.Status.ClockProblem = "it is past the reset" }, 0, "clock warning.*past the reset"},
	"a budget is 80% used": {
		func(a *Agent) { a.Gateway.Status.Today = agentstream.Today{UnattendedUSD: 40, BudgetUSD: 50} },
		0, `budget warning.*\$40.00 of.*--set GATEWAY_DAILY_USD=100`,
	},
	"a budget is used up, and holds work": {func(a *Agent) {
		holdAtGateway(a, agentstream.HoldBudget)
		a.Gateway.Status.Today = agentstream.Today{UnattendedUSD: 50, BudgetUSD: 50}
	}, 0, "budget warning.*used up"},
	"one guest's budget is used up": {func(a *Agent) {
		holdAtGateway(a, agentstream.HoldBudget)
		a.Gateway.Status.Holds[0].ConversationID = "s"
	}, workDelay, "held warning.*budget"},
	"work fails": {func(a *Agent) { a.set(failed("s", epoch)) }, 0, "failed urgent.*refused.\nSession s: the goal\n.*`sudo subgate agenda ada`"},
	"a guest's message fails": {func(a *Agent) {
		a.set(failed("s", epoch))
		a.DSH.Sessions[0].Guest = true
	}, 0, "guest urgent.*A guest got no answer"},
	"a wake-up is paused after a tool": {func(a *Agent) {
		holdAtGateway(a, agentstream.HoldPaused)
		a.DSH.Sessions[0].Hold.HalfDone = true
	}, workDelay, "half-done urgent.*Water them"},
	"a reminder doesn't fire": {func(a *Agent) { a.set(reminded(agenda.Session{})) }, workDelay, `overdue urgent.*"Water them", due at 00:00`},
	"a reminder doesn't fire while the pace holds a goal": {func(a *Agent) {
		holdAtGateway(a, agentstream.HoldPace)
		a.DSH.Sessions[0].Reminders[0].ID, a.DSH.Sessions[0].Hold.Work = "schedule-1", []string{`the goal "schedule-1"`, `the reminder schedule-12 "Other"`}
	}, workDelay, "overdue urgent.*Water them"},
	"a goal makes no rounds": {
		func(a *Agent) {
			a.set(agenda.Session{ID: "s", Goal: &agenda.Goal{Text: "Tidy", Running: true, Due: epoch}})
		},
		workDelay, `overdue urgent.*the goal "Tidy"`,
	},
	"a reminder waits for a stuck turn": {func(a *Agent) {
		a.set(reminded(working("bash", epoch)))
		a.DSH.Sessions[0].Turn.Attended = true
	}, workDelay, "overdue urgent.*the tool bash.*Water them"},
	"a turn is stuck": {func(a *Agent) { a.set(working("bash", epoch)) }, stallDelay, "stalled urgent.*the tool bash since 00:00.*Nothing was stopped"},
	"a guest's turn is stuck": {func(a *Agent) {
		a.set(working("bash", epoch))
		a.DSH.Sessions[0].Guest, a.DSH.Sessions[0].Turn.Attended = true, true
	}, stallDelay, "stalled urgent"},
	"work is held for a reason unheard of":  {func(a *Agent) { a.set(held("s", "gremlins", epoch)) }, workDelay, `held urgent.*gremlins.\nSession "Plants" \(s\).*Water them`},
	"work is held for a pause that is over": {func(a *Agent) { a.set(held("s", "paused", epoch)) }, workDelay, "held urgent.*paused"},
	"a limit holds work": {func(a *Agent) {
		a.set(reminded(held("s", "day", epoch)))
		a.DSH.Sessions[0].Hold.Until = epoch.Add(9 * time.Hour)
	}, workDelay, "held warning.*It resumes at 09:00"},
	"a paused turn is a day old": {func(a *Agent) {
		holdAtGateway(a, agentstream.HoldPaused)
		a.DSH.Sessions[0].Hold.NeedsHuman = true
	}, workDelay, "held warning.*Write to the session"},
	"a turn waits for an approval": {func(a *Agent) {
		a.set(reminded(working("bash", epoch)))
		a.DSH.Sessions[0].Question = &agenda.Question{About: "approval of bash", Since: epoch}
	}, workDelay, "question warning.*approval of bash"},
	"a goal backs off for an hour": {func(a *Agent) {
		a.set(agenda.Session{ID: "s", Goal: &agenda.Goal{Running: true, Due: epoch.Add(day), BackOffSeconds: 3600}})
	}, 0, "idle-goal warning"},
	"a streak is full": {
		func(a *Agent) {
			a.set(agenda.Session{ID: "s", Hold: &agenda.Hold{Reason: "streak", NeedsHuman: true, Since: epoch}})
		},
		0, "asleep warning.*sleeps until you write",
	},
	"a problem has no text":  {func(a *Agent) { a.DSH.Problems = []agenda.Problem{{Kind: "late"}} }, 0, "change warning.*doesn't say"},
	"the policy has a fault": {func(a *Agent) { a.DSH.Problems = []agenda.Problem{{Kind: agenda.PolicyFault, Text: "Bad key."}} }, 0, "problem urgent.*Bad key"},
	"the policy is loosened": {func(a *Agent) { a.DSH.Problems = []agenda.Problem{{Kind: agenda.PolicyLoosened, Text: "More."}} }, 0, "change warning.*More"},
}

func TestEachEventGivesOneAlertWithinTwoMinutesOfItsDelay(t *testing.T) {
	t.Parallel()
	kinds := map[string]bool{}
	for name, event := range events {
		kinds[strings.Fields(event.alert)[0]] = true
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t, "ada", "bob")
			event.make(m.agents[0])
			m.expect(event.delay - checkInterval)
			m.expect(2*time.Minute, event.alert)
			m.restart()
			m.expect(time.Hour)
		})
	}
	manual, err := os.ReadFile("../../docs/alerts.md")
	for _, c := range conditions {
		if !kinds[c.kind] || !strings.Contains(string(manual), "| `"+c.kind+"` |") {
			t.Errorf("the condition %s lacks a test, or a row in the manual (%v)", c.kind, err)
		}
	}
}

func TestWhatIsNotWrongGivesNoAlert(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(a *Agent, now time.Time){
		"a wait for the pace":                   func(a *Agent, _ time.Time) { holdAtGateway(a, agentstream.HoldPace) },
		"a wait for a pause":                    func(a *Agent, _ time.Time) { holdAtGateway(a, agentstream.HoldPaused) },
		"a wait for a turn that makes progress": func(a *Agent, now time.Time) { a.set(reminded(working("", now.Add(-time.Minute)))) },
		"a reminder that is always just due": func(a *Agent, now time.Time) {
			a.set(agenda.Session{ID: "s", Reminders: []agenda.Reminder{{Due: now}}})
		},
		"a goal that waits for a sub-agent": func(a *Agent, _ time.Time) { a.set(agenda.Session{ID: "s", Goal: &agenda.Goal{Running: true}}) },
		"an upgrade": func(a *Agent, _ time.Time) {
			a.MayRestart, a.DSH.Running, a.Gateway = true, false, &Gateway{Problem: "nothing listens"}
		},
		"a DSH that was stopped with nothing due": func(a *Agent, _ time.Time) { a.MustRun, a.DSH.Running = false, false },
		"the early stop, with no work to stop":    func(a *Agent, _ time.Time) { a.reachReserve(epoch.Add(day), agentstream.ClassPaced) },
		"a week that is only catching up": func(a *Agent, _ time.Time) {
			a.Gateway.Status.Week = &agentstream.Week{Utilization: 0.4, PaceLine: 0.4, ReserveAt: epoch.Add(day), ResetsAt: epoch.Add(4 * day)}
		},
		"what an earlier release left": func(a *Agent, _ time.Time) {
			a.set(held("s", "earlier", epoch), failed("t", epoch))
			a.DSH.Sessions[1].Failures[0].Reported = true
		},
		"what another watcher reports": func(a *Agent, _ time.Time) {
			a.set(failed("s", epoch))
			a.reachReserve(epoch.Add(day), agentstream.ClassScheduled)
			a.DSH.IsCovered, a.Gateway.IsCovered = true, true
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t, "ada")
			for range 40 {
				change(m.agents[0], m.now)
				m.expect(time.Minute)
			}
		})
	}
}

func TestWorkGetsAMomentToBeginAfterAPause(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "ada")
	holdAtGateway(m.agents[0], agentstream.HoldPaused)
	m.expect(time.Hour)
	m.agents[0].Gateway.Status.Holds = nil
	m.expect(settleTime - checkInterval)
	m.agents[0].set()
	m.expect(time.Hour)
}

func TestWorkThatOutstaysItsHoldIsOverdue(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "ada")
	m.agents[0].set(held("s", "hour", epoch))
	m.agents[0].DSH.Sessions[0].Hold.Until = epoch.Add(time.Hour)
	m.expect(time.Hour, "held warning")
	m.expect(workDelay+time.Minute, "overdue urgent.*held work, due at 01:00")
}

func TestATurnThatWaitsForTheOwnerHidesNoOverdueReminder(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "ada")
	m.agents[0].set(reminded(agenda.Session{Hold: &agenda.Hold{Reason: "expired", NeedsHuman: true, Since: epoch, Work: []string{"the turn"}}}))
	m.expect(workDelay+time.Minute, "overdue", "held")
}
