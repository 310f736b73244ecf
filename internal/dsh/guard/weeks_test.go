package guard_test

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/internal/dsh/hold"
	"github.com/subgate/subgate/internal/dsh/policy"
)

const (
	weekStreak, weekPerDay, weekAutoTurns = 5, 12, 8
	// mostIdleTries is how many turns and model calls a session may start in an hour in which it finishes
	// no step and no one else acts. The pauses between tries allow 18 calls, each of which may have a turn.
	mostIdleTries = 50
)

func TestSimulatedWeeks(t *testing.T) {
	if testing.Short() {
		simulate(t, 0, 1, day)
	} else {
		simulate(t, 0, 2, 7*day)
	}
}

// simulate has people, reminders, goals, failures and restarts happen at random, and holds the guard to its promises.
func simulate(t *testing.T, firstSeed, endSeed uint64, length time.Duration) {
	for seed := firstSeed; seed < endSeed; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			limits := fmt.Sprintf("maxConsecutiveCount: %d\nmaxPerDayCount: %d\nmaxAutoTurnsCount: %d", weekStreak, weekPerDay, weekAutoTurns)
			onFakeClock(t, limits, func(d *twin) { newWeek(d, seed).run(length) })
		})
	}
}

// week keeps its own account of a twin's sessions, from their events and with none of the guard's logic.
type week struct {
	*twin
	dice     *rand.Rand
	accounts map[string]*account
	serial   int
	isCalm   bool
}

// account is what one session is owed. Each piece of work has a name such as work7, and a repeating one has many beats.
type account struct {
	dice *rand.Rand
	// beats counts the times that each piece fell due. begun is the last beat that the model has seen,
	// and settled the last that was finished, merged, stopped, deleted or reported as lost.
	beats, begun, settled map[string]int
	// inHand has the beats that the open turn is for.
	inHand  map[string]int
	deleted map[string]bool
	// queued and entered have the messages that were ever in the inbox, and in the history.
	queued, entered map[string]bool

	goalIsStopped bool
	isWakeUp      bool
	streak        int
	perDay        map[int]int
	idleTries     []time.Time
	humansWaiting int
	lossesSeen    int
}

var workNames = regexp.MustCompile(`work\d+`)

func newWeek(d *twin, seed uint64) *week {
	w := &week{twin: d, dice: rand.New(rand.NewPCG(seed, 0)), accounts: map[string]*account{}}
	for i := range uint64(3) {
		w.accounts[fmt.Sprint("s", i)] = &account{
			dice: rand.New(rand.NewPCG(seed, i+1)), beats: map[string]int{}, begun: map[string]int{}, settled: map[string]int{}, inHand: map[string]int{},
			queued: map[string]bool{}, deleted: map[string]bool{}, entered: map[string]bool{}, perDay: map[int]int{},
		}
	}
	d.watch, d.model = w.observe, w.nextStep
	return w
}

func (w *week) run(length time.Duration) {
	w.boot()
	for end := time.Now().Add(length); time.Now().Before(end) && !w.t.Failed(); {
		w.act()
		// Short gaps make things meet.
		w.pass(w.upTo([]time.Duration{30 * time.Second, 5 * time.Minute, time.Hour, 3 * time.Hour}[w.dice.IntN(4)]))
		w.audit(false)
	}

	// With nothing in the way, all that is owed gets done.
	w.do(func() { w.isCalm = true })
	w.mend()
	w.setPolicy("maxConsecutiveCount: 1000\nmaxPerDayCount: 1000")
	for id := range w.accounts {
		w.session(id).send(human, "Good morning.")
	}
	w.pass(6 * time.Hour)
	w.audit(true)
}

func (w *week) upTo(d time.Duration) time.Duration {
	return time.Second + time.Duration(w.dice.Int64N(int64(d))).Truncate(time.Millisecond)
}

func (w *week) newName() string {
	w.serial++
	return fmt.Sprint("work", w.serial)
}

func (w *week) nextStep(s *twinSession, n int) step {
	dice := w.accounts[s.id].dice
	planned := step{takes: time.Duration(1+dice.IntN(90)) * time.Second, callsTool: n < 4 && dice.IntN(2) == 0}
	if roll := dice.IntN(60); roll < 4 && !w.isCalm {
		planned.failure = []string{"SERVER", "SERVER_CUT", "ENGINE_DOWN", "INVALID_REQUEST"}[roll]
	}
	return planned
}

func (w *week) act() {
	id := fmt.Sprint("s", w.dice.IntN(len(w.accounts)))
	w.do(func() {
		for _, a := range w.accounts {
			a.idleTries = nil
		}
		if w.dice.IntN(4) == 0 {
			w.ailment = ailment{}
		}
	})
	switch roll := w.dice.IntN(24); {
	case roll < 6:
		w.session(id).remind(w.newName(), w.upTo([]time.Duration{20 * time.Second, 4 * time.Hour}[w.dice.IntN(2)]), 0)
	case roll < 7:
		if s := w.session(id); len(s.reminders) < 3 {
			s.remind(w.newName(), w.upTo(time.Hour), w.upTo(6*time.Hour).Truncate(time.Second)+30*time.Minute)
		}
	case roll < 8:
		w.deleteReminder(w.session(id))
	case roll < 10:
		w.session(id).send([]policy.Sender{jobs, mail}[roll%2], w.newName())
	case roll < 12:
		w.toggleGoal(w.session(id))
	case roll < 14:
		w.session(id).pressStop()
	case roll < 15:
		w.ail([]string{"HELD_RESERVE", "HELD_BUDGET", "RATE_LIMIT", "HELD_PAUSED"}[w.dice.IntN(4)], w.upTo(3*time.Hour))
	case roll < 17:
		w.ail([]string{"HELD_PAUSED", "HELD_EXTRA_USAGE", "SERVER", "TRANSPORT", "AUTH"}[w.dice.IntN(5)], 0)
	case roll < 21:
		w.session(id).send(human, "Hello.")
	case roll < 23:
		w.restart([]error{errKilled, errDisposed}[roll%2], w.upTo([]time.Duration{time.Second, 3 * time.Hour}[w.dice.IntN(2)]))
		w.do(func() {
			for _, a := range w.accounts {
				a.humansWaiting = 0
			}
		})
	default:
		w.killBridge()
	}
}

func (w *week) deleteReminder(s *twinSession) {
	w.do(func() {
		if a := w.accounts[s.id]; !s.isRunning && len(s.reminders) > 0 {
			r := s.reminders[0]
			a.deleted[r.ID], a.settled[r.ID] = true, a.beats[r.ID]
			s.changeReminder("delete", r)
		}
	})
}

func (w *week) toggleGoal(s *twinSession) {
	switch s.goal.Phase {
	case "active":
		w.do(func() { s.changeGoal("pause", "paused") })
	default:
		s.startGoal(1 + w.dice.IntN(20))
	}
}

func (w *week) errorf(s *twinSession, format string, args ...any) {
	if w.t.Failed() {
		return
	}
	var last strings.Builder
	for _, e := range s.events[max(len(s.events)-30, 0):] {
		fmt.Fprintf(&last, "\n%s %s %s %s", time.UnixMilli(e.UnixMilli).UTC().Format(time.Stamp), e.Type, e.ID+e.Operation+e.Ending+e.By, e.Failure.Code)
		if e.Type == hold.InboxSpliced {
			fmt.Fprintf(&last, "%v", e.Splice)
		}
	}
	w.t.Errorf("%s at %s: %s; its last events:%s", s.id, time.Now().UTC().Format(time.Stamp), fmt.Sprintf(format, args...), &last)
}

func (w *week) observe(s *twinSession, e hold.Event) {
	a := w.accounts[s.id]
	switch e.Type {
	case hold.InboxSpliced:
		for _, m := range e.Splice.Inserted {
			a.noteDue(m)
		}
	case policy.TurnStart:
		a.inHand, a.isWakeUp = map[string]int{}, false
		w.noteLosses(s)
		w.noteTry(s)
	case policy.UserMessage:
		w.noteEntry(s, w.sent[e.ID])
	case hold.Output:
		if day := time.Now().UTC().YearDay(); a.isWakeUp && !w.isCalm {
			if a.streak, a.perDay[day] = a.streak+1, a.perDay[day]+1; a.streak > weekStreak || a.perDay[day] > weekPerDay {
				w.errorf(s, "it woke %d times in a row and %d times today", a.streak, a.perDay[day])
			}
		}
		a.isWakeUp = false
	case hold.Answer:
		a.idleTries = nil
	case hold.Failed:
		w.noteTry(s)
	case policy.GoalChange:
		if e.Operation == "resume" && a.goalIsStopped {
			w.errorf(s, "a goal that a human had stopped was resumed")
		}
		a.goalIsStopped = e.Operation == "pause"
	case hold.TurnEnd:
		if e.By == errStopped.Error() {
			a.goalIsStopped, a.humansWaiting = true, 0
		}
		if e.Ending == "completed" || e.By == errStopped.Error() {
			for name, beat := range a.inHand {
				a.settled[name] = max(a.settled[name], beat)
			}
		}
	}
}

func (a *account) noteDue(m hold.Message) {
	if m.Sender == us || a.queued[m.ID] {
		return
	}
	a.queued[m.ID] = true
	if m.Sender == human {
		a.humansWaiting++
	}
	for _, name := range slices.Compact(workNames.FindAllString(m.Text, -1)) {
		a.beats[name]++
	}
}

func (w *week) noteEntry(s *twinSession, m hold.Message) {
	a := w.accounts[s.id]
	if a.entered[m.ID] {
		w.errorf(s, "the model got %v twice", m)
	}
	a.entered[m.ID] = true
	switch {
	case m.Sender == human:
		a.streak, a.humansWaiting = 0, max(a.humansWaiting-1, 0)
	case m.Sender == us && strings.HasPrefix(m.Text, "Held work goes on"):
		beats := map[string]int{}
		for _, name := range workNames.FindAllString(m.Text, -1) {
			beats[name], a.inHand[name] = a.begun[name], a.begun[name]
		}
		w.expectOwed(s, m, beats)
	case m.Sender != us:
		a.isWakeUp = m.Sender == policy.Scheduler
		beats := map[string]int{} // A message stands for all the beats that have fallen due so far.
		for _, name := range workNames.FindAllString(m.Text, -1) {
			beats[name], a.inHand[name], a.begun[name] = a.beats[name], a.beats[name], a.beats[name]
		}
		w.expectOwed(s, m, beats)
	}
}

// expectOwed checks that a message doesn't only bring back work that is over.
func (w *week) expectOwed(s *twinSession, m hold.Message, beats map[string]int) {
	a := w.accounts[s.id]
	for name, beat := range beats {
		// What the model has begun on is finished, even if its reminder has been deleted since.
		if beat > a.settled[name] || a.deleted[name] && m.Sender == us {
			return
		}
	}
	if len(beats) > 0 {
		w.errorf(s, "the model got work that was finished, stopped or deleted: %v", m)
	}
}

func (w *week) noteTry(s *twinSession) {
	a := w.accounts[s.id]
	a.idleTries = append(slices.DeleteFunc(a.idleTries, func(at time.Time) bool { return time.Since(at) > time.Hour }), time.Now())
	if len(a.idleTries) == mostIdleTries {
		w.errorf(s, "it spins")
		s.isLive = false
	}
}

// noteLosses settles the work of which the owner has been told that it is lost.
func (w *week) noteLosses(s *twinSession) {
	a := w.accounts[s.id]
	losses := slices.DeleteFunc(w.owner.noticesOf("failed"), func(text string) bool { return !strings.HasPrefix(text, "failed "+s.id) })
	for _, loss := range losses[a.lossesSeen:] {
		for _, name := range workNames.FindAllString(loss, -1) {
			a.settled[name] = max(a.settled[name], a.begun[name])
		}
		a.goalIsStopped = a.goalIsStopped || strings.Contains(loss, "the goal") && !s.isArmed
	}
	a.lossesSeen = len(losses)
}

// audit checks that all work which fell due is over, under way, or listed as held. At the end it must be over.
func (w *week) audit(isEnd bool) {
	w.do(func() {
		for id, s := range w.sessions {
			a, held := w.accounts[id], w.owner.holdOn(id)
			w.noteLosses(s)
			if s.isRunning && s.isLive && !isEnd {
				continue
			}

			listed := strings.Join(held.Work, " ")
			if isEnd || held.Reason == "failed" {
				listed = ""
			}
			isCut := strings.Contains(listed, " more")
			for name, beats := range a.beats {
				if a.settled[name] < beats && !isCut && !slices.Contains(workNames.FindAllString(listed, -1), name) && (!s.isRunning || a.inHand[name] == 0) {
					w.errorf(s, "%s fell due, and is neither done nor held (%+v)", name, held)
				}
			}
			if s.goal.Phase == "active" && !a.goalIsStopped && !s.isRunning && !isCut && !strings.Contains(listed, "the goal") {
				w.errorf(s, "the goal neither runs nor is held (%+v)", held)
			}
			for _, r := range s.reminders {
				if !s.isRunning && r.Due.Before(time.Now()) {
					w.errorf(s, "%s is overdue", r.ID)
				}
			}
			if a.humansWaiting > 0 && !s.isRunning {
				w.errorf(s, "a human's message got no turn")
			}
		}
	})
}
