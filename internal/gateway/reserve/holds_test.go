package reserve_test

import (
	"cmp"
	"fmt"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/ledger"
	"github.com/subgate/subgate/internal/gateway/reserve"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/rig/testbed"
)

const opus, sonnet, fable = "claude-opus-5-6", "claude-sonnet-5-6", "claude-fable-5-2"

var (
	noon     = time.Date(2027, 1, 4, 12, 0, 0, 0, time.UTC)
	defaults = reserve.Limits{Reserve: 20, Pace: true, Share: 20, GuestDailyUSD: 5, ExtraUsage: settings.ExtraUsageAttended}
	flat     = reserve.Limits{Reserve: 20, ExtraUsage: settings.ExtraUsageAttended}

	human  = &agentstream.Request{Model: opus}
	guest  = &agentstream.Request{Model: opus, Guest: true, ConversationID: "chat-1"}
	robot  = &agentstream.Request{Model: opus, Unattended: true}
	wakeUp = &agentstream.Request{Model: opus, Unattended: true, Scheduled: true}
)

type windows = map[string]reserve.Window

func window(used float64, resetsIn time.Duration) reserve.Window {
	return reserve.Window{Utilization: used, ResetsAt: noon.Add(resetsIn)}
}

func on(model string, call *agentstream.Request) *agentstream.Request {
	changed := *call
	changed.Model = model
	return &changed
}

// spell words a verdict as its reason and the time to its end.
func spell(verdict reserve.Verdict) string {
	switch held := verdict.Held; {
	case held != nil:
		return fmt.Sprint(held.Reason, " ", time.Duration(held.RetryAfterSeconds)*time.Second)
	case verdict.Billed:
		return "go billed"
	default:
		return "go"
	}
}

// judge words the verdict on a call, and says whether the gateway would then probe the plan.
func judge(s reserve.Situation, call *agentstream.Request) string {
	verdict := s.Decide(call)
	if verdict.WaitsForVendor {
		s.Plan = s.Plan.Await(call, s.Now)
	}
	if model, _ := s.NextProbe(time.Time{}); model != "" {
		return spell(verdict) + " probe"
	}
	return spell(verdict)
}

type want = map[*agentstream.Request]string

// These rules are the same with the pace off, which leaves one flat line.
func TestDecisions(t *testing.T) {
	t.Parallel()
	full := reserve.Report{Windows: windows{"five_hour": window(1, time.Hour)}, Refused: true}
	overflow := reserve.Report{Windows: full.Windows, Refused: true, ExtraUsage: true, Billed: true}
	uncovered := reserve.Report{Model: fable, Windows: windows{"five_hour": window(0.1, time.Hour)}, ExtraUsage: true, Billed: true}
	opusWeek := reserve.Report{Windows: windows{"seven_day_opus": window(1, 48*time.Hour)}, Refused: true}
	five := func(used float64, resetsIn time.Duration) reserve.Report {
		return reserve.Report{Windows: windows{"five_hour": window(used, resetsIn)}}
	}
	older := func(report reserve.Report) reserve.Report {
		report.Began = noon.Add(-time.Minute)
		return report
	}
	for name, c := range map[string]struct {
		limits  reserve.Limits
		reports []reserve.Report // they arrive at noon
		pause   reserve.Orders
		spent   float64
		later   time.Duration
		want    want
	}{
		"nothing is known":      {want: want{robot: "go", human: "go"}},
		"room":                  {reports: []reserve.Report{five(0.79, time.Hour)}, spent: 900, want: want{robot: "go"}},
		"the reserve":           {reports: []reserve.Report{five(0.8, time.Hour)}, want: want{robot: "reserve 1h0m0s", human: "go"}},
		"another reserve":       {limits: reserve.Limits{Reserve: 7}, reports: []reserve.Report{five(0.93, time.Hour)}, want: want{robot: "reserve 1h0m0s"}},
		"no reserve":            {limits: reserve.Limits{ExtraUsage: settings.ExtraUsageAttended}, reports: []reserve.Report{full}, want: want{robot: "go"}},
		"after the reset":       {reports: []reserve.Report{five(0.9, time.Hour)}, later: time.Hour, spent: 900, want: want{robot: "go"}},
		"the later reset":       {reports: []reserve.Report{{Windows: windows{"five_hour": window(0.9, time.Hour), "seven_day": window(0.8, 9*time.Hour)}}}, want: want{robot: "reserve 9h0m0s"}},
		"one family's window":   {reports: []reserve.Report{opusWeek}, want: want{robot: "reserve 48h0m0s", on(sonnet, robot): "go", on("new", robot): "reserve 48h0m0s"}},
		"another family's call": {reports: []reserve.Report{opusWeek, {Model: sonnet}}, want: want{robot: "reserve 48h0m0s"}},
		"that family's call":    {reports: []reserve.Report{opusWeek, {}}, want: want{robot: "go"}},
		"Fable's window":        {reports: []reserve.Report{{Windows: windows{"seven_day_overage_included": window(0.9, time.Hour)}}}, want: want{robot: "go", on(fable, robot): "reserve 1h0m0s"}},
		"an older report":       {reports: []reserve.Report{five(0.81, time.Hour), older(five(0.7, time.Hour))}, want: want{robot: "reserve 1h0m0s"}},
		"an older, higher one":  {reports: []reserve.Report{five(0.7, time.Hour), older(five(0.81, time.Hour))}, want: want{robot: "reserve 1h0m0s"}},
		"an early reset":        {reports: []reserve.Report{five(0.81, time.Hour), five(0.1, time.Hour)}, want: want{robot: "go"}},

		"no reset":             {reports: []reserve.Report{{Windows: windows{"five_hour": {Utilization: 0.9}}}}, later: 59 * time.Minute, want: want{robot: "reserve 0s"}},
		"no reset, an hour on": {reports: []reserve.Report{{Windows: windows{"five_hour": {Utilization: 0.9}}}}, later: time.Hour, want: want{robot: "reserve 0s probe", human: "go"}},
		"a clock that's ahead": {reports: []reserve.Report{five(0.9, -24*time.Hour)}, want: want{robot: "reserve 0s"}},
		"a clock far behind":   {reports: []reserve.Report{five(0.9, 9000*time.Hour)}, later: time.Hour, want: want{robot: "reserve 0s probe"}},
		"a clock set back":     {reports: []reserve.Report{five(0.9, time.Hour)}, later: -24 * time.Hour, want: want{robot: "reserve 0s probe"}},

		"under the budget":     {spent: 49.99, want: want{robot: "go", guest: "go"}},
		"the default budget":   {spent: 50, want: want{robot: "budget 12h0m0s", guest: "budget 12h0m0s", human: "go"}},
		"no budget":            {limits: reserve.Limits{DailyUSD: new(0.0)}, spent: 900, want: want{robot: "go"}},
		"a budget on the plan": {limits: reserve.Limits{DailyUSD: new(5.0)}, reports: []reserve.Report{five(0.1, time.Hour)}, spent: 5, want: want{robot: "budget 12h0m0s"}},

		"full, and refused":  {reports: []reserve.Report{full}, want: want{robot: "reserve 1h0m0s", human: "go"}},
		"full, and billed":   {reports: []reserve.Report{overflow}, want: want{robot: "extra_usage 1h0m0s", human: "go billed"}},
		"billed, then reset": {reports: []reserve.Report{overflow}, later: time.Hour, want: want{robot: "go", human: "go"}},
		"never billed":       {limits: reserve.Limits{ExtraUsage: settings.ExtraUsageNever}, reports: []reserve.Report{overflow}, want: want{human: "extra_usage 1h0m0s"}},
		"always billed":      {limits: reserve.Limits{ExtraUsage: settings.ExtraUsageAlways}, reports: []reserve.Report{overflow}, want: want{robot: "go billed"}},
		"one model is billed": {reports: []reserve.Report{uncovered, five(0.1, time.Hour)}, want: want{
			on(fable, robot): "extra_usage 0s", on(fable, human): "go billed", robot: "go",
		}},
		"that, an hour on":   {reports: []reserve.Report{uncovered}, later: time.Hour, want: want{on(fable, robot): "extra_usage 0s probe"}},
		"that, while paused": {reports: []reserve.Report{uncovered}, later: time.Hour, pause: reserve.Orders{Paused: true}, want: want{on(fable, robot): "paused 0s"}},
		"that, no longer":    {reports: []reserve.Report{uncovered, {Model: fable}}, want: want{on(fable, robot): "go"}},

		"paused":          {pause: reserve.Orders{Paused: true}, later: 900 * time.Hour, want: want{robot: "paused 0s", human: "go", guest: "go"}},
		"paused a while":  {pause: reserve.Orders{Paused: true, PausedUntil: noon.Add(time.Hour)}, want: want{robot: "paused 1h0m0s"}},
		"the pause is up": {pause: reserve.Orders{Paused: true, PausedUntil: noon.Add(time.Hour)}, later: time.Hour, want: want{robot: "go"}},
	} {
		s := reserve.Situation{Limits: cmp.Or(c.limits, flat), Orders: c.pause, Today: ledger.Day{UnattendedUSD: c.spent}, Now: noon.Add(c.later)}
		for _, report := range c.reports {
			report.Model, report.Began = cmp.Or(report.Model, opus), cmp.Or(report.Began, noon)
			s.Plan = s.Plan.Learn(report, noon)
		}
		for call, want := range c.want {
			if got := judge(s, call); got != want {
				t.Errorf("%s: %+v gets %q, want %q", name, call, got, want)
			}
		}
	}
}

func TestAWindowThatTheEngineHidesIsKept(t *testing.T) {
	t.Parallel()
	s := reserve.Situation{Limits: defaults}
	learn := func(at time.Duration, report reserve.Report) {
		s.Now, report.Model, report.Began = noon.Add(at), opus, noon.Add(at)
		s.Plan = s.Plan.Learn(report, s.Now)
	}
	learn(0, reserve.Report{Windows: windows{"five_hour": window(0.85, time.Hour), "seven_day_opus": window(1, time.Hour)}})
	hidden := reserve.Report{Nearest: "five_hour", NearestReset: noon.Add(time.Hour)}
	learn(time.Hour+time.Second, hidden)
	testbed.Equal(t, "while the clocks may agree", judge(s, wakeUp), "go")
	learn(time.Hour+5*time.Minute, hidden)
	testbed.Equal(t, "once they don't", judge(s, wakeUp), "reserve 0s")

	learn(26*time.Hour, reserve.Report{Windows: windows{"five_hour": window(0.1, 30*time.Hour)}})
	testbed.Equal(t, "the windows a day later", len(s.Status().Windows), 1)
}

func TestTheBudgetEndsAtTheMachinesMidnight(t *testing.T) {
	for zone, c := range map[string]struct{ noon, want string }{
		"Europe/Berlin":  {"2027-03-28 00:30:00", "budget 22h30m0s"},
		"America/Havana": {"2027-03-13 12:00:00", "budget 12h0m0s"}, // That midnight is skipped.
	} {
		location, err := time.LoadLocation(zone)
		testbed.Must(t, err)
		now, err := time.ParseInLocation(time.DateTime, c.noon, location)
		testbed.Must(t, err)
		testbed.Equal(t, zone, spell(reserve.Situation{Today: ledger.Day{UnattendedUSD: 50}, Now: now}.Decide(robot)), c.want)
	}
}
