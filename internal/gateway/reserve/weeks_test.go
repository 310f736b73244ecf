package reserve_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/ledger"
	"github.com/subgate/subgate/internal/gateway/reserve"
	"github.com/subgate/subgate/internal/rig/testbed"
)

const (
	tick = 10 * time.Minute
	week = 7 * 24 * time.Hour
	// Each call takes a percent of the five hours, and costs a dollar.
	callTokens = 250_000
)

// vendorWindow is a window as the vendor counts it, in calls.
type vendorWindow struct {
	length, resets time.Duration
	size, used     int
	// over counts each gateway's unattended calls that began in the reserve.
	over map[*agent]int
}

// world is a vendor and the agents that loop on its plan.
type world struct {
	*testing.T
	random *rand.Rand
	// elapsed is the true time, and skew the error of the machine's clock.
	elapsed, skew time.Duration
	zone          *time.Location
	windows       map[string]*vendorWindow
	agents        []*agent
	held          map[agentstream.HoldReason]int
}

type agent struct {
	*gateway
	calls []*pendingCall
	// spent holds the unattended dollars of each day by the machine's clock.
	spent map[string]float64
	// unheld is the last time at which the agent made a call, or truly had to wait.
	unheld, probed time.Duration
	pausedUntil    time.Duration
}

// pendingCall is a call that the vendor has counted, and whose report is on its way.
type pendingCall struct {
	report   reserve.Report
	audience ledger.Audience
	leave    func()
}

func (w *world) now() time.Time { return noon.Add(w.elapsed + w.skew).In(w.zone) }

func (w *world) day() string { return w.now().Format(time.DateOnly) }

// TestWeeksOnDisk runs gates with their files and ledgers, and overlapping calls, against one flat line.
func TestWeeksOnDisk(t *testing.T) {
	t.Setenv("TMPDIR", "/dev/shm") // The plan is stored some ten thousand times, and on a disk each is synced.
	zone, err := time.LoadLocation("Pacific/Auckland")
	testbed.Must(t, err)
	length := 9 * day
	if testing.Short() {
		length /= 2
	}
	for seed, c := range []struct {
		plan, clockChanges bool
		budget             *float64
	}{{plan: true}, {plan: true, clockChanges: true}, {plan: true, budget: new(20.0)}, {}, {clockChanges: true}} {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := &world{T: t, random: rand.New(rand.NewPCG(uint64(seed), 1)), zone: zone, held: map[agentstream.HoldReason]int{}}
			limits, budget := flat, 50.0
			if c.plan {
				w.windows = map[string]*vendorWindow{"five_hour": {length: 5 * time.Hour, size: 100}, "seven_day": {length: week, size: 1500}}
				budget = 0
			}
			if limits.DailyUSD = c.budget; c.budget != nil {
				budget = *c.budget
			}
			for range 3 {
				w.agents = append(w.agents, &agent{gateway: newGateway(t, limits, w.now), spent: map[string]float64{}, probed: -week})
			}
			for ; w.elapsed < length && !t.Failed(); w.elapsed += tick {
				w.step(c.clockChanges, budget)
			}
			if w.held[agentstream.HoldPaused] == 0 || w.held[agentstream.HoldReserve]+w.held[agentstream.HoldBudget] == 0 {
				t.Errorf("too little was held to show anything: %v", w.held)
			}
		})
	}
}

func (w *world) step(clockChanges bool, budget float64) {
	for _, window := range w.windows {
		if w.elapsed >= window.resets {
			window.used, window.resets, window.over = 0, w.elapsed+window.length, map[*agent]int{}
		}
	}
	if clockChanges && w.random.IntN(200) == 0 {
		w.skew = []time.Duration{0, 185 * time.Minute, -3 * time.Hour, 30 * time.Hour, -30 * time.Hour, -500 * week, 500 * week}[w.random.IntN(7)]
		// A leap can cost one more round of calls, and begins an hour of not knowing.
		for _, a := range w.agents {
			a.unheld, a.probed = w.elapsed, -week
			for _, window := range w.windows {
				window.over[a] = 0
			}
		}
	}
	for _, a := range w.agents {
		w.finishCalls(a)
		switch w.random.IntN(300) {
		case 0, 1, 2:
			for len(a.calls) > 0 {
				w.finishCalls(a)
			}
			a.restart()
		case 3:
			a.setPaused(true)
			a.pausedUntil = w.elapsed + 3*time.Hour
		case 4, 5, 6:
			if verdict := a.Account(credential).Decide(human); verdict.Held != nil {
				w.Errorf("at %v a human is held: %v", w.elapsed, verdict.Held)
			}
			a.calls = append(a.calls, w.beginCall(ledger.Attended, func() {}))
		}
		if a.pausedUntil == w.elapsed {
			a.setPaused(false)
		}
		w.loop(a, budget)
	}
}

// loop lets an agent's runs take every free slot, and so pass the check together.
func (w *world) loop(a *agent, budget float64) {
	account := a.Account(credential)
	account.Decide(robot)
	if account.ClaimProbe(time.Time{}) != "" {
		if w.elapsed-a.probed < time.Hour {
			w.Errorf("at %v a probe follows that at %v", w.elapsed, a.probed)
		}
		a.probed = w.elapsed
		account.Learn(w.beginCall(ledger.Unattended, nil).report)
	}
	mustWait := w.elapsed < a.pausedUntil || budget > 0 && a.spent[w.day()] >= budget
	for _, window := range w.windows {
		mustWait = mustWait || window.used*100 >= 80*window.size
	}
	for busy := a.slotsTaken(); busy < reserve.Slots; busy++ {
		if held := account.Decide(robot).Held; held != nil {
			w.held[held.Reason]++
			break
		}
		if w.elapsed < a.pausedUntil || budget > 0 && a.spent[w.day()] >= budget {
			w.Errorf("at %v a call begins in a pause, or with $%v spent", w.elapsed, a.spent[w.day()])
		}
		for name, window := range w.windows {
			if window.used*100 < 80*window.size {
				continue
			}
			// With a clock that is ahead the window seems to reset early, and a second round of calls finds that it hasn't.
			if window.over[a]++; window.over[a] > reserve.Slots && (w.skew <= 0 || window.over[a] > 2*reserve.Slots) {
				w.Errorf("at %v, %d calls of one gateway began in the reserve of %s", w.elapsed, window.over[a], name)
			}
		}
		leave, err := a.TakeSlot(w.Context())
		testbed.Must(w, err)
		a.calls, a.unheld = append(a.calls, w.beginCall(ledger.Unattended, leave)), w.elapsed
	}
	if mustWait || a.slotsTaken() == reserve.Slots {
		a.unheld = w.elapsed
	}
	// A clock that is behind by less than a window makes a hold last that much longer.
	late := tick
	if w.skew != 0 || a.probed > 0 {
		late = time.Hour + tick + min(max(-w.skew, 0), 30*time.Hour)
	}
	if w.elapsed-a.unheld > late {
		w.Errorf("at %v an agent is still held, with no cause since %v: %v", w.elapsed, a.unheld, account.Decide(robot).Held)
	}
}

func (a *agent) slotsTaken() (count int) {
	for _, call := range a.calls {
		if call.audience == ledger.Unattended {
			count++
		}
	}
	return count
}

func (w *world) beginCall(audience ledger.Audience, leave func()) *pendingCall {
	report := reserve.Report{Model: opus, Began: w.now(), Windows: windows{}}
	for name, window := range w.windows {
		window.used++
		report.Windows[name] = reserve.Window{Utilization: float64(window.used*100/window.size) / 100, ResetsAt: noon.Add(window.resets)}
	}
	return &pendingCall{report, audience, leave}
}

// finishCalls ends some of an agent's calls, in any order.
func (w *world) finishCalls(a *agent) {
	w.random.Shuffle(len(a.calls), func(i, j int) { a.calls[i], a.calls[j] = a.calls[j], a.calls[i] })
	a.calls = slices.DeleteFunc(a.calls, func(call *pendingCall) bool {
		if w.random.IntN(3) == 0 {
			return false
		}
		a.ledger.Begin(ledger.Run{Audience: call.audience}).Call(opus, agentstream.Usage{InputTokens: callTokens}, ledger.Whole)
		if call.audience == ledger.Unattended {
			a.spent[w.day()]++
		}
		if len(w.windows) > 0 {
			a.Account(credential).Learn(call.report)
		}
		call.leave()
		return true
	})
}

func TestAFifthRunWaitsForASlot(t *testing.T) {
	g := newGateway(t, defaults, atNoon)
	synctest.Test(t, func(t *testing.T) {
		g.restart()
		var leave func()
		for range reserve.Slots {
			leave, _ = g.TakeSlot(t.Context())
		}
		ctx, cancel := context.WithCancel(t.Context())
		placed := make(chan error, 2)
		for range 2 {
			go func() {
				_, err := g.TakeSlot(ctx)
				placed <- err
			}()
		}
		synctest.Wait()
		testbed.Equal(t, "runs that got past four", len(placed), 0)
		leave()
		leave()
		synctest.Wait()
		testbed.Equal(t, "runs that took the one free slot", len(placed), 1)
		cancel()
		if first, second := <-placed, <-placed; first != nil || second == nil {
			t.Errorf("got %v and %v, want a slot and a cancellation", first, second)
		}
	})
}
