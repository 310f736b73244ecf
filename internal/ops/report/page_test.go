package report

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/alert"
	"github.com/subgate/subgate/internal/rig/testbed"
)

var pagesDir = flag.String("pages", "", "a `folder` to which the sample pages are written, to look at them")

// sample returns a made-up report on a morning in the middle of a week. quote stands in for other people's texts.
func sample(quote func(string) string) *Report {
	now := time.Date(2027, 1, 8, 8, 0, 0, 0, time.UTC)
	ago := func(minutes time.Duration) time.Time { return now.Add(-minutes * time.Minute) }
	week := &Week{ResetsAt: now.Add(73 * time.Hour), ReserveLine: 0.8, Forecast: 0.77}
	week.PaceLine = agentstream.PaceLine(week.ResetsAt, now)
	ada := &Agent{Name: "ada", PlanUSD: 61, WeekPercent: 6.1, Work: &Work{
		Done: map[string]int{"goal": 2, "wake-up": 5, "human": 3}, WaitingCount: 1, WaitingBy: map[string]int{"pace": 1},
		Waiting: []Item{{Title: quote("Fix the flaky tests"), At: ago(110), Why: quote("the week is ahead of its pace until 13:00"), Work: quote(`the goal "Make the suite pass"`)}},
		Holds:   []Hold{{"reserve", ago(560), ago(420)}, {"pace", ago(110), time.Time{}}},
	}}
	bob := &Agent{Name: "bob", PlanUSD: 22, WeekPercent: 2.2, Work: &Work{
		Done: map[string]int{"wake-up": 12, quote("job"): 2}, FailedCount: 1,
		Failed: []Item{{Title: quote("Nightly backup"), At: ago(295), Why: quote("DSH went down five times during this work"), Work: quote(`the reminder "Back up the database"`)}},
		Holds:  []Hold{{quote("reserve"), ago(500), ago(420)}},
	}}
	shop := &Agent{Name: "shop", PlanUSD: 8, WeekPercent: 0.8, Work: &Work{Done: map[string]int{"wake-up": 4}, Guests: Guests{Answered: 17}}}
	guests := &Agent{Name: "guests", BilledUSD: 3.2, Runs: 17}

	var parts [4]float64
	for at := week.Start().Add(time.Hour); !at.After(now); at = at.Add(time.Hour) {
		hour, isLooping := at.Hour(), week.Utilization < agentstream.PaceLine(week.ResetsAt, at) && at.Sub(week.Start()) > 14*time.Hour
		parts[0] += map[bool]float64{true: 0.0062}[isLooping && hour%12 < 8]
		parts[1] += 0.0009
		parts[2] += 0.0004
		parts[3] += map[bool]float64{true: 0.0042}[hour > 9 && hour < 18]
		week.Utilization = parts[0] + parts[1] + parts[2] + parts[3]
		week.History = append(week.History, Point{at, week.Utilization})
		for i, a := range []*Agent{ada, bob, shop} {
			a.History = append(a.History, Point{at, parts[i]})
		}
	}
	return &Report{Since: now.Add(-day), Until: now, Week: week, BilledUSD: 3.2, Agents: []*Agent{ada, bob, shop, guests}, Alerts: []alert.Raised{
		{At: ago(560), Severity: alert.Warning, Agents: []string{"ada"}, Text: quote("The plan's five-hour window is 80% used, and has reached its reserve.")},
		{At: ago(295), Severity: alert.Urgent, Agents: []string{"bob"}, Text: quote("Work has failed, and won't be tried again: DSH went down five times during this work.")},
	}}
}

// hostile returns a report in which every text that an agent controls is an attack on the page, and everything is too much.
func hostile() *Report {
	attacks := []string{
		`</bdi></p><script>alert(1)</script><img src=x onerror=alert(1)>`, `" onmouseover="alert(1)" style="position:fixed`,
		strings.Repeat("W", 300), "\u202eeman ym si", "שלום עולם {{.Since}} &amp; <!--", "Z" + strings.Repeat("\u0351\u036b\u0343", 60) + "algo",
	}
	n := 0
	r := sample(func(string) string { n++; return shorten(attacks[n%len(attacks)]) })
	w := r.Agents[0].Work
	for _, attack := range attacks {
		w.Waiting = append(w.Waiting, Item{Title: shorten(attack), At: r.Since, Why: shorten(attack), Work: shorten(attack)})
	}
	w.WaitingCount, r.Week.ReserveAt = 2000, r.Until.Add(day)
	r.Agents[2].Problems = []string{attacks[0]}
	for i := range 6 {
		r.Agents = append(r.Agents, &Agent{Name: fmt.Sprint("an-agent-with-a-very-long-name-", i), History: r.Agents[2].History[:20], Work: &Work{Holds: w.Holds}})
	}
	return r
}

func TestThePageHasOnlyItsOwnMarkup(t *testing.T) {
	t.Parallel()
	const allowed = "html head meta title style body header main section h1 h2 h3 p dl dt dd div span ul ol li figure figcaption svg line polygon polyline bdi b i time details summary"
	quiet := &Report{Since: time.Now().AddDate(-1, 0, 0), Until: time.Now(), Agents: []*Agent{{Name: "ada"}}}
	for name, r := range map[string]*Report{"sample": sample(func(text string) string { return text }), "hostile": hostile(), "quiet": quiet} {
		var page strings.Builder
		testbed.Must(t, r.WriteHTML(&page))
		if *pagesDir != "" {
			testbed.Must(t, os.WriteFile(filepath.Join(*pagesDir, name+".html"), []byte(page.String()), 0o644))
		}
		values := regexp.MustCompile(`"[^"]*"`)
		for _, tag := range regexp.MustCompile(`<(\w+)([^>]*)>`).FindAllStringSubmatch(page.String(), -1) {
			if !slices.Contains(strings.Fields(allowed), tag[1]) || regexp.MustCompile(`\s(on\w+|src|href)=`).MatchString(values.ReplaceAllString(tag[2], "")) {
				t.Errorf("the %s page has the tag %s", name, tag[0])
			}
		}
		for _, bad := range []string{"ZgotmplZ", "NaN", "\u202e", "url("} {
			if strings.Contains(page.String(), bad) {
				t.Errorf("the %s page has %q", name, bad)
			}
		}
		if name == "hostile" && !strings.Contains(page.String(), "&lt;script&gt;alert(1)") {
			t.Error("the hostile title isn't shown")
		}
	}
}

func TestTheChartStacksTheAgentsUnderTheWholePlan(t *testing.T) {
	t.Parallel()
	r := hostile()
	c := r.chart()
	stacked := 0.0
	for _, b := range c.Bands {
		stacked += b.Used
	}
	last := c.Bands[len(c.Bands)-1]
	if c.Bands[0].Name != "ada" || last.Name != "3 other agents" || !strings.Contains(last.Points, fmt.Sprintf("%g,%g ", c.NowX, y(stacked))) {
		t.Errorf("the bands run from %s to %s, whose outline lacks the sum %.3f", c.Bands[0].Name, last.Name, stacked)
	}
	testbed.Equal(t, "the present", c.NowX, round(100*95.0/168))
	testbed.Equal(t, "the forecast's end", strings.Fields(c.Forecast)[1], fmt.Sprintf("%g,20", round(100*119.0/168)))
}
