package guard_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/subgate/subgate/internal/dsh/hold"
	"github.com/subgate/subgate/internal/dsh/policy"
)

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
