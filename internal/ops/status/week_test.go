package status_test

import (
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/ops/status"
	"github.com/subgate/subgate/internal/rig/testbed"
)

func TestTheWeekIsShownByTheBestEstimate(t *testing.T) {
	t.Parallel()
	report := status.Report{At: now}
	for name, perUSD := range map[string]float64{"ada": 0.01, "bob": 0.03, "cy": 0} {
		report.Rows = append(report.Rows, status.NewRow(&status.Gateway{Agent: name, Health: healthy, Status: &agentstream.Status{Spending: agentstream.Spending{
			Windows: []agentstream.PlanWindow{{Name: "seven_day", Utilization: 0.5, ResetsAt: now.Add(time.Hour)}},
			Week:    &agentstream.Week{Utilization: 0.5, PaceLine: 0.49, ReserveLine: 0.8, Forecast: 0.7, USD: 12, PerUSD: perUSD},
			Holds:   []agentstream.Hold{{Reason: agentstream.HoldPace, Message: "`sudo subgate resume " + name + " --unpaced 12h` lifts the pace"}},
		}}}, nil, now))
	}
	var text strings.Builder
	testbed.Must(t, report.WriteText(&text))
	for part, count := range map[string]int{"its pace line is at 49%. At this rate it ends at 70%.": 1, "~12%": 3, "lifts the pace": 1, "resume AGENT --unpaced": 1} {
		if strings.Count(text.String(), part) != count {
			t.Errorf("want %q %d times in:\n%s", part, count, &text)
		}
	}
}
