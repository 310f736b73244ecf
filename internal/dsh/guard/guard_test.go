package guard_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/dsh/guard"
	"github.com/subgate/subgate/internal/dsh/hold"
	"github.com/subgate/subgate/internal/dsh/policy"
)

const day = 24 * time.Hour

var rounds = policy.Sender{Kind: policy.KindGoal}

// running runs a test with a twin that has booted, and its session "main".
func running(t *testing.T, policyText string, test func(*twin, *twinSession)) {
	onFakeClock(t, policyText, func(d *twin) {
		d.boot()
		d.pass(time.Second)
		test(d, d.session("main"))
	})
}

func (d *twin) expectHold(id, reason string) {
	d.t.Helper()
	if got := d.owner.holdOn(id); got.Reason != reason {
		d.t.Errorf("the agenda has the hold %+v for %s, want the reason %q", got, id, reason)
	}
}

func (s *twinSession) expectCount(eventType string, want int) {
	s.t.Helper()
	if got := s.count(eventType); got != want {
		s.t.Errorf("%s logged %s %d times, want %d", s.id, eventType, got, want)
	}
}

func (d *twin) failWith(code string) {
	d.do(func() { d.model = func(*twinSession, int) step { return step{takes: time.Second, failure: code} } })
}

func TestEachCauseHoldsWorkAndTellsTheOwnerOnce(t *testing.T) {
	for _, tt := range []struct {
		code, reason, advice string
		// lasts is set if the end is known, and late is how long after the end the work may start.
		lasts, late time.Duration
	}{
		{"HELD_RESERVE", "reserve", "GATEWAY_RESERVE", time.Hour, time.Second},
		{"HELD_BUDGET", "budget", "GATEWAY_DAILY_USD", time.Hour, time.Second},
		{"HELD_EXTRA_USAGE", "extra_usage", "GATEWAY_EXTRA_USAGE", 0, 5 * time.Second},
		{"HELD_PAUSED", "paused", "subgate resume", 0, 5 * time.Second},
		{"RATE_LIMIT", "rate-limit", "by itself", time.Hour, time.Second},
		{"SERVER", "outage", "subgate status", 0, 5 * time.Minute},
		{"TRANSPORT", "outage", "subgate status", 0, 5 * time.Second},
		{"AUTH", "credential", "subgate token set", 0, 5 * time.Second},
	} {
		t.Run(tt.code, func(t *testing.T) {
			running(t, "", func(d *twin, s *twinSession) {
				other, helper := d.session("other"), d.session("helper")
				d.do(func() { s.log(hold.Titled, hold.Event{Text: "Plants"}) })
				d.ail(tt.code, tt.lasts)
				s.remind("water them", 0, 0)
				other.startGoal(2)
				child := helper.delegate("child")
				d.expectHold("main", tt.reason)
				expect(t, "notices at once", d.owner.noticesOf("held"), `main: .*water them.*`+tt.advice, `other: .*count sheep`, `helper: .*sub-agent`)
				expect(t, "the note in the session", s.heard(us), `work is held.*water them`)

				d.pass(5*time.Minute - time.Second)
				expect(t, "early alerts", d.owner.allAlerts())
				d.pass(55 * time.Minute)
				expect(t, "alerts", d.owner.allAlerts(), tt.advice+`.*"Plants" \(main\): the reminder .*water them`)
				if d.modelCalls > 3*19 || tt.lasts > 0 && d.modelCalls > 3+3 {
					t.Errorf("an hour's hold cost %d tries", d.modelCalls)
				}

				d.pass(time.Second)
				d.mend()
				d.pass(tt.late)
				for _, session := range []*twinSession{s, other, child} {
					if session.count(hold.Output) == 0 {
						t.Errorf("%s has not gone on within %s", session.id, tt.late)
					}
				}
				d.pass(time.Hour)
				s.expectCount(hold.Answer, 2)
				d.expectHold("main", "")
				expect(t, "the parent hears", helper.heard(policy.Sender{Kind: policy.KindSettled}), "completed")
				expect(t, "all alerts", d.owner.allAlerts(), `is held`, `goes on again`, `all of its 2 rounds.*more rounds`)
			})
		})
	}
}

func TestAnAlertNamesAllThatItsCauseHoldsByThen(t *testing.T) {
	running(t, "", func(d *twin, s *twinSession) {
		d.ail("HELD_PAUSED", 0)
		s.remind("first", 0, 0)
		d.session("other").remind("second", 4*time.Minute, 0)
		d.pass(5 * time.Minute)
		expect(t, "alerts", d.owner.allAlerts(), `first.*second|second.*first`)
	})
}

func TestALimitHoldsAndDeletesNothing(t *testing.T) {
	for policyText, wait := range map[string]time.Duration{"maxPerHourCount: 2": time.Hour, "maxPerDayCount: 2": day} {
		running(t, policyText, func(d *twin, s *twinSession) {
			s.remind("far", 30*day, 0)
			s.remind("beat", 0, 7*time.Minute)
			d.pass(wait - 2*time.Second)
			expect(t, "wake-ups within the limit", s.heard(policy.Scheduler), "beat", "beat")
			d.pass(3 * time.Second)
			expect(t, "the missed beats, as one", s.heard(policy.Scheduler), "beat", "beat", "beat")
			if len(s.reminders) != 2 {
				t.Errorf("the reminders are %v", s.reminders)
			}
		})
	}
}

func TestAutoTurnsCountASessionAndItsSubAgentsAcrossRestarts(t *testing.T) {
	running(t, "maxAutoTurnsCount: 5\nhumanKinds: [user, a2a]", func(d *twin, s *twinSession) {
		s.delegate("child") // Its turn and its report are two.
		d.pass(time.Minute)
		s.send(mail, "Hello from another agent.")
		d.pass(time.Minute)
		d.restart(errDisposed, time.Second)
		d.session("main").startGoal(1_000_000)
		d.pass(time.Hour)
		expect(t, "rounds", s.heard(rounds), "", "")
		d.expectHold("main", "auto-turns")

		s.remind("a wake-up is no auto turn", 0, 0)
		second := s.delegate("second")
		d.pass(time.Hour)
		expect(t, "wake-ups", s.heard(policy.Scheduler), "")
		second.expectCount(hold.Output, 0)

		s.send(human, "Go on.")
		d.pass(time.Hour)
		second.expectCount(hold.Answer, 2)
		if n := len(s.heard(rounds)); n < 2+3 || n > 2+4 {
			t.Errorf("the goal had %d rounds", n)
		}
	})
}

func TestWhoWaitsForARequest(t *testing.T) {
	running(t, "", func(d *twin, s *twinSession) {
		expectCause := func(id, purpose, want string) {
			t.Helper()
			if cause, isUnattended := d.guard.Cause(id, purpose); fmt.Sprint(cause, " ", isUnattended) != want {
				t.Errorf("%s %s: the cause is %s and unattended is %t, want %s", id, purpose, cause, isUnattended, want)
			}
		}
		s.send(human, "Hello.")
		d.pass(15 * time.Second)
		s.delegate("child")
		expectCause("main", "", "human false")
		expectCause("main", "title", "title false")
		expectCause("child", "", "sub-agent false")
		d.pass(6 * time.Second)
		expectCause("child", "", "sub-agent true")
		s.send(human, "Something else.")
		expectCause("child", "", "sub-agent true")
		d.pass(time.Hour)
		expectCause("main", "summary", "summary false")

		for want, start := range map[string]func(){
			"wake-up":   func() { s.remind("tick", 0, 0) },
			"goal":      func() { s.startGoal(1) },
			"job":       func() { s.send(jobs, "done") },
			"sub-agent": func() { s.send(mail, "hello") },
		} {
			start()
			expectCause("main", "", want+" true")
			expectCause("main", "summary", "summary true")
			d.pass(time.Hour)
		}
		expectCause("unknown", "", "job true")
	})
}

func TestAHumanGetsPastAHold(t *testing.T) {
	for _, code := range []string{"HELD_PAUSED", "HELD_EXTRA_USAGE"} { // The second keeps the turn open.
		running(t, "", func(d *twin, s *twinSession) {
			d.ail(code, 0)
			s.remind("tick", 0, 0)
			d.pass(time.Hour)
			s.send(human, "Hello.")
			s.expectCount(hold.Output, 1)
			expect(t, "what the model was told", s.heard(us), code+`.*tick`)
			d.pass(time.Hour)
			d.expectHold("main", string(holdReasons[code]))
		})
	}
}

func TestAHumansTurnIsNeverHeldForLater(t *testing.T) {
	running(t, "", func(d *twin, s *twinSession) {
		d.ail("SERVER", 0)
		s.send(human, "Hello.")
		d.mend()
		d.restart(errKilled, time.Hour)
		d.pass(day)
		s.expectCount(policy.TurnStart, 1)
		expect(t, "alerts", d.owner.allAlerts())
	})
}

func TestWhatAHumanStoppedStaysSo(t *testing.T) {
	for name, stop := range map[string]func(*twinSession){
		"stop":  (*twinSession).pressStop,
		"pause": func(s *twinSession) { s.do(func() { s.changeGoal("pause", "paused") }) },
	} {
		running(t, "", func(d *twin, s *twinSession) {
			d.ail("SERVER", 0)
			s.startGoal(10)
			d.pass(time.Minute)
			stop(s)
			d.mend()
			d.pass(time.Hour)
			d.restart(errKilled, time.Hour)
			if d.pass(day); s.count(hold.Output) > 0 || s.isLive {
				t.Errorf("the goal went on after %s", name)
			}
		})
	}
}

func TestAReminderDeletedInThePageIsCalledOffWhileItsTurnWaits(t *testing.T) {
	running(t, "", func(d *twin, s *twinSession) {
		d.guard.SetReminders([]guard.StoredReminder{{Reminder: hold.Reminder{ID: "tick"}, Session: "main", Status: "inactive"}})
		d.ail("SERVER", 0)
		s.remind("tick", 0, 0)
		d.expectHold("main", "outage")
		d.guard.SetReminders(nil)
		d.pass(time.Second)
		d.mend()
		d.pass(day)
		s.expectCount(hold.Output, 0)
		d.expectHold("main", "")
	})
}

func TestAReminderThatOpensANewSessionWakesIt(t *testing.T) {
	running(t, "", func(d *twin, s *twinSession) {
		d.guard.SetReminders([]guard.StoredReminder{{Reminder: hold.Reminder{ID: "tick"}, Status: "active"}})
		s.remind("tick", 0, 0)
		s.expectCount(hold.Output, 1)

		isListed := func() bool {
			return slices.ContainsFunc(d.owner.Sessions(), func(s agenda.Session) bool { return s.ID == "new" && len(s.Reminders) == 1 })
		}
		if !isListed() {
			t.Error("the agenda lacks the reminder")
		}
		if d.do(func() { d.guard.SetReminders(nil) }); isListed() {
			t.Error("the agenda keeps a reminder that was deleted")
		}
	})
}

func TestWorkIsGivenUpWithAnAlert(t *testing.T) {
	for code, tries := range map[string]int{"INVALID_REQUEST": 1, "SERVER_FINAL": 1, "NEVER_SEEN": 1, "SERVER": 5, "ENGINE_DOWN_CUT": 5} {
		running(t, "", func(d *twin, s *twinSession) {
			d.failWith(code)
			s.remind("tick", 0, 0)
			d.pass(time.Hour)
			d.expectHold("main", "failed")
			d.restart(errKilled, time.Minute)
			d.pass(day)
			s.expectCount(hold.Output, tries)
			expect(t, code, d.owner.allAlerts(), `won't be tried again.*`+code+`.*ask the agent.*tick`)
			expect(t, "notices", d.owner.noticesOf("failed"), "tick")
		})
	}
}

func TestALongStepThatGetsFurtherEachTimeIsNotGivenUp(t *testing.T) {
	running(t, "", func(d *twin, s *twinSession) {
		d.do(func() {
			d.model = func(*twinSession, int) step {
				return step{takes: 10 * time.Minute, failure: map[bool]string{true: "SERVER_KEPT"}[d.modelCalls < 8]}
			}
		})
		s.remind("tick", 0, 0)
		d.pass(9*10*time.Minute + 8*5*time.Second)
		s.expectCount(hold.Answer, 1)
		expect(t, "alerts", d.owner.allAlerts())
	})
}

func TestAHoldEndsWhenTheModelAnswersThoughTheStepIsLong(t *testing.T) {
	running(t, "", func(d *twin, s *twinSession) {
		d.do(func() { d.model = func(*twinSession, int) step { return step{takes: time.Hour} } })
		d.ail("HELD_PAUSED", 0)
		s.remind("first", 0, 0)
		s.remind("second", 0, 0)
		d.pass(time.Hour)
		d.mend()
		d.pass(time.Minute)
		d.expectHold("main", "")
		expect(t, "alerts", d.owner.allAlerts(), `is held`, `goes on again`)
	})
}

func TestASubAgentThatIsHeldWhileAHumanWaitsGoesOnAtOnce(t *testing.T) {
	// A second hold is one on people too, and the human is told of it.
	for holds, want := range map[int]string{1: "completed", 2: "error"} {
		running(t, "", func(d *twin, s *twinSession) {
			d.do(func() {
				d.model = func(session *twinSession, _ int) step {
					if session == s {
						return step{takes: 10 * time.Minute}
					}
					holds--
					return step{takes: time.Minute, failure: map[bool]string{true: "HELD_RESERVE"}[holds >= 0]}
				}
			})
			child := s.delegate("child")
			d.pass(time.Second)
			s.send(human, "How is it going?")
			child.send(policy.Sender{Kind: policy.KindCoordinator}, "Report.")
			d.pass(2*time.Minute - time.Second)
			child.expectCount(hold.TurnEnd, 1)
			d.pass(10 * time.Minute)
			expect(t, "the parent hears", s.heard(policy.Sender{Kind: policy.KindSettled}), want)
		})
	}
}

func TestALossIsToldEvenIfTheNextTurnFollowsAtOnce(t *testing.T) {
	running(t, "", func(d *twin, s *twinSession) {
		d.failWith("INVALID_REQUEST")
		s.send(jobs, "first")
		s.send(jobs, "second")
		s.send(human, "Hello.")
		d.pass(time.Hour)
		expect(t, "notices", d.owner.noticesOf("failed"), "first", "second")
	})
}

func TestASubAgentThatFailsForGoodRaisesAnAlert(t *testing.T) {
	running(t, "", func(d *twin, s *twinSession) {
		d.do(func() {
			d.model = func(s *twinSession, _ int) step {
				return step{failure: map[string]string{"child": "INVALID_REQUEST"}[s.id]}
			}
		})
		s.delegate("child")
		expect(t, "alerts", d.owner.allAlerts(), `won't be tried again.*Session main: a sub-agent's task`)
	})
}

func TestAnAlertComesAgainOnceAHumanHasAnsweredTheLast(t *testing.T) {
	for code, want := range map[string]string{"": `sleeps until you write`, "INVALID_REQUEST": `won't be tried again`} {
		running(t, "maxConsecutiveCount: 1", func(d *twin, s *twinSession) {
			d.failWith(code)
			for range 2 {
				s.remind("tick", 0, 0)
				d.pass(time.Minute)
				s.send(human, "Hello.")
				d.pass(time.Minute)
			}
			alerts := slices.DeleteFunc(d.owner.allAlerts(), func(alert string) bool { return !strings.Contains(alert, want) })
			expect(t, "alerts", alerts, want, want)
		})
	}
}

func TestATurnThatKeepsCrashingDSHIsGivenUp(t *testing.T) {
	running(t, "", func(d *twin, s *twinSession) {
		d.do(func() { d.model = func(*twinSession, int) step { return step{takes: day} } })
		s.remind("tick", 0, 0)
		for range 7 {
			d.restart(errKilled, time.Second)
			d.pass(2 * time.Minute)
		}
		s.expectCount(hold.Output, 5)
		expect(t, "alerts", d.owner.allAlerts(), `late`, `5 tries in a row got no further.*DSH stopped`)
	})
}

func TestARoundThatMetTheLimitOnCallsIsFollowedByTheNext(t *testing.T) {
	running(t, "", func(d *twin, s *twinSession) {
		d.failWith("MAX_TURNS")
		s.startGoal(8)
		d.pass(time.Hour)
		s.expectCount(hold.Output, 8)
		expect(t, "alerts", d.owner.allAlerts(), `all of its 8 rounds`)
	})
}

func TestAWakeUpWithNoAnswerCountsAgainstNoLimit(t *testing.T) {
	running(t, "maxConsecutiveCount: 1", func(d *twin, s *twinSession) {
		d.ail("HELD_RESERVE", 3*time.Hour)
		s.remind("beat", 0, time.Hour+time.Second)
		d.pass(3*time.Hour + time.Second)
		s.expectCount(hold.Output, 1)
	})
}

func TestANoteThatDSHLeavesOutIsNotOfferedOverAndOver(t *testing.T) {
	running(t, "", func(d *twin, s *twinSession) {
		d.do(func() { s.dropsNotes = true })
		d.ail("HELD_PAUSED", 0)
		s.remind("tick", 0, 0)
		if d.pass(time.Hour); d.notes != 1 {
			t.Errorf("it was offered %d times", d.notes)
		}
	})
}

func TestAGuestGetsNoNoteButTheOwnerIsTold(t *testing.T) {
	running(t, "", func(d *twin, _ *twinSession) {
		d.ail("HELD_BUDGET", time.Hour)
		guest := d.session("guest")
		guest.remind("tick", 0, 0)
		d.pass(time.Minute)
		guest.send(human, "Hello.")
		expect(t, "notes", guest.heard(us))
		expect(t, "notices", d.owner.noticesOf("held"), "guest")
	})
}

func TestAQuestionThatWaitsRaisesAnAlert(t *testing.T) {
	for asks, want := range map[time.Duration][]string{4 * time.Minute: nil, 6 * time.Minute: {`five minutes for your approval.*approval of bash`}} {
		running(t, "", func(d *twin, s *twinSession) {
			d.do(func() { d.model = func(*twinSession, int) step { return step{asks: asks} } })
			s.remind("tick", 0, 0)
			if question := d.owner.Sessions()[0].Question; question == nil || question.About != "approval of bash" {
				t.Errorf("the agenda has the question %+v", question)
			}
			d.pass(time.Hour)
			expect(t, "alerts", d.owner.allAlerts(), want...)
		})
	}
}

func TestALoosenedPolicyRaisesAnAlertEvenAfterARestart(t *testing.T) {
	running(t, "maxPerDayCount: 10", func(d *twin, s *twinSession) {
		d.setPolicy("maxPerDayCount: 5")
		s.send(human, "Hello.")
		d.shutDown(errDisposed)
		d.setPolicy("maxPerDayCount: 6")
		d.boot()
		expect(t, "alerts", d.owner.allAlerts(), `loosened: maxPerDayCount from 5 to 6`)
	})
}

func TestARestartRepeatsNoAlert(t *testing.T) {
	for _, how := range []error{errDisposed, errKilled} {
		running(t, "", func(d *twin, s *twinSession) {
			d.ail("AUTH", 0)
			s.remind("tick", 0, 0)
			d.pass(time.Hour)
			d.restart(how, time.Hour)
			d.pass(time.Hour)
			d.mend()
			d.pass(time.Hour)
			expect(t, "alerts", d.owner.allAlerts(), `is held`, `goes on again`)
		})
	}
}

func TestTheOwnerIsToldOfWorkThatWaitedForDSH(t *testing.T) {
	for downtime, want := range map[time.Duration][]string{time.Minute: nil, time.Hour: {`work that is late.*(tick.*sheep|sheep.*tick)`}} {
		running(t, "", func(d *twin, s *twinSession) {
			s.remind("tick", time.Second, 0)
			d.session("other").startGoal(100)
			d.restart(errKilled, downtime)
			d.pass(time.Minute)
			s.expectCount(hold.Answer, 2)
			expect(t, "alerts", d.owner.allAlerts(), want...)
		})
	}
}

func TestACrowdWakesAFewAtATimeOldestFirst(t *testing.T) {
	running(t, "", func(d *twin, person *twinSession) {
		var started []string
		var open, mostOpen int
		d.do(func() {
			d.watch = func(s *twinSession, e hold.Event) {
				if e.Type == hold.Output && s != person {
					open, started = open+1, append(started, s.id)
				} else if e.Type == hold.Answer && s != person {
					open--
				}
				mostOpen = max(mostOpen, open)
			}
			d.model = func(*twinSession, int) step { return step{takes: 10 * time.Second} }
		})
		var ids []string
		for i := range 80 {
			ids = append(ids, fmt.Sprint("due-", 179-i))
			d.session(ids[i]).remind("tick", time.Minute+time.Duration(i)*time.Millisecond, 0)
		}
		d.pass(90 * time.Second)
		person.send(human, "Hello.")
		person.expectCount(hold.Output, 1)
		if d.pass(time.Hour); !slices.Equal(started, ids) || mostOpen != 4 {
			t.Errorf("up to %d ran at once, in the order %v", mostOpen, started)
		}
	})
}

func TestATurnThatOvertakesItsDeliveryKeepsItsPlace(t *testing.T) {
	running(t, "", func(d *twin, _ *twinSession) {
		d.do(func() { d.deliveryTakes = time.Second })
		for i := range 8 {
			// The guard sees the wake-up in the inbox, and sets out to deliver it, before DSH starts the turn.
			s := d.session(fmt.Sprint("due-", i))
			d.do(func() { s.splice(hold.NextTurn, 0, 0, false, d.newMessage(policy.Scheduler, "tick")) })
			d.do(func() {
				s.isRunning = true
				s.lookAgain()
			})
		}
		if d.pass(5 * time.Second); d.modelCalls != 4 {
			t.Errorf("%d ran at once, want 4", d.modelCalls)
		}
		d.pass(time.Minute)
		for i := range 8 {
			d.session(fmt.Sprint("due-", i)).expectCount(hold.Answer, 2)
		}
	})
}

func TestADeclinedDeliveryDelaysNothingOnceItsSessionHasMoved(t *testing.T) {
	running(t, "", func(d *twin, s *twinSession) {
		d.ail("HELD_PAUSED", 0)
		d.do(func() { // DSH is about to start a turn, so it declines the delivery and logs nothing.
			s.splice(hold.NextTurn, 0, 0, false, d.newMessage(jobs, "done"))
			s.isRunning = true
		})
		d.do(s.lookAgain)
		expect(t, "the note in the session", s.heard(us), `work is held`)
	})
}

func TestOnlySessionsWithWorkComeToLife(t *testing.T) {
	running(t, "", func(d *twin, _ *twinSession) {
		for i := range 50 {
			d.session(fmt.Sprint("idle-", i)).send(human, "Hello.")
		}
		d.pass(time.Minute)
		d.ail("HELD_PAUSED", 0)
		d.session("reminder").remind("tick", 30*day, 0)
		d.session("goal").startGoal(5)
		d.session("held").send(jobs, "done")
		d.session("parent").delegate("child")
		builder := d.session("job")
		d.do(func() { builder.log(hold.JobsChanged, hold.Event{Jobs: []string{"bash-1: make"}}) })

		for _, mostReads := range []int{60, 8} {
			d.reads = 0
			d.restart(errKilled, time.Second)
			d.pass(time.Minute)
			var live []string
			for id, s := range d.sessions {
				if s.isLive {
					live = append(live, id)
				}
			}
			if slices.Sort(live); fmt.Sprint(live) != "[goal held job parent reminder]" || d.reads > mostReads {
				t.Errorf("%v came to life after %d reads, want at most %d", live, d.reads, mostReads)
			}
		}
		expect(t, "what the model is told of the job", builder.heard(us)[:1], `jobs ended when DSH stopped.*make`)
	})
}

func TestAHeldSubAgentComesBackAfterARestart(t *testing.T) {
	running(t, "", func(d *twin, s *twinSession) {
		d.ail("HELD_PAUSED", 0)
		child := s.delegate("child")
		d.restart(errKilled, time.Second)
		d.pass(time.Hour)
		d.expectHold("main", "paused")
		d.mend()
		d.pass(time.Minute)
		child.expectCount(hold.Answer, 2)
		expect(t, "the parent hears", s.heard(policy.Sender{Kind: policy.KindSettled}), "completed")
	})
}

func TestASubAgentsOwnSubAgentThatIsCutRaisesOneAlert(t *testing.T) {
	for _, how := range []error{errDisposed, errKilled} {
		running(t, "", func(d *twin, s *twinSession) {
			d.do(func() { s.log(hold.Titled, hold.Event{Text: "Plants"}) })
			child := s.delegate("child")
			d.pass(15 * time.Second)
			child.delegate("grandchild")
			d.pass(10 * time.Second) // The child's own turn is over.
			for range 2 {
				d.restart(how, time.Second)
				d.pass(time.Hour)
			}
			expect(t, "alerts", d.owner.allAlerts(), `won't be tried again.*cut short.*ask the agent.*"Plants" \(main\): a sub-agent's task`)
			expect(t, "notices", d.owner.noticesOf("failed"), `main: .*cut short`)
		})
	}
}

func TestASubAgentsOwnSubAgentThatItsParentStoppedRaisesNoAlert(t *testing.T) {
	running(t, "", func(d *twin, s *twinSession) {
		grandchild := s.delegate("child").delegate("grandchild")
		d.do(func() { grandchild.abort(errors.New("parent")) })
		d.pass(time.Hour)
		d.restart(errDisposed, time.Second)
		d.pass(time.Hour)
		expect(t, "alerts", d.owner.allAlerts())
	})
}

func TestOnlyOneDSHWakesAHomesSessions(t *testing.T) {
	running(t, "", func(d *twin, s *twinSession) {
		s.remind("tick", time.Minute, 0)
		d.shutDown(errDisposed)
		d.isHeadless = true
		d.boot()
		d.pass(time.Hour)
		d.shutDown(errDisposed)
		d.isHeadless = false
		d.owner.setClaimed(true)
		d.boot()
		d.pass(time.Hour)
		s.expectCount(policy.TurnStart, 0)

		t.Log("A DSH that has let go of the lock, as its bridge process starts again, still has its sessions.")
		writeRecord := func(process string) {
			text := fmt.Sprintf(`{"version":1,"firstRun":"1999-01-01T00:00:00Z","process":%q}`, process)
			must(0, os.WriteFile(filepath.Join(d.home, "subgate-holds.json"), []byte(text), 0o600))
		}
		writeRecord(guard.ProcessName(os.Getpid()))
		d.owner.setClaimed(false)
		d.pass(time.Minute)
		s.expectCount(policy.TurnStart, 0)
		writeRecord(fmt.Sprint(os.Getpid(), " from before a reboot"))
		d.pass(time.Minute)
		s.expectCount(policy.TurnStart, 1)
	})
}

func TestASessionThatCannotComeToLifeRaisesAnAlert(t *testing.T) {
	running(t, "", func(d *twin, s *twinSession) {
		s.remind("tick", time.Hour, 0)
		d.do(func() { s.reviveError = errors.New("no such model") })
		d.restart(errDisposed, time.Second)
		d.pass(2 * time.Hour)
		expect(t, "alerts", d.owner.allAlerts(), `fails to bring it to life.*no such model`)
		d.do(func() { s.reviveError = nil })
		d.pass(6 * time.Minute)
		s.expectCount(hold.Answer, 2)

		s.readError = errors.New("disk on fire")
		d.restart(errDisposed, time.Second)
		expect(t, "alerts", d.owner.allAlerts()[1:], `can't be read.*disk on fire`)
	})
}

func TestWorkFromBeforeTheFirstRunWaitsForAHuman(t *testing.T) {
	running(t, "", func(d *twin, s *twinSession) {
		s.startGoal(100)
		old, recent := d.session("old"), d.session("recent")
		old.remind("long ago", time.Hour, 0)
		recent.remind("lately", 2*day+time.Hour, 0)
		d.shutDown(errKilled)
		must(0, os.Remove(filepath.Join(d.home, "subgate-holds.json")))
		d.pass(3 * day)
		d.boot()
		d.pass(day)
		d.expectHold("main", "earlier")
		d.expectHold("old", "earlier")
		s.expectCount(policy.TurnStart, 1)
		old.expectCount(policy.TurnStart, 0)
		recent.expectCount(policy.TurnStart, 1)

		d.session("main").send(human, "Hello.")
		d.pass(day)
		expect(t, "what the model was told", s.heard(us), `count sheep.*only if the user wants it`)
		s.expectCount(policy.TurnStart, 2)
		d.expectHold("main", "")
	})
}

func TestARecordOfVersion1Opens(t *testing.T) {
	onFakeClock(t, "maxPerDayCount: 6\nmaxAutoTurnsCount: 8", func(d *twin) {
		d.boot()
		s := d.session("main")
		d.session("quiet")
		d.shutDown(errDisposed)
		must(0, os.WriteFile(filepath.Join(d.home, "subgate-holds.json"), must(os.ReadFile("testdata/version1.json")), 0o600))
		d.reads = 0
		d.boot()
		d.pass(time.Hour)
		expect(t, "the cut jobs", s.heard(us), `make test.*make all`)
		expect(t, "alerts", d.owner.allAlerts(), `maxPerDayCount from 5 to 6`)
		s.send(jobs, "one too many")
		d.expectHold("main", "auto-turns")
		if d.reads != 1 {
			t.Errorf("%d sessions were read, want only the one with work", d.reads)
		}
	})
}

func TestAFaultyRecordRaisesAnAlertAndStopsNoReminder(t *testing.T) {
	for _, text := range []string{"", `{"version":1,"idle":`, `{"version":2}`, `{"version":1,"jobs":null}`} {
		running(t, "", func(d *twin, s *twinSession) {
			s.remind("tick", time.Hour, 0)
			d.shutDown(errDisposed)
			must(0, os.WriteFile(filepath.Join(d.home, "subgate-holds.json"), []byte(text), 0o600))
			d.boot()
			d.restart(errDisposed, time.Second)
			d.pass(day)
			s.expectCount(hold.Answer, 2)
			expect(t, "alerts", d.owner.allAlerts(), `record of holds can't be read.*subgate-holds.json`)
		})
	}
}

func TestCompactingBeforeSleep(t *testing.T) {
	for name, tt := range map[string]struct {
		isOn        bool
		tokens      int
		sender      policy.Sender
		sleep, want time.Duration // want is -1 for never
	}{
		"after unattended work":   {true, 150_000, jobs, 2 * time.Hour, 0},
		"after a human's turn":    {true, 150_000, human, 2 * time.Hour, 48 * time.Minute},
		"within the cache's life": {true, 150_000, jobs, 59 * time.Minute, -1},
		"a short session":         {true, 10_000, jobs, 2 * time.Hour, -1},
		"by default":              {false, 150_000, jobs, 2 * time.Hour, -1},
	} {
		running(t, fmt.Sprint("compactBeforeSleep: ", tt.isOn), func(d *twin, s *twinSession) {
			began, got := time.Now(), time.Duration(-1)
			d.do(func() {
				d.model = func(*twinSession, int) step { return step{tokens: tt.tokens} }
				d.watch = func(_ *twinSession, e hold.Event) {
					if e.Type == hold.Compacted {
						got = time.Since(began)
					}
				}
			})
			s.remind("tick", tt.sleep, 0)
			s.send(tt.sender, "Good night.")
			if d.pass(day); got != tt.want {
				t.Errorf("%s: it was last compacted after %s, want %s", name, got, tt.want)
			}
		})
	}
}
