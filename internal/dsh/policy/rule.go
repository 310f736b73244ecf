package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/teambition/rrule-go"
)

const (
	// maxRuleBytes is well above a rule that lists every minute of every hour.
	maxRuleBytes = 4096
	// maxPastOccurrences bounds the work of following a rule from its start to the present.
	maxPastOccurrences = 100_000
	// occurrencesJudged is how many of a rule's next times are compared. The admission of each
	// wake-up holds any later ones to the limits.
	occurrencesJudged = 2000
	ruleTime          = "20060102T150405Z"
)

// decideRule judges a recurrence rule (RFC 5545), by which later versions of DSH take every kind of time.
func (p Policy) decideRule(s Standing, call Call, args arguments, now time.Time) Verdict {
	text, _ := args["rrule"].(string)
	occurrences, err := nextOccurrences(text, now)
	if err != nil {
		return refuse("the limits can't judge this rrule: %v. A rule such as %q passes", err, once(p.earliestOnRetry(s, call, now)))
	}
	if len(occurrences) == 1 {
		earliest, why := p.earliest(s, call, now)
		switch {
		case s.Has(StreakFull):
			return refuseAtFullStreak(s)
		case occurrences[0].Before(earliest):
			passes := fmt.Sprintf("rrule %q", once(p.earliestOnRetry(s, call, now)))
			return delay(args, "rrule", "for "+Stamp(occurrences[0]), once(roundUp(earliest, time.Second)), why, passes)
		}
		return Verdict{}
	}

	for i := 1; i < len(occurrences); i++ {
		if gap := occurrences[i].Sub(occurrences[i-1]); gap < p.MinInterval {
			return refuse("this rrule repeats after %s s, under the minimum of %s (minIntervalSeconds); the minimum itself passes", seconds(gap), seconds(p.MinInterval))
		}
	}
	if len(s.Reached) > 0 {
		return refuseRepeat(s)
	}
	// Without this check, a short series could evade the floor of a one-shot.
	if earliest, why := p.earliest(s, call, now); occurrences[0].Before(earliest) {
		return refuse("this rrule first fires at %s, which is too soon, because %s. Call again with a DTSTART of %s or later",
			Stamp(occurrences[0]), why, p.earliestOnRetry(s, call, now).UTC().Format(ruleTime))
	}
	return Verdict{}
}

// once returns the rule of a one-shot.
func once(at time.Time) string {
	return "DTSTART:" + at.UTC().Format(ruleTime) + "\nRRULE:FREQ=DAILY;COUNT=1"
}

// nextOccurrences returns the first times after now at which a rule fires, of which there is at least one.
func nextOccurrences(text string, now time.Time) ([]time.Time, error) {
	rule, err := parseRule(text)
	if err != nil {
		return nil, err
	}
	next := occurrencesOf(rule, now)
	var occurrences []time.Time
	for past := 0; len(occurrences) < occurrencesJudged; {
		occurrence, more := next()
		if !more {
			break
		}
		if occurrence.After(now) {
			occurrences = append(occurrences, occurrence)
		} else if past++; past > maxPastOccurrences {
			return nil, errors.New("its DTSTART lies too far back")
		}
	}
	if len(occurrences) == 0 {
		return nil, fmt.Errorf("it has no time after the present, which is %s", Stamp(now))
	}
	// A local time that the clocks skip is moved, and may meet the next one.
	slices.SortFunc(occurrences, time.Time.Compare)
	return slices.CompactFunc(occurrences, time.Time.Equal), nil
}

func parseRule(text string) (*rrule.RRule, error) {
	lines := strings.Fields(text)
	if len(text) > maxRuleBytes || len(lines) != 2 {
		return nil, errors.New("it must be one DTSTART line and one RRULE line")
	}
	options, err := rrule.StrToROption(strings.Join(lines, "\n"))
	switch {
	case err != nil:
		return nil, err
	case !strings.HasSuffix(lines[0], "Z") && !strings.Contains(lines[0], "TZID="):
		return nil, errors.New("its DTSTART must end in Z or have a TZID")
	case options.Freq == rrule.SECONDLY || len(options.Bysecond) > 1:
		return nil, errors.New("it may not repeat within a minute")
	case options.Freq > rrule.DAILY && strings.Contains(lines[1], "BY"):
		return nil, errors.New("an hourly or minutely rule may have no BY part")
	}
	return rrule.NewRRule(*options)
}

// occurrencesOf returns an iterator over a rule's times. A rule of hours or minutes with no COUNT starts
// near now, however old it is.
func occurrencesOf(rule *rrule.RRule, now time.Time) rrule.Next {
	options := rule.OrigOptions
	unit := map[rrule.Frequency]time.Duration{rrule.HOURLY: time.Hour, rrule.MINUTELY: time.Minute}[options.Freq]
	if unit != 0 && options.Count == 0 && options.Dtstart.Before(now) && options.Interval <= maxPastOccurrences {
		step := unit * time.Duration(max(options.Interval, 1))
		rule.DTStart(options.Dtstart.Add(now.Sub(options.Dtstart).Truncate(step)))
	}
	return rule.Iterator()
}
