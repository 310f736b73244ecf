package reconcile_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/dsh/work/mirror"
	"github.com/subgate/subgate/internal/dsh/work/reconcile"
)

func TestEachCauseHoldsWorkUntilItEnds(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct {
		code, reason, advice string
		// lasts is set if the end is known, and staysOpen says whether a wake-up's turn waits for the end.
		lasts     time.Duration
		staysOpen bool
	}{
		{"HELD_RESERVE", "reserve", "", 5 * time.Hour, false},
		{"HELD_BUDGET", "budget", "", 5 * time.Hour, false},
		{"HELD_EXTRA_USAGE", "extra_usage", "", 0, true},
		{"HELD_PAUSED", "paused", "", 0, false},
		{"RATE_LIMIT", "rate-limit", "", 5 * time.Hour, false},
		{"TRANSPORT", "outage", "subgate status", 0, true},
		{"AUTH", "credential", "subgate token set", 0, true},
	} {
		t.Run(tt.code, func(t *testing.T) {
			w, s := newWorld(t)
			healthy := w.status
			if strings.HasPrefix(tt.code, "HELD_") {
				w.hold(agentstream.HoldReason(tt.reason), tt.lasts, unattended...)
			}
			w.isGatewayDown, w.status.Windows = tt.code == "TRANSPORT", []agentstream.PlanWindow{{Full: tt.code == "RATE_LIMIT"}}
			if tt.code == "AUTH" {
				w.status.Credential.State = agentstream.CredentialRejected
			}
			helper := w.open("helper", "")
			child := helper.delegate("child", true)
			child.fail(tt.code, tt.lasts)
			s.begin(w.wakeUp("water"))
			s.fail(tt.code, tt.lasts)
			since := w.agenda["main"].Hold.Since

			s.expectListing("held (" + tt.reason + ") water")
			helper.expectListing("held (" + tt.reason + ") a sub-agent's task")
			w.expect("notices", w.noticesOf("held"), `helper: .*sub-agent`, `main: .*water.*`+tt.advice)
			w.expectNote(w.last(reconcile.AddNote).Note, `work is held`)
			if s.isWaiting() != tt.staysOpen || !child.isWaiting() || !w.agenda["helper"].Waiting {
				t.Errorf("the turn waits: %t; the sub-agent waits: %t", s.isWaiting(), child.isWaiting())
			}

			tries := 0
			for end := w.now.Add(time.Hour); w.waitUntil(end.Sub(w.now), func() bool { return !child.isWaiting() }) >= 0; tries++ {
				child.fail(tt.code, tt.lasts)
				if tt.staysOpen && s.timeToRetry() >= 0 {
					s.fail(tt.code, tt.lasts)
				}
			}
			if tries > 19 || !tt.staysOpen && tries > 0 || !w.agenda["main"].Hold.Since.Equal(since) || len(w.noticesOf("held")) != 2 {
				t.Errorf("an hour's hold cost %d tries, with the notices %q and the hold %+v", tries, w.noticesOf("held"), w.agenda["main"].Hold)
			}

			w.status, w.isGatewayDown = healthy, false
			goesOn := func() bool {
				return !child.isWaiting() && !s.isWaiting() && (tt.staysOpen || w.last(reconcile.Prompt) != nil)
			}
			if w.waitUntil(2*time.Second, goesOn) < 0 {
				t.Fatal("the work has not gone on two seconds after the cause ended")
			}
			if !tt.staysOpen {
				s.resume()
			}
			s.expectListing("held (" + tt.reason + ") water")
			s.add(mirror.Output, mirror.Event{}) // The step may take hours, so its first output ends the hold.
			s.expectListing("")
			w.expect("notices", w.noticesOf("resumed"), `main: .*`+tt.reason+`.*has resumed`)

			s.finish()
			var outcomes []string
			for _, event := range w.journal {
				if event.Session == "main" {
					outcomes = append(outcomes, string(event.Outcome)+" "+event.Cause+" "+event.Reason)
				}
			}
			slices.Sort(outcomes)
			w.expect("the journal", outcomes, "done wake-up $", "held wake-up "+tt.reason, "resumed wake-up "+tt.reason)
		})
	}
}

func TestATransientFailureIsRetriedForEver(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct {
		code      string
		hasOutput bool
		// want has the first five waits, and the thirteenth.
		want string
	}{
		{"SERVER", false, "5s 5s 10s 20s 40s 5m0s"},
		{"SERVER", true, "5s 5s 10s 20s 40s 1h0m0s"},
		{"ENGINE_DOWN_CUT", true, "5s 5s 10s 20s 40s 1h0m0s"},
		{"NEVER_SEEN", false, "5s 5s 10s 20s 40s 1h0m0s"},
		{"SERVER_KEPT", true, "5s 5s 5s 5s 5s 5s"}, // Each try gets further.
	} {
		w, s := newWorld(t)
		s.begin(w.wakeUp("a"))
		var waits []string
		warnings := 0
		for range 13 {
			if tt.hasOutput {
				s.add(mirror.Output, mirror.Event{})
			}
			s.fail(tt.code, 0)
			waits = append(waits, s.timeToRetry().Round(time.Second).String())
			if note := w.state.Retry("main", w.now).Note; note != nil && strings.Contains(note.Text, "cut short") {
				warnings++
			}
		}
		if got := strings.Join(append(waits[:5], waits[12]), " "); got != tt.want || (warnings == 1) != tt.hasOutput || len(w.agenda["main"].Failures) > 0 {
			t.Errorf("%+v: the waits were %s, with %d warnings, and the agenda has %q", tt, got, warnings, s.listing())
		}
	}
}

func TestWhenAHeldTurnIsResumed(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct {
		name  string
		want  time.Duration
		write func(s *log)
	}{
		{"a hold with a known end", 2 * time.Hour, func(s *log) {
			s.hold(agentstream.HoldReserve, 2*time.Hour, unattended...)
			s.fail("HELD_RESERVE", 2*time.Hour)
		}},
		{"a pause with no end", -1, func(s *log) {
			s.hold(agentstream.HoldPaused, 0, unattended...)
			s.fail("HELD_PAUSED", 0)
		}},
		{"a pause that is made shorter", 2 * time.Minute, func(s *log) {
			s.hold(agentstream.HoldPaused, time.Hour, unattended...)
			s.fail("HELD_PAUSED", time.Hour)
			s.status.Holds[0].Until = s.now.Add(2 * time.Minute)
		}},
		{"a hold that remains only for other work", 5 * time.Second, func(s *log) {
			s.hold(agentstream.HoldReserve, 2*time.Hour, agentstream.ClassPaced)
			s.fail("HELD_RESERVE", 2*time.Hour)
		}},
		{"a person's answer ends no hold", time.Hour, func(s *log) {
			s.hold(agentstream.HoldBudget, time.Hour, unattended...)
			s.fail("HELD_BUDGET", time.Hour)
			s.answer(s.message(person, ""))
		}},
		{"a person's answer ends a rate limit", time.Second, func(s *log) {
			s.fail("RATE_LIMIT", time.Hour)
			s.answer(s.message(person, ""))
		}},
		{"a rate limit may have ended during a restart", 0, func(s *log) {
			s.fail("RATE_LIMIT", time.Hour)
			s.wait(time.Minute)
			s.reopen()
		}},
		{"a clock that is set back", 0, func(s *log) {
			s.fail("RATE_LIMIT", time.Hour)
			s.now = s.now.Add(-day)
			s.pass()
		}},
	} {
		w, s := newWorld(t)
		s.begin(w.wakeUp("a"))
		tt.write(s)
		w.expectTime(tt.name+": it was resumed", w.timeTo(reconcile.Prompt), tt.want)
	}
}

func TestPresence(t *testing.T) {
	t.Parallel()
	w, s := newWorld(t)
	s.begin(w.message(person, ""))
	child := s.delegate("child", true)
	w.wait(9 * time.Minute)
	s.expectDemand("", "human")
	s.expectDemand("title", "title")
	child.expectDemand("", "sub-agent")
	w.wait(time.Minute)
	s.expectDemand("", "human unattended")
	child.expectDemand("", "sub-agent unattended")
	if w.agenda["main"].Turn.Attended {
		t.Error("the agenda has the turn as attended")
	}

	t.Log("A plugin's answer to a question shows no presence, and a person's does.")
	for _, reply := range []string{mirror.Withdrawn, mirror.Replied} {
		child.add(mirror.Asked, mirror.Event{ID: "q", Text: "approval of bash"})
		if question := w.agenda["main"].Question; question == nil || question.About != "approval of bash" {
			t.Errorf("the agenda has the question %+v", question)
		}
		child.add(reply, mirror.Event{ID: "q"})
		s.expectDemand("", map[string]string{mirror.Withdrawn: "human unattended", mirror.Replied: "human"}[reply])
	}
	s.finish()
	child.expectDemand("", "sub-agent")
	s.expectDemand("summary", "summary")

	t.Log("An agent's own work is unattended even while the owner is there.")
	for want, m := range map[string]mirror.Message{
		"wake-up unattended scheduled": w.wakeUp("a"),
		"job unattended":               w.message(job, "done"),
		"sub-agent unattended":         w.message(mail, "hello"),
		"goal unattended":              w.message(policy.Sender{Kind: policy.KindGoal, Round: 1}, ""),
	} {
		s.begin(m)
		s.expectDemand("", want)
		s.delegate(m.ID, true).expectDemand("", "sub-agent unattended")
		s.finish()
	}
	(&log{world: w, id: "unknown"}).expectDemand("", "job unattended")

	guest := w.open("guest", "")
	guest.begin(w.message(person, ""))
	w.wait(time.Hour)
	guest.expectDemand("", "human")
}

func TestAHeadlessRunIsAttendedOnlyAtATerminal(t *testing.T) {
	t.Parallel()
	for hasTerminal, want := range map[bool]string{true: "human", false: "human unattended scheduled"} {
		w, s := newWorld(t)
		if s.headless = (&reconcile.Headless{}); hasTerminal {
			s.headless.TypedAt = w.now
		}
		s.load("")
		s.begin(w.message(person, ""))
		s.expectDemand("", want)
		if s.fail("HELD_PAUSED", 0); s.isWaiting() != hasTerminal {
			t.Errorf("with a terminal %t, waiting is %t", hasTerminal, s.isWaiting())
		}
		s.headless = nil
		w.restart()
		w.expectAsked("") // The next DSH doesn't resume it.
	}
}

func TestAMessageContinuesTheOwnersHeldTurn(t *testing.T) {
	t.Parallel()
	for _, hasReceipt := range []bool{false, true} {
		w, s := newWorld(t)
		first := w.message(person, "")
		first.Receipt = hasReceipt
		s.begin(first)
		w.wait(time.Minute)
		w.hold(agentstream.HoldPaused, 0, append(unattended, agentstream.ClassAttended)...)
		s.fail("HELD_PAUSED", 0)
		w.expectNote(w.last(reconcile.AddNote).Note, `held.*a new message continues it`)
		if w.wait(time.Hour); !s.isWaiting() {
			t.Fatal("the turn didn't wait open")
		}
		s.queue(w.message(person, ""))
		w.expectAsked("yield main")
		s.end(mirror.Yielded)
		w.expectNote(s.step().Note, `last turn was cut short`)
		s.finish()
		w.status.Holds = nil
		w.wait(time.Hour)
		w.expectAsked("")
		s.expectListing("")
	}
}

func TestAHeldTurnYieldsToAReminderUnlessItHasAReceipt(t *testing.T) {
	t.Parallel()
	for hasReceipt, want := range map[bool]string{false: "yield main", true: ""} {
		w, s := newWorld(t)
		m := w.message(person, "")
		m.Receipt = hasReceipt
		s.begin(m)
		s.remind("backup", 4*time.Hour)
		w.wait(3 * time.Hour)
		w.hold(agentstream.HoldPace, 6*time.Hour, agentstream.ClassPaced)
		s.fail("HELD_PACE", 6*time.Hour)
		w.wait(time.Hour + 3*time.Second)
		w.expectAsked(want)
	}
}

func TestMailWithAReceiptWaitsOpen(t *testing.T) {
	t.Parallel()
	w, s := newWorld(t)
	w.hold(agentstream.HoldPaused, 0, append(unattended, agentstream.ClassAttended)...)
	letter := w.message(mail, "letter")
	letter.Receipt = true
	s.begin(letter)
	s.fail("HELD_PAUSED", 0)
	w.expectTime("it went on", s.timeToRetry(), -1)

	t.Log("With the owner in line behind it, it is tried as attended work, and yields only if that fails.")
	s.queue(w.message(person, ""))
	w.expectTime("it went on", s.timeToRetry(), 0)
	s.expectDemand("", "sub-agent")
	s.fail("SERVER", 0)
	s.expectListing("failed letter")

	t.Log("A limit makes it wait before its first step.")
	s.step()
	s.finish()
	w.limit(func(p *policy.Policy) { p.MaxAutoTurns = 0 })
	letter.ID = "second"
	if s.begin(letter).Refused || !s.isWaiting() {
		t.Error("it doesn't wait")
	}
	w.limit(func(p *policy.Policy) { p.MaxAutoTurns = 1 })
	w.expectTime("it went on", s.timeToRetry(), 0)
}

func TestAHeldSubAgentAndTheOwnersMessage(t *testing.T) {
	t.Parallel()
	for opener, want := range map[policy.Sender]string{person: "", policy.Scheduler: "yield main"} {
		w, s := newWorld(t)
		s.begin(w.message(opener, ""))
		child := s.delegate("child", false)
		w.wait(time.Hour)
		w.hold(agentstream.HoldReserve, time.Hour, unattended...)
		child.fail("HELD_RESERVE", time.Hour)
		w.wait(time.Minute)
		if entry := w.agenda["main"]; !entry.Waiting || entry.Hold.HalfDone != (opener == policy.Scheduler) || w.last(reconcile.AddNote).Session != "child" {
			t.Errorf("the agenda has %+v and %+v", entry, entry.Hold)
		}
		// The owner's own sub-agent goes on. A wake-up's stands in the owner's way.
		s.queue(w.message(person, ""))
		if w.expectAsked(want); child.isWaiting() != (want != "") {
			t.Errorf("after %s, waiting is %t", opener.Name(), child.isWaiting())
		}
		if opener == person { // Once they have left again, their queued message ends nothing.
			w.wait(11 * time.Minute)
			child.fail("HELD_RESERVE", time.Hour)
			w.expectAsked("")
		}
	}
}

func TestAPersonsTurnExpiresAfterADay(t *testing.T) {
	t.Parallel()
	for id, want := range map[string]string{"owner": "held (expired) person", "guest": "failed person"} {
		w, _ := newWorld(t)
		s := w.open(id, "")
		w.hold(agentstream.HoldBudget, 3*day, agentstream.ClassGuest, agentstream.ClassAttended, agentstream.ClassRecent, agentstream.ClassPaced)
		s.begin(w.message(person, ""))
		s.fail("HELD_BUDGET", 3*day)
		if note := w.last(reconcile.AddNote).Note; strings.Contains(strings.ToLower(note.Summary+note.Text), "budget") != (id == "owner") {
			t.Errorf("the %s got the note %+v", id, note)
		}
		w.now = w.now.Add(day - time.Minute)
		w.pass()
		if took := w.timeTo(reconcile.Yield); took < 59*time.Second || took > 2*time.Minute {
			t.Errorf("the turn yielded after %s", took)
		}
		s.end(mirror.Yielded)
		w.status.Holds = nil
		s.reopen()
		w.wait(time.Hour)
		w.expectAsked("")
		s.expectListing(want)
		if event := w.journal[id+" m1 failed "]; id == "guest" && (!event.Guest || w.now.Sub(event.At) > 2*time.Hour) {
			t.Errorf("the journal has %+v", event)
		}
		if s.answer(w.message(person, "")); w.agenda[id].Hold != nil {
			t.Errorf("after a word, the agenda has %+v", w.agenda[id].Hold)
		}
	}
}

func TestAGuestGetsNoNoteAboutTheAgentsOwnWork(t *testing.T) {
	t.Parallel()
	w, _ := newWorld(t)
	guest := w.open("guest", "")
	guest.begin(w.wakeUp("tick"))
	guest.fail("RATE_LIMIT", time.Hour)
	if w.last(reconcile.AddNote) != nil || guest.begin(w.message(person, "")).Note != nil {
		t.Error("the guest's session got a note")
	}
	w.expect("notices", w.noticesOf("held"), "guest")
}

func TestTheOwnersTurnIsToldOfAHoldThatHasHadNoNote(t *testing.T) {
	t.Parallel()
	w, s := newWorld(t)
	s.fillStreak()
	s.begin(w.wakeUp("tick"))
	if w.wait(time.Hour); len(w.requests) > 25 {
		t.Errorf("a note that DSH doesn't take was offered %d times in an hour", len(w.requests))
	}
	w.expectNote(s.begin(w.message(person, "")).Note, `streak is full.*tick`)
}

func TestWhatAWakeUpIsTold(t *testing.T) {
	t.Parallel()
	w, s := newWorld(t)
	for _, tt := range []struct {
		late        time.Duration
		isPlanShort bool
		want        string
	}{{4 * time.Minute, false, ""}, {6 * time.Minute, false, `^This reminder .* The time is now 2027-03-10`}, {0, true, `^The owner's plan is running short[^\n]*$`}} {
		w.status.Short = tt.isPlanShort
		w.state.SetStatus(false, w.status, nil, w.now)
		m := w.wakeUp("a")
		m.Due = w.now.Add(-tt.late)
		if note := s.begin(m).Note; tt.want != "" {
			w.expectNote(note, tt.want)
		} else if note != nil {
			t.Errorf("a wake-up on time got the note %+v", note)
		}
		s.finish()
	}
}

func TestAWakeUpThatWasHeldIsToldTheTime(t *testing.T) {
	t.Parallel()
	w, s := newWorld(t)
	s.begin(w.wakeUp("a"))
	s.fail("RATE_LIMIT", time.Hour)
	w.expectNote(s.resume().Note, `The time is now 2027-03-10.13:00`)
	var told []string
	for range 30 {
		s.fail("SERVER", 0)
		s.timeToRetry()
		if note := w.state.Retry("main", w.now).Note; note != nil {
			told = append(told, note.Text)
		}
	}
	w.expect("the notes in two hours of retries", told, `13:2`, `13:5`, `14:3`)
}

func TestAWakeUpCountsBeforeItsFirstCallIsJudged(t *testing.T) {
	t.Parallel()
	w, s := newWorld(t)
	s.begin(w.wakeUp("a"))
	rewrite := w.state.Rewrite("main", "schedule_create", []byte(`{"prompt":"a","after_seconds":1}`), w.now)
	s.add(mirror.Answer, mirror.Event{})
	if refusal := w.state.Check("main", "schedule_create", rewrite.Args, w.now); refusal != "" || !strings.Contains(string(rewrite.Args), "3600") {
		t.Errorf("the call became %s, and was refused with %q", rewrite.Args, refusal)
	}
}

func TestASubAgentsFailureIsListedWithItsRoot(t *testing.T) {
	t.Parallel()
	w, s := newWorld(t)
	s.delegate("child", true).fail("INVALID_REQUEST", 0)
	w.state.Close("child", w.now)
	w.pass()
	s.expectListing("failed a sub-agent's task")
	if hold := w.agenda["main"].Hold; hold.Reason != agenda.Failed {
		t.Errorf("the hold is %+v", hold)
	}
	w.now = w.now.Add(8 * day)
	w.pass()
	s.expectListing("")
}

func TestASubAgentThatDSHLeavesIdleIsResumed(t *testing.T) {
	t.Parallel()
	w, s := newWorld(t)
	child := s.delegate("child", true)
	child.queue(w.message(policy.Sender{Kind: policy.KindCoordinator}, "And then this."))
	child.add(mirror.TurnEnd, mirror.Event{Ending: mirror.Errored, Failure: mirror.Failure{Code: "UNKNOWN", Message: "ENOSPC"}})
	w.wait(10 * time.Second)
	w.expectAsked("")
	w.wait(6 * time.Second)
	w.expectAsked("prompt child")
}

func TestRemindersInTheirOwnStore(t *testing.T) {
	t.Parallel()
	w, s := newWorld(t)
	tick := reconcile.StoredReminder{Reminder: mirror.Reminder{ID: "tick", Due: w.now.Add(day)}, Status: "active"}
	w.state.SetReminders([]reconcile.StoredReminder{tick})
	if s.begin(w.wakeUp("tick")).Refused || len(w.agenda[reconcile.SessionlessID].Reminders) != 1 {
		t.Errorf("a reminder that opens a new session is refused, or not listed: %+v", w.agenda)
	}
	s.fail("SERVER", 0)
	w.state.SetReminders(nil) // A person deletes it in the page.
	w.pass()
	w.expectAsked("yield main")
	s.end(mirror.Yielded)
	w.wait(time.Hour)
	w.expectAsked("")
	if s.expectListing(""); w.agenda[reconcile.SessionlessID].HasWork() {
		t.Error("the agenda keeps a reminder that was deleted")
	}
}

func TestSleepAndCompaction(t *testing.T) {
	t.Parallel()
	for name, tt := range map[string]struct {
		isOn        bool
		tokens      int
		sender      policy.Sender
		sleep, want time.Duration // want is -1 for never
	}{
		"after unattended work":   {true, 150_000, job, 2 * time.Hour, 0},
		"after a person's turn":   {true, 150_000, person, 2 * time.Hour, 48 * time.Minute},
		"within the cache's life": {true, 150_000, job, 59 * time.Minute, -1},
		"a short session":         {true, 10_000, job, 2 * time.Hour, -1},
		"by default":              {false, 150_000, job, 2 * time.Hour, -1},
	} {
		w, s := newWorld(t)
		w.limit(func(p *policy.Policy) { p.CompactBeforeSleep = tt.isOn })
		s.remind("tick", tt.sleep)
		s.begin(w.message(tt.sender, ""))
		s.add(mirror.Answer, mirror.Event{Tokens: tt.tokens})
		if !w.sleeps["main"].Until.IsZero() {
			t.Errorf("%s: a turn that runs has the sleep %+v", name, w.sleeps["main"])
		}
		s.end(mirror.Completed)
		if until := w.sleeps["main"].Until; tt.want != 0 && until.IsZero() != (tt.want > 0) {
			t.Errorf("%s: it is kept warm until %s", name, until)
		}
		w.expectTime(fmt.Sprint(name, ": it was compacted"), w.timeTo(reconcile.Compact), tt.want)
	}
}

func TestNeitherAGuestsSessionNorAClosedOneIsKeptWarm(t *testing.T) {
	t.Parallel()
	w, s := newWorld(t)
	s.remind("tick", 2*time.Hour)
	w.open("guest", "").remind("tick", 2*time.Hour)
	if w.sleeps["main"].Until.IsZero() || !w.sleeps["guest"].Until.IsZero() {
		t.Errorf("the sleeps are %+v", w.sleeps)
	}
	w.state.Close("main", w.now)
	if w.pass(); !w.sleeps["main"].Until.IsZero() {
		t.Errorf("the closed session has the sleep %+v", w.sleeps["main"])
	}
}
