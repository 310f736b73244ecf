package guard_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/subgate/subgate/internal/dsh/guard"
	"github.com/subgate/subgate/internal/dsh/hold"
	"github.com/subgate/subgate/internal/dsh/policy"
)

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
