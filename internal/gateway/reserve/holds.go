package reserve

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/settings"
)

const (
	// defaultBudgetUSD applies where the vendor reports no windows, so that no reserve can.
	defaultBudgetUSD = 50
	probeInterval    = time.Hour
)

// Limits holds the owner's settings.
type Limits struct {
	// Reserve is in percent.
	Reserve int
	// DailyUSD is nil for the default, and 0 for no limit.
	DailyUSD   *float64
	ExtraUsage settings.ExtraUsage
}

// Pause is the owner's order to hold unattended work.
type Pause struct {
	On bool `json:"on"`
	// Until is zero for a pause that lasts until it is ended.
	Until time.Time `json:"until,omitzero"`
}

// Situation is all that a decision depends on.
type Situation struct {
	Limits
	Plan  Plan
	Pause Pause
	// TodayUSD is the calendar day's spending, and UnattendedUSD the part that counts against the budget.
	TodayUSD, UnattendedUSD float64
	// Now is in the machine's time zone.
	Now time.Time
}

// Call is a model call that a run wants to make.
type Call struct {
	Model             string
	Unattended, Guest bool
}

// Verdict is the decision on a [Call].
type Verdict struct {
	// Held is nil if the call may be made.
	Held *agentstream.Error
	// Probe means that only the vendor can tell whether the hold has ended, and that it is time to ask.
	Probe bool
	// Billed means that the call would be billed as extra usage.
	Billed bool
}

// hold is a hold, with what decides whom it holds.
type hold struct {
	agentstream.Hold
	// window names the window that causes it, if one does.
	window string
	// askSince is the time of the vendor's last word, if only the vendor can tell when the hold ends.
	askSince time.Time
	askable  bool
}

func (h hold) covers(model string) bool {
	if h.window != "" {
		return limits(h.window, model)
	}
	return h.Model == "" || h.Model == model
}

func (h hold) holds(call Call) bool {
	return h.covers(call.Model) && (call.Unattended || h.Attended || call.Guest && h.Reason == agentstream.HoldBudget)
}

// Decide says whether a call may be made.
func (s Situation) Decide(call Call) (verdict Verdict) {
	verdict.Billed = slices.ContainsFunc(s.billing(), func(h hold) bool { return h.covers(call.Model) })
	holds := slices.DeleteFunc(s.holds(), func(h hold) bool { return !h.holds(call) })
	if len(holds) == 0 {
		return verdict
	}
	first := holds[0]
	verdict.Held = &agentstream.Error{Code: agentstream.CodeHeld, Reason: first.Reason, Message: first.Message, Passing: true}
	if !first.Until.IsZero() {
		verdict.Held.RetryAfterSeconds = int64(math.Ceil(first.Until.Sub(s.Now).Seconds()))
	}
	verdict.Probe = s.longAgo(s.Plan.ProbedAt[call.Model]) &&
		!slices.ContainsFunc(holds, func(h hold) bool { return !h.askable || !s.longAgo(h.askSince) })
	return verdict
}

// longAgo reports whether a probe's interval has passed since t. A clock that was set back counts as that.
func (s Situation) longAgo(t time.Time) bool { return s.Now.Sub(t).Abs() >= probeInterval }

// Status describes the situation.
func (s Situation) Status() agentstream.Spending {
	status := agentstream.Spending{
		Windows:    s.Plan.windowsAt(s.Now),
		ExtraUsage: agentstream.ExtraUsage{Available: s.Plan.ExtraUsage, InUse: len(s.billing()) > 0},
		Today:      agentstream.Today{USD: s.TodayUSD, UnattendedUSD: s.UnattendedUSD, BudgetUSD: s.budgetUSD()},
	}
	if len(status.Windows) > 0 {
		status.WindowsAt = s.Plan.ConfirmedAt
	}
	for _, h := range s.holds() {
		h.Classes = []agentstream.Class{agentstream.ClassScheduled, agentstream.ClassRecent, agentstream.ClassPaced}
		if h.Attended {
			h.Classes = append(h.Classes, agentstream.ClassAttended)
		}
		if h.Attended || h.Reason == agentstream.HoldBudget {
			h.Classes = append(h.Classes, agentstream.ClassGuest)
		}
		status.Holds = append(status.Holds, h.Hold)
	}
	return status
}

// holds lists the holds in force, the one that a run should be told of first.
func (s Situation) holds() (holds []hold) {
	if s.Pause.On && (s.Pause.Until.IsZero() || s.Now.Before(s.Pause.Until)) {
		holds = append(holds, hold{Hold: agentstream.Hold{
			Reason: agentstream.HoldPaused, Until: s.Pause.Until,
			Message: "unattended work is paused" + s.until(s.Pause.Until) + "; `subgate resume` ends the pause",
		}})
	}
	if s.ExtraUsage != settings.ExtraUsageAlways {
		holds = append(holds, s.billing()...)
	}
	if s.Reserve > 0 {
		// The vendor gives whole percents, so at the line itself a little less than the reserve is left.
		const rounding = 1e-9
		for _, h := range s.windowsFrom(1 - float64(s.Reserve)/100 - rounding) {
			h.Reason = agentstream.HoldReserve
			h.Message += fmt.Sprintf(", and the last %d%% is kept for people (GATEWAY_RESERVE); unattended work waits%s", s.Reserve, s.until(h.Until))
			holds = append(holds, h)
		}
	}
	if budget := s.budgetUSD(); budget > 0 && s.UnattendedUSD >= budget {
		holds = append(holds, hold{askable: s.DailyUSD == nil && s.Plan.ExpectsWindows, Hold: agentstream.Hold{
			Reason: agentstream.HoldBudget, Until: nextDay(s.Now),
			Message: fmt.Sprintf("unattended work and guests have cost $%.2f today, and the budget is $%.2f (GATEWAY_DAILY_USD); they wait until midnight", s.UnattendedUSD, budget),
		}})
	}
	return holds
}

// billing lists the causes for which calls are billed as extra usage, as the holds that they would be.
func (s Situation) billing() (holds []hold) {
	if s.Plan.ExtraUsage {
		holds = s.windowsFrom(1)
	}
	for _, model := range slices.Sorted(maps.Keys(s.Plan.Billed)) {
		holds = append(holds, hold{askable: true, askSince: s.Plan.Billed[model], Hold: agentstream.Hold{
			Model: model, Message: "the plan doesn't cover " + model,
		}})
	}
	who := "unattended work"
	if s.ExtraUsage == settings.ExtraUsageNever {
		who = "all work"
	}
	for i := range holds {
		h := &holds[i]
		h.Reason, h.Attended = agentstream.HoldExtraUsage, s.ExtraUsage == settings.ExtraUsageNever
		h.Message += fmt.Sprintf(", so a call would be billed as extra usage (GATEWAY_EXTRA_USAGE); %s that needs one waits%s", who, s.until(h.Until))
	}
	return holds
}

// windowsFrom starts a hold for each window that is at least that used, the one that lasts longest first.
func (s Situation) windowsFrom(utilization float64) (holds []hold) {
	for _, name := range slices.Sorted(maps.Keys(s.Plan.Windows)) {
		w := s.Plan.Windows[name].at(s.Now)
		if w == (Window{}) || w.Utilization < utilization {
			continue
		}
		end, known := w.end(s.Now)
		holds = append(holds, hold{window: name, askable: !known, askSince: w.SeenAt, Hold: agentstream.Hold{
			Model: familyOf(name), Until: end,
			Message: fmt.Sprintf("the plan's %s window is %.0f%% used", strings.ReplaceAll(name, "_", "-"), 100*w.Utilization),
		}})
	}
	slices.SortStableFunc(holds, func(a, b hold) int { return b.Until.Compare(a.Until) })
	return holds
}

func (s Situation) budgetUSD() float64 {
	switch {
	case s.DailyUSD != nil:
		return *s.DailyUSD
	case len(s.Plan.Windows) > 0:
		return 0
	default:
		return defaultBudgetUSD
	}
}

// until words the end of a hold, with the space before it, or returns "" if the end isn't known.
func (s Situation) until(end time.Time) string {
	if end.IsZero() {
		return ""
	}
	return end.In(s.Now.Location()).Format(" until Mon 2 Jan 15:04 MST")
}

// nextDay returns the start of the next calendar day.
func nextDay(now time.Time) time.Time {
	year, month, day := now.Date()
	midnight := time.Date(year, month, day+1, 0, 0, 0, 0, now.Location())
	if midnight.Day() == day { // In some zones summer time skips midnight.
		return midnight.Add(time.Hour)
	}
	return midnight
}
