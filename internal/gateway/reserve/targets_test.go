package reserve_test

import (
	"cmp"
	"math"
	"slices"
	"testing"
	"time"
)

// target is what the median of a scenario's weeks must reach. Its zero fields mean the usual targets.
type target struct {
	scenario
	onTime float64
	goalIn time.Duration
	used   float64
}

// none stands for a target that doesn't apply.
const none = -1

func loops(count int, kinds ...loopKind) []loopKind { return slices.Repeat(kinds, count) }

func targets() map[string]target {
	const fourDays = 4 * 24 * time.Hour
	one, everyKind := loops(1, goalLoop), loops(1, goalLoop, askLoop, sessionsLoop)
	all := map[string]target{
		"1 agent":   {scenario: scenario{agents: 1, loops: one}},
		"3 agents":  {scenario: scenario{agents: 3, loops: one}},
		"11 agents": {scenario: scenario{agents: 11, loops: one}},

		"three loops":               {scenario: scenario{agents: 11, loops: loops(3, goalLoop)}, goalIn: fourDays},
		"three loops of every kind": {scenario: scenario{agents: 11, loops: everyKind}, goalIn: fourDays},
		"nine loops":                {scenario: scenario{agents: 11, loops: loops(9, goalLoop)}, onTime: 0.9, goalIn: none},
		"nine loops of every kind":  {scenario: scenario{agents: 11, loops: loops(3, everyKind...)}, onTime: 0.9, goalIn: none},
		"an owner who uses 35%":     {scenario: scenario{agents: 3, loops: one, ownerPoints: 35}, onTime: 0.9},

		"cache reads are free":   {scenario: scenario{agents: 3, loops: one, weights: freeReads}},
		"cache reads are costly": {scenario: scenario{agents: 3, loops: one, weights: costlyReads}},
		"wake-ups of one call":   {scenario: scenario{agents: 3, loops: one, oneCallWakeUps: true}},

		"restarts":            {scenario: scenario{agents: 3, loops: one, restarts: true}},
		"an early reset":      {scenario: scenario{agents: 3, loops: one, earlyReset: true}},
		"the clock gains 3 h": {scenario: scenario{agents: 3, loops: one, clockChange: 3 * time.Hour}},
		"the clock loses 3 h": {scenario: scenario{agents: 3, loops: one, clockChange: -3 * time.Hour}},
		// A gateway whose clock is far behind takes the week to be younger, and leaves more of it unused.
		"the clock loses 30 h": {scenario: scenario{agents: 3, loops: one, clockChange: -30 * time.Hour}, used: 0.75},
	}
	for _, kind := range []loopKind{longTurn, askLoop, sessionsLoop, slowLoop} {
		all[string(kind)] = target{scenario: scenario{agents: 3, loops: loops(1, kind)}}
	}
	return all
}

func median[T cmp.Ordered](weeks []outcome, field func(outcome) T) T {
	var values []T
	for _, w := range weeks {
		values = append(values, field(w))
	}
	slices.Sort(values)
	return values[len(values)/2]
}

// plans counts the kinds of plan: small or large, and with or without a five-hour window.
const plans = 4

// simulateWeeks gives each seed another of the plans.
func simulateWeeks(c scenario, seeds []uint64) (weeks []outcome) {
	for _, seed := range seeds {
		c.weekUSD, c.noFiveHours = []float64{smallPlan, largePlan}[seed%2], seed%plans >= 2
		weeks = append(weeks, simulate(c, seed))
	}
	return weeks
}

// check simulates a week for each seed, holds them to the target, and returns them.
func (c target) check(t *testing.T, seeds []uint64) []outcome {
	weeks := simulateWeeks(c.scenario, seeds)
	onTime := median(weeks, func(w outcome) float64 { return w.onTime })
	goalTook := median(weeks, func(w outcome) time.Duration { return w.goalTook })
	used := median(weeks, func(w outcome) float64 { return w.used })
	estimate := median(weeks, func(w outcome) float64 { return w.estimate })
	t.Logf("on time %.1f%%, goal %.0f h, used %.0f%%, estimate ×%.2f", 100*onTime, goalTook.Hours(), 100*used, estimate)
	if onTime < cmp.Or(c.onTime, 0.98) || c.goalIn != none && goalTook > cmp.Or(c.goalIn, 48*time.Hour) || used < cmp.Or(c.used, 0.88) {
		t.Error("a target is missed")
	}
	if c.clockChange <= 0 && math.Abs(estimate-1) > 0.15 { // With a clock that is ahead, the week is out of sight at its end.
		t.Error("the estimate is off")
	}
	if used > 0.97 {
		t.Error("the agents have emptied the plan")
	}

	var lockedOut, lockedOutWithoutPace int
	for i, w := range weeks {
		if w.stillHeld > 0 || w.resumedAfterReset > time.Hour+lookAgain {
			t.Errorf("seed %d: %d pieces of work were held past the week's end, and one for %v after an early reset", seeds[i], w.stillHeld, w.resumedAfterReset)
		}
		lockedOut += w.lockedOut
	}
	if c.paceOff = true; lockedOut > 0 {
		for _, w := range simulateWeeks(c.scenario, seeds) {
			lockedOutWithoutPace += w.lockedOut
		}
	}
	if lockedOut > lockedOutWithoutPace {
		t.Errorf("%d of the owner's calls were refused, and with the pace off only %d", lockedOut, lockedOutWithoutPace)
	}
	return weeks
}

func TestSimulatedWeeksReachTheirTargets(t *testing.T) {
	t.Parallel()
	for name, c := range targets() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c.check(t, []uint64{0, 2, 3})
		})
	}
}

// This shows that the simulation has the fault which the pace is there to fix.
func TestWithoutThePaceOneLoopStarvesTheRest(t *testing.T) {
	t.Parallel()
	w := simulate(scenario{agents: 3, loops: loops(1, goalLoop), paceOff: true}, 0)
	t.Logf("on time %.1f%%, goal %.0f h, used %.0f%%", 100*w.onTime, w.goalTook.Hours(), 100*w.used)
	if w.onTime > 0.25 || w.goalTook < 4*24*time.Hour {
		t.Error("the other agents did not starve")
	}
}
