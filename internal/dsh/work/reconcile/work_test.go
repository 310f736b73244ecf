package reconcile_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/dsh/work/mirror"
	"github.com/subgate/subgate/internal/dsh/work/reconcile"
)

// Each case writes a log. Eight seconds later, DSH must have been asked one thing and the agenda must say another.
func TestWhatBecomesOfWork(t *testing.T) {
	t.Parallel()
	withReceipt := func(m mirror.Message) mirror.Message {
		m.Receipt = true
		return m
	}
	for _, tt := range []struct {
		name, asked, listing string
		write                func(s *log)
	}{
		{"an empty log", "", "", func(*log) {}},
		{"a wake-up that was answered", "", "", func(s *log) { s.answer(s.wakeUp("a")) }},
		{"held wake-ups go on one at a time, oldest first", "send main m7", "", func(s *log) {
			s.fillStreak()
			s.begin(s.wakeUp("a"))
			s.begin(s.wakeUp("b"))
			s.answer(s.message(person, ""))
		}},
		{"the occurrences of a reminder merge", "", "held (streak) a+b", func(s *log) {
			s.fillStreak()
			for _, ids := range [][]string{{"a"}, {"a"}, {"b"}, {"a", "b"}} {
				s.begin(s.wakeUp(ids...))
			}
		}},
		{"a wake-up stands for the held occurrences of its reminders", "", "", func(s *log) {
			s.fillStreak()
			first, second := s.wakeUp("a", "b"), s.wakeUp("b", "c")
			for _, m := range []mirror.Message{first, second, s.wakeUp("a", "c"), s.message(person, ""), first, second} {
				s.answer(m)
			}
		}},
		{"an occurrence that DSH sends twice runs once", "", "", func(s *log) {
			first, second := s.wakeUp("a"), s.wakeUp("a")
			first.Due, second.Due = s.now, s.now
			if s.answer(first); !s.begin(second).Refused {
				s.Error("the repeat was admitted")
			}
		}},
		{"a full day", "", "held (day) a", func(s *log) {
			s.limit(func(p *policy.Policy) { p.MaxPerDay = 1 })
			s.answer(s.wakeUp("a"))
			s.begin(s.wakeUp("a"))
		}},
		{"a full streak with no reminder left", "", "held (streak)", (*log).fillStreak},
		{"a deleted reminder", "", "held (streak) b", func(s *log) {
			s.fillStreak()
			s.begin(s.wakeUp("a"))
			s.begin(s.wakeUp("b"))
			s.add(mirror.ScheduleChange, mirror.Event{Event: policy.Event{Operation: "delete"}, ID: "a"})
		}},
		{"too many other turns", "", "held (auto-turns) second", func(s *log) {
			s.limit(func(p *policy.Policy) { p.MaxAutoTurns = 1 })
			s.answer(s.message(job, "first"))
			s.begin(s.message(job, "second"))
		}},
		{"a limit doesn't hold a turn that it has counted", "prompt main", "", func(s *log) {
			s.limit(func(p *policy.Policy) { p.MaxStreak = 1 })
			s.begin(s.wakeUp("a"))
			s.add(mirror.Answer, mirror.Event{})
			s.end(mirror.ShutDown)
			s.reopen()
		}},
		{"a job's notice that DSH keeps back", "send main m1", "", func(s *log) {
			s.splice(mirror.Splice{Queue: mirror.NextStep, Inserted: []mirror.Message{s.message(job, "done")}})
		}},
		{"a reminder that DSH doesn't fire", "fireReminders main", "", func(s *log) { s.remind("a", 0) }},
		{"a splice out of range", "", "", func(s *log) { s.splice(mirror.Splice{Queue: mirror.NextTurn, Start: 1 << 40, Removed: -3}) }},
		{"a fork's message behind one that it inherited", "send main m1", "", func(s *log) {
			s.splice(mirror.Splice{Queue: mirror.NextTurn, Start: 1, Inserted: []mirror.Message{s.message(person, "")}})
			s.add(policy.TurnStart, mirror.Event{})
			s.splice(mirror.Splice{Queue: mirror.NextTurn, Removed: 1})
			s.enter(s.message(person, ""))
			s.finish()
		}},

		{"a message that a person took out of the inbox", "", "", func(s *log) {
			s.queue(s.wakeUp("a"))
			s.discardQueue()
			s.answer(s.message(person, ""))
			s.reopen()
		}},
		{"one that they took out during a long turn, which a shutdown then cut", "prompt main", "", func(s *log) {
			s.begin(s.wakeUp("a"))
			s.queue(s.message(person, ""))
			s.discardQueue()
			s.wait(time.Minute)
			s.end(mirror.ShutDown)
			s.reopen()
		}},
		{"one that they took out of an idle session, long before a restart", "", "", func(s *log) {
			s.queue(s.message(job, "done"))
			s.discardQueue()
			s.wait(15 * time.Second)
			s.reopen()
		}},
		{"a message that DSH threw out as it shut down", "send main m1", "", func(s *log) {
			s.queue(s.message(person, ""))
			s.discardQueue()
			s.reopen()
		}},
		{"one with a receipt", "", "failed person", func(s *log) {
			s.queue(withReceipt(s.message(person, "")))
			s.discardQueue()
			s.reopen()
		}},
		{"a turn with a receipt that a restart cuts", "", "failed letter", func(s *log) {
			s.begin(withReceipt(s.message(mail, "letter")))
			s.reopen()
		}},
		{"a crash in a turn", "prompt main", "", func(s *log) {
			s.begin(s.wakeUp("a"))
			s.reopen()
		}},
		{"a crash in the owner's turn", "prompt main", "", func(s *log) {
			s.begin(s.message(person, ""))
			s.reopen()
		}},
		{"a turn that a person stopped, and their next message in the queue", "", "", func(s *log) {
			s.begin(s.message(person, ""))
			s.queue(s.message(person, ""))
			s.end(mirror.Stopped)
			s.reopen()
		}},

		{"the owner's turn in an outage", "prompt main", "held (outage) person", func(s *log) {
			s.begin(s.message(person, ""))
			s.fail("SERVER", 0)
		}},
		{"several of the owner's messages that were cut in one turn are finished in one", "", "", func(s *log) {
			for range 3 {
				s.begin(s.message(person, ""))
				s.fail("SERVER", 0)
			}
			s.resume()
			s.finish()
		}},
		{"a message that a Stop left in the inbox is still the owner's", "prompt main", "held (outage) person", func(s *log) {
			s.begin(s.message(person, ""))
			s.queue(s.message(person, ""))
			s.end(mirror.Stopped)
			s.step()
			s.fail("SERVER", 0)
		}},
		{"a final failure", "", "failed a", func(s *log) {
			s.begin(s.wakeUp("a"))
			s.fail("INVALID_REQUEST", 0)
		}},
		{"later work doesn't hide a failure", "", "failed a; failed person", func(s *log) {
			s.begin(s.wakeUp("a"))
			s.fail("SERVER_FINAL", 0)
			s.begin(s.message(person, ""))
			s.end(mirror.MaxTokens)
			s.answer(s.wakeUp("b"))
			s.reopen()
		}},
		{"an error that no model call caused, such as a full disk", "prompt main", "held (error) a", func(s *log) {
			s.begin(s.wakeUp("a"))
			s.add(mirror.TurnEnd, mirror.Event{Ending: mirror.Errored, Failure: mirror.Failure{Code: "UNKNOWN"}})
		}},
		{"one before the first step", "send main m1", "held (error) a", func(s *log) {
			s.queue(s.wakeUp("a"))
			s.claim()
			s.add(mirror.TurnEnd, mirror.Event{Ending: mirror.Errored, Failure: mirror.Failure{Code: "UNKNOWN"}})
		}},
		{"a plugin that refuses what we send", "send main m1", "held (error) a", func(s *log) {
			for m, i := s.wakeUp("a"), 0; i < 2; i++ {
				s.queue(m)
				s.claim()
				s.end(mirror.Blocked)
			}
		}},
		{"a plugin that refuses a person's message", "", "failed person", func(s *log) {
			s.queue(s.message(person, ""))
			s.claim()
			s.end(mirror.Blocked)
		}},
		{"a plugin that drops a message", "send main m1", "held (error) done", func(s *log) {
			s.queue(s.message(job, "done"))
			s.claim()
			s.end(mirror.Completed)
		}},
		{"a plugin that gives our own note a new ID", "", "", func(s *log) {
			s.begin(s.message(person, ""))
			s.fail("SERVER", 0)
			s.timeTo(reconcile.Prompt)
			note := s.message(us, "resumed")
			note.Resumes = s.last(reconcile.Prompt).Note.Resumes
			s.queue(note)
			s.claim()
			s.enter(s.message(us, "resumed"))
			s.finish()
		}},
		{"a plugin that gives a message a new ID", "", "", func(s *log) {
			s.queue(s.message(job, "done"))
			s.claim()
			s.enter(s.message(job, "done"))
			s.finish()
		}},

		{"a hold that raises no alert hides none that does", "", "held (streak) a sheep", func(s *log) {
			s.fillStreak()
			s.hold(agentstream.HoldPace, time.Hour, agentstream.ClassPaced)
			s.createGoal(5)
			s.round()
			s.fail("HELD_PACE", time.Hour)
			s.begin(s.wakeUp("a"))
		}},
		{"a goal after a restart", "resumeGoal main", "", func(s *log) {
			s.createGoal(2)
			s.reopen()
		}},
		{"a goal that DSH has silently stopped driving", "resumeGoal main", "", func(s *log) { s.createGoal(2) }},
		{"a goal that a fork inherited", "", "", func(s *log) {
			s.goal.MaxRounds = 2
			s.changeGoal("edit", "active")
			s.reopen()
		}},
		{"a goal after a stop in another turn", "", "", func(s *log) {
			s.createGoal(2)
			s.begin(s.message(person, ""))
			s.end(mirror.Stopped)
			s.reopen()
		}},
		{"a goal that is paused while its round waits", "yield main", "", func(s *log) {
			s.createGoal(2)
			s.round()
			s.fail("SERVER", 0)
			s.changeGoal("pause", "paused")
		}},
		{"a goal that DSH blocked because a plugin refused its round", "resumeGoal main", "held (error) sheep", func(s *log) {
			s.createGoal(2)
			s.goal.Blocked = "prompt-rejected"
			s.changeGoal("block", "blocked")
		}},
		{"a round that met the limit on calls", "resumeGoal main", "", func(s *log) {
			s.createGoal(2)
			s.round()
			s.fail("MAX_TURNS", 0)
		}},
		{"a last round that met it", "", "failed sheep", func(s *log) {
			s.createGoal(1)
			s.round()
			s.fail("MAX_TURNS", 0)
		}},
		{"a last round that was cut is finished", "prompt main", "", func(s *log) {
			s.createGoal(1)
			s.round()
			s.reopen()
		}},
		{"a goal that its own round completes", "", "", func(s *log) {
			s.createGoal(1)
			s.round()
			s.changeGoal("complete", "complete")
			s.finish()
		}},
		{"an archived session's work is cancelled, also once it is restored", "", "", func(s *log) {
			s.fillStreak()
			s.begin(s.wakeUp("a"))
			s.createGoal(5)
			s.state.SetArchived([]string{"main"})
			s.pass()
			s.limit(func(p *policy.Policy) { p.MaxStreak = 100 })
			s.reopen()
		}},
	} {
		t.Run(tt.name, func(t *testing.T) {
			_, s := newWorld(t)
			tt.write(s)
			s.wait(8 * time.Second)
			s.expectAsked(tt.asked)
			s.expectListing(tt.listing)
		})
	}
}

func TestAdmit(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct {
		name, want string
		write      func(s *log) reconcile.Admission
	}{
		{"a wake-up", "false [] []", func(s *log) reconcile.Admission { return s.begin(s.wakeUp("a")) }},
		{"a wake-up behind older work", "true [] []", func(s *log) reconcile.Admission {
			s.begin(s.wakeUp("a"))
			s.reopen()
			return s.begin(s.wakeUp("b"))
		}},
		{"a note that came with a held wake-up goes back", "true [m8] []", func(s *log) reconcile.Admission {
			s.fillStreak()
			return s.begin(s.wakeUp("a"), s.message(other, ""))
		}},
		{"a held wake-up is taken out of a person's step", "false [] [m7]", func(s *log) reconcile.Admission {
			s.fillStreak()
			return s.begin(s.wakeUp("a"), s.message(person, ""))
		}},
		{"a job during a pause", "true [] []", func(s *log) reconcile.Admission {
			s.hold(agentstream.HoldPaused, 0, unattended...)
			s.begin(s.wakeUp("a"))
			s.fail("HELD_PAUSED", 0)
			return s.begin(s.message(job, ""))
		}},
		{"a wake-up while the pace holds a goal", "false [] []", func(s *log) reconcile.Admission {
			s.hold(agentstream.HoldPace, time.Hour, agentstream.ClassPaced)
			s.createGoal(5)
			s.round()
			s.fail("HELD_PACE", time.Hour)
			s.wait(time.Second)
			return s.begin(s.wakeUp("a"))
		}},
		{"a person's message in a session that the mirror has never seen", "false [] []", func(s *log) reconcile.Admission {
			a, _ := s.state.Admit(reconcile.Step{Position: reconcile.Position{Session: "unknown"}, Messages: []mirror.Message{s.message(person, "")}}, s.now)
			return a
		}},
	} {
		_, s := newWorld(t)
		if a := tt.write(s); fmt.Sprint(a.Refused, a.Restored, a.Withheld) != tt.want {
			t.Errorf("%s: got %+v, want %s", tt.name, a, tt.want)
		}
	}
}

func TestALimitHoldsWorkUntilItLifts(t *testing.T) {
	t.Parallel()
	for wait, limit := range map[time.Duration]func(*policy.Policy){
		time.Hour:     func(p *policy.Policy) { p.MaxPerHour = 1 },
		2 * time.Hour: func(p *policy.Policy) { p.MaxPerDay = 1 },
	} {
		w, s := newWorld(t)
		w.now = w.now.Add(10 * time.Hour)
		w.limit(limit)
		s.answer(w.wakeUp("a"))
		s.begin(w.wakeUp("a"))
		w.expectTime("it was sent", w.timeTo(reconcile.Send), wait)
	}
}

func TestAWakeUpWithNoAnswerCountsAgainstNoLimit(t *testing.T) {
	t.Parallel()
	w, s := newWorld(t)
	w.limit(func(p *policy.Policy) { p.MaxStreak = 1 })
	s.begin(w.wakeUp("a"))
	s.fail("RATE_LIMIT", time.Hour)
	if s.resume().Refused || w.agenda["main"].Counts[0].Used != 0 {
		t.Errorf("it was counted: %+v", w.agenda["main"])
	}
}

func TestAutoTurnsCountASessionAndItsSubAgentsAcrossRestarts(t *testing.T) {
	t.Parallel()
	w, s := newWorld(t)
	w.limit(func(p *policy.Policy) { p.MaxAutoTurns = 3 })
	s.delegate("first", true).finish()
	s.answer(w.message(mail, "Hello."))
	delete(w.logs, "first")
	s.reopen()
	s.createGoal(100)
	s.round()
	s.finish()
	if s.round() {
		t.Error("a fourth turn was admitted")
	}
	s.expectListing("held (auto-turns) sheep")
	if s.begin(w.wakeUp("no auto turn")).Refused {
		t.Error("a wake-up was refused")
	}
	second := s.delegate("second", true)
	s.finish()
	w.expectTime("the sub-agent went on", second.timeToRetry(), -1)
	s.answer(w.message(person, ""))
	w.expectTime("after a word, it went on", second.timeToRetry(), 0)
}

func TestACrowdStartsAFewAtATimeOldestFirst(t *testing.T) {
	t.Parallel()
	w, s := newWorld(t)
	var crowd []*log
	for i := range 10 {
		crowd = append(crowd, w.open(fmt.Sprint("due-", 9-i), ""))
		if isRefused := crowd[i].begin(w.wakeUp("tick")).Refused; isRefused != (i >= 4) {
			t.Errorf("wake-up %d: refused is %t", i, isRefused)
		}
	}
	if s.begin(w.message(person, "")).Refused {
		t.Error("a person had to wait")
	}
	crowd[0].finish()
	w.expectAsked("send due-5 m5")
	crowd[4].begin(mirror.Message{ID: "m5", Sender: policy.Scheduler})
	w.wait(59 * time.Second)
	w.expectAsked("")
	crowd[9].expectListing("held (stuck) tick")
	w.wait(2 * time.Second) // The long turns lose their slots.
	w.expectAsked("send due-4 m6; send due-3 m7; send due-2 m8; send due-1 m9")
}

func TestADeclinedRequest(t *testing.T) {
	t.Parallel()
	w, s := newWorld(t)
	s.begin(w.wakeUp("a"))
	s.end(mirror.Completed)
	for i := range 3 {
		w.open(fmt.Sprint("busy-", i), "").begin(w.wakeUp("a"))
	}
	s.queue(w.message(job, "done"))
	w.now = w.now.Add(2 * time.Second)
	request := w.state.Reconcile(w.now).Requests[0]

	t.Log("It delays nothing if the session has moved since.")
	s.add(mirror.Titled, mirror.Event{Text: "Plants"})
	w.state.Finish(request, false, nil)
	w.now = w.now.Add(2 * time.Second)
	request = w.state.Reconcile(w.now).Requests[0]

	t.Log("A turn that DSH has started by itself keeps the slot.")
	s.step()
	if w.state.Finish(request, false, nil); !w.open("fifth", "").begin(w.wakeUp("a")).Refused {
		t.Error("five turns run at once")
	}
}

func TestManyFailuresGetOneNoticeEach(t *testing.T) {
	t.Parallel()
	w, s := newWorld(t)
	for range 110 {
		s.begin(w.wakeUp("a"))
		s.fail("UNKNOWN_MODEL", 0)
	}
	if s.reopen(); len(w.noticesOf("failed")) != 110 || len(w.agenda["main"].Failures) != 100 {
		t.Errorf("there are %d notices, and %d failures are listed", len(w.noticesOf("failed")), len(w.agenda["main"].Failures))
	}
}

func TestAGoalThatDoesNothingBacksOff(t *testing.T) {
	t.Parallel()
	for name, fingerprint := range map[string]string{"no tool": "", "the same calls": "same"} {
		w, s := newWorld(t)
		round := func(fingerprint string) (wait time.Duration) {
			if !s.round() {
				wait = w.timeTo(reconcile.ResumeGoal)
				s.changeGoal("resume", "active")
				s.round()
			}
			if fingerprint != "" {
				s.callTool(fingerprint)
			}
			s.finish()
			return wait.Round(time.Second)
		}
		s.createGoal(100)
		round("same")
		var waits []string
		for range 11 {
			waits = append(waits, round(fingerprint).String())
		}
		if got := strings.Join(waits, " "); got != "0s 0s 0s 1m0s 2m0s 4m0s 8m0s 16m0s 32m0s 1h0m0s 1h0m0s" {
			t.Errorf("%s: the rounds waited %s", name, got)
		}
		s.round()
		if entry := w.agenda["main"]; entry.Hold != nil || entry.Goal.BackOffSeconds != 3600 || !w.sleeps["main"].Until.Equal(entry.Goal.Due) {
			t.Errorf("%s: the agenda has %+v and %+v, and the sleep is %+v", name, entry.Hold, entry.Goal, w.sleeps["main"])
		}
		s.answer(w.message(job, "news"))
		w.expectTime("after news, the goal was resumed", w.timeTo(reconcile.ResumeGoal), 0)
		s.changeGoal("resume", "active")
		for i := range 6 {
			w.expectTime("a round that does something new began", round(fmt.Sprint(i)), 0)
		}
	}
}

func TestWorkThatKeepsRestartingDSHFails(t *testing.T) {
	t.Parallel()
	for ending, gap := range map[mirror.Ending]time.Duration{mirror.ShutDown: time.Minute, mirror.Crashed: time.Minute, "": 7 * time.Hour} {
		w, s := newWorld(t)
		s.begin(w.wakeUp("a"))
		for i := range 5 {
			if i > 0 {
				s.resume()
			}
			w.wait(gap)
			if s.callTool("restart"); ending != "" {
				s.end(ending)
			}
			s.reopen()
		}
		if gap > time.Hour { // That was not five times in one day.
			w.expectAsked("prompt main")
			continue
		}
		s.reopen()
		s.expectListing("failed a")
		w.expect("notices", w.noticesOf("failed"), `won't be tried again: DSH stopped 5 times.*"a".*ask the agent`)
	}
}

func TestRestartsDuringAWaitFailNothing(t *testing.T) {
	t.Parallel()
	w, s := newWorld(t)
	s.begin(w.wakeUp("a"))
	for range 7 {
		s.fail("SERVER", 0)
		s.reopen()
		s.resume()
	}
	s.expectListing("held (outage) a")
}

func TestARemindersTextStaysOneShortLine(t *testing.T) {
	t.Parallel()
	w, s := newWorld(t)
	s.fillStreak()
	for i := range 25 {
		m := w.wakeUp(fmt.Sprint(i))
		m.Text = "x\n- the goal \x1b[2J" + strings.Repeat("é", 5000)
		s.begin(m)
	}
	names := w.agenda["main"].Hold.Work
	if len(names) != 21 || len(names[0]) > 1400 || !strings.HasPrefix(names[0], `the reminder 0 "x\n- the goal \x1b[2J`) || names[20] != "and 5 more" {
		t.Errorf("the work is listed as %.100q", names)
	}
}
