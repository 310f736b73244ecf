package agenda

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/internal/printable"
)

// shownRunes is how much of a reminder's or a goal's text a line shows.
const shownRunes = 100

// WriteText writes the agenda for a person: first the sessions that wait, and then the others by what is due next.
func (a *Agenda) WriteText(w io.Writer, name string, now time.Time) error {
	var text strings.Builder
	if a.Running {
		fmt.Fprintf(&text, "%s: DSH is running.\n", name)
	} else {
		fmt.Fprintf(&text, "%s: DSH is not running, so nothing here happens until it starts. Last change: %s.\n", name, printable.Time(a.Written, now))
	}
	if a.Unsaved {
		text.WriteString("  DSH's home can't be written, so this list may be out of date. Check that the disk has room.\n")
	}
	for _, problem := range a.Problems {
		fmt.Fprintf(&text, "  Since %s: %s\n", printable.Time(problem.Since, now), strings.TrimSpace(problem.Text+" "+problem.Advice))
	}
	sessions := a.where(Session.HasWork)
	slices.SortStableFunc(sessions, func(a, b Session) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), a.nextDue().Compare(b.nextDue()))
	})
	for _, s := range sessions {
		heading := s.ID
		if s.Title != "" {
			heading = fmt.Sprintf("%s (%s)", printable.Cut(s.Title, shownRunes), s.ID)
		}
		fmt.Fprintf(&text, "\n  %s\n    %s\n", heading, strings.Join(s.Describe(now), "\n    "))
	}
	if len(sessions) == 0 {
		text.WriteString("  No session has a reminder, a goal or held work.\n")
	}
	_, err := io.WriteString(w, text.String())
	return err
}

func (s Session) rank() int {
	return slices.Index([]bool{s.Hold != nil || s.Question != nil || len(s.Failures) > 0, s.Busy || s.Goal != nil && s.Goal.Running, len(s.Reminders) > 0, true}, true)
}

func (s Session) nextDue() time.Time {
	if len(s.Reminders) == 0 {
		return time.Time{}
	}
	return slices.MinFunc(s.Reminders, byDue).Due
}

func byDue(a, b Reminder) int { return a.Due.Compare(b.Due) }

// Describe returns the session's hold, reminders, goal and counts, a sentence or two for each, the most pressing first.
func (s Session) Describe(now time.Time) (lines []string) {
	if s.Hold != nil {
		lines = s.Hold.describe(now)
	}
	for _, f := range s.Failures {
		lines = append(lines, f.describe(now)...)
	}
	if q := s.Question; q != nil {
		lines = append(lines, fmt.Sprintf("A turn has waited for you since %s: it needs %s.", printable.Time(q.Since, now), printable.Cut(q.About, shownRunes)))
	} else if s.IsWorking() {
		lines = append(lines, "A turn is running.")
	}
	for _, r := range slices.SortedStableFunc(slices.Values(s.Reminders), byDue) {
		lines = append(lines, r.describe(now))
	}
	if g := s.Goal; g != nil {
		lines = append(lines, fmt.Sprintf("Goal, %s, at round %s: %s", g.State, outOf(g.Rounds, g.MaxRounds), quote(g.Text)))
		if g.BackOffSeconds > 0 && g.Due.After(now) {
			lines = append(lines, "Its last rounds did nothing new, so the next waits until "+printable.Time(g.Due, now)+" or until there is news.")
		}
	}
	var counts []string
	for _, c := range s.Counts {
		counts = append(counts, c.Name+" "+outOf(c.Used, c.Limit))
	}
	if counts != nil {
		lines = append(lines, "Counts: "+strings.Join(counts, ", ")+".")
	}
	return lines
}

func (h *Hold) describe(now time.Time) []string {
	state, since, until, label := "Held", " since ", "", "Waiting: "
	switch {
	case h.Reason == Failed:
		state, since, until, label = "Failed", " at ", ", and won't be tried again", "Not done: "
	case h.NeedsHuman:
		until = " until you write to it"
	case !h.Until.IsZero():
		until = " until " + printable.Time(h.Until, now)
	}
	if !h.Since.IsZero() {
		state += since + printable.Time(h.Since, now)
	}
	lines := []string{state + until + ": " + h.Why}
	for _, work := range h.Work {
		lines = append(lines, label+printable.Cut(work, shownRunes))
	}
	return lines
}

func (f Failure) describe(now time.Time) []string {
	lines := (&Hold{Reason: Failed, Why: f.Why, Work: f.Work, Since: f.At}).describe(now)
	if f.Advice != "" {
		lines = append(lines, f.Advice)
	}
	return lines
}

func (r Reminder) describe(now time.Time) string {
	when := "in " + printable.Span(r.Due.Sub(now))
	if !r.Due.After(now) {
		when = printable.Span(now.Sub(r.Due)) + " overdue"
	}
	if r.Repeats != "" {
		when += ", " + r.Repeats
	}
	return fmt.Sprintf("Reminder at %s (%s): %s", printable.Time(r.Due, now), when, quote(r.Text))
}

func quote(text string) string { return `"` + printable.Cut(text, shownRunes) + `"` }

func outOf(used, limit int) string {
	if limit == 0 {
		return fmt.Sprint(used)
	}
	return fmt.Sprintf("%d/%d", used, limit)
}
