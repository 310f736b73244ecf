package printable

import (
	"fmt"
	"strings"
	"time"
)

const day = 24 * time.Hour

var windowNames = strings.NewReplacer("five_hour", "5h", "seven_day", "7d", "_overage_included", " fable", "_", " ")

// Window returns the short form of the vendor's name for one of the plan's windows.
func Window(name string) string { return Line(windowNames.Replace(name)) }

// Time returns at in now's zone, with as much of its date as a reader needs at now.
func Time(at, now time.Time) string {
	switch at = at.In(now.Location()); {
	case at.Format(time.DateOnly) == now.Format(time.DateOnly):
		return at.Format("15:04")
	case at.After(now) && at.Sub(now) < 6*day:
		return at.Format("Mon 15:04")
	default:
		return at.Format("2006-01-02 15:04")
	}
}

// Span returns a length of time in its largest unit, rounded down.
func Span(d time.Duration) string {
	switch {
	case d < time.Minute:
		return fmt.Sprintf("%d s", max(0, d/time.Second))
	case d < time.Hour:
		return fmt.Sprintf("%d min", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%d h", d/time.Hour)
	default:
		return fmt.Sprintf("%d days", d/day)
	}
}
