package guard_test

import (
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/subgate/subgate/internal/dsh/policy"
)

func init() {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "30", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}

// limits is a policy as the test understands it, with no help from the code under test.
type limits struct {
	step, streak, day, hour int
	even                    bool
	zone                    *time.Location
}

func (l limits) file() string {
	return fmt.Sprintf("minIntervalSeconds: %d\nevenIntervalSeconds: %[1]d\nmaxConsecutiveCount: %d\nmaxPerDayCount: %d\nmaxPerHourCount: %d\nintervalMode: %s\ndayZone: %s",
		l.step, l.streak, l.day, l.hour, map[bool]string{true: "even", false: "ladder"}[l.even], l.zone)
}

// TestGreedyModelStaysWithinEveryLimit runs three weeks around a change of the clocks, with
// a model that always asks for the earliest wake-up, a human now and then, and crashes.
func TestGreedyModelStaysWithinEveryLimit(t *testing.T) {
	const weeks = 3 * 7 * 24 * time.Hour
	clockChanges := []struct{ zone, date string }{
		{"Europe/Berlin", "2027-03-28"},
		{"America/New_York", "2027-11-07"},
		{"America/Santiago", "2027-09-05"},    // at midnight
		{"Australia/Lord_Howe", "2027-04-04"}, // by half an hour
	}
	dir := t.TempDir()
	seen := map[string]int{}
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			change := rapid.SampledFrom(clockChanges).Draw(t, "change")
			l := limits{
				step:   rapid.SampledFrom([]int{60, 300, 1800}).Draw(t, "step"),
				streak: rapid.SampledFrom([]int{1, 6, 1000}).Draw(t, "streak"),
				day:    rapid.IntRange(1, 12).Draw(t, "day"),
				hour:   rapid.IntRange(0, 3).Draw(t, "hour"),
				even:   rapid.Bool().Draw(t, "even"),
				zone:   must(time.LoadLocation(change.zone)),
			}
			time.Sleep(time.Until(must(time.Parse(time.DateOnly, change.date)).Add(-weeks / 2)))
			s := simulation{world: newWorld(t, dir, l.file()), t: t, limits: l, seen: seen}
			s.onRemove = func(r reminder) { s.expectNotice("removed", r) }

			for end := time.Now().Add(weeks); time.Now().Before(end); {
				s.runTurn(human, reminder{})
				s.runScheduler(time.Now().Add(time.Duration(rapid.IntRange(1, 72).Draw(t, "hours of silence")) * time.Hour))
			}
			s.checkLog()
		})
	})
	for _, outcome := range []string{"removed", "stopped", "streak full", "day full", "hour full"} {
		if seen[outcome] == 0 {
			t.Errorf("no run came to %q, so the test shows nothing about it", outcome)
		}
	}
}

type simulation struct {
	*world
	limits
	t           *rapid.T
	seen        map[string]int
	streakSoFar int
	notices     []string // of the open turn
}

// runScheduler fires reminders as DSH does, until the given time.
func (s *simulation) runScheduler(until time.Time) {
	for {
		slices.SortStableFunc(s.reminders, func(a, b reminder) int { return a.Due.Compare(b.Due) })
		if len(s.reminders) == 0 || s.reminders[0].Due.After(until) {
			time.Sleep(time.Until(until))
			return
		}
		due := s.reminders[0]
		time.Sleep(time.Until(due.Due))
		if due.Every == 0 {
			s.reminders = s.reminders[1:]
		} else {
			s.reminders[0].Due = time.Now().Add(time.Duration(due.Every) * time.Second)
		}
		s.runTurn(scheduler, due)
	}
}

func (s *simulation) runTurn(sender policy.Sender, due reminder) {
	s.notices = nil
	s.journal.take("")
	switch {
	case s.begin(sender, due.Prompt):
		s.streakSoFar++
		if sender == human {
			s.streakSoFar = 0
		}
		for range rapid.IntRange(1, 2).Draw(s.t, "calls") {
			time.Sleep(time.Duration(rapid.IntRange(0, 90_000).Draw(s.t, "ms of thought")) * time.Millisecond)
			s.askForEarliest()
		}
	case sender == human:
		s.t.Fatal("a human's turn was blocked")
	default:
		s.expectNotice("stopped", due)
	}

	if rapid.IntRange(0, 9).Draw(s.t, "crash if 9") == 9 {
		time.Sleep(time.Duration(rapid.IntRange(0, 600).Draw(s.t, "minutes down")) * time.Minute)
		s.restart()
	} else {
		s.end()
	}
}

var offer = regexp.MustCompile(`Call again with after_seconds (\d+)`)

func (s *simulation) askForEarliest() {
	before := s.created
	when := rapid.SampledFrom([]string{
		`"after_seconds":1`,
		fmt.Sprintf(`"at":%q`, policy.Stamp(time.Now().Add(time.Second))),
		fmt.Sprintf(`"every_seconds":%d`, s.step),
	}).Draw(s.t, "when")
	if offered := offer.FindStringSubmatch(s.set(when, rapid.Bool().Draw(s.t, "rewritable"))); offered != nil {
		if refusal := s.set(`"after_seconds":`+offered[1], false); refusal != "" {
			s.t.Fatalf("the value that was offered is refused: %s", refusal)
		}
	}
	if s.created == before {
		return
	}
	r, floor := s.reminders[len(s.reminders)-1], s.step
	if r.Every == 0 && !s.even {
		floor *= s.streakSoFar + 1
	}
	if wait := time.Until(r.Due); wait < time.Duration(floor)*time.Second {
		s.t.Fatalf("at a streak of %d, %s got a wake-up in %s", s.streakSoFar, when, wait)
	}
}

func (s *simulation) expectNotice(kind string, r reminder) {
	s.notices = append(s.notices, s.journal.take("notice")...)
	if !slices.ContainsFunc(s.notices, func(n string) bool { return strings.Contains(n, "kind="+kind) && strings.Contains(n, r.Prompt) }) {
		s.t.Fatalf("%+v is %s, but in no notice: %q", r, kind, s.notices)
	}
	s.seen[kind]++
}

// checkLog counts the wake-ups of the whole log in the plainest way.
func (s *simulation) checkLog() {
	streak, perDay := 0, map[string]int{}
	var lastHour []time.Time
	for _, e := range s.events {
		if e.Sender == human {
			streak = 0
		}
		if e.Sender != scheduler {
			continue
		}
		at := time.UnixMilli(e.UnixMilli).In(s.zone)
		streak++
		perDay[at.Format(time.DateOnly)]++
		lastHour = append(slices.DeleteFunc(lastHour, func(t time.Time) bool { return at.Sub(t) >= time.Hour }), at)
		for name, c := range map[string][2]int{"streak": {streak, s.streak}, "day": {perDay[at.Format(time.DateOnly)], s.day}, "hour": {len(lastHour), s.hour}} {
			switch count, limit := c[0], c[1]; {
			case count == limit:
				s.seen[name+" full"]++
			case count > limit && limit > 0:
				s.t.Fatalf("at %s the %s has %d wake-ups, over the limit of %d", at, name, count, limit)
			}
		}
	}
	if len(perDay) == 0 {
		s.t.Fatal("the agent never woke")
	}
}
