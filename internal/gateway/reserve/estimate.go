package reserve

import (
	"math"
	"slices"
	"time"
)

const (
	// busyGap is the longest time between two calls during which the gateway counts as busy.
	busyGap = 5 * time.Minute
	// enoughRise is the least rise, in points, that says more than the rounding of two readings does.
	enoughRise = 2
	// An estimate is trusted once the window has risen enoughTicks times in one busy spell.
	enoughTicks = 3
	// Work that is slower than that needs enoughCalls and a stretch that rose by enoughSlowRise,
	// and no other sample may contradict the estimate by more than the factor tolerance.
	enoughCalls    = 24
	enoughSlowRise = 5
	tolerance      = 1.3
)

// Week follows the weekly window beside this gateway's own spending, to estimate what a dollar takes from it.
//
// The vendor reports only whole percents, of an account that others use too. But others can only add to
// a rise, so every stretch of this gateway's calls gives an upper bound, and the lowest bound is closest
// to the truth. A gateway that spends too little to move the window has no estimate, and so is never paced.
type Week struct {
	ResetsAt time.Time `json:"resetsAt"`
	// Levels has the first reading at each whole percent, in rising order.
	Levels []Reading `json:"levels"`
	// Last is the reading of the latest call. The engine reports after a call, so it may yet rise.
	Last Reading `json:"last"`
	// Sampled is the latest reading that Samples has taken in.
	Sampled Reading `json:"sampled"`
	// Ticks counts how often the window has risen in the present busy spell.
	Ticks int `json:"ticks"`
	// Calls counts the calls of all weeks.
	Calls int `json:"calls"`
	// Samples is of this week, and Earlier of the week before.
	Samples Samples `json:"samples"`
	Earlier Samples `json:"earlier"`
}

// Reading is the state of the week after one call.
type Reading struct {
	At     time.Time `json:"at"`
	Points int       `json:"points"`
	// USD is what this gateway had spent of the week at list price, and CallUSD is this call's part of that.
	USD     float64 `json:"usd"`
	CallUSD float64 `json:"callUsd"`
}

// Samples holds what one week says about the price of a point.
type Samples struct {
	// Best is the stretch that gives the best estimate, and Tightest the one with the lowest bound.
	Best     Sample `json:"best"`
	Tightest Sample `json:"tightest"`
	// Busy sums the gaps of at most [busyGap].
	Busy Sample `json:"busy"`
	// MostTicks is the most times that the window rose in one busy spell.
	MostTicks int `json:"mostTicks"`
}

// Sample is how many points the window rose while this gateway spent some dollars.
type Sample struct {
	Rise int     `json:"rise"`
	USD  float64 `json:"usd"`
}

// Rounding can hide one point of a rise, so a margin of one gives a bound.
// A wider margin makes a long stretch win over a short one that was lucky.
const boundMargin, estimateMargin = 1, 2

// between returns the sample between two readings. The vendor doesn't say whether a
// reading includes its own call, so the more expensive of the two calls is left out.
func between(first, last Reading) Sample {
	return Sample{Rise: last.Points - first.Points, USD: last.USD - first.USD - max(0, last.CallUSD-first.CallUSD)}
}

// perUSD returns the points for each dollar, after a margin has been added to the rise.
func (s Sample) perUSD(margin float64) float64 {
	if s.USD <= 0 {
		return math.Inf(1)
	}
	return (float64(s.Rise) + margin) / s.USD
}

// lowest returns the sample with the fewest points for each dollar.
func lowest(margin float64, best Sample, others ...Sample) Sample {
	for _, other := range others {
		if other.perUSD(margin) < best.perUSD(margin) {
			best = other
		}
	}
	return best
}

// mostTelling returns the sample that gives the best estimate. One that hardly rose gives none, so it can't displace
// one that does: otherwise a run of calls that the vendor weighs lightly would leave the agent unpaced.
func mostTelling(samples ...Sample) Sample {
	return lowest(estimateMargin, Sample{}, slices.DeleteFunc(samples, func(s Sample) bool { return s.Rise < enoughRise })...)
}

// PerUSD estimates the part of the week that one dollar at list price takes. It is 0 while there is too little data.
func (w Week) PerUSD() float64 {
	now, earlier := w.Samples, w.Earlier
	best := mostTelling(now.Best, now.Busy, earlier.Best, earlier.Busy)
	// The best stretch tends to begin just after one percent, and to end just before another.
	estimate := best.perUSD(0.5)
	bound := lowest(boundMargin, now.Tightest, now.Busy, earlier.Tightest, earlier.Busy).perUSD(boundMargin)
	trusted := max(now.MostTicks, earlier.MostTicks) >= enoughTicks ||
		w.Calls >= enoughCalls && best.Rise >= enoughSlowRise && estimate <= tolerance*bound
	if best.USD <= 0 || !trusted {
		return 0
	}
	return estimate * point
}

// call returns the week after a model call that took usd from the plan.
func (w Week) call(usd float64, now time.Time) Week {
	w = w.sample()
	w.Calls++
	w.Last = Reading{At: now, Points: w.Last.Points, USD: w.Last.USD + usd, CallUSD: usd}
	return w
}

// read returns the week after a report on its window, which belongs to the latest call.
func (w Week) read(window Window, now time.Time) Week {
	points := int(math.Floor(min(window.Utilization, 1)/point + rounding))
	// A fall of one point may be only a late report. A larger one means that the limits were reset early.
	if len(w.Levels) == 0 || window.ResetsAt.Sub(w.ResetsAt).Abs() > time.Hour || points <= w.Last.Points-enoughRise {
		first := Reading{At: now, Points: points, USD: w.Last.CallUSD, CallUSD: w.Last.CallUSD}
		return Week{ResetsAt: window.ResetsAt, Levels: []Reading{first}, Last: first, Sampled: first, Calls: w.Calls, Earlier: w.Samples}
	}
	if points <= w.Last.Points {
		return w
	}
	w.Last.At, w.Last.Points = now, points
	w.Levels = append(slices.Clip(w.Levels), w.Last)
	return w.sample()
}

// sample takes in the stretches that end at the latest reading, unless that has been done.
func (w Week) sample() Week {
	if len(w.Levels) == 0 || w.Last.At.Equal(w.Sampled.At) && w.Last.Points == w.Sampled.Points {
		return w
	}
	s := &w.Samples
	for _, level := range w.Levels {
		stretch := between(level, w.Last)
		s.Best, s.Tightest = mostTelling(s.Best, stretch), lowest(boundMargin, s.Tightest, stretch)
	}
	if gap := between(w.Sampled, w.Last); w.Last.At.Sub(w.Sampled.At).Abs() <= busyGap {
		w.Ticks += min(gap.Rise, 1)
		s.Busy, s.MostTicks = Sample{s.Busy.Rise + gap.Rise, s.Busy.USD + gap.USD}, max(s.MostTicks, w.Ticks)
	} else {
		w.Ticks = 0
	}
	w.Sampled = w.Last
	return w
}
