package alert

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/printable"
)

const (
	// budgetWarning is the part of a daily budget at which the owner is warned.
	budgetWarning = 0.8
	// paceMargin is how far the week must be over its pace line for the forecast to count. Work that is only
	// catching up with the line has a steep rate, which the pace is about to end.
	paceMargin = 0.02
)

// window is one period of one of the plan's limits. All of a plan's gateways see the same.
type window struct {
	name     string
	resetsAt time.Time
}

// finding starts a finding about the window, which is one event for the whole machine.
func (w window) finding(text, advice string) Finding {
	cause := fmt.Sprint(w.name, " ", w.resetsAt.Round(time.Minute).Unix())
	return Finding{Text: text, Advice: advice, cause: cause, isMachineWide: true, window: w}
}

// describe returns words such as "The plan's five-hour window".
func (w window) describe() string {
	return "The plan's " + strings.ReplaceAll(w.name, "_", "-") + " window"
}

// until returns the end of the window as a phrase that starts with a space, or "" if it isn't known.
func (w window) until(now time.Time) string {
	if w.resetsAt.IsZero() {
		return ""
	}
	return " until " + printable.Time(w.resetsAt, now)
}

// start returns when the window began.
func (w window) start(now time.Time) time.Time {
	end, length := w.resetsAt, agentstream.WeekLength
	if end.IsZero() {
		end = now
	}
	if w.name == "five_hour" {
		length = 5 * time.Hour
	}
	return end.Add(-length)
}

// fullWindows returns the windows that are full now.
func (g *Gateway) fullWindows(now time.Time) []agentstream.PlanWindow {
	return slices.DeleteFunc(slices.Clone(g.Status.Windows), func(w agentstream.PlanWindow) bool {
		return !w.Full || !w.ResetsAt.IsZero() && !w.ResetsAt.After(now)
	})
}

// isBilling reports whether some of the gateway's calls are billed as extra usage.
func (g *Gateway) isBilling() bool {
	return g.Status.ExtraUsage.InUse && !slices.ContainsFunc(g.Status.Holds, func(h agentstream.Hold) bool {
		return h.Reason == agentstream.HoldExtraUsage && h.Attended
	})
}

func windowFull(a *Agent, g *Gateway, now time.Time) (found []Finding) {
	if g.isBilling() {
		return nil
	}
	for _, full := range g.fullWindows(now) {
		w := window{full.Name, full.ResetsAt}
		f := w.finding(w.describe()+" is full, so nothing is answered"+w.until(now)+", not even your own messages.",
			"Waiting work resumes by itself. If you reset the limit yourself, run "+a.machineCommand("resume")+".")
		if full.Model != "" {
			f.Severity, f.Text = Warning, w.describe()+" is full, so that model answers nobody"+w.until(now)+". Other models still do."
		}
		found = append(found, f)
	}
	return found
}

func extraUsageInUse(a *Agent, g *Gateway, now time.Time) []Finding {
	if !g.isBilling() {
		return nil
	}
	f := Finding{
		Text:   "Paid extra usage has started: the vendor now bills calls that the plan doesn't cover.",
		Advice: "To pay for none, " + a.setting(g, "GATEWAY_EXTRA_USAGE=never") + ". " + a.machineCommand("usage") + " shows what was billed.",

		isMachineWide: true,
	}
	if full := g.fullWindows(now); len(full) > 0 {
		f.window = window{full[0].Name, full[0].ResetsAt}
		f.Text += " " + f.window.describe() + " is full" + f.window.until(now) + "."
	}
	return []Finding{f}
}

func reserveReached(a *Agent, g *Gateway, now time.Time) (found []Finding) {
	holdsWork := a.DSH != nil && slices.ContainsFunc(a.DSH.Sessions, func(s agenda.Session) bool {
		return s.Hold != nil && s.Hold.Reason == string(agentstream.HoldReserve)
	})
	for _, planned := range g.Status.Windows {
		isHeld, holdsAll := false, false
		for _, h := range g.Status.Holds {
			if h.Reason == agentstream.HoldReserve && h.Window == planned.Name {
				isHeld, holdsAll = true, holdsAll || slices.Contains(h.Classes, agentstream.ClassScheduled)
			}
		}
		// Long-running work stops a little before the reserve. That matters only if there is such work.
		if planned.Full || !holdsAll && (!isHeld || !holdsWork) {
			continue
		}
		w := window{planned.Name, planned.ResetsAt}
		outcome := "Unattended work waits" + w.until(now) + "."
		if !holdsAll {
			outcome = "Long-running work waits" + w.until(now) + ", and reminders will in a few more percent."
		}
		text := fmt.Sprintf("%s is %s used, and has reached its reserve. %s", w.describe(), printable.Percent(planned.Utilization), outcome)
		if len(g.fullWindows(now)) == 0 {
			text += " Your own messages are still answered."
		}
		found = append(found, w.finding(text, ""))
	}
	return found
}

func reserveForecast(_ *Agent, g *Gateway, now time.Time) []Finding {
	week := g.Status.Week
	if week == nil || !week.ReserveAt.After(now) || week.ResetsAt.Sub(week.ReserveAt) <= day || week.Utilization <= week.PaceLine+paceMargin {
		return nil
	}
	text := fmt.Sprintf("At the present rate the week reaches its reserve at %s, %s before its reset. It is %s used.",
		printable.Time(week.ReserveAt, now), printable.Span(week.ResetsAt.Sub(week.ReserveAt)), printable.Percent(week.Utilization))
	return []Finding{window{"seven_day", week.ResetsAt}.finding(text, "")}
}

func clockAhead(_ *Agent, g *Gateway, _ time.Time) []Finding {
	if g.Status.ClockProblem == "" {
		return nil
	}
	return []Finding{{Text: sentence("The machine's clock is wrong", g.Status.ClockProblem), Advice: "Run `sudo timedatectl set-ntp true`.", isMachineWide: true}}
}

func budgetUsed(a *Agent, g *Gateway, _ time.Time) []Finding {
	today := g.Status.Today
	if today.BudgetUSD <= 0 || today.UnattendedUSD < budgetWarning*today.BudgetUSD {
		return nil
	}
	f := Finding{
		Text:   fmt.Sprintf("The gateway of %s has used $%.2f of its daily budget of $%g.", g.User, today.UnattendedUSD, today.BudgetUSD),
		Advice: "To raise it, " + a.setting(g, fmt.Sprintf("GATEWAY_DAILY_USD=%g", math.Ceil(2*today.BudgetUSD))) + ".",
		cause:  "near",
	}
	if today.UnattendedUSD >= today.BudgetUSD {
		f.cause, f.Text = "spent", fmt.Sprintf("The gateway of %s has used up its daily budget of $%g. Unattended work and guests wait until midnight.", g.User, today.BudgetUSD)
	}
	return []Finding{f}
}
