package reserve

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/ledger"
	"github.com/subgate/subgate/internal/gateway/settings"
)

// Limits holds the owner's settings.
type Limits struct {
	// Agent is the name by which commands know this gateway. It is empty if the gateway was started by hand.
	Agent string
	// Reserve is the percent of each window that is kept for people.
	Reserve int
	// Pace turns on the pace line, the earlier stop of unscheduled work and the shrinking of the weekly reserve.
	Pace bool
	// Share is the percent of the week that paced work is sure of.
	Share int
	// DailyUSD is nil for the default, and 0 for no limit.
	DailyUSD *float64
	// GuestDailyUSD limits each guest conversation. It is 0 for no limit.
	GuestDailyUSD float64
	ExtraUsage    settings.ExtraUsage
}

// Orders holds what the owner has ordered with `subgate pause` and `subgate resume`.
type Orders struct {
	Paused bool `json:"on"`
	// PausedUntil is zero for a pause that lasts until it is ended.
	PausedUntil time.Time `json:"until,omitzero"`
	// PausedAt is zero for a pause that lets the owner's running turns finish.
	PausedAt time.Time `json:"since,omitzero"`
	// UnpacedUntil is when the pace applies again.
	UnpacedUntil time.Time `json:"unpacedUntil,omitzero"`
}

// Situation is all that a decision depends on.
type Situation struct {
	Limits
	Plan   Plan
	Orders Orders
	Today  ledger.Day
	// Now is in the machine's time zone.
	Now time.Time
}

// Verdict is the decision on a model call.
type Verdict struct {
	// Held is nil if the call may be made.
	Held *agentstream.Error
	// WaitsForVendor means that new figures from the vendor could lift one of the holds on the call.
	WaitsForVendor bool
	// Billed means that the call would be billed as extra usage.
	Billed bool
}

// Decide says whether a request's next model call may be made. It reads the fields that [agentstream.Hold.Covers] does.
func (s Situation) Decide(call *agentstream.Request) (verdict Verdict) {
	// Only this conversation's own budget matters here, however many guests have used up theirs.
	id := cmp.Or(call.ConversationID, call.ForkOf)
	spent, isOver := s.Today.GuestsOver[id]
	if s.Today.GuestsOver = nil; isOver {
		s.Today.GuestsOver = map[string]float64{id: spent}
	}
	verdict.Billed = slices.ContainsFunc(s.billing(), func(h hold) bool { return agentstream.IncludesModel(h.Model, call.Model) })
	holds := slices.DeleteFunc(s.holds(), func(h hold) bool { return !h.Covers(call, s.Now) })
	if len(holds) == 0 {
		return verdict
	}
	first := holds[0]
	verdict.Held = &agentstream.Error{Code: agentstream.CodeHeld, Reason: first.Reason, Message: first.Message, Passing: true}
	if !first.Until.IsZero() {
		verdict.Held.RetryAfterSeconds = int64(math.Ceil(first.Until.Sub(s.Now).Seconds()))
	}
	verdict.WaitsForVendor = anyFromVendor(holds)
	return verdict
}

// Status describes the situation.
func (s Situation) Status() agentstream.Spending {
	status := agentstream.Spending{
		Windows:    s.Plan.windowsAt(s.Now),
		Week:       s.week(),
		Short:      slices.ContainsFunc(s.windows(), s.isShort),
		ExtraUsage: agentstream.ExtraUsage{Available: s.Plan.ExtraUsage, InUse: len(s.billing()) > 0},
		Today:      agentstream.Today{USD: s.Today.USD, UnattendedUSD: s.Today.UnattendedUSD, BudgetUSD: s.budgetUSD()},
	}
	if len(status.Windows) > 0 {
		status.WindowsAt = s.Plan.ConfirmedAt
	}
	// A report from the future means that the clock has been corrected since.
	if s.Plan.ClockAhead && !s.Plan.ReportedAt.After(s.Now) {
		status.ClockProblem = "this machine's clock is ahead of the vendor's, so the engine hides a window and its reserve can't be kept; " +
			"correct the clock, for example with `sudo timedatectl set-ntp true`"
	}
	for _, h := range s.holds() {
		status.Holds = append(status.Holds, h.Hold)
	}
	return status
}
