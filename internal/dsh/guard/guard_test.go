package guard_test

import (
	"fmt"
	"slices"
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
