package reserve_test

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/ledger"
	"github.com/subgate/subgate/internal/gateway/reserve"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/rig/testbed"
)

const day = 24 * time.Hour

var (
	// recent is the owner's turn an hour after their last word, and longWakeUp a wake-up past its first calls.
	recent     = &agentstream.Request{Model: opus, Unattended: true, LastWordAt: noon.Add(-time.Hour)}
	goodNight  = &agentstream.Request{Model: opus, Unattended: true, LastWordAt: noon.Add(-2 * time.Hour)}
	longWakeUp = &agentstream.Request{Model: opus, Unattended: true, Scheduled: true, ModelCalls: 20}
)

// atNoonWith returns a situation in which the gateway has learned that a dollar takes one point of the week.
func atNoonWith(open windows) reserve.Situation {
	s := reserve.Situation{Limits: defaults, Now: noon}
	s.Plan = s.Plan.Learn(reserve.Report{Model: opus, Began: noon, Windows: open}, noon)
	s.Plan.Week.Samples = reserve.Samples{Best: reserve.Sample{Rise: 10, USD: 10.5}, MostTicks: 10}
	return s
}

func TestThePace(t *testing.T) {
	t.Parallel()
	// With four days left the line is at 48.9%, and it rises by 2.9 points every six hours. Midnight is in 12 hours.
	weekAt := func(used float64, left time.Duration) windows { return windows{"seven_day": window(used, left)} }
	for name, c := range map[string]struct {
		windows windows
		today   ledger.Day
		change  func(*reserve.Situation)
		want    want
	}{
		"under the line":            {windows: weekAt(0.48, 4*day), today: ledger.Day{PacedUSD: 40, ScheduledUSD: 40}, want: want{robot: "go", wakeUp: "go"}},
		"over it, within the share": {windows: weekAt(0.50, 4*day), today: ledger.Day{PacedUSD: 2.8, ScheduledUSD: 2.8}, want: want{robot: "go", wakeUp: "go"}},
		"over it, past the share": {windows: weekAt(0.50, 4*day), today: ledger.Day{PacedUSD: 2.9}, want: want{
			robot: "pace 6h0m0s", longWakeUp: "pace 6h0m0s", goodNight: "pace 6h0m0s", wakeUp: "go", recent: "go", human: "go",
		}},
		"past the scheduled share":  {windows: weekAt(0.50, 4*day), today: ledger.Day{ScheduledUSD: 2.9}, want: want{robot: "go", wakeUp: "pace 6h0m0s"}},
		"a new share comes first":   {windows: weekAt(0.60, 4*day), today: ledger.Day{PacedUSD: 3}, want: want{robot: "pace 12h0m0s"}},
		"no room for shares":        {windows: weekAt(0.64, 4*day), today: ledger.Day{ScheduledUSD: 2.6}, want: want{robot: "pace 8h0m1s", wakeUp: "go", recent: "go"}},
		"a smaller scheduled share": {windows: weekAt(0.74, 4*day), today: ledger.Day{ScheduledUSD: 1.1}, want: want{wakeUp: "pace 11h19m"}},
		"a model's own week": {windows: windows{"seven_day": window(0.1, 4*day), "seven_day_opus": window(0.5, 4*day)}, today: ledger.Day{PacedUSD: 3}, want: want{
			robot: "pace 6h0m0s", on(sonnet, robot): "go",
		}},

		"five points before the reserve": {windows: windows{"five_hour": window(0.75, time.Hour)}, want: want{robot: "reserve 1h0m0s", recent: "reserve 1h0m0s", wakeUp: "go"}},
		"there, past the scheduled share": {
			windows: windows{"five_hour": window(0.75, time.Hour), "seven_day": window(0.1, 4*day)}, today: ledger.Day{ScheduledUSD: 3}, want: want{wakeUp: "pace 1h0m0s"},
		},
		"the five-hour reserve stays": {windows: windows{"five_hour": window(0.8, time.Minute)}, want: want{wakeUp: "reserve 1m0s", human: "go"}},
		"the weekly reserve shrinks":  {windows: weekAt(0.85, 3*day), want: want{wakeUp: "reserve 40h0m", recent: "reserve 56h0m"}},
		"to a quarter":                {windows: weekAt(0.94, time.Hour), want: want{wakeUp: "go", robot: "reserve 1h0m0s"}},
		"and no further":              {windows: weekAt(0.95, time.Hour), want: want{wakeUp: "reserve 1h0m0s"}},

		"a larger share": {windows: weekAt(0.5, 4*day), today: ledger.Day{PacedUSD: 5}, change: func(s *reserve.Situation) { s.Share = 40 }, want: want{robot: "go"}},
		"no share":       {windows: weekAt(0.5, 4*day), change: func(s *reserve.Situation) { s.Share = 0 }, want: want{robot: "pace 6h0m0s"}},
		"no estimate":    {windows: weekAt(0.5, 4*day), today: ledger.Day{PacedUSD: 90}, change: func(s *reserve.Situation) { s.Plan.Week = reserve.Week{} }, want: want{robot: "go"}},
		"no reserve":     {windows: windows{"five_hour": window(0.99, time.Hour)}, change: func(s *reserve.Situation) { s.Reserve = 0 }, want: want{robot: "go", wakeUp: "go"}},
		"off":            {windows: weekAt(0.79, 6*day), today: ledger.Day{PacedUSD: 79}, change: func(s *reserve.Situation) { s.Pace = false }, want: want{robot: "go"}},
		"off, and flat":  {windows: weekAt(0.8, time.Hour), change: func(s *reserve.Situation) { s.Pace = false }, want: want{robot: "reserve 1h0m0s", wakeUp: "reserve 1h0m0s"}},
		"unpaced": {
			windows: weekAt(0.74, 4*day), today: ledger.Day{PacedUSD: 70, ScheduledUSD: 4}, want: want{robot: "go", wakeUp: "go"},
			change: func(s *reserve.Situation) { s.Orders.UnpacedUntil = noon.Add(time.Second) },
		},
		"unpaced, at the stop": {
			windows: weekAt(0.75, 4*day), want: want{robot: "reserve 48h0m"},
			change: func(s *reserve.Situation) { s.Orders.UnpacedUntil = noon.Add(week) },
		},
		"paced again": {
			windows: weekAt(0.5, 4*day), today: ledger.Day{PacedUSD: 3}, want: want{robot: "pace 6h0m0s"},
			change: func(s *reserve.Situation) { s.Orders.UnpacedUntil = noon },
		},
	} {
		s := atNoonWith(c.windows)
		if s.Today = c.today; c.change != nil {
			c.change(&s)
		}
		for call, want := range c.want {
			if got := spell(s.Decide(call)); !strings.HasPrefix(got, want) {
				t.Errorf("%s: a call of class %s to %s gets %q, want %q", name, call.Class(noon), call.Model, got, want)
			}
		}
	}
}

// A host that believes the status must come to the gateway's own verdict, and a hold must end when it says, and no sooner.
func TestHoldsMeanWhatTheySay(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	within := func(d time.Duration) time.Duration {
		return time.Duration(1+random.IntN(int(d/time.Second))) * time.Second
	}
	seen := map[agentstream.HoldReason]int{}
	for range 1000 {
		s := atNoonWith(windows{"seven_day": window(float64(random.IntN(101))/100, within(week)), "five_hour": window(float64(random.IntN(90))/100, within(5*time.Hour))})
		s.Today = ledger.Day{PacedUSD: 5 * random.Float64(), ScheduledUSD: 4 * random.Float64()}
		s.Reserve = 5 * random.IntN(8)
		holdOn := func(call *agentstream.Request, like agentstream.Hold, at time.Time) bool {
			later := s
			if later.Now = at; at.Day() != noon.Day() {
				later.Today = ledger.Day{}
			}
			return slices.ContainsFunc(later.Status().Holds, func(h agentstream.Hold) bool {
				return h.Covers(call, at) && cmp.Or(like.Window, h.Window) == h.Window && (like.Reason != agentstream.HoldReserve || h.Reason == like.Reason)
			})
		}
		for _, call := range []*agentstream.Request{human, robot, wakeUp} {
			testbed.Equal(t, "whether the status holds a call", holdOn(call, agentstream.Hold{}, noon), s.Decide(call).Held != nil)
			for _, h := range s.Status().Holds {
				if !h.Covers(call, noon) {
					continue
				}
				seen[h.Reason]++
				if !holdOn(call, h, h.Until.Add(-time.Second)) || holdOn(call, h, h.Until) {
					t.Fatalf("%+v doesn't end when it says, in %+v", h, s)
				}
			}
		}
	}
	if seen[agentstream.HoldPace] < 100 || seen[agentstream.HoldReserve] < 100 {
		t.Errorf("too little was held to show anything: %v", seen)
	}
}

func TestAHoldSaysWhenItEndsAndWhatLiftsIt(t *testing.T) {
	t.Parallel()
	s := atNoonWith(windows{"seven_day": window(0.5, 4*day), "five_hour": window(0.86, time.Hour)})
	s.Agent, s.DailyUSD, s.Orders = "ada", new(10.0), reserve.Orders{Paused: true, PausedAt: noon, PausedUntil: noon.Add(2 * time.Hour)}
	s.Today = ledger.Day{PacedUSD: 3, UnattendedUSD: 12, GuestsOver: map[string]float64{"chat-1": 5.2}}
	s.Plan.Billed[fable] = noon
	var messages []string
	for _, h := range s.Status().Holds {
		messages = append(messages, strings.ReplaceAll(h.Message, "`", "'"))
	}
	testbed.Equal(t, "the messages", messages, []string{
		"work is paused until Mon 4 Jan 14:00 UTC, and only new messages are answered; 'sudo subgate resume ada' ends the pause",
		"the plan doesn't cover claude-fable-5-2, so a call would be billed as extra usage; unattended work that needs one waits; " +
			"to pay for it, run 'sudo subgate agent add ada --set GATEWAY_EXTRA_USAGE=always'",
		"the plan's five-hour window is 86% used, and the last 20% is kept for people; unattended work waits until Mon 4 Jan 13:00 UTC; " +
			"to keep less, run 'sudo subgate agent add ada --set GATEWAY_RESERVE=5'",
		"the plan's seven-day window is 50% used, and the pace line is at 49%; this agent has had its share for today, " +
			"so unscheduled work waits until Mon 4 Jan 18:00 UTC; 'sudo subgate resume ada --unpaced 12h' lifts the pace",
		"unattended work and guests have cost $12.00 today, and the budget is $10.00; they wait until midnight; " +
			"to allow more, run 'sudo subgate agent add ada --set GATEWAY_DAILY_USD=25'",
		"a guest's conversation has cost $5.20 today, and the budget for each is $5.00; it waits until midnight; " +
			"to allow more, run 'sudo subgate agent add ada --set GATEWAY_GUEST_DAILY_USD=11'",
	})
}

func TestEveryGuestPastItsBudgetIsHeld(t *testing.T) {
	t.Parallel()
	s := reserve.Situation{Limits: defaults, Now: noon, Today: ledger.Day{GuestsOver: map[string]float64{}}}
	for i := range 1000 {
		s.Today.GuestsOver[fmt.Sprint("chat-", i)] = 5
	}
	testbed.Equal(t, "the holds in the status", len(s.Status().Holds), 100)
	for id, want := range map[string]string{"chat-999": "budget 12h0m0s", "chat-1000": "go", "": "go"} {
		testbed.Equal(t, id, spell(s.Decide(&agentstream.Request{Guest: true, ConversationID: id})), want)
		testbed.Equal(t, "the summary of "+id, spell(s.Decide(&agentstream.Request{Guest: true, ForkOf: id})), want)
	}
}

func TestAPauseHoldsTheOwnersEarlierTurns(t *testing.T) {
	t.Parallel()
	wroteAt := func(offset time.Duration) *agentstream.Request {
		return &agentstream.Request{Model: opus, LastWordAt: noon.Add(offset)}
	}
	earlier, later := wroteAt(-time.Minute), wroteAt(time.Minute)
	for name, c := range map[string]struct {
		pausedAt time.Time
		want     want
	}{
		"the owner's pause":  {noon, want{earlier: "paused 0s", later: "go", human: "go", guest: "go", recent: "paused 0s", wakeUp: "paused 0s"}},
		"in one millisecond": {later.LastWordAt.Add(time.Millisecond / 2), want{earlier: "paused 0s", later: "go"}},
		"that of an upgrade": {time.Time{}, want{earlier: "go", robot: "paused 0s"}},
		"the clock set back": {noon.Add(day), want{later: "go", robot: "paused 0s"}},
	} {
		s := reserve.Situation{Limits: defaults, Orders: reserve.Orders{Paused: true, PausedAt: c.pausedAt}, Now: noon.Add(time.Hour)}
		for call, want := range c.want {
			testbed.Equal(t, fmt.Sprint(name, ", class ", call.Class(s.Now), ", last word ", call.LastWordAt), spell(s.Decide(call)), want)
		}
	}
}

func TestFiguresAreRefreshedOnlyWhileWorkWaits(t *testing.T) {
	t.Parallel()
	s := atNoonWith(windows{"seven_day": window(0.81, 4*day)})
	probeAt := func(offset time.Duration, asked bool) (model string) {
		var askedAt time.Time
		if s.Now = noon.Add(offset); asked {
			askedAt = s.Now
		}
		model, s.Plan = s.NextProbe(askedAt)
		return model
	}
	testbed.Equal(t, "with nothing waiting", probeAt(2*time.Hour, false), "")
	testbed.Equal(t, "on resume", probeAt(2*time.Hour, true), "haiku")
	testbed.Equal(t, "and only once", probeAt(2*time.Hour, true), "")

	s.Plan = s.Plan.Await(robot, s.Now)
	testbed.Equal(t, "with work waiting", probeAt(3*time.Hour, false), opus)
	testbed.Equal(t, "within the hour", probeAt(4*time.Hour-time.Second, false), "")
	s.Orders.Paused = true
	testbed.Equal(t, "while paused", probeAt(4*time.Hour, false), "")
	s.Orders.Paused = false
	testbed.Equal(t, "after the hour", probeAt(4*time.Hour, false), opus)

	s.Plan = s.Plan.Learn(reserve.Report{Model: opus, Began: s.Now, Windows: windows{"seven_day": window(0.01, 4*day)}}, s.Now)
	testbed.Equal(t, "after an early reset", spell(s.Decide(robot)), "go")
	testbed.Equal(t, "once the hold has ended", probeAt(9*time.Hour, true), "")
	testbed.Equal(t, "the calls that wait", len(s.Plan.Waiting), 0)
}

func TestAnOwnerWhoAllowsNoExtraUsageIsBilledForNoProbeUnasked(t *testing.T) {
	t.Parallel()
	s := atNoonWith(windows{"seven_day": window(1, 4*day)})
	s.Plan.ExtraUsage = true
	s.Plan, s.Now = s.Plan.Await(robot, s.Now), noon.Add(2*time.Hour)
	probe := func(askedAt time.Time) string {
		model, _ := s.NextProbe(askedAt)
		return model
	}
	testbed.Equal(t, "the hourly probe by default", probe(time.Time{}), opus)
	s.ExtraUsage = settings.ExtraUsageNever
	testbed.Equal(t, "the hourly probe with no extra usage allowed", probe(time.Time{}), "")
	testbed.Equal(t, "the probe on resume", probe(s.Now), opus)
}

func TestCallsThatTheVendorWeighsLightlyLeaveAnEstimate(t *testing.T) {
	t.Parallel()
	plan, now := reserve.Plan{}, noon
	call := func(usd float64, points int) {
		now = now.Add(time.Minute)
		report := reserve.Report{Model: opus, Began: now, Windows: windows{"seven_day": window(float64(points)/100, week)}}
		plan = plan.Confirm(usd, now).Learn(report, now)
	}
	for i := range 100 {
		call(0.01, i/10)
	}
	for range 20 {
		call(0.1, 9)
	}
	if plan.Week.PerUSD() == 0 {
		t.Error("the agent has no estimate any more, and so is never paced")
	}
}

func TestTheEstimate(t *testing.T) {
	t.Parallel()
	type call struct {
		after  time.Duration
		usd    float64
		others float64 // the points that others used since the call before
	}
	series := slices.Repeat[[]call]
	for name, c := range map[string]struct {
		calls []call
		want  float64 // in points for a dollar, of which the truth is 1
	}{
		"a loop":                       {series([]call{{time.Minute, 0.1, 0}}, 100), 1},
		"calls of a whole point":       {series([]call{{time.Minute, 1, 0}}, 20), 1},
		"a slow loop":                  {series([]call{{20 * time.Minute, 0.3, 0}}, 40), 1},
		"in company, and later alone":  {slices.Concat(series([]call{{time.Minute, 0.1, 0.4}}, 50), series([]call{{time.Minute, 0.1, 0}}, 70)), 1},
		"too few calls":                {series([]call{{time.Minute, 1, 0}}, 3), 0},
		"another's leap in between":    {[]call{{0, 0.2, 0}, {time.Second, 0.01, 40}, {time.Second, 0.01, 0}, {time.Second, 0.01, 0}}, 0},
		"reminders beside a busy loop": {series([]call{{2 * time.Hour, 0.01, 3}, {2 * time.Hour, 0.01, 0}, {2 * time.Hour, 0.01, 0}}, 20), 0},
		"calls that the plan doesn't cover": {
			slices.Concat(series([]call{{time.Minute, 0.1, 0}}, 100), series([]call{{time.Minute, 0, 0}}, 100)), 1,
		},
	} {
		plan, now, used := reserve.Plan{}, noon, 0.0
		for _, call := range c.calls {
			now, used = now.Add(call.after), used+call.others+call.usd
			report := reserve.Report{Model: opus, Began: now, Windows: windows{"seven_day": window(math.Floor(used)/100, week)}}
			plan = plan.Confirm(call.usd, now).Learn(report, now)
		}
		if got := 100 * plan.Week.PerUSD(); math.Abs(got-c.want) > 0.1*c.want {
			t.Errorf("%s: a dollar is taken for %.2f points, want %v", name, got, c.want)
		}
	}
}

func TestTheForecast(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		// used has the week's points at the end of each day so far.
		used      []float64
		forecast  string
		reserveIn time.Duration
	}{
		"a light week":                  {[]float64{5, 10, 15}, "0.35", 0},
		"a heavy one":                   {[]float64{20, 40, 60}, "1.00", day},
		"the last day counts":           {[]float64{20, 40, 42}, "0.50", 0},
		"a loop that reaches the line":  {[]float64{26}, "0.96", 136*time.Hour + 45*time.Minute},
		"the reserve has been reached":  {[]float64{40, 81, 81}, "0.81", time.Nanosecond},
		"the reserve shrinks out of it": {[]float64{13, 26, 39, 52, 65, 78}, "0.91", 0},
	} {
		s := reserve.Situation{Limits: defaults}
		for i, points := range c.used {
			s.Now = noon.Add(time.Duration(i+1) * day)
			s.Plan = s.Plan.Learn(reserve.Report{Began: s.Now, Windows: windows{"seven_day": window(points/100, week)}}, s.Now)
		}
		got := s.Status().Week
		testbed.Equal(t, name+": the forecast", fmt.Sprintf("%.2f", got.Forecast), c.forecast)
		if in := got.ReserveAt.Sub(s.Now); got.ReserveAt.IsZero() != (c.reserveIn == 0) || c.reserveIn > 0 && (in-c.reserveIn).Abs() > 10*time.Minute {
			t.Errorf("%s: the reserve is reached in %v, want %v", name, in, c.reserveIn)
		}
	}
}
