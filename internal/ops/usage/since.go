package usage

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// maxDays is far more days than a ledger keeps, and few enough for a [time.Duration].
const maxDays = 10_000

// ParseSpan reads a length of time above zero, such as 90m, 2h or 7d.
func ParseSpan(text string) (time.Duration, error) {
	text = strings.ToLower(strings.TrimSpace(text))
	span, err := time.ParseDuration(text)
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		var days int
		days, err = strconv.Atoi(number)
		span = time.Duration(min(max(days, 0), maxDays)) * 24 * time.Hour
	}
	if err != nil || span <= 0 {
		return 0, fmt.Errorf("must be a time with its unit, such as 90m, 2h or 7d, not %.40q", text)
	}
	return span, nil
}

// ParseSince reads the start or the end of a report's period: a span before now, today, yesterday, or a date in now's time zone.
func ParseSince(text string, now time.Time) (time.Time, error) {
	text = strings.TrimSpace(text)
	year, month, day := now.Date()
	switch strings.ToLower(text) {
	case "today":
		return time.Date(year, month, day, 0, 0, 0, 0, now.Location()), nil
	case "yesterday":
		return time.Date(year, month, day-1, 0, 0, 0, 0, now.Location()), nil
	}
	if span, err := ParseSpan(text); err == nil {
		return now.Add(-span), nil
	}
	for _, layout := range []string{time.DateOnly, "2006-01-02 15:04", "2006-01-02T15:04", time.DateTime, time.RFC3339} {
		if since, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
			return since, nil
		}
	}
	return time.Time{}, fmt.Errorf("must be a time such as 24h or 7d, today, yesterday, or a date such as %s, not %.40q", now.Format(time.DateOnly), text)
}
