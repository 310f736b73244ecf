package reconcile_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/dsh/work/mirror"
	"github.com/subgate/subgate/internal/dsh/work/reconcile"
)

func TestOnlySessionsWithWorkAreReopened(t *testing.T) {
	t.Parallel()
	w, idle := newWorld(t)
	idle.answer(w.message(person, ""))
	w.open("reminder", "").remind("tick", 30*day)
	w.open("goal", "").createGoal(5)
	w.open("queued", "").queue(w.message(job, "done"))
	w.open("parent", "").delegate("child", true)
	w.open("job", "")
	w.state.SetJobs("job", []reconcile.Job{{ID: "bash-1", Label: "make", Since: w.now}})
	w.pass()
	w.restart()
	w.expectAsked("reopen job; reopen parent; reopen goal; reopen queued; reopen reminder")
	for id, record := range w.records {
		if w.state.Knows(id) == (id == "main") || (record.Idle != "") != (id == "main") || record.Process != "" {
			t.Errorf("%s has the record %+v", id, record)
		}
	}
	if w.state.NeedsReading("main", "stored", w.records["main"]) || !w.state.NeedsReading("main", "changed", w.records["main"]) {
		t.Error("an idle session must be read again when it has changed, and only then")
	}
}

func TestASessionThatCannotBeReopenedIsListed(t *testing.T) {
	t.Parallel()
	w, s := newWorld(t)
	s.remind("tick", time.Hour)
	w.requestError = errors.New("no such model")
	w.restart()
	if w.wait(2 * time.Hour); len(w.requests) > 40 {
		t.Errorf("it was tried %d times", len(w.requests))
	}
	s.expectListing("held (stuck) tick")
	w.expect("the reason", []string{w.agenda["main"].Hold.Why}, "no such model")
	w.requests, w.requestError = nil, nil
	if took := w.timeTo(reconcile.Reopen); took < 0 || took > 5*time.Minute {
		t.Errorf("it was tried again after %s", took)
	}
}

func TestTheModelIsToldOnceOfAJobThatEndedWithDSH(t *testing.T) {
	t.Parallel()
	w, s := newWorld(t)
	w.state.SetJobs("main", []reconcile.Job{{ID: "bash-1", Label: "make all", Since: w.now}, {ID: "bash-2", Label: "make test", Since: w.now}})
	notice := w.message(job, "done")
	notice.Sources = []string{"bash-2"}
	s.answer(notice)
	if !w.sleeps["main"].AwaitsJob {
		t.Error("the session is not known to wait for a job")
	}
	s.reopen()
	w.expectNote(w.last(reconcile.Prompt).Note, `jobs ended when DSH stopped[^\n]*\n- the job "bash-1: make all"\nCheck`)
	s.resume()
	s.finish()
	w.restart()
	w.expectAsked("")
}

func TestWhatARestartDoesToASubAgent(t *testing.T) {
	t.Parallel()
	settled := func(s *log) mirror.Message {
		m := s.message(policy.Sender{Kind: policy.KindSettled, Agent: "child"}, "It has ended.")
		m.Sources = []string{"child"}
		return m
	}
	for _, tt := range []struct {
		name, asked, listing string
		write                func(parent, child *log)
	}{
		{"one that was cut is resumed", "promptSubAgent child", "", func(_, _ *log) {}},
		{"its parent isn't told that the shutdown ended it", "promptSubAgent child", "", func(parent, child *log) {
			child.end(mirror.ShutDown)
			parent.queue(settled(parent))
			parent.discardQueue()
		}},
		{"one that was held stays so", "", "held (paused) a sub-agent's task", func(_, child *log) {
			child.hold(agentstream.HoldPaused, 0, unattended...)
			child.fail("HELD_PAUSED", 0)
		}},
		{"its parent is told of one that had just ended", "prompt main", "", func(_, child *log) { child.finish() }},
		{"but not twice", "", "", func(parent, child *log) {
			child.finish()
			parent.answer(settled(parent))
		}},
		{"nor if the report is still queued", "send main m2", "", func(parent, child *log) {
			child.finish()
			parent.queue(settled(parent))
		}},
		{"one that its parent interrupted stays so", "", "", func(parent, child *log) {
			child.end(mirror.ShutDown)
			parent.answer(settled(parent))
		}},
		{"its own sub-agent can't be resumed", "prompt main", "failed a sub-agent's task", func(_, child *log) {
			child.delegate("grandchild", true)
			child.finish()
		}},
	} {
		t.Run(tt.name, func(t *testing.T) {
			w, s := newWorld(t)
			tt.write(s, s.delegate("child", true))
			w.restart()
			s.reopen()
			w.wait(5 * time.Second)
			if request := w.last(reconcile.Prompt); request != nil {
				w.expectNote(request.Note, `subagent child ended.*All done`)
			}
			w.expectAsked(tt.asked)
			s.expectListing(tt.listing)
			if n := len(w.noticesOf("failed")); n != len(w.agenda["main"].Failures) {
				t.Errorf("there are %d notices of failures", n)
			}
		})
	}
}

func TestWorkThatWaitedLongForDSHIsReported(t *testing.T) {
	t.Parallel()
	for downtime, want := range map[time.Duration][]string{time.Minute: nil, time.Hour: {`work that is late: .*sheep`, `sheep.*tick`}} {
		w, s := newWorld(t)
		s.remind("tick", time.Second)
		w.open("a-goal", "").createGoal(100)
		w.now = w.now.Add(downtime)
		w.restart()
		var texts []string
		for _, problem := range w.problems {
			texts = append(texts, problem.Text)
		}
		if w.expect("problems", texts, want...); len(w.noticesOf("late")) != len(want) {
			t.Errorf("the notices are %q", w.noticesOf("late"))
		}
	}
}

func TestAnUpgradeRunsNoOldWork(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct {
		name string
		// wasHolding means that the previous release goes on with this by itself, so that it still does after an upgrade from that.
		wasHolding bool
		listing    string
		write      func(s *log)
	}{
		{"the owner's turn", false, "held (earlier) person", func(s *log) { s.begin(s.message(person, "")) }},
		{"a wake-up that was cut", false, "held (earlier) a", func(s *log) { s.begin(s.wakeUp("a")) }},
		{"one that was given up", false, "held (earlier) a", func(s *log) {
			s.begin(s.wakeUp("a"))
			s.fail("NEVER_SEEN", 0)
		}},
		{"one that was given up before the owner wrote again", false, "", func(s *log) {
			s.begin(s.wakeUp("a"))
			s.add(mirror.TurnEnd, mirror.Event{Ending: mirror.Errored, Failure: mirror.Failure{Code: "UNKNOWN"}})
			s.answer(s.message(person, ""))
		}},
		{"a job's notice that DSH kept back", false, "held (earlier) done", func(s *log) {
			s.splice(mirror.Splice{Queue: mirror.NextStep, Inserted: []mirror.Message{s.message(job, "done")}})
		}},
		{"a sub-agent that was cut", false, "", func(s *log) { s.delegate("child", true) }},
		{"a sub-agent whose parent never heard of it", false, "", func(s *log) { s.delegate("child", true).finish() }},
		{"a reminder that was long overdue", false, "held (earlier) a", func(s *log) { s.remind("a", -2*day) }},
		{"a wake-up that the pause of the upgrade held", true, "held (earlier) a", func(s *log) {
			s.begin(s.wakeUp("a"))
			s.fail("HELD_PAUSED", 0)
		}},
		{"a goal", true, "held (earlier) sheep", func(s *log) { s.createGoal(5) }},
	} {
		for _, isFromHolding := range []bool{false, true} {
			t.Run(fmt.Sprint(tt.name, " ", isFromHolding), func(t *testing.T) {
				w, s := newWorld(t)
				var legacy reconcile.Legacy
				if isFromHolding {
					legacy.HeldSince = w.now.Add(-time.Minute)
				}
				tt.write(s)
				for id := range w.logs {
					w.records[id] = reconcile.Record{Legacy: &legacy}
				}
				w.restart()
				w.restart()
				if tt.wasHolding && isFromHolding {
					w.expectAsked("reopen main")
					return
				}
				w.wait(time.Hour)
				w.expectAsked("")
				s.expectListing(tt.listing)
				if tt.listing == "" {
					return
				}
				if w.open("main", ""); len(w.agenda["main"].Reminders) > 0 { // DSH now fires it, so the session is like any other.
					w.restart()
					w.expectAsked("reopen main")
					return
				}
				w.expectNote(s.begin(w.message(person, "")).Note, `only if the user wants it`)
				s.finish()
				s.reopen()
				w.wait(time.Hour)
				w.expectAsked("")
				s.expectListing("")
			})
		}
	}
}

func TestAClockThatWasFastAtTheFirstStartHoldsNoNewWork(t *testing.T) {
	t.Parallel()
	w, s := newWorld(t)
	w.now = w.now.Add(time.Hour)
	s.answer(w.message(person, ""))
	w.records["main"] = reconcile.Record{Legacy: &reconcile.Legacy{HeldSince: w.now}}
	w.restart()
	w.now = w.now.Add(-time.Hour)
	if s.reopen(); s.begin(w.wakeUp("a")).Refused {
		t.Error("a new wake-up was refused")
	}
	s.reopen()
	w.expectAsked("prompt main")
}

func TestAFailureFromBeforeAnUpgradeIsOnlyListed(t *testing.T) {
	t.Parallel()
	w, s := newWorld(t)
	s.begin(w.message(person, ""))
	s.fail("INVALID_REQUEST", 0)
	w.records["main"], w.notices = reconcile.Record{Legacy: &reconcile.Legacy{}}, nil
	w.restart()
	if entry := w.agenda["main"]; len(entry.Failures) != 1 || !entry.Failures[0].Reported || entry.Hold != nil || len(w.notices) > 0 {
		t.Errorf("the agenda has %+v, and the notices are %+v", entry, w.notices)
	}
}

func TestAGapReloadsOnlyItsSession(t *testing.T) {
	t.Parallel()
	w, s := newWorld(t)
	w.open("other", "").answer(w.wakeUp("a"))
	s.fillStreak()
	s.revision++ // A digest is lost.
	s.queue(w.wakeUp("a"))
	if w.expectAsked("reload main"); w.state.IsCurrent(s.position()) {
		t.Error("the mirror counts as current")
	}
	s.load("")
	s.step()
	s.expectListing("held (streak) a")
}

// Whatever a log holds, a mirror that is rebuilt from it agrees with one that followed it, and a person gets through.
func TestAnyLogGivesTheSameStateTwice(t *testing.T) {
	t.Parallel()
	types := []string{
		policy.TurnStart, mirror.TurnEnd, mirror.InboxSpliced, mirror.InboxSpliced, mirror.InboxSpliced, policy.UserMessage, policy.UserMessage, mirror.Output,
		mirror.Answer, mirror.CallFailed, mirror.ToolCalled, mirror.ToolReturned, policy.GoalChange, mirror.ScheduleChange, mirror.Reopened, "",
	}
	senders := []policy.Sender{person, job, mail, other, us, policy.Scheduler, {Kind: policy.KindGoal, Round: 1}}
	for seed := range uint64(200) {
		dice := rand.New(rand.NewPCG(seed, 0))
		w, s := newWorld(t)
		id := func() string { return fmt.Sprint("id", dice.IntN(12)) }
		for range 80 {
			m := mirror.Message{ID: id(), Sender: pick(dice, senders...), Sources: []string{id()}[:dice.IntN(2)], Receipt: dice.IntN(5) == 0}
			s.add(pick(dice, types...), mirror.Event{
				Event: policy.Event{Sender: m.Sender, Operation: pick(dice, "create", "resume", "pause", "block", "delete", "dispatch")}, ID: m.ID,
				Splice:   mirror.Splice{Queue: pick(dice, mirror.NextTurn, mirror.NextStep), Start: dice.IntN(2), Removed: dice.IntN(2), Discarded: dice.IntN(4) == 0, Inserted: []mirror.Message{m}[:dice.IntN(2)]},
				Ending:   pick(dice, mirror.Completed, mirror.Blocked, mirror.Errored, mirror.Stopped, mirror.Yielded, mirror.ShutDown, "new"),
				Failure:  mirror.Failure{Code: pick(dice, "SERVER", "HELD_PAUSED", "INVALID_REQUEST", "")},
				Goal:     mirror.Goal{Phase: pick(dice, "active", "blocked"), MaxRounds: dice.IntN(4)},
				Reminder: mirror.Reminder{ID: m.ID, Due: w.now.Add(time.Hour)},
			})
		}
		followed := w.agenda["main"]
		s.load("")
		if w.pass(); !reflect.DeepEqual(w.agenda["main"], followed) {
			t.Fatalf("seed %d: the agenda had %+v, and after a reload has %+v", seed, followed, w.agenda["main"])
		}
		hello := w.message(person, "")
		if a, wait := w.state.Admit(reconcile.Step{Position: s.position(), Messages: []mirror.Message{hello}}, w.now); a.Refused || wait || slices.Contains(a.Withheld, hello.ID) {
			t.Fatalf("seed %d: a person's message got %+v, and waiting is %t", seed, a, wait)
		}
	}
}

func pick[T any](dice *rand.Rand, from ...T) T { return from[dice.IntN(len(from))] }
