package reserve

import (
	"slices"
	"time"

	"github.com/subgate/subgate/agentstream"
)

const (
	// shortestTrend is how much of a week must have passed before there is a forecast.
	shortestTrend = 6 * time.Hour
	// forecastStep is the precision of the time at which the reserve will be reached.
	forecastStep = 10 * time.Minute
)

// week describes the weekly window that limits all models, or returns nil if it or its reset isn't known.
func (s Situation) week() *agentstream.Week {
	windows := s.windows()
	at := slices.IndexFunc(windows, func(w gauge) bool { return w.name == weekWindow && !w.end.IsZero() })
	if at < 0 {
		return nil
	}
	w, perUSD := windows[at], s.Plan.Week.PerUSD()
	estimate := func(usd float64) float64 { return min(usd*perUSD, w.Utilization) }
	week := &agentstream.Week{
		Utilization: w.Utilization, ResetsAt: w.end, ReserveLine: s.reserveLine(w, s.Now),
		PerUSD: perUSD, USD: s.Plan.Week.Last.USD, Own: estimate(s.Plan.Week.Last.USD),
		PacedToday: estimate(s.Today.PacedUSD), ScheduledToday: estimate(s.Today.ScheduledUSD),
	}
	if s.Pace {
		week.PaceLine, week.DailyShare = agentstream.PaceLine(w.end, s.Now), s.dailyShare()
		if s.Now.Before(s.Orders.UnpacedUntil) {
			week.UnpacedUntil = s.Orders.UnpacedUntil
		}
	}
	for _, level := range s.Plan.Week.Levels {
		week.History = append(week.History, agentstream.Reading{At: level.At, Utilization: float64(level.Points) / 100, USD: level.USD})
	}
	week.Forecast, week.ReserveAt = s.forecast(w, week.History)
	return week
}

// forecast extends the rate of the last day for which there are figures to the window's reset.
func (s Situation) forecast(w gauge, history []agentstream.Reading) (atReset float64, reserveAt time.Time) {
	known, start := s.Plan.ConfirmedAt, w.end.Add(-agentstream.WeekLength)
	trend := min(day, known.Sub(start))
	var perHour float64
	if trend >= shortestTrend {
		since := known.Add(-trend)
		before := utilizationAt(since, append([]agentstream.Reading{{At: start}}, history...))
		if s.isOverLine(w, known) {
			// Work that has caught up with the pace line can't do so again.
			before = max(before, agentstream.PaceLine(w.end, since))
		}
		perHour = max(0, w.Utilization-before) / trend.Hours()
		atReset = min(1, w.Utilization+perHour*w.end.Sub(known).Hours())
	}
	for at := known; s.Reserve > 0 && at.Before(w.end) && at.After(start); at = at.Add(forecastStep) {
		if w.Utilization+perHour*at.Sub(known).Hours() >= s.reserveLine(w, later(at, s.Now))-rounding {
			return atReset, at
		}
	}
	return atReset, time.Time{}
}

// utilizationAt interpolates between the readings on either side of a time.
func utilizationAt(at time.Time, readings []agentstream.Reading) float64 {
	next := slices.IndexFunc(readings, func(r agentstream.Reading) bool { return r.At.After(at) })
	if next <= 0 {
		return readings[len(readings)-1].Utilization
	}
	a, b := readings[next-1], readings[next]
	return a.Utilization + (b.Utilization-a.Utilization)*float64(at.Sub(a.At))/float64(b.At.Sub(a.At))
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
