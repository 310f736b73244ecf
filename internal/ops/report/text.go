package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/alert"
	"github.com/subgate/subgate/internal/printable"
)

const (
	// maxFailureLines is how many failures the text names in all. The page and `subgate agenda` have the rest.
	maxFailureLines = 3
	maxQuoteRunes   = 80
)

// causeNames are the nouns for finished work, by the ledger's label for its cause.
var causeNames = map[string]string{
	"human": "message of yours", "wake-up": "wake-up", "goal": "goal", "job": "job result", "sub-agent": "sub-agent report",
}

// Text returns the report in a few lines that fit a phone.
func (r *Report) Text() string {
	lines := []string{"Report " + r.Period() + "."}
	if r.Week != nil {
		lines = append(lines, r.WeekText())
	}
	lines = append(lines, fmt.Sprintf("Billed: $%.2f. Alerts: %s.", r.BilledUSD, r.alertCount()))
	var idle []string
	failureLines := 0
	for _, a := range r.ByUse() {
		facts := slices.Concat(r.Use(a), a.Facts(), a.Problems)
		if len(facts) == 0 {
			idle = append(idle, a.Name)
			continue
		}
		lines = append(lines, a.Name+": "+strings.Join(facts, "; ")+".")
		if a.Work != nil && len(a.Work.Failed) > 0 && failureLines < maxFailureLines {
			item := a.Work.Failed[0]
			failureLines++
			lines = append(lines, fmt.Sprintf("  Failed at %s in %q: %s", printable.Time(item.At, r.Until),
				printable.Cut(cmp.Or(item.Title, item.Session), maxQuoteRunes), printable.Cut(item.Why, maxQuoteRunes)))
		}
	}
	if len(idle) > 0 {
		lines = append(lines, "Idle: "+strings.Join(idle, ", ")+".")
	}
	return strings.Join(lines, "\n") + "\n"
}

// Period returns words such as "for the 24 h since Mon 4 Jan 08:00".
func (r *Report) Period() string {
	return fmt.Sprintf("for the %s since %s", printable.Span(r.Until.Sub(r.Since).Round(time.Minute)), r.Since.In(r.Until.Location()).Format("Mon 2 Jan 15:04"))
}

// WeekText says where the week stands against its pace, and where it is heading. It needs a week.
func (r *Report) WeekText() string {
	w := r.Week
	outlook := &agentstream.Week{Utilization: w.Utilization, PaceLine: w.PaceLine, ReserveLine: w.ReserveLine, Forecast: w.Forecast, ReserveAt: w.ReserveAt}
	return printable.Week(outlook, r.Until) + " It resets at " + printable.Time(w.ResetsAt, r.Until) + "."
}

func (r *Report) alertCount() string {
	urgent := 0
	for _, raised := range r.Alerts {
		if raised.Severity == alert.Urgent {
			urgent++
		}
	}
	switch {
	case len(r.Alerts) == 0:
		return "none"
	case urgent == 0:
		return fmt.Sprint(len(r.Alerts))
	default:
		return fmt.Sprintf("%d, of which %d urgent", len(r.Alerts), urgent)
	}
}

// ByUse returns the agents, starting with the one that used the most of the plan.
func (r *Report) ByUse() []*Agent {
	return slices.SortedStableFunc(slices.Values(r.Agents), func(a, b *Agent) int { return cmp.Compare(b.PlanUSD, a.PlanUSD) })
}

// Use returns an agent's part of the plan and its bill, a phrase for each that isn't zero.
func (r *Report) Use(a *Agent) (phrases []string) {
	total := 0.0
	for _, other := range r.Agents {
		total += other.PlanUSD
	}
	switch {
	case a.WeekPercent >= 0.05:
		phrases = append(phrases, fmt.Sprintf("about %.1f%% of the week", a.WeekPercent))
	case a.WeekPercent > 0:
		phrases = append(phrases, "under 0.1% of the week")
	case a.PlanUSD > 0:
		phrases = append(phrases, printable.Percent(a.PlanUSD/total)+" of the agents' use of the plan")
	}
	// Some rewriting is unavoidable, and isn't worth a reader's attention.
	const notable = 0.25
	if a.PlanUSD > 0 && a.RewriteUSD >= notable*a.PlanUSD {
		phrases[0] += fmt.Sprintf(" (%s of that on rewriting the cache)", printable.Percent(a.RewriteUSD/a.PlanUSD))
	}
	if a.BilledUSD > 0 {
		phrases = append(phrases, fmt.Sprintf("$%.2f billed", a.BilledUSD))
	}
	return phrases
}

// Facts returns what became of an agent's work, a phrase for each outcome that it had.
func (a *Agent) Facts() (phrases []string) {
	w := cmp.Or(a.Work, &Work{})
	if done := w.DoneText(); done != "" {
		phrases = append(phrases, "done: "+done)
	} else if a.Runs > 0 && w.Guests.Answered == 0 {
		phrases = append(phrases, printable.Count(int(a.Runs), "run"))
	}
	if w.WaitingCount > 0 {
		phrases = append(phrases, fmt.Sprintf("%d waiting (%s)", w.WaitingCount, strings.Join(byCount(w.WaitingBy), ", ")))
	}
	if w.FailedCount > 0 {
		phrases = append(phrases, fmt.Sprintf("%d FAILED", w.FailedCount))
	}
	if guests := w.GuestsText(); guests != "" {
		phrases = append(phrases, "guests: "+guests)
	}
	return phrases
}

// DoneText lists the finished work by its cause.
func (w *Work) DoneText() string {
	var parts []string
	for _, cause := range byCount(w.Done) {
		noun, rest, _ := strings.Cut(cmp.Or(causeNames[cause], cmp.Or(cause, "other")+" turn"), " of ")
		parts = append(parts, strings.TrimSuffix(printable.Count(w.Done[cause], noun)+" of "+rest, " of "))
	}
	return strings.Join(parts, ", ")
}

// GuestsText says what became of guests' messages, or returns "" if there were none.
func (w *Work) GuestsText() string {
	g := w.Guests
	if g == (Guests{}) {
		return ""
	}
	text := fmt.Sprintf("%d answered", g.Answered)
	if g.Waiting > 0 {
		text += fmt.Sprintf(", %d waiting", g.Waiting)
	}
	if g.Unanswered > 0 {
		text += fmt.Sprintf(", %d unanswered", g.Unanswered)
	}
	return text
}

// byCount returns the names, the most frequent first.
func byCount(counts map[string]int) []string {
	return slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b)) })
}
