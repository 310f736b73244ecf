// Package reserve decides which runs may call the model. It keeps the last of the plan for people,
// spreads unattended work over the week, and keeps that work and guests within their budgets.
//
// The vendor is authoritative for the plan's windows, and the ledger for this gateway's spending.
// Gateways share nothing else: each applies the same rules to the same windows.
// The decisions, in [Plan] and [Situation], are pure. A [Gate] gives them the clock and the disk.
package reserve

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/subgate/subgate/agentstream"
)

const (
	// weekWindow names the weekly window that limits all models. The name of a model's own week starts with it.
	weekWindow = "seven_day"
	// longestWindow bounds how far off a true reset can be. The vendor's longest window is a week.
	longestWindow = 8 * 24 * time.Hour
	// clockError is how far a clock that is right may be from the vendor's.
	clockError = time.Minute
)

// Plan is what the vendor has said of one credential's plan.
type Plan struct {
	Windows map[string]Window `json:"windows"`
	// ExtraUsage means that the vendor bills calls past a full window, in place of refusing them.
	ExtraUsage bool `json:"extraUsage"`
	// Billed holds the models that bill extra usage with room in the plan, and when each last did.
	Billed map[string]time.Time `json:"billed"`
	// ReportedAt is the time of the last report, and ConfirmedAt that of the last call that would have brought one.
	ReportedAt  time.Time `json:"reportedAt"`
	ConfirmedAt time.Time `json:"confirmedAt"`
	// ProbedAt holds the time of each model's last probe.
	ProbedAt map[string]time.Time `json:"probedAt"`
	// ExpectsWindows means that the credential before this one had windows, and this one has yet to be asked.
	ExpectsWindows bool `json:"expectsWindows"`
	// ClockAhead means that the last report named a reset that had already passed by the machine's clock.
	ClockAhead bool `json:"clockAhead,omitzero"`
	Week       Week `json:"week"`
	// Waiting lists the calls that were held for the vendor's figures, and may still be waiting.
	Waiting []Waiter `json:"waiting"`
}

// Window is one of a plan's limits.
type Window struct {
	// Utilization is 1 or more if the window is full.
	Utilization float64   `json:"utilization"`
	ResetsAt    time.Time `json:"resetsAt"`
	SeenAt      time.Time `json:"seenAt"`
	// Model is the model or family that the window limits, where its name doesn't say.
	Model string `json:"model,omitzero"`
	// Overdue means that by the machine's clock the reset had passed before the vendor announced it.
	Overdue bool `json:"overdue,omitzero"`
}

// Report is what the vendor said of the plan in its answer to one call.
type Report struct {
	// Model was called at Began.
	Model   string
	Began   time.Time
	Windows map[string]Window
	// Nearest names the window that is closest to its limit, and NearestReset is its reset. The engine
	// passes these on even when it leaves that window out, because the machine's clock is past the reset.
	Nearest      string
	NearestReset time.Time
	// ExtraUsage is as in [Plan], and Billed means that this call was billed as such.
	ExtraUsage, Billed bool
	// Refused means that a window had no room for the call.
	Refused bool
}

func (p Plan) clone() Plan {
	p.Windows, p.Billed, p.ProbedAt = cloneMap(p.Windows), cloneMap(p.Billed), cloneMap(p.ProbedAt)
	return p
}

func cloneMap[V any](m map[string]V) map[string]V {
	clone := make(map[string]V, len(m))
	maps.Copy(clone, m)
	return clone
}

// Learn returns the plan as it is known after a report that arrived at now.
//
// Calls overlap, so a report may be older than what is known. Such a one can add to a hold, but not lift it.
func (p Plan) Learn(report Report, now time.Time) Plan {
	p = p.clone()
	outdatedBy := func(seen time.Time) bool {
		// A time after now was noted before the clock was set back.
		return report.Began.After(now) || report.Began.Before(seen) && !seen.After(now)
	}
	for name, old := range p.Windows {
		_, named := report.Windows[name]
		switch {
		case named, outdatedBy(old.SeenAt):
		case name == report.Nearest && report.isOverdue(report.NearestReset) && old.ResetsAt.Equal(report.NearestReset):
			// The window has not reset after all, so it is at least as full as it was.
			old.SeenAt, old.Overdue = now, true
			p.Windows[name] = old
		case old.hasReset(now):
			// It is kept for a day, in case a later report shows that the clock is ahead.
			if now.Sub(old.ResetsAt) > day {
				delete(p.Windows, name)
			}
		case !report.Refused && old.limits(name, report.Model) && (old.Utilization > report.fullest() || old.end(now).IsZero()):
			// The vendor names some windows only while they are the fullest.
			delete(p.Windows, name)
		}
	}
	for name, window := range report.Windows {
		old := p.Windows[name]
		isNewer := window.ResetsAt.After(old.ResetsAt) || window.ResetsAt.Equal(old.ResetsAt) && window.Utilization > old.Utilization
		if isNewer || !outdatedBy(old.SeenAt) {
			window.SeenAt, window.Overdue = now, report.isOverdue(window.ResetsAt)
			p.Windows[name] = window
			if name == weekWindow {
				p.Week = p.Week.read(window, now)
			}
		}
	}
	switch {
	case report.Refused, report.fullest() >= 1: // That says nothing of what the model costs with room in the plan.
	case report.Billed:
		p.Billed[report.Model] = now
	case !outdatedBy(p.Billed[report.Model]):
		delete(p.Billed, report.Model)
	}
	if report.ExtraUsage || !outdatedBy(p.ReportedAt) {
		p.ExtraUsage = report.ExtraUsage
	}
	p.ClockAhead = report.isOverdue(report.NearestReset)
	p.ReportedAt, p.ConfirmedAt, p.ExpectsWindows = now, now, false
	return p
}

// Confirm returns the plan after a call that took usd from it. The engine reports only changes, so the known figures still hold.
func (p Plan) Confirm(usd float64, now time.Time) Plan {
	p.ConfirmedAt, p.Week = now, p.Week.call(usd, now)
	return p
}

// fullest returns the utilization of the fullest reported window that limits the called model.
func (r Report) fullest() (utilization float64) {
	for name, window := range r.Windows {
		if window.limits(name, r.Model) {
			utilization = max(utilization, window.Utilization)
		}
	}
	return utilization
}

// isOverdue reports whether a reset that the vendor announced had already passed by the machine's clock.
func (r Report) isOverdue(reset time.Time) bool {
	return !reset.IsZero() && reset.Before(r.Began.Add(-clockError))
}

// sameFigures reports whether two plans differ only in when they were seen.
func (p Plan) sameFigures(q Plan) bool {
	return p.ExtraUsage == q.ExtraUsage && p.ExpectsWindows == q.ExpectsWindows && p.ClockAhead == q.ClockAhead &&
		maps.EqualFunc(p.Billed, q.Billed, func(_, _ time.Time) bool { return true }) &&
		maps.EqualFunc(p.Windows, q.Windows, func(v, w Window) bool {
			return v.Utilization == w.Utilization && v.ResetsAt.Equal(w.ResetsAt) && v.Overdue == w.Overdue
		})
}

func (w Window) full() bool { return w.Utilization >= 1 }

// end returns the window's reset. It is zero if the vendor gave none, or if the machine's clock disagrees with the vendor's.
func (w Window) end(now time.Time) time.Time {
	setBack := w.SeenAt.Round(0).After(now.Add(clockError)) // Rounding leaves only the wall clock's reading.
	if w.Overdue || w.ResetsAt.After(now.Add(longestWindow)) || setBack {
		return time.Time{}
	}
	return w.ResetsAt
}

func (w Window) hasReset(now time.Time) bool {
	end := w.end(now)
	return !end.IsZero() && !now.Before(end)
}

// models returns the model or family that the window of that name limits, or "" if it limits all.
func (w Window) models(name string) string {
	if name == "seven_day_overage_included" {
		return "fable"
	}
	return cmp.Or(w.Model, agentstream.ModelFamily(name))
}

func (w Window) limits(name, model string) bool {
	return agentstream.IncludesModel(w.models(name), model)
}

// windowsAt lists the windows by name, as they stand at a time. One that has reset is empty.
func (p Plan) windowsAt(now time.Time) (windows []agentstream.PlanWindow) {
	for _, name := range slices.Sorted(maps.Keys(p.Windows)) {
		w := p.Windows[name]
		window := agentstream.PlanWindow{Name: name, Model: w.models(name)}
		if !w.hasReset(now) {
			window.Utilization, window.ResetsAt, window.Full = w.Utilization, w.ResetsAt, w.full()
		}
		windows = append(windows, window)
	}
	return windows
}
