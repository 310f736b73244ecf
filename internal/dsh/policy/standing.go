package policy

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Reason names a limit, in logs, notices and alerts.
type Reason string

// The reasons for which an agent may not wake.
const (
	StreakFull    Reason = "streak"
	DayFull       Reason = "day"
	HourFull      Reason = "hour"
	LogUnreadable Reason = "unreadable-log"
)

// Limit is a limit that a session has reached.
type Limit struct {
	Reason Reason
	// Lifts is when the limit lifts. It is zero if waiting won't lift it.
	Lifts time.Time

	words string
}

func (l Limit) String() string { return l.words }

// Standing is where a session stands against the wake limits at one time.
type Standing struct {
	Streak, Today, LastHour int
	// Reached is empty if the session may wake now. The limit that lifts last is first.
	Reached []Limit
}

// Standing counts the session's wake-ups as of now.
func (p Policy) Standing(t *Tally, now time.Time) Standing {
	if t.Unreadable != nil {
		return Standing{Reached: []Limit{{
			Reason: LogUnreadable,
			words:  fmt.Sprintf("the session's log can't be read (%v), so its wake-ups can't be counted", t.Unreadable),
		}}}
	}
	midnight, tomorrow := dayAround(now, p.DayZone)
	today := t.wakeUps.window(tomorrow.Add(-time.Millisecond), tomorrow.Sub(midnight))
	hour := t.wakeUps.window(now, time.Hour)
	s := Standing{Streak: len(p.Streak(t)), Today: len(today), LastHour: len(hour)}

	if s.Today >= p.MaxPerDay {
		s.Reached = append(s.Reached, Limit{DayFull, tomorrow, fmt.Sprintf(
			"the day is full, with %d of %d wake-ups (maxPerDayCount), until %s", s.Today, p.MaxPerDay, Stamp(tomorrow))})
	}
	if p.MaxPerHour > 0 && s.LastHour >= p.MaxPerHour {
		lifts := hour.roomAt(p.MaxPerHour, time.Hour)
		s.Reached = append(s.Reached, Limit{HourFull, lifts, fmt.Sprintf(
			"the hour is full, with %d of %d wake-ups (maxPerHourCount), until %s", s.LastHour, p.MaxPerHour, Stamp(lifts))})
	}
	slices.SortStableFunc(s.Reached, func(a, b Limit) int { return b.Lifts.Compare(a.Lifts) })
	if s.Streak >= p.MaxStreak {
		s.Reached = slices.Insert(s.Reached, 0, Limit{Reason: StreakFull, words: fmt.Sprintf(
			"the streak is full, with %d of %d wake-ups in a row (maxConsecutiveCount), until a human speaks", s.Streak, p.MaxStreak)})
	}
	return s
}

// Has reports whether the given limit is reached.
func (s Standing) Has(reason Reason) bool {
	return slices.ContainsFunc(s.Reached, func(l Limit) bool { return l.Reason == reason })
}

// Why describes the limits that are reached.
func (s Standing) Why() string {
	words := make([]string, len(s.Reached))
	for i, limit := range s.Reached {
		words[i] = limit.words
	}
	return strings.Join(words, "; ")
}
