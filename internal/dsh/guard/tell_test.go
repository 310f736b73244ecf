package guard_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/internal/dsh/hold"
	"github.com/subgate/subgate/internal/dsh/policy"
)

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
