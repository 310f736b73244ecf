package reserve

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/settings"
)

const (
	// defaultBudgetUSD applies where the vendor reports no windows, so that no reserve can.
	defaultBudgetUSD = 50
	// maxGuestHolds bounds the size of a status. A guest who is left out of it is held all the same.
	maxGuestHolds = 100
)

type classes = []agentstream.Class

// The sets of classes that a hold can cover. They are shared, and never changed.
var (
	scheduled   = classes{agentstream.ClassScheduled}
	paced       = classes{agentstream.ClassPaced}
	unscheduled = classes{agentstream.ClassRecent, agentstream.ClassPaced}
	unattended  = slices.Concat(scheduled, unscheduled)
	budgeted    = slices.Concat(classes{agentstream.ClassGuest}, unattended)
	ownersWork  = slices.Concat(classes{agentstream.ClassAttended}, unattended)
	allWork     = slices.Concat(classes{agentstream.ClassAttended}, budgeted)
)

// hold is a hold, together with what decides whether to ask the vendor about it.
type hold struct {
	agentstream.Hold
	// fromVendor means that the hold rests on the vendor's figures, which were reported at seenAt.
	fromVendor bool
	seenAt     time.Time
}

// holds lists the holds in force. A run is told of the first one that covers it.
func (s Situation) holds() []hold {
	holds := s.pauseHolds()
	if s.ExtraUsage != settings.ExtraUsageAlways {
		holds = append(holds, s.billing()...)
	}
	return slices.Concat(holds, s.windowHolds(), s.budgetHolds())
}

func (s Situation) pauseHolds() []hold {
	orders := s.Orders
	if !orders.Paused || !orders.PausedUntil.IsZero() && !s.Now.Before(orders.PausedUntil) {
		return nil
	}
	h := agentstream.Hold{Reason: agentstream.HoldPaused, Classes: unattended, Until: orders.PausedUntil}
	h.Message = fmt.Sprintf("unattended work is paused%s; %s ends the pause", s.until(h.Until), s.resumeCommand(""))
	// After the clock was set back, the owner's new messages would seem to be older than the pause.
	if !orders.PausedAt.IsZero() && !orders.PausedAt.After(s.Now) {
		h.Classes, h.Since = ownersWork, orders.PausedAt
		h.Message = fmt.Sprintf("work is paused%s, and only new messages are answered; %s ends the pause", s.until(h.Until), s.resumeCommand(""))
	}
	return []hold{{Hold: h}}
}

// billing lists the causes for which calls are billed as extra usage, as the holds that they would be.
func (s Situation) billing() (holds []hold) {
	for _, w := range s.windows() {
		if s.Plan.ExtraUsage && w.full() {
			holds = append(holds, w.hold(w.end, w.describe()))
		}
	}
	longestFirst(holds)
	for _, model := range slices.Sorted(maps.Keys(s.Plan.Billed)) {
		holds = append(holds, hold{fromVendor: true, seenAt: s.Plan.Billed[model], Hold: agentstream.Hold{
			Model: model, Message: "the plan doesn't cover " + model,
		}})
	}
	who, covered, allowing := "unattended work", unattended, settings.ExtraUsageAlways
	if s.ExtraUsage == settings.ExtraUsageNever {
		who, covered = "all work", allWork
	}
	for i := range holds {
		h := &holds[i]
		h.Reason, h.Classes, h.Attended = agentstream.HoldExtraUsage, covered, s.ExtraUsage == settings.ExtraUsageNever
		h.Message += fmt.Sprintf(", so a call would be billed as extra usage; %s that needs one waits%s; to pay for it, %s",
			who, s.until(h.Until), s.setCommand("EXTRA_USAGE", allowing))
		if h.Attended && h.Window != "" {
			h.Message += "; if you have reset your limits, run " + s.resumeCommand("")
		}
	}
	return holds
}

func (s Situation) budgetHolds() (holds []hold) {
	budgetHold := func(setting string, spent float64, format string, args ...any) hold {
		// Any limit above what has been spent lifts the hold. Twice as much lifts it for a useful time.
		raise := s.setCommand(setting, int(2*spent)+1)
		return hold{Hold: agentstream.Hold{
			Reason: agentstream.HoldBudget, Classes: budgeted, Until: nextDay(s.Now),
			Message: fmt.Sprintf(format, args...) + " until midnight; to allow more, " + raise,
		}}
	}
	if budget, spent := s.budgetUSD(), s.Today.UnattendedUSD; budget > 0 && spent >= budget {
		h := budgetHold("DAILY_USD", spent, "unattended work and guests have cost $%.2f today, and the budget is $%.2f; they wait", spent, budget)
		h.fromVendor = s.DailyUSD == nil && s.Plan.ExpectsWindows
		holds = append(holds, h)
	}
	guests := slices.Sorted(maps.Keys(s.Today.GuestsOver))
	for _, id := range guests[:min(len(guests), maxGuestHolds)] {
		spent := s.Today.GuestsOver[id]
		h := budgetHold("GUEST_DAILY_USD", spent, "a guest's conversation has cost $%.2f today, and the budget for each is $%.2f; it waits", spent, s.GuestDailyUSD)
		h.ConversationID = id
		holds = append(holds, h)
	}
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

// longestFirst orders holds so that a run is told of the one that lasts longest.
func longestFirst(holds []hold) {
	slices.SortStableFunc(holds, func(a, b hold) int { return b.Until.Compare(a.Until) })
}

// until words the end of a hold, with a space before it. It returns "" if the end isn't known.
func (s Situation) until(end time.Time) string {
	if end.IsZero() {
		return ""
	}
	return end.In(s.Now.Location()).Format(" until Mon 2 Jan 15:04 MST")
}

// resumeCommand returns the command that resumes this gateway, in backquotes.
func (s Situation) resumeCommand(flags string) string {
	command := "subgate resume"
	if s.Agent != "" {
		command = "sudo subgate resume " + s.Agent
	}
	return "`" + strings.TrimSpace(command+" "+flags) + "`"
}

// setCommand tells the owner how to change one of this gateway's settings.
func (s Situation) setCommand(name string, value any) string {
	if s.Agent == "" {
		return fmt.Sprintf("restart the gateway with %s%s=%v", settings.Prefix, name, value)
	}
	return fmt.Sprintf("run `sudo subgate agent add %s --set %s%s=%v`", s.Agent, settings.Prefix, name, value)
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
