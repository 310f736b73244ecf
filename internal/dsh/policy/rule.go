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
	// maxPastBeats bounds the work of following a rule from its start to the present.
	maxPastBeats = 100_000
	// beatsJudged is how many of a rule's next times are compared. The admission of each
	// wake-up holds any later ones to the limits.
	beatsJudged = 2000
	ruleTime    = "20060102T150405Z"
)

// decideRule judges a recurrence rule (RFC 5545), by which later versions of DSH take every kind of time.
func (p Policy) decideRule(s Standing, call Call, args arguments, now time.Time) Verdict {
	text, _ := args["rrule"].(string)
	beats, err := nextBeats(text, now)
	if err != nil {
		return refuse("the limits can't judge this rrule: %v. A rule such as %q passes", err, once(p.earliestOnRetry(s, call, now)))
	}
	if len(beats) == 1 {
		earliest, why := p.earliest(s, call, now)
		switch {
		case s.Has(StreakFull):
			return refuseAtFullStreak(s)
		case beats[0].Before(earliest):
			passes := fmt.Sprintf("rrule %q", once(p.earliestOnRetry(s, call, now)))
			return delay(args, "rrule", "for "+Stamp(beats[0]), once(roundUp(earliest, time.Second)), why, passes)
		}
		return Verdict{}
	}

	for i := 1; i < len(beats); i++ {
		if gap := beats[i].Sub(beats[i-1]); gap < p.MinInterval {
			return refuse("this rrule repeats after %s s, under the minimum of %s (minIntervalSeconds); the minimum itself passes", seconds(gap), seconds(p.MinInterval))
		}
	}
	if len(s.Reached) > 0 {
		return refuseRepeat(s)
	}
	// Else a short series would be a way round the floor of a one-shot.
	if earliest, why := p.earliest(s, call, now); beats[0].Before(earliest) {
		return refuse("this rrule first fires at %s, which is too soon, because %s. Call again with a DTSTART of %s or later",
			Stamp(beats[0]), why, p.earliestOnRetry(s, call, now).UTC().Format(ruleTime))
	}
	return Verdict{}
}

// once returns the rule of a one-shot.
func once(at time.Time) string {
	return "DTSTART:" + at.UTC().Format(ruleTime) + "\nRRULE:FREQ=DAILY;COUNT=1"
}

// nextBeats returns the first times after now at which a rule fires, of which there is at least one.
func nextBeats(text string, now time.Time) ([]time.Time, error) {
	rule, err := parseRule(text)
	if err != nil {
		return nil, err
	}
	next := beatsOf(rule, now)
	var beats []time.Time
	for past := 0; len(beats) < beatsJudged; {
		beat, more := next()
		if !more {
			break
		}
		if beat.After(now) {
			beats = append(beats, beat)
		} else if past++; past > maxPastBeats {
			return nil, errors.New("its DTSTART lies too far back")
		}
	}
	if len(beats) == 0 {
		return nil, fmt.Errorf("it has no time after the present, which is %s", Stamp(now))
	}
	// A local time that the clocks skip is moved, and may meet the next one.
	slices.SortFunc(beats, time.Time.Compare)
	return slices.CompactFunc(beats, time.Time.Equal), nil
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

// beatsOf returns an iterator over a rule's times. A rule of hours or minutes with no COUNT starts
// near now, however old it is.
func beatsOf(rule *rrule.RRule, now time.Time) rrule.Next {
	options := rule.OrigOptions
	unit := map[rrule.Frequency]time.Duration{rrule.HOURLY: time.Hour, rrule.MINUTELY: time.Minute}[options.Freq]
	if unit != 0 && options.Count == 0 && options.Dtstart.Before(now) && options.Interval <= maxPastBeats {
		step := unit * time.Duration(max(options.Interval, 1))
		rule.DTStart(options.Dtstart.Add(now.Sub(options.Dtstart).Truncate(step)))
	}
	return rule.Iterator()
}
