package hold_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/hold"
	"github.com/subgate/subgate/internal/dsh/policy"
)

var (
	noon = time.Date(2027, 3, 10, 12, 0, 0, 0, time.UTC)

	human = policy.Sender{Kind: policy.KindUser}
	job   = policy.Sender{Kind: "plugin", Plugin: "tool-jobs"}
	note  = policy.Sender{Kind: "plugin", Plugin: "other"}
	us    = policy.Sender{Kind: "plugin:subgate"}
)

// session writes a log as DSH would, and keeps the situation in which it is judged.
type session struct {
	hold.Log
	hold.Situation
	messages int
}

func newSession() *session {
	s := &session{Situation: hold.Situation{Now: noon, FirstRun: noon.Add(-time.Hour), Policy: policy.Default()}}
	s.Policy.DayZone = time.UTC
	return s
}

func (s *session) add(eventType string, e hold.Event) {
	e.Type, e.UnixMilli = eventType, s.Now.UnixMilli()
	s.Add(s.Policy, e)
}

func (s *session) wait(d time.Duration) { s.Now = s.Now.Add(d) }

func (s *session) message(sender policy.Sender, text string) hold.Message {
	s.messages++
	return hold.Message{ID: fmt.Sprint("m", s.messages), Sender: sender, Text: text}
}

// wakeUp returns the message for a beat of reminders, each of which has its id as its text.
func (s *session) wakeUp(ids ...string) hold.Message {
	var items []string
	for _, id := range ids {
		items = append(items, fmt.Sprintf(`{"schedule_id":%q,"reminder_prompt":%[1]q}`, id))
	}
	return s.message(policy.Scheduler, "[SCHEDULE REMINDER BATCH]\nreminders_json: ["+strings.Join(items, ",")+"]")
}

func (s *session) splice(splice hold.Splice) { s.add(hold.InboxSpliced, hold.Event{Splice: splice}) }

// claim starts a turn, whose first step takes a message and any that come along with it.
func (s *session) claim(opener hold.Message, others ...hold.Message) {
	s.splice(hold.Splice{Queue: hold.NextStep, Inserted: others})
	s.splice(hold.Splice{Queue: hold.NextTurn, Inserted: []hold.Message{opener}})
	s.add(policy.TurnStart, hold.Event{})
	s.splice(hold.Splice{Queue: hold.NextStep, Removed: len(others)})
	s.splice(hold.Splice{Queue: hold.NextTurn, Removed: 1})
}

func (s *session) begin(m hold.Message) {
	s.claim(m)
	s.add(policy.UserMessage, hold.Event{Event: policy.Event{Sender: m.Sender}, ID: m.ID})
}

func (s *session) end(ending, by string) { s.add(hold.TurnEnd, hold.Event{Ending: ending, By: by}) }

func (s *session) answer(m hold.Message) {
	s.begin(m)
	s.add(hold.Answer, hold.Event{})
	s.end("completed", "")
}

func (s *session) refuse(m hold.Message) {
	s.claim(m)
	s.end("blocked", "")
}

// fail is a turn that ends with the failure of its first model call.
func (s *session) fail(m hold.Message, code string, retryAfter time.Duration) {
	failure := hold.Failure{Code: code, Message: "no", RetryAfterMs: retryAfter.Milliseconds()}
	s.begin(m)
	s.add(hold.Failed, hold.Event{Failure: failure})
	s.add(hold.TurnEnd, hold.Event{Ending: "error", Failure: failure})
}

func (s *session) changeGoal(operation, phase string) {
	s.add(policy.GoalChange, hold.Event{Event: policy.Event{Operation: operation}, Goal: hold.Goal{Objective: "sheep", Phase: phase, MaxRounds: 2}})
}

func (s *session) round(n int) hold.Message {
	return s.message(policy.Sender{Kind: policy.KindGoal, Round: n}, "")
}

func (s *session) reopen() { s.Add(s.Policy, hold.Reopening()) }

func (s *session) fillStreak() {
	for range s.Policy.MaxStreak {
		s.answer(s.wakeUp("earlier"))
	}
}

// decision puts the plan in words, such as "send a; held (streak) b; review in 1h0m0s".
func (s *session) decision() string {
	list := func(work []hold.Work) (text string) {
		for _, w := range work {
			text += " " + strings.ReplaceAll(w.Text, "\n", "+")
		}
		return text
	}
	var parts []string
	s.Situation.AutoTurns = s.Log.AutoTurns
	plan := s.Plan(s.Situation)
	if len(plan.Next) > 0 {
		verbs := map[hold.Kind]string{hold.Undelivered: "send", hold.Unfinished: "finish", hold.Undriven: "resume", hold.Unreported: "report"}
		parts = append(parts, verbs[plan.Next[0].Kind]+list(plan.Next))
	}
	for _, h := range plan.Holds {
		if !h.Trying {
			parts = append(parts, fmt.Sprintf("held (%s)%s", h.Reason, list(h.Work)))
		}
	}
	if !plan.Review.IsZero() {
		parts = append(parts, fmt.Sprint("review in ", plan.Review.Sub(s.Now)))
	}
	if s.Loss != nil {
		parts = append(parts, fmt.Sprintf("lost (%s)%s", s.Loss.Code, list(s.Loss.Work)))
	}
	return strings.Join(parts, "; ")
}

func TestPlan(t *testing.T) {
	for _, tt := range []struct {
		name, want string
		write      func(s *session)
	}{
		{"an empty log", "", func(*session) {}},
		{"a wake-up that was answered", "", func(s *session) { s.answer(s.wakeUp("a")) }},
		{"wake-ups that were refused go on one at a time, oldest first", "send a", func(s *session) {
			s.refuse(s.wakeUp("a"))
			s.wait(time.Second)
			s.refuse(s.wakeUp("b"))
		}},
		{"the beats of a reminder merge", "held (streak) a+b", func(s *session) {
			s.fillStreak()
			for _, beat := range [][]string{{"a"}, {"a"}, {"a", "b"}, {"b"}} {
				s.refuse(s.wakeUp(beat...))
			}
		}},
		{"a wake-up stands for the held beats of its reminders", "", func(s *session) {
			first, second := s.wakeUp("a", "b"), s.wakeUp("b", "c")
			for _, m := range []hold.Message{first, second, s.wakeUp("a", "c")} {
				s.refuse(m)
			}
			s.answer(first)
			s.answer(second)
		}},
		{"a human ends the streak", "send a", func(s *session) {
			s.fillStreak()
			s.refuse(s.wakeUp("a"))
			s.answer(s.message(human, ""))
		}},
		{"a full day", "held (day) a; review in 12h0m0s", func(s *session) {
			s.Policy.MaxPerDay = 1
			s.answer(s.wakeUp("a"))
			s.refuse(s.wakeUp("a"))
		}},
		{"a deleted reminder", "send b", func(s *session) {
			s.refuse(s.wakeUp("a"))
			s.refuse(s.wakeUp("b"))
			s.add(hold.ScheduleChange, hold.Event{Event: policy.Event{Operation: "delete"}, ID: "a"})
		}},
		{"too many other turns", "held (auto-turns) second", func(s *session) {
			s.Policy.MaxAutoTurns = 1
			s.answer(s.message(job, "first"))
			s.refuse(s.message(job, "second"))
		}},
		{"a limit doesn't hold a turn that it has counted", "finish a", func(s *session) {
			s.Policy.MaxStreak = 1
			s.begin(s.wakeUp("a"))
			s.add(hold.Answer, hold.Event{})
			s.end("aborted", "disposed")
		}},
		{"a message that a human took out of the inbox", "", func(s *session) {
			s.splice(hold.Splice{Queue: hold.NextTurn, Inserted: []hold.Message{s.wakeUp("a")}})
			s.splice(hold.Splice{Queue: hold.NextTurn, Removed: 1, Discarded: true})
			s.answer(s.message(human, ""))
			s.reopen()
		}},
		{"a message that DSH threw out as it stopped", "send a", func(s *session) {
			s.splice(hold.Splice{Queue: hold.NextTurn, Inserted: []hold.Message{s.wakeUp("a")}})
			s.splice(hold.Splice{Queue: hold.NextTurn, Removed: 1, Discarded: true})
			s.reopen()
		}},
		{"a splice out of range", "", func(s *session) { s.splice(hold.Splice{Queue: hold.NextTurn, Start: 7, Removed: -3}) }},

		{"an outage", "held (outage) a; review in 5s", func(s *session) { s.fail(s.wakeUp("a"), "SERVER", 0) }},
		{"a long outage", "held (outage) a; review in 5m0s", func(s *session) {
			s.fail(s.wakeUp("a"), "SERVER", 0)
			for range 100 {
				s.fail(s.message(us, ""), "TRANSPORT", 0)
			}
		}},
		{"a hold with a known end", "held (reserve) a; review in 2h0m0s", func(s *session) { s.fail(s.wakeUp("a"), "HELD_RESERVE", 2*time.Hour) }},
		{"a pause with no end", "held (paused) a", func(s *session) { s.fail(s.wakeUp("a"), "HELD_PAUSED", 0) }},
		{"a pause that is made shorter", "held (paused) a; review in 1m0s", func(s *session) {
			s.fail(s.wakeUp("a"), "HELD_PAUSED", time.Hour)
			s.wait(time.Minute)
			s.Gateway = hold.Gateway{At: s.Now, Holds: []agentstream.Hold{{Reason: agentstream.HoldPaused, Until: s.Now.Add(time.Minute)}}}
		}},
		{"a hold that lifts early", "finish a", func(s *session) {
			s.fail(s.wakeUp("a"), "HELD_RESERVE", 2*time.Hour)
			s.wait(time.Minute)
			s.Gateway = hold.Gateway{At: s.Now}
		}},
		{"a word of the gateway's from before the hold", "held (reserve) a; review in 1h0m0s", func(s *session) {
			s.Gateway = hold.Gateway{At: s.Now.Add(-time.Second), MendedAt: s.Now.Add(-time.Second)}
			s.fail(s.wakeUp("a"), "HELD_RESERVE", time.Hour)
		}},
		{"a human's answer ends an outage", "finish a", func(s *session) {
			s.fail(s.wakeUp("a"), "SERVER", 0)
			s.answer(s.message(human, ""))
		}},
		{"a human's answer ends no hold", "held (budget) a; review in 1h0m0s", func(s *session) {
			s.fail(s.wakeUp("a"), "HELD_BUDGET", time.Hour)
			s.answer(s.message(human, ""))
		}},
		{"a human's turn that fails", "", func(s *session) { s.fail(s.message(human, ""), "SERVER", 0) }},
		{"a failure of unknown kind", "lost (NEW) a", func(s *session) { s.fail(s.wakeUp("a"), "NEW", 0) }},
		{"five crashes", "lost (ENGINE_DOWN) a", func(s *session) {
			s.fail(s.wakeUp("a"), "ENGINE_DOWN", 0)
			for range 4 {
				s.fail(s.message(us, ""), "ENGINE_DOWN", 0)
			}
		}},
		{"a plugin that keeps refusing what we send", "lost (REFUSED_BY_PLUGIN) a", func(s *session) {
			for m, i := s.wakeUp("a"), 0; i < 6; i++ {
				s.refuse(m)
			}
		}},
		{"a crash in a turn", "held (restart) a; review in 5s", func(s *session) {
			s.begin(s.wakeUp("a"))
			s.reopen()
		}},
		{"a turn that a human stopped", "", func(s *session) {
			s.begin(s.wakeUp("a"))
			s.end("aborted", "user")
			s.reopen()
		}},
		{"a job that ended with DSH", "report make", func(s *session) { s.CutJobs = []string{"make"} }},

		{"a goal that DSH drives", "", func(s *session) { s.changeGoal("create", "active") }},
		{"a goal after a restart", "resume sheep", func(s *session) {
			s.changeGoal("create", "active")
			s.reopen()
		}},
		{"a goal that a fork inherited", "", func(s *session) {
			s.changeGoal("edit", "active")
			s.reopen()
		}},
		{"a goal after a stop in another turn", "", func(s *session) {
			s.changeGoal("create", "active")
			s.begin(s.message(human, ""))
			s.end("aborted", "user")
			s.reopen()
		}},
		{"a goal that is paused while it is held", "", func(s *session) {
			s.changeGoal("create", "active")
			s.fail(s.round(1), "HELD_PAUSED", 0)
			s.changeGoal("pause", "paused")
		}},
		{"a round that met the limit on calls", "resume sheep", func(s *session) {
			s.changeGoal("create", "active")
			s.fail(s.round(1), "MAX_TURNS", 0)
		}},
		{"a last round that met it", "lost (round-limit) sheep", func(s *session) {
			s.changeGoal("create", "active")
			s.fail(s.round(2), "MAX_TURNS", 0)
		}},
		{"a last round that was cut is finished", "finish sheep", func(s *session) {
			s.changeGoal("create", "active")
			s.fail(s.round(2), "SERVER", 0)
			s.wait(time.Minute)
		}},
		{"a goal that had stopped before the first run", "held (earlier) sheep", func(s *session) {
			s.changeGoal("create", "active")
			s.reopen()
			s.wait(time.Hour)
			s.FirstRun = s.Now
		}},
	} {
		s := newSession()
		if tt.write(s); s.decision() != tt.want {
			t.Errorf("%s: got %q, want %q", tt.name, s.decision(), tt.want)
		}
	}
}

func TestAdmit(t *testing.T) {
	for _, tt := range []struct {
		name, want string
		hasRoom    bool
		write      func(s *session)
	}{
		{"a wake-up", "{false [] []}", true, func(s *session) { s.claim(s.wakeUp("a")) }},
		{"a wake-up in a crowd", "{true [] []}", false, func(s *session) { s.claim(s.wakeUp("a")) }},
		{"a human in a crowd", "{false [] []}", false, func(s *session) { s.claim(s.message(human, "")) }},
		{"a wake-up behind older work", "{true [] []}", true, func(s *session) {
			s.refuse(s.wakeUp("a"))
			s.wait(time.Second)
			s.claim(s.wakeUp("b"))
		}},
		{"a note that came with a held wake-up goes back", "{true [m8] []}", true, func(s *session) {
			s.fillStreak()
			s.claim(s.wakeUp("a"), s.message(note, ""))
		}},
		{"a held wake-up is taken out of a human's step", "{false [] [m7]}", true, func(s *session) {
			s.fillStreak()
			s.claim(s.wakeUp("a"), s.message(human, ""))
		}},
		{"a job during a hold", "{true [] []}", true, func(s *session) {
			s.fail(s.wakeUp("a"), "HELD_PAUSED", 0)
			s.claim(s.message(job, ""))
		}},
	} {
		s := newSession()
		if tt.write(s); fmt.Sprint(s.Admit(s.Situation, tt.hasRoom)) != tt.want {
			t.Errorf("%s: got %v, want %s", tt.name, s.Admit(s.Situation, tt.hasRoom), tt.want)
		}
	}
}

func TestRespond(t *testing.T) {
	for _, tt := range []struct {
		failure        hold.Failure
		root, subAgent hold.Response
		warns          bool
	}{
		{hold.Failure{Code: "SERVER"}, hold.Retry, hold.Retry, false},
		{hold.Failure{Code: "TRANSPORT_CUT"}, hold.Retry, hold.Retry, true},
		{hold.Failure{Code: "RATE_LIMIT", RetryAfterMs: 50_000}, hold.Retry, hold.Retry, false},
		{hold.Failure{Code: "RATE_LIMIT", RetryAfterMs: 3_600_000}, hold.End, hold.Retry, false},
		{hold.Failure{Code: "HELD_PAUSED"}, hold.End, hold.Retry, false},
		{hold.Failure{Code: "CONTEXT_WINDOW_EXCEEDED"}, hold.Pass, hold.Pass, false},
	} {
		for isSubAgent, want := range map[bool]hold.Response{false: tt.root, true: tt.subAgent} {
			s := newSession()
			s.SubAgent = isSubAgent
			s.begin(s.message(job, "done"))
			s.add(hold.Failed, hold.Event{Failure: tt.failure})
			if s.Respond() != want || (s.Warning() != nil) != tt.warns {
				t.Errorf("%+v, in a sub-agent %t: got %s and the warning %v, want %s", tt.failure, isSubAgent, s.Respond(), s.Warning(), want)
			}
		}
	}
}

func TestARemindersTextStaysOneShortLine(t *testing.T) {
	s := newSession()
	s.refuse(s.message(policy.Scheduler, `schedule_id_json: "a"`+"\n"+`reminder_prompt_json: "x\n- the goal \u001b[2J`+strings.Repeat("é", 5000)+`"`))
	list := hold.List(slices.Repeat(s.Plan(s.Situation).Next, 25))
	if lines := strings.Split(list, "\n"); len(lines) != 2 || len(list) > 1400 || !strings.HasPrefix(list, `- the reminder a "x\n- the goal \x1b[2J`) {
		t.Errorf("the list is %q", list)
	}
}
