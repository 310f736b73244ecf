package policy

import (
	"errors"
	"strings"
	"time"
	_ "time/tzdata" // A bare server has no zone files.
	"unicode"
)

// loadZone returns the zone with an IANA name. DSH takes such names in any letter case.
func loadZone(name string) (*time.Location, error) {
	if name == "" {
		return nil, errors.New("the time zone is missing")
	}
	previous := '/'
	capitalized := strings.Map(func(r rune) rune {
		startsWord := !unicode.IsLetter(previous)
		previous = r
		if startsWord {
			return unicode.ToUpper(r)
		}
		return unicode.ToLower(r)
	}, name)
	for _, spelling := range []string{capitalized, strings.ToUpper(name)} {
		if location, err := time.LoadLocation(spelling); err == nil {
			return location, nil
		}
	}
	return time.LoadLocation(name)
}

// firstShowing returns the first instant at which a zone's clocks show the date and
// time that wall has in UTC, or a later one if they skip it. [time.Date] leaves both
// cases open.
func firstShowing(wall time.Time, zone *time.Location) time.Time {
	offsetAt := func(t time.Time) time.Duration {
		_, seconds := t.In(zone).Zone()
		return time.Duration(seconds) * time.Second
	}
	before, after := offsetAt(wall.Add(-day)), offsetAt(wall.Add(day))
	if offsetAt(wall.Add(-before)) != before && offsetAt(wall.Add(-after)) == after {
		return wall.Add(-after)
	}
	return wall.Add(-before)
}

// dayAround returns the starts of now's calendar day and of the next.
func dayAround(now time.Time, zone *time.Location) (start, next time.Time) {
	y, m, d := now.In(zone).Date()
	midnight := time.Date(y, m, d, 0, 0, 0, 0, time.UTC)
	return firstShowing(midnight, zone), firstShowing(midnight.Add(day), zone)
}

// Stamp writes a time as DSH does: in UTC, to the millisecond at most.
func Stamp(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.999Z") }

// roundUp returns the first multiple of unit that is not before t.
func roundUp(t time.Time, unit time.Duration) time.Time { return t.Add(unit - 1).Truncate(unit) }
