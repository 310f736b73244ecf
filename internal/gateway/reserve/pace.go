package reserve

import (
	"fmt"
	"maps"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/subgate/subgate/agentstream"
)

const (
	day = 24 * time.Hour
	// point is one percent of a window.
	point = 0.01
	// scheduledRoom is how far before the reserve other unattended work stops.
	scheduledRoom = 5 * point
	// dailyRoom is how far from its stop a window must be, for each day that is left, for shares to apply.
	dailyRoom = 3 * point
	// The weekly reserve shrinks over the last shrinkTime of its week, to the part finalReserve of its size.
	shrinkTime   = 2 * day
	finalReserve = 0.25
	// shortRoom is how close to the reserve a window is when the plan counts as short.
	shortRoom = 10 * point
	// rounding makes a window that is exactly at a line reach it, whatever the floating-point error.
	rounding = 1e-9
)

// gauge is a window that has not reset yet.
type gauge struct {
	Window
	name string
	// end is zero if the reset isn't known.
	end time.Time
}

// windows lists the windows that have not reset yet, by name.
func (s Situation) windows() (gauges []gauge) {
	for _, name := range slices.Sorted(maps.Keys(s.Plan.Windows)) {
		if w := s.Plan.Windows[name]; !w.hasReset(s.Now) {
			gauges = append(gauges, gauge{w, name, w.end(s.Now)})
		}
	}
	return gauges
}

func (w gauge) reaches(line float64) bool { return w.Utilization >= line-rounding }

func (w gauge) describe() string {
	name := strings.ReplaceAll(w.name, "_", "-") + " window"
	if model := w.models(w.name); model != "" && strings.HasPrefix(w.name, weekWindow) {
		name = "seven-day window for " + model
	}
	return fmt.Sprintf("the plan's %s is %.0f%% used", name, 100*w.Utilization)
}

func (w gauge) hold(until time.Time, message string) hold {
	return hold{fromVendor: true, seenAt: w.SeenAt, Hold: agentstream.Hold{Window: w.name, Model: w.models(w.name), Until: until, Message: message}}
}

// endOf returns the first second at which a condition that is true now ceases to be, if nothing more is spent.
// Every line only rises until the reset, so the condition changes once. The result is zero if the reset isn't known.
func (w gauge) endOf(now time.Time, condition func(at time.Time) bool) time.Time {
	if w.end.IsZero() {
		return w.end
	}
	before := func(seconds int) time.Time { return w.end.Add(-time.Duration(seconds) * time.Second) }
	return before(sort.Search(int(w.end.Sub(now)/time.Second), func(seconds int) bool { return condition(before(seconds + 1)) }))
}

// isPaced reports whether the rules for a week apply to a window. They need to know when it resets.
func (s Situation) isPaced(w gauge) bool {
	return s.Pace && strings.HasPrefix(w.name, weekWindow) && !w.end.IsZero()
}

// reserveLine returns where a window's reserve begins at a given time.
func (s Situation) reserveLine(w gauge, at time.Time) float64 {
	reserve := float64(s.Reserve) * point
	if s.isPaced(w) {
		reserve *= finalReserve + (1-finalReserve)*min(1, float64(w.end.Sub(at))/float64(shrinkTime))
	}
	return 1 - reserve
}

// stop returns where a class of unattended work stops in a window at a given time.
func (s Situation) stop(w gauge, class agentstream.Class, at time.Time) float64 {
	if s.Pace && class != agentstream.ClassScheduled {
		return s.reserveLine(w, at) - scheduledRoom
	}
	return s.reserveLine(w, at)
}

func (s Situation) isShort(w gauge) bool {
	return w.models(w.name) == "" && (w.reaches(s.reserveLine(w, s.Now)-shortRoom) || s.isOverLine(w, s.Now))
}

// windowHolds lists the holds of the reserve, and then those of the pace.
func (s Situation) windowHolds() []hold {
	var reserve, pace []hold
	for _, w := range s.windows() {
		reserve = append(reserve, s.reserveHolds(w)...)
		if !s.Pace || s.Now.Before(s.Orders.UnpacedUntil) {
			continue
		}
		if h, held := s.paceHold(w, paced, s.Today.PacedUSD); held {
			pace = append(pace, h)
		}
		if h, held := s.paceHold(w, scheduled, s.Today.ScheduledUSD); held {
			pace = append(pace, h)
		}
	}
	longestFirst(reserve)
	longestFirst(pace)
	return append(reserve, pace...)
}

// stoppedUntil returns whether a class of work has reached its stop in a window, and until when.
func (s Situation) stoppedUntil(w gauge, class agentstream.Class) (until time.Time, stopped bool) {
	isStopped := func(at time.Time) bool { return w.reaches(s.stop(w, class, at)) }
	if s.Reserve == 0 || !isStopped(s.Now) {
		return until, false
	}
	return w.endOf(s.Now, isStopped), true
}

func (s Situation) reserveHolds(w gauge) (holds []hold) {
	add := func(covered classes, until time.Time, kept float64, forWhom, who string) {
		h := w.hold(until, fmt.Sprintf("%s, and the last %.0f%% is kept for %s; %s waits%s; to keep less, %s",
			w.describe(), 100*kept, forWhom, who, s.until(until), s.setCommand("RESERVE", s.liftingReserve(w, covered[len(covered)-1]))))
		h.Reason, h.Classes = agentstream.HoldReserve, covered
		holds = append(holds, h)
	}
	othersUntil, othersStopped := s.stoppedUntil(w, agentstream.ClassPaced)
	scheduledUntil, scheduledStopped := s.stoppedUntil(w, agentstream.ClassScheduled)
	reserve := 1 - s.reserveLine(w, s.Now)
	if scheduledStopped && scheduledUntil.Equal(othersUntil) {
		add(unattended, scheduledUntil, reserve, "people", "unattended work")
		return holds
	}
	if scheduledStopped {
		add(scheduled, scheduledUntil, reserve, "people", "scheduled work")
	}
	if othersStopped {
		add(unscheduled, othersUntil, reserve+scheduledRoom, "people and scheduled work", "unscheduled work")
	}
	return holds
}

// liftingReserve returns the largest round reserve that would let a class of work continue in a window now.
func (s Situation) liftingReserve(w gauge, class agentstream.Class) int {
	const round = 5
	for s.Reserve > 0 && w.reaches(s.stop(w, class, s.Now)) {
		s.Reserve = (s.Reserve - 1) / round * round
	}
	return s.Reserve
}

// dailyShare returns the part of the week that paced work, and also scheduled work, is sure of each day.
func (s Situation) dailyShare() float64 {
	return float64(s.Share) * point * float64(day) / float64(agentstream.WeekLength)
}

// shareAt returns the daily share that applies in a window at a given time. The shares of many agents can add up
// to more than the week, so they apply in full only while a weekly window has room for each day that is left.
// After that paced work has none, and that of scheduled work shrinks with the room, which favours the agents that need least.
func (s Situation) shareAt(w gauge, class agentstream.Class, at time.Time) float64 {
	room := s.reserveLine(w, at) - w.Utilization
	wanted := scheduledRoom + dailyRoom*float64(w.end.Sub(at))/float64(day)
	switch {
	case !s.isPaced(w), room > wanted+rounding:
		return s.dailyShare()
	case class == agentstream.ClassScheduled:
		return s.dailyShare() * room / wanted
	default:
		return 0
	}
}

func (s Situation) isOverLine(w gauge, at time.Time) bool {
	return s.isPaced(w) && w.reaches(agentstream.PaceLine(w.end, at))
}

// paceHold returns the hold of the pace on one class of work in a window, if there is one. usd is what that class has cost today.
func (s Situation) paceHold(w gauge, covered classes, usd float64) (_ hold, held bool) {
	class, usedToday, midnight := covered[0], usd*s.Plan.Week.PerUSD(), nextDay(s.Now)
	isHeld := func(at time.Time) bool {
		// Scheduled work that is past its share may be a loop, so it too leaves room for that of other agents.
		crowdsOthers := class == agentstream.ClassScheduled && s.Reserve > 0 && w.reaches(s.stop(w, agentstream.ClassPaced, at))
		if !crowdsOthers && !s.isOverLine(w, at) {
			return false
		}
		share := s.shareAt(w, class, at)
		return share <= 0 || at.Before(midnight) && usedToday >= share
	}
	if !isHeld(s.Now) {
		return hold{}, false
	}
	until := w.endOf(s.Now, isHeld)
	if stopEnd, stopped := s.stoppedUntil(w, class); stopped && !stopEnd.Before(until) {
		return hold{}, false // The reserve holds the same work for at least as long.
	}

	where, why, who := "close to the reserve", "this agent has had its share for today", "unscheduled work"
	if s.isOverLine(w, s.Now) {
		where = fmt.Sprintf("and the pace line is at %.0f%%", 100*agentstream.PaceLine(w.end, s.Now))
	}
	if usedToday < s.dailyShare() {
		why = "too little of the week is left for full daily shares"
	}
	if class == agentstream.ClassScheduled {
		who = "scheduled work"
	}
	h := w.hold(until, fmt.Sprintf("%s, %s; %s, so %s waits%s; %s lifts the pace",
		w.describe(), where, why, who, s.until(until), s.resumeCommand("--unpaced 12h")))
	h.Reason, h.Classes = agentstream.HoldPace, covered
	return h, true
}
