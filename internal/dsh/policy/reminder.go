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
	// thisSession is the one target of a reminder whose wake-ups count for the session that set it.
	thisSession = "this_session"
	// retryTime is how long the time that a refusal suggests remains valid.
	retryTime = 2 * time.Minute
)

// decideEdit judges a tool that can reach any session's reminders.
func (p Policy) decideEdit(t *Tally, call Call, args arguments, now time.Time) Verdict {
	id, _ := args["id"].(string)
	switch {
	case args["action"] == "delete":
		return Verdict{}
	case args["action"] != "update":
		return refuse("the limits don't know the action %q; use update or delete", fmt.Sprint(args["action"]))
	case (args["rrule"] != nil || args["active"] == true) && args["target"] == nil && !slices.Contains(call.OwnReminders, id):
		return refuse("that task doesn't wake this session, so its wake-ups would escape this session's counts; "+
			"add the target %s, or ask the user to change it in DSH's page", thisSession)
	}
	return p.decideReminder(t, call, args, now)
}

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
		case "id", "title", "prompt", "action", "active", "expectedUpdatedAt":
		case "target":
			if args[name] != thisSession {
				v = refuse("wake-ups in a new session would escape this session's counts; use the target %s, or ask the user to set it up in DSH's page", thisSession)
			}
		case "rrule":
			v = p.decideRule(s, call, args, now)
		case "cron":
			v = refuse("cron reminders are not allowed; use every_seconds of at least %s, daily or weekly", seconds(p.MinInterval))
		case "every_seconds", "daily", "weekly":
			v = p.decideRepeat(s, name, args[name])
		case "after_seconds", "at":
			v = p.decideOneShot(s, call, args, name, now)
		default:
			v = refuse("the limits don't know the argument %q; leave it out, and say when with after_seconds, at, every_seconds or rrule", name)
		}
		if v.Refusal != "" && verdict.Refusal != "" {
			return Verdict{Refusal: verdict.Refusal} // A single rewrite can't fix both arguments.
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
		return refuseRepeat(s)
	}
	return Verdict{}
}

func refuseRepeat(s Standing) Verdict {
	return refuse("no repeating reminder can be set now, because %s", s.Why())
}

// decideOneShot judges the argument with the given name, after_seconds or at.
func (p Policy) decideOneShot(s Standing, call Call, args arguments, name string, now time.Time) Verdict {
	if s.Has(StreakFull) {
		return refuseAtFullStreak(s)
	}
	earliest, why := p.earliest(s, call, now)
	wait := math.Ceil(earliest.Sub(now).Seconds())

	if name == "after_seconds" {
		after, ok := args[name].(float64)
		if !ok {
			return Verdict{Refusal: "after_seconds must be a number."}
		}
		if after >= wait {
			return Verdict{}
		}
		return delay(args, name, decimal(after), int64(wait), why, "after_seconds "+decimal(wait))
	}

	at, err := parseAt(args[name])
	if err != nil {
		return Verdict{Refusal: fmt.Sprintf("at must be a time such as %s, or an object with date, time and time_zone: %v.", Stamp(roundUp(earliest, time.Hour)), err)}
	}
	if !at.Before(earliest) {
		return Verdict{}
	}
	passes := "at " + Stamp(p.earliestOnRetry(s, call, now))
	if call.Tool == ScheduleCreate {
		passes = "after_seconds " + decimal(wait) + " or " + passes
	}
	return delay(args, name, Stamp(at), Stamp(roundUp(earliest, time.Second)), why, passes)
}

func refuseAtFullStreak(s Standing) Verdict {
	return refuse("no reminder can be set now, because %s", s.Why())
}

// delay is the verdict on a one-shot that is too soon. The argument with the given name may be
// replaced by granted; a caller that can't do that tells the model what passes.
func delay(args arguments, name, asked string, granted any, why, passes string) Verdict {
	args = maps.Clone(args)
	args[name] = granted
	v := refuse("%s %s is too soon, because %s. Call again with %s, or any later time", name, asked, why, passes)
	v.Note = fmt.Sprintf("A host limit delayed this reminder: you asked for %s %s and got %v, because %s.", name, asked, granted, why)
	// Arguments that were parsed from JSON always encode. If they didn't, Delayed would be empty and the call refused.
	v.Delayed, _ = json.Marshal(args, jsonx.Options, json.Deterministic(true))
	return v
}

// earliestOnRetry returns a time that will still pass when the model calls again. The floor
// moves with the clock, so the earliest time itself would not.
func (p Policy) earliestOnRetry(s Standing, call Call, now time.Time) time.Time {
	earliest, _ := p.earliest(s, call, now.Add(retryTime))
	return roundUp(earliest, time.Second)
}

// earliest returns the first time for which a one-shot may be set, and what sets that time.
func (p Policy) earliest(s Standing, call Call, now time.Time) (time.Time, string) {
	floor, isFirst := p.Floor(s.Streak), call.Attended && p.FirstDelay > 0
	if isFirst {
		floor = p.FirstDelay
	}
	switch {
	case s.Has(LogUnreadable) && floor <= blindDelay:
		return now.Add(blindDelay), s.Why()
	case len(s.Reached) > 0 && s.Reached[0].Lifts.After(now.Add(floor)):
		return s.Reached[0].Lifts, s.Reached[0].String()
	case isFirst:
		return now.Add(floor), fmt.Sprintf("the least delay is %s s (firstDelaySeconds)", seconds(floor))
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
