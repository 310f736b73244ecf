package scripted

import (
	"fmt"
	"testing"
	"time"
)

func TestAPlanFillsBillsExtraUsageAndResets(t *testing.T) {
	m := start(t, Echo)
	m.SetPlan(Plan{FiveHour: Window{Used: 0.7, PerCall: 0.1}, Uncovered: []string{"claude-fable-5"}})
	change := func(edit func(*Plan)) func() {
		return func() {
			plan := m.Plan()
			edit(&plan)
			m.SetPlan(plan)
		}
	}
	for i, step := range []struct {
		before        func()
		model, apiKey string
		want          string
	}{
		{want: "200 allowed five_hour 0.8000 "},
		{model: "claude-fable-5", want: "429 rejected overage 0.8000 "},
		{before: change(func(p *Plan) { p.FiveHour.Used = 0.9 }), want: "200 allowed_warning five_hour 1.0000 "},
		{want: "429 rejected five_hour 1.0000 "},
		{apiKey: "made-up", want: "200    "},
		{before: change(func(p *Plan) { p.ExtraUsage = true }), want: "200 rejected five_hour 1.0000 true"},
		{before: func() { m.Advance(5 * time.Hour) }, want: "200 allowed five_hour 0.1000 false"},
		{model: "claude-fable-5", want: "200 allowed five_hour 0.1000 true"},
		{before: change(func(p *Plan) { p.ExtraUsage, p.SevenDayOpus.Used = false, 1 }), want: "429 rejected seven_day_opus 0.1000 "},
		{model: "claude-sonnet-5", want: "200 allowed five_hour 0.2000 "},
	} {
		if step.before != nil {
			step.before()
		}
		request := chat(user(text("hi")))
		if step.model != "" {
			request["model"] = step.model
		}
		response, _ := post(t, m, request, "X-Api-Key", step.apiKey)
		get := func(name string) string { return response.Header().Get(planHeader + name) }
		got := fmt.Sprintf("%d %s %s %s %s", response.Code, get("Status"), get("Representative-Claim"), get("5h-Utilization"), get("Overage-In-Use"))
		if got != step.want {
			t.Errorf("call %d: got %q, want %q", i, got, step.want)
		}
	}
	if got := m.Plan().ExtraCalls; got != 2 {
		t.Errorf("%d calls were extra usage, want 2", got)
	}
}
