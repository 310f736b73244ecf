package guard_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/dsh/policy"
)

// inWorld runs a test on a simulated clock, from noon, with a notice folder and an alert command.
func inWorld(t *testing.T, policyText string, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(12 * time.Hour)
		w := newWorld(t, t.TempDir(), "dayZone: UTC\n"+policyText)
		w.options.NoticeDir = filepath.Join(w.dir, "notices")
		w.options.AlertCommand = filepath.Join(w.dir, "alert me")
		w.alertScript(`printf '%s %s\0' "$#" "$1" >> "$0.sent"`)
		w.restart()
		w.journal.take("")
		defer func() { w.guard.Close() }()
		test(t, w)
	})
}

func (w *world) alertScript(body string) {
	if err := os.WriteFile(w.options.AlertCommand, []byte("#!/bin/sh\n"+body+"\n"), 0o755); err != nil {
		w.t.Fatal(err)
	}
}

// takeFiles returns the texts of the files that match a pattern, and deletes them.
func takeFiles(pattern string) (texts []string) {
	for _, path := range must(filepath.Glob(pattern)) {
		texts = append(texts, strings.Split(strings.TrimSuffix(string(must(os.ReadFile(path))), "\x00"), "\x00")...)
		must(0, os.Remove(path))
	}
	return texts
}

func (w *world) notices() []string { return takeFiles(filepath.Join(w.options.NoticeDir, "*")) }

func (w *world) alerts() []string {
	w.guard.Close()
	return takeFiles(w.options.AlertCommand + ".sent")
}

// expect wants as many texts as patterns, each matching its own.
func expect(t *testing.T, what string, texts []string, patterns ...string) {
	t.Helper()
	if len(texts) != len(patterns) {
		t.Fatalf("%s: got %d, want %d: %q", what, len(texts), len(patterns), texts)
	}
	for i, pattern := range patterns {
		if !regexp.MustCompile("(?s)" + pattern).MatchString(texts[i]) {
			t.Errorf("%s: no match of %s in:\n%s", what, pattern, texts[i])
		}
	}
}

func (w *world) prompts() (prompts []string) {
	for _, r := range w.reminders {
		prompts = append(prompts, r.Prompt)
	}
	return prompts
}

func TestSixthWakeUpRemovesEveryReminderInOneNotice(t *testing.T) {
	inWorld(t, "", func(t *testing.T, w *world) {
		w.turn(human, `"every_seconds":1800`, `"at":"2030-01-01T00:00:00Z"`)
		for range 5 {
			w.turn(scheduler)
		}
		expect(t, "reminders after five", w.prompts(), "errand 1", "errand 2")
		expect(t, "notices after five", w.notices())
		w.journal.take("")

		w.turn(scheduler)
		expect(t, "counts", w.journal.take("turn ended"), `session=s/1 counts=streak 6/6, day 6/48, hour 6$`)
		expect(t, "reminders", w.prompts())
		expect(t, "notices", w.notices(), `streak is full, with 6 of 6 .*day 6/48.*removed: 2.*<errand 1>.*"everySeconds":1800.*<errand 2>.*2030-01-01`)
		expect(t, "alerts", w.alerts(), `^1 subgate: Session "s/1" .*streak is full.*notices/2000\S+-removed-\w+\.txt`)

		w.restart()
		if w.turn(scheduler) {
			t.Error("a seventh wake-up ran after a restart")
		}
		expect(t, "notices of the seventh", w.notices(), `streak is full.*stopped.*the text of a wake-up`)

		w.turn(human, `"after_seconds":1800`)
		expect(t, "reminders after a human's word", w.prompts(), "errand 3")
		expect(t, "summary", w.notices(), `ended a streak of 6.*\n(2000-01-01T12:00:00Z\n){6}$`)
	})
}

func TestSummaryCanBeSwitchedOff(t *testing.T) {
	inWorld(t, "summarizeStreak: false", func(t *testing.T, w *world) {
		w.turn(scheduler)
		w.turn(human)
		expect(t, "notices", w.notices())
	})
}

func TestReminderDelayedToTheEndOfAFullHourSurvivesAndFires(t *testing.T) {
	inWorld(t, "minIntervalSeconds: 60\nmaxPerHourCount: 2\nsummarizeStreak: false", func(t *testing.T, w *world) {
		w.turn(scheduler)
		time.Sleep(40 * time.Minute)
		w.turn(scheduler)
		expect(t, "notices on reaching the limit", w.notices(), `hour is full.*No reminder had to be removed`)
		time.Sleep(10 * time.Minute)

		w.turn(human, `"after_seconds":120`)
		if len(w.reminders) != 1 || time.Until(w.reminders[0].Due) != 600*time.Second {
			t.Fatalf("got %+v, want one reminder due in 600 s", w.reminders)
		}
		w.restart()
		w.turn(human)
		expect(t, "notices while the limit lasts", w.notices())

		time.Sleep(600 * time.Second)
		w.reminders = nil
		if !w.turn(scheduler) {
			t.Error("the wake-up was stopped")
		}
		expect(t, "notices on reaching it anew", w.notices(), `hour is full`)
	})
}

func TestFullDayKeepsTomorrowsReminders(t *testing.T) {
	inWorld(t, "maxPerDayCount: 1\nsummarizeStreak: false", func(t *testing.T, w *world) {
		w.turn(human, `"after_seconds":7200`, `"every_seconds":3600`, `"at":"2000-01-02T00:00:00Z"`)
		w.turn(scheduler)
		w.turn(human, `"at":"2000-01-02T12:00:00Z"`)
		expect(t, "reminders", w.prompts(), "errand 3", "errand 4")
		expect(t, "notices", w.notices(), `day is full.*removed: 2.*errand 1.*errand 2`)
	})
}

func TestGuestsRemindersStay(t *testing.T) {
	inWorld(t, "maxConsecutiveCount: 1", func(t *testing.T, w *world) {
		w.session.Guest = true
		w.turn(human, `"after_seconds":7200`)
		w.turn(scheduler)
		expect(t, "reminders", w.prompts(), "errand 1")
	})
}

func TestGrantedTimePassesAfterASlowHandOver(t *testing.T) {
	inWorld(t, "", func(t *testing.T, w *world) {
		delayed, note := w.guard.Delay(t.Context(), w.session, policy.ScheduleCreate, jsontext.Value(`{"prompt":"\u00e9", "at":"2000-01-01T12:10:00Z"}`))
		expect(t, "delay", []string{string(delayed), note}, `12:30:00Z`, `12:10:00Z and got 2000-01-01T12:30:00Z`)
		time.Sleep(5 * time.Second)
		const asTheHostWritesIt = `"prompt":"é","at":"2000-01-01T12:30:00Z"`
		expect(t, "refusals", []string{w.set(asTheHostWritesIt, false), w.set(asTheHostWritesIt, false)}, `^$`, `too soon`)
	})
}

func TestAlertsGoOutOnceADayForEachSessionAndReason(t *testing.T) {
	inWorld(t, "maxConsecutiveCount: 1", func(t *testing.T, w *world) {
		fillStreak := func() {
			w.turn(human)
			w.turn(scheduler)
		}
		fillStreak()
		expect(t, "first", w.alerts(), "streak is full")

		time.Sleep(23 * time.Hour)
		w.restart()
		fillStreak()
		expect(t, "again, after a restart", w.alerts())

		w.session.ID = "other"
		fillStreak()
		expect(t, "another session", w.alerts(), `"other"`)

		w.session.ID = "s/1"
		time.Sleep(time.Hour)
		fillStreak()
		expect(t, "a day later", w.alerts(), "streak is full")

		w.edit("maxPerDayCount: 1")
		w.turn(human)
		expect(t, "another reason", w.alerts(), "day is full")
	})
}

func TestFailedAlertIsLoggedAndDoesNotCount(t *testing.T) {
	inWorld(t, "maxConsecutiveCount: 1", func(t *testing.T, w *world) {
		w.alertScript("exit 3")
		w.turn(scheduler)
		w.guard.Close()
		w.turn(scheduler)
		w.guard.Close()
		expect(t, "log", w.journal.take("alert"), `failed .*exit status 3.*No reminder`, `failed .*stopped`)
	})
}

func TestTypoRemovesNoReminder(t *testing.T) {
	inWorld(t, "", func(t *testing.T, w *world) {
		ctx, stop := context.WithCancel(t.Context())
		go w.guard.Watch(ctx)
		w.turn(human, `"every_seconds":1800`)
		w.edit("limits:\n  maxPerDayCuont: 5")
		time.Sleep(time.Minute)
		stop()
		synctest.Wait()
		expect(t, "alerts", w.alerts(), `last good policy stays: \S+agent.yml:2: "maxPerDayCuont"`)
		expect(t, "log", w.journal.take("policy fault"), `last good policy stays.*agent.yml:2: "maxPerDayCuont"`)

		w.turn(scheduler)
		w.restart()
		w.turn(scheduler)
		expect(t, "reminders", w.prompts(), "errand 1")

		w.kept = nil // The host too has started again.
		w.restart()
		w.turn(human)
		expect(t, "notices under the strict policy", w.journal.take("notice session=s/1 kind=removed"), `2 of 1 wake-ups.*errand 1`)
	})
}

func TestUnreadableLogIsNeverTakenForZero(t *testing.T) {
	inWorld(t, "", func(t *testing.T, w *world) {
		w.eventsErr = errors.New("disk on fire")
		if !w.turn(human, `"after_seconds":1800`, `"every_seconds":1800`) {
			t.Error("a human's turn was blocked")
		}
		if len(w.reminders) != 1 || time.Until(w.reminders[0].Due) != 24*time.Hour {
			t.Errorf("got %+v, want one reminder due in a day", w.reminders)
		}
		expect(t, "alerts", w.alerts(), "disk on fire")
		if w.turn(scheduler) {
			t.Error("a wake-up ran uncounted")
		}

		w.eventsErr = nil
		if !w.turn(scheduler) {
			t.Error("a wake-up was stopped when the log was readable again")
		}
	})
}

func TestNothingFailsInSilence(t *testing.T) {
	for name, tt := range map[string]struct {
		breakIt func(*world)
		notices []string
	}{
		"listing":  {func(w *world) { w.listErr = errors.New("busy") }, []string{`Not every reminder could be removed.*list the reminders: busy`}},
		"deleting": {func(w *world) { w.removeErr = errors.New("busy") }, []string{`errand 1`, `Not every reminder could be removed.*remove schedule-1: busy`}},
		"saving":   {func(w *world) { must(0, os.WriteFile(w.options.NoticeDir, nil, 0o644)) }, []string{`errand 1`}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, "maxConsecutiveCount: 1", func(t *testing.T, w *world) {
				w.turn(human, `"after_seconds":7200`)
				tt.breakIt(w)
				w.turn(scheduler)
				expect(t, "notices in the log", w.journal.take("notice"), tt.notices...)
				expect(t, "alerts", w.alerts(), "streak is full")
			})
		})
	}
}

func TestEachEventIsReadOnce(t *testing.T) {
	inWorld(t, "", func(t *testing.T, w *world) {
		for range 20 {
			w.turn(human, `"after_seconds":1800`)
		}
		if w.eventsSent != len(w.events) {
			t.Errorf("%d events were read of a log of %d", w.eventsSent, len(w.events))
		}
	})
}

// BenchmarkTurn is a turn with one call: four decisions.
func BenchmarkTurn(b *testing.B) {
	for _, events := range []int{100, 100_000} {
		b.Run(fmt.Sprint(events, " events"), func(b *testing.B) {
			w := newWorld(b, b.TempDir(), "maxPerDayCount: 1000000")
			for range events / 2 {
				w.log(policy.UserMessage, scheduler)
				w.log(policy.UserMessage, human)
			}
			w.turn(human)
			for b.Loop() {
				w.turn(human, `"after_seconds":60`)
				w.reminders, w.journal.lines = nil, nil
			}
		})
	}
}
