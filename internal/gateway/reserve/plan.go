// Package reserve decides which runs may call the model: it keeps the last of the plan
// for people, and unattended work within its budget.
//
// The decisions, in [Plan] and [Situation], are pure. A [Gate] gives them the clock and the disk.
package reserve

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/agentstream"
)

const (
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
}

// Window is one of a plan's limits.
type Window struct {
	// Utilization is 1 or more if the window is full.
	Utilization float64   `json:"utilization"`
	ResetsAt    time.Time `json:"resetsAt"`
	SeenAt      time.Time `json:"seenAt"`
	// Overdue means that by the machine's clock the reset had passed before the vendor announced it.
	Overdue bool `json:"overdue,omitzero"`
}

// Report is what the vendor said of the plan in its answer to one call.
type Report struct {
	// Model was called at Began.
	Model   string
	Began   time.Time
	Windows map[string]Window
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
		// The vendor names some windows only while they are at their limit.
		_, named := report.Windows[name]
		_, endKnown := old.end(now)
		if !named && !report.Refused && limits(name, report.Model) && !outdatedBy(old.SeenAt) && (old.full() || !endKnown) {
			delete(p.Windows, name)
		}
	}
	for name, window := range report.Windows {
		old := p.Windows[name]
		later := window.ResetsAt.After(old.ResetsAt) || window.ResetsAt.Equal(old.ResetsAt) && window.Utilization > old.Utilization
		if later || !outdatedBy(old.SeenAt) {
			window.SeenAt, window.Overdue = now, window.ResetsAt.Before(report.Began.Add(-clockError))
			p.Windows[name] = window
		}
	}
	switch {
	case report.Refused, report.fillsWindow(): // That says nothing of what the model costs with room in the plan.
	case report.Billed:
		p.Billed[report.Model] = now
	case !outdatedBy(p.Billed[report.Model]):
		delete(p.Billed, report.Model)
	}
	if report.ExtraUsage || !outdatedBy(p.ReportedAt) {
		p.ExtraUsage = report.ExtraUsage
	}
	p.ReportedAt, p.ConfirmedAt, p.ExpectsWindows = now, now, false
	return p
}

func (r Report) fillsWindow() bool {
	for name, window := range r.Windows {
		if window.full() && limits(name, r.Model) {
			return true
		}
	}
	return false
}

// sameFigures reports whether two plans differ only in when they were seen.
func (p Plan) sameFigures(q Plan) bool {
	return p.ExtraUsage == q.ExtraUsage && p.ExpectsWindows == q.ExpectsWindows &&
		maps.EqualFunc(p.Billed, q.Billed, func(_, _ time.Time) bool { return true }) &&
		maps.EqualFunc(p.Windows, q.Windows, func(v, w Window) bool {
			return v.Utilization == w.Utilization && v.ResetsAt.Equal(w.ResetsAt) && v.Overdue == w.Overdue
		})
}

func (w Window) full() bool { return w.Utilization >= 1 }

// end returns the window's reset, unless the vendor gave none or the machine's clock disagrees with the vendor's.
func (w Window) end(now time.Time) (end time.Time, known bool) {
	setBack := w.SeenAt.Round(0).After(now.Add(clockError)) // Rounding leaves only the wall clock's reading.
	if w.ResetsAt.IsZero() || w.Overdue || w.ResetsAt.After(now.Add(longestWindow)) || setBack {
		return time.Time{}, false
	}
	return w.ResetsAt, true
}

// at returns the window as it stands at a time: empty, once it has reset.
func (w Window) at(now time.Time) Window {
	if end, known := w.end(now); known && !now.Before(end) {
		return Window{}
	}
	return w
}

// windowsAt lists the windows as they stand at a time, by name.
func (p Plan) windowsAt(now time.Time) (windows []agentstream.PlanWindow) {
	for _, name := range slices.Sorted(maps.Keys(p.Windows)) {
		w := p.Windows[name].at(now)
		windows = append(windows, agentstream.PlanWindow{Name: name, Utilization: w.Utilization, ResetsAt: w.ResetsAt, Model: familyOf(name), Full: w.full()})
	}
	return windows
}

// familyOf returns the family of models that a model's or a window's name stands for, or "".
func familyOf(name string) string {
	if name == "seven_day_overage_included" {
		return "fable"
	}
	for _, family := range []string{"opus", "sonnet", "haiku", "fable"} {
		if strings.Contains(name, family) {
			return family
		}
	}
	return ""
}

// limits reports whether a window applies to a model. If either's family is unknown, it does.
func limits(window, model string) bool {
	limited, called := familyOf(window), familyOf(model)
	return limited == "" || called == "" || limited == called
}
