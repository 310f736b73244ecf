package policy

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/jsonx"
)

const (
	// blindDelay is the least delay of a one-shot while the log is unreadable.
	blindDelay = day
	// retryTime is how long a time that a refusal suggests stays good.
	retryTime = 2 * time.Minute
)

// decideReminder judges each argument that says when to wake. One that it doesn't
// know could be a new way to say so, and is refused.
func (p Policy) decideReminder(t *Tally, call Call, args arguments, now time.Time) Verdict {
	if call.SubAgent {
		return refuse("a sub-agent may not set or change reminders; report back, and leave that to the main agent")
	}
	s := p.Standing(t, now)
	var verdict Verdict
	for _, name := range slices.Sorted(maps.Keys(args)) {
		if args[name] == nil {
			continue
		}
		var v Verdict
		switch name {
		case "id", "title", "prompt":
		case "cron":
			v = refuse("cron reminders are not allowed; use every_seconds of at least %s, daily or weekly", seconds(p.MinInterval))
		case "every_seconds", "daily", "weekly":
			v = p.decideRepeat(s, name, args[name])
		case "after_seconds", "at":
			v = p.decideOneShot(s, call.Tool, args, name, now)
		default:
			v = refuse("the limits don't know the argument %q; say when with after_seconds, at or every_seconds", name)
		}
		if v.Refusal != "" && verdict.Refusal != "" {
			return Verdict{Refusal: verdict.Refusal} // No one rewrite would mend both.
		} else if v.Refusal != "" {
			verdict = v
		}
	}
	return verdict
}

func (p Policy) decideRepeat(s Standing, name string, value any) Verdict {
	if name == "every_seconds" {
		every, ok := value.(float64)
		if !ok {
			return Verdict{Refusal: "every_seconds must be a number."}
		}
		if every < p.MinInterval.Seconds() {
			return refuse("every_seconds %s is under the minimum of %s (minIntervalSeconds); the minimum itself passes",
				decimal(every), decimal(math.Ceil(p.MinInterval.Seconds())))
		}
	}
	if len(s.Reached) > 0 {
		return refuse("no repeating reminder can be set now, because %s", s.Why())
	}
	return Verdict{}
}

// decideOneShot judges the argument with the given name, after_seconds or at.
func (p Policy) decideOneShot(s Standing, tool string, args arguments, name string, now time.Time) Verdict {
	if s.Has(StreakFull) {
		return refuse("no reminder can be set now, because %s", s.Why())
	}
	earliest, why := p.earliest(s, now)
	wait := math.Ceil(earliest.Sub(now).Seconds())

	var asked, passes string
	var granted any
	if name == "after_seconds" {
		after, ok := args[name].(float64)
		if !ok {
			return Verdict{Refusal: "after_seconds must be a number."}
		}
		if after >= wait {
			return Verdict{}
		}
		asked, granted, passes = decimal(after), int64(wait), "after_seconds "+decimal(wait)
	} else {
		at, err := parseAt(args[name])
		if err != nil {
			return Verdict{Refusal: fmt.Sprintf("at must be a time such as %s, or an object with date, time and time_zone: %v.", Stamp(roundUp(earliest, time.Hour)), err)}
		}
		if !at.Before(earliest) {
			return Verdict{}
		}
		asked, granted = Stamp(at), Stamp(roundUp(earliest, time.Second))
		// The floor moves with the clock, so the earliest time itself would be refused again.
		retry, _ := p.earliest(s, now.Add(retryTime))
		passes = "at " + Stamp(roundUp(retry, time.Second))
		if tool == ScheduleCreate {
			passes = "after_seconds " + decimal(wait) + " or " + passes
		}
	}

	args = maps.Clone(args)
	args[name] = granted
	v := refuse("%s %s is too soon, because %s. Call again with %s, or any later time", name, asked, why, passes)
	v.Note = fmt.Sprintf("A host limit delayed this reminder: you asked for %s %s and got %v, because %s.", name, asked, granted, why)
	// What came from JSON goes back to it; and without Delayed the call is only refused.
	v.Delayed, _ = json.Marshal(args, jsonx.Options, json.Deterministic(true))
	return v
}

// earliest returns the first time for which a one-shot may be set, and what sets that time.
func (p Policy) earliest(s Standing, now time.Time) (time.Time, string) {
	floor := p.Floor(s.Streak)
	switch {
	case s.Has(LogUnreadable) && floor <= blindDelay:
		return now.Add(blindDelay), s.Why()
	case len(s.Reached) > 0 && s.Reached[0].Lifts.After(now.Add(floor)):
		return s.Reached[0].Lifts, s.Reached[0].String()
	case p.Mode == Even:
		return now.Add(floor), fmt.Sprintf("the least delay is %s s (evenIntervalSeconds)", seconds(floor))
	default:
		return now.Add(floor), fmt.Sprintf("the least delay is %s s at a streak of %d: %s s (minIntervalSeconds), and as much again for each wake-up since a human last spoke",
			seconds(floor), s.Streak, seconds(p.MinInterval))
	}
}

// parseAt reads both forms of DSH's at argument. Of a local time that occurs twice,
// DSH takes the first.
func parseAt(value any) (time.Time, error) {
	switch at := value.(type) {
	case string:
		return time.Parse(time.RFC3339, at)
	case map[string]any:
		wall, err := time.Parse(time.DateTime, fmt.Sprint(at["date"], " ", at["time"]))
		if err != nil {
			return time.Time{}, err
		}
		name, _ := at["time_zone"].(string)
		zone, err := loadZone(name)
		if err != nil {
			return time.Time{}, err
		}
		return firstShowing(wall, zone), nil
	}
	return time.Time{}, errors.New("it is neither")
}
