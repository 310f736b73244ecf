package reserve_test

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/ledger"
	"github.com/subgate/subgate/internal/gateway/reserve"
)

// This file simulates a week of a plan, its owner and its agents, one model call at a time.
// Every decision, probe and estimate is made by the package's own code. Amounts are in points of the week.

const (
	callTime = 20 * time.Second
	// lookAgain is how often held work looks whether its hold has ended early.
	lookAgain = 30 * time.Minute
	// fiveHourPoints is the size of a five-hour window.
	fiveHourPoints = 12
	// The plans' weeks hold this many dollars at list price.
	smallPlan, largePlan = 150, 3000
)

// mix splits a call's cost by kind of token.
type mix struct{ write, read, output float64 }

var (
	coldCall, warmCall = mix{write: 0.95, output: 0.05}, mix{write: 0.2, read: 0.5, output: 0.3}
	// These say how a vendor weighs a dollar of each kind.
	listPrices, freeReads, costlyReads = mix{1, 1, 1}, mix{0.6, 0, 2.5}, mix{0.5, 1.6, 0.7}
)

// loopKind is a way in which an agent keeps itself busy.
type loopKind string

const (
	goalLoop     loopKind = "a goal"
	longTurn     loopKind = "a long turn"
	askLoop      loopKind = "ask under nohup"
	sessionsLoop loopKind = "many sessions"
	slowLoop     loopKind = "a call every ten minutes"
)

func (k loopKind) isScheduled() bool { return k != goalLoop && k != longTurn }

// scenario describes a week. Its zero fields mean the defaults.
type scenario struct {
	agents int
	// loops run on the first agents, from the first hour. The last agent gets a goal of six points on the third day.
	loops       []loopKind
	weekUSD     float64
	weights     mix
	ownerPoints float64
	noFiveHours bool
	// oneCallWakeUps leaves an agent no two calls that are close together.
	oneCallWakeUps bool
	restarts       bool
	earlyReset     bool
	// clockChange is added to the machine's clock on the fourth day.
	clockChange time.Duration
	paceOff     bool
}

// outcome is what happened in a week.
type outcome struct {
	// onTime is the part of all reminders that no hold delayed by five minutes.
	// It leaves out an agent whose own loop is scheduled, since nothing tells that loop from its reminders.
	onTime   float64
	goalTook time.Duration
	used     float64
	// lockedOut counts the owner's calls that the vendor refused.
	lockedOut int
	// estimate is the first agent's estimate of its own use, as a part of the truth.
	estimate float64
	// resumedAfterReset is how long the first loop waited after an early reset.
	resumedAfterReset time.Duration
	// stillHeld counts the pieces of work that went on waiting after the week's reset.
	stillHeld int
}

type simWindow struct {
	used, size float64
	resets     time.Duration
}

type simAgent struct {
	plan reserve.Plan
	days map[int]ledger.Day
	// points is what the agent has truly used of the week.
	points float64
}

type event struct {
	at  time.Duration
	run func()
}

type simulation struct {
	scenario
	outcome
	random  *rand.Rand
	start   time.Time
	elapsed time.Duration
	skew    time.Duration
	events  []event // the latest first

	week, fiveHours     simWindow
	gateways            []*simAgent
	resetAt             time.Duration
	reminders, punctual int
}

func simulate(c scenario, seed uint64) outcome {
	c.weekUSD, c.weights, c.ownerPoints = cmp.Or(c.weekUSD, smallPlan), cmp.Or(c.weights, listPrices), cmp.Or(c.ownerPoints, 15)
	s := &simulation{scenario: c, random: rand.New(rand.NewPCG(seed, 1)), week: simWindow{size: 100, resets: week}, fiveHours: simWindow{size: fiveHourPoints}}
	s.start, s.goalTook = noon.Add(s.within(week).Truncate(time.Hour)), week
	for range c.agents {
		s.gateways = append(s.gateways, &simAgent{days: map[int]ledger.Day{}})
	}
	s.addOwner()
	for i, agent := range s.gateways {
		s.addReminders(agent, i >= len(c.loops) || !c.loops[i].isScheduled())
	}
	for i, kind := range c.loops {
		s.addLoop(s.gateways[i], kind)
	}
	s.addLateGoal(s.gateways[c.agents-1])
	s.addUpsets()

	s.runUntil(week - time.Second)
	s.used, s.onTime = s.week.used/100, float64(s.punctual)/float64(s.reminders)
	if own := s.situation(s.gateways[0]).Status().Week; own != nil {
		s.estimate = 100 * own.Own / s.gateways[0].points
	}
	// A hold may outlast the reset until the next probe, or until a five-hour window resets.
	s.runUntil(week + 6*time.Hour)
	return s.outcome
}

func (s *simulation) within(d time.Duration) time.Duration {
	return time.Duration(s.random.Int64N(int64(d)))
}

func (s *simulation) now() time.Time { return s.start.Add(s.elapsed + s.skew) }

func (s *simulation) after(d time.Duration, run func()) {
	at, _ := slices.BinarySearchFunc(s.events, s.elapsed+d, func(e event, at time.Duration) int { return cmp.Compare(at, e.at) })
	s.events = slices.Insert(s.events, at, event{s.elapsed + d, run})
}

func (s *simulation) runUntil(end time.Duration) {
	for len(s.events) > 0 && s.events[len(s.events)-1].at <= end {
		next := s.events[len(s.events)-1]
		s.events, s.elapsed = s.events[:len(s.events)-1], next.at
		next.run()
	}
	s.elapsed = end
}

func (s *simulation) situation(a *simAgent) reserve.Situation {
	limits := defaults
	limits.Pace = !s.paceOff
	return reserve.Situation{Limits: limits, Plan: a.plan, Today: a.days[s.now().YearDay()], Now: s.now()}
}

// charge has the vendor count a call, and returns its report in whole percents, less the windows that the engine would hide.
func (s *simulation) charge(points float64) reserve.Report {
	report := reserve.Report{Model: opus, Began: s.now(), Windows: windows{}}
	open := map[string]*simWindow{"seven_day": &s.week, "five_hour": &s.fiveHours}
	if s.noFiveHours {
		delete(open, "five_hour")
	}
	if s.elapsed >= s.week.resets {
		s.week.used, s.week.resets = 0, s.week.resets+week
	}
	if s.elapsed >= s.fiveHours.resets {
		s.fiveHours.used, s.fiveHours.resets = 0, s.elapsed+5*time.Hour
	}
	report.Refused = s.week.used >= s.week.size || s.fiveHours.used >= s.fiveHours.size
	var fullest float64
	for name, w := range open {
		// The report doesn't include its own call.
		window := reserve.Window{Utilization: math.Floor(100*w.used/w.size) / 100, ResetsAt: s.start.Add(w.resets)}
		if window.ResetsAt.After(s.now()) {
			report.Windows[name] = window
		}
		if w.used/w.size > fullest {
			fullest, report.Nearest, report.NearestReset = w.used/w.size, name, window.ResetsAt
		}
		if !report.Refused {
			w.used += points
		}
	}
	return report
}

// spend makes a model call through an agent's gateway, and reports whether the vendor answered it.
func (s *simulation) spend(a *simAgent, class agentstream.Class, points float64, kinds mix) bool {
	report := s.charge(points)
	if !report.Refused {
		usd := points / 100 * s.weekUSD / (kinds.write*s.weights.write + kinds.read*s.weights.read + kinds.output*s.weights.output)
		today := a.days[s.now().YearDay()]
		switch class {
		case agentstream.ClassScheduled:
			today.ScheduledUSD += usd
		case agentstream.ClassPaced:
			today.PacedUSD += usd
		default:
		}
		a.days[s.now().YearDay()], a.points, a.plan = today, a.points+points, a.plan.Confirm(usd, s.now())
	}
	a.plan = a.plan.Learn(report, s.now())
	return !report.Refused
}

// work is a series of unattended model calls.
type work struct {
	agent   *simAgent
	request agentstream.Request
	// A call costs cold if the prompt cache has expired, and otherwise warm.
	cold, warm float64
	cachedAt   time.Duration
	// held is how long the work has waited in all, and heldFor how long since its last call.
	held, heldFor time.Duration
}

// call makes the work's next call as soon as it may, and then calls done with its cost.
func (s *simulation) call(w *work, done func(points float64)) {
	a := w.agent
	verdict := s.situation(a).Decide(&w.request)
	if verdict.WaitsForVendor {
		a.plan = a.plan.Await(&w.request, s.now())
		var model string
		if model, a.plan = s.situation(a).NextProbe(time.Time{}); model != "" {
			s.spend(a, agentstream.ClassScheduled, 0.1/s.weekUSD, warmCall)
			verdict = s.situation(a).Decide(&w.request)
		}
	}
	points, kinds := w.warm, warmCall
	if w.cachedAt == 0 || s.elapsed-w.cachedAt > time.Hour {
		points, kinds = w.cold, coldCall
	}
	points *= 0.5 + s.random.Float64()
	if verdict.Held == nil && s.spend(a, w.request.Class(s.now()), points, kinds) {
		w.request.ModelCalls, w.cachedAt, w.heldFor = w.request.ModelCalls+1, s.elapsed, 0
		s.after(callTime/2+s.within(callTime), func() { done(points) })
		return
	}
	wait := lookAgain
	if verdict.Held != nil && verdict.Held.RetryAfterSeconds > 0 {
		wait = min(wait, time.Duration(verdict.Held.RetryAfterSeconds)*time.Second+s.within(callTime))
	}
	if s.elapsed > week+5*time.Hour+lookAgain && s.elapsed-w.heldFor < week {
		s.stillHeld++
	}
	w.held, w.heldFor = w.held+wait, w.heldFor+wait
	s.after(wait, func() { s.call(w, done) })
}

// calls makes a number of calls, one after another.
func (s *simulation) calls(w *work, count int, done func()) {
	if count == 0 {
		done()
		return
	}
	s.call(w, func(float64) { s.calls(w, count-1, done) })
}

// addOwner has the owner work for three hours on each weekday, through the first agent or elsewhere.
func (s *simulation) addOwner() {
	const calls = 60
	for at := s.start.Truncate(24 * time.Hour); at.Before(s.start.Add(week)); at = at.Add(24 * time.Hour) {
		begin, elsewhere := at.Add(9*time.Hour+s.within(8*time.Hour)).Sub(s.start), s.random.IntN(2) == 0
		for i := range calls {
			when := begin + time.Duration(i)*3*time.Hour/calls
			if at.Weekday() == time.Saturday || at.Weekday() == time.Sunday || when < 0 || when >= week {
				continue
			}
			s.after(when, func() {
				points := s.ownerPoints / 5 / calls
				if elsewhere && s.charge(points).Refused || !elsewhere && !s.spend(s.gateways[0], agentstream.ClassAttended, points, warmCall) {
					s.lockedOut++
				}
			})
		}
	}
}

// addReminders wakes an agent every two hours. The reminders of all agents cost a tenth of the week.
func (s *simulation) addReminders(a *simAgent, counted bool) {
	const period = 2 * time.Hour
	points, calls, coldPart := 10/float64(s.agents)/float64(week/period), 3, 0.8
	if s.oneCallWakeUps {
		calls, coldPart = 1, 1
	}
	var waiting bool
	for at := s.within(period); at < week; at += period {
		if counted {
			s.reminders++
		}
		s.after(at, func() {
			if waiting {
				return // This one is late too, and is delivered with the one before.
			}
			waiting = true
			w := &work{agent: a, request: *wakeUp, cold: coldPart * points, warm: (1 - coldPart) / 2 * points}
			s.calls(w, calls, func() {
				if waiting = false; counted && w.held < 5*time.Minute {
					s.punctual++
				}
			})
		})
	}
}

// heavyWork has a long history. On the large plan it is longer, though each call is a smaller part of the week.
func (s *simulation) heavyWork(a *simAgent, request agentstream.Request) *work {
	warm := 0.05
	if s.weekUSD == largePlan {
		warm = 0.025
	}
	return &work{agent: a, request: request, cold: 8 * warm, warm: warm}
}

func (s *simulation) addLoop(a *simAgent, kind loopKind) {
	w := s.heavyWork(a, *robot)
	calls, rest := 1, time.Duration(0)
	switch kind {
	case goalLoop:
	case longTurn:
		w.request.LastWordAt = s.start
	case askLoop:
		w.request, w.cold, calls = *wakeUp, 2*w.warm, 5
	case sessionsLoop:
		w.request, calls, rest = *wakeUp, 3, time.Minute
	case slowLoop:
		w.request, w.cold, rest = *wakeUp, 0.3, 10*time.Minute
	}
	var round func()
	round = func() {
		if kind.isScheduled() { // Each round is a new turn, with a history of its own.
			w.request.ModelCalls, w.cachedAt = 0, 0
		}
		s.calls(w, calls, func() {
			if a == s.gateways[0] && s.resetAt > 0 && s.resumedAfterReset == 0 {
				s.resumedAfterReset = s.elapsed - s.resetAt
			}
			s.after(rest, round)
		})
	}
	s.after(s.within(time.Hour), round)
}

func (s *simulation) addLateGoal(a *simAgent) {
	w, began, left := s.heavyWork(a, *robot), 48*time.Hour+s.within(24*time.Hour), 6.0
	var step func(float64)
	step = func(points float64) {
		if left -= points; left > 0 {
			s.call(w, step)
		} else {
			s.goalTook = s.elapsed - began
		}
	}
	s.after(began, func() { step(0) })
}

func (s *simulation) addUpsets() {
	if s.earlyReset {
		s.after(4*24*time.Hour+s.within(24*time.Hour), func() {
			s.week.used, s.fiveHours.used, s.gateways[0].points, s.resetAt = 0, 0, 0, s.elapsed
		})
	}
	s.after(3*24*time.Hour+s.within(24*time.Hour), func() { s.skew = s.clockChange })
	for i := 0; s.restarts && i < 50; i++ {
		a := s.gateways[s.random.IntN(s.agents)]
		s.after(s.within(week), func() {
			stored, err := json.Marshal(a.plan)
			if a.plan = (reserve.Plan{}); err != nil || json.Unmarshal(stored, &a.plan) != nil {
				panic("the plan can't be stored")
			}
		})
	}
}
