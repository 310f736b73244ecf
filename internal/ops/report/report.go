// Package report answers "what happened while I was away?", as a few lines of text, as JSON and as a page.
package report

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/alert"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/ops/instance"
	"github.com/subgate/subgate/internal/ops/usage"
	"github.com/subgate/subgate/internal/printable"
)

const (
	// gatherTimeout keeps one agent's gateway or file system from holding up the report on the others.
	gatherTimeout = 30 * time.Second
	maxReaders    = 4
)

// Query selects the machine and the period of a report.
type Query struct {
	Machine instance.Machine
	// Now ends the period, and gives the time zone.
	Since, Now time.Time
}

// Report is what happened in a period, and what is true at its end.
type Report struct {
	Since time.Time `json:"since"`
	Until time.Time `json:"until"`
	// Week is nil until the vendor has reported on the plan's current week.
	Week *Week `json:"week,omitzero"`
	// BilledUSD is the real money that API keys and extra usage cost in the period.
	BilledUSD float64  `json:"billedUsd"`
	Agents    []*Agent `json:"agents"`
	// Alerts lists those that were raised in the period, oldest first.
	Alerts []alert.Raised `json:"alerts"`
}

// Week is the plan's weekly window. Every amount is a part of it, from 0 to 1, as in [agentstream.Week].
type Week struct {
	Utilization float64   `json:"utilization"`
	ResetsAt    time.Time `json:"resetsAt"`
	// PaceLine is 0 if pacing is off.
	PaceLine    float64 `json:"paceLine"`
	ReserveLine float64 `json:"reserveLine"`
	// Forecast is the utilization at the reset, and ReserveAt is when the reserve is reached. Either may be unknown.
	Forecast  float64   `json:"forecast,omitzero"`
	ReserveAt time.Time `json:"reserveAt,omitzero"`
	// History has the vendor's figure over time, which includes the owner's own use of the plan.
	History []Point `json:"history"`
}

// Start returns when the week began.
func (w *Week) Start() time.Time { return w.ResetsAt.Add(-agentstream.WeekLength) }

// Point is how much of the week had been used at one time.
type Point struct {
	At          time.Time `json:"at"`
	Utilization float64   `json:"utilization"`
}

// Agent is one agent's part of a report.
type Agent struct {
	Name string `json:"name"`
	// PlanUSD is the weight of what it used of the plan in the period, at list price. Nobody pays that.
	PlanUSD float64 `json:"planUsd"`
	// WeekPercent estimates that as a percent of the week. It is 0 if there is too little data.
	WeekPercent float64 `json:"weekPercent,omitzero"`
	// RewriteUSD is the part of PlanUSD that went on writing history to the cache again.
	RewriteUSD float64 `json:"rewriteUsd"`
	BilledUSD  float64 `json:"billedUsd"`
	// Runs counts the gateway's runs, which is all that is known of the work of an agent that has no DSH.
	Runs int64 `json:"runs"`
	// History estimates its part of the week at the end of each hour in which it used the plan.
	History []Point `json:"history,omitempty"`

	// Work is nil if the agent has no DSH.
	Work *Work `json:"work,omitzero"`
	// Problems says what is down, and what couldn't be read for the report.
	Problems []string `json:"problems,omitempty"`

	week *agentstream.Week
	// hourly has the weight that was used in each hour of the last seven days, in order.
	hourly []hour
	// perUSD is its gateway's estimate of the part of the week that a dollar takes, or 0.
	perUSD float64
	alerts []alert.Raised
}

type hour struct {
	start time.Time
	usd   float64
}

// Gather makes the report on some agents. Whatever it can't learn of one is among that agent's problems.
func Gather(ctx context.Context, agents []*instance.Agent, query Query) *Report {
	r := &Report{Since: query.Since, Until: query.Now, Agents: make([]*Agent, len(agents))}
	ctx, cancel := context.WithTimeout(ctx, gatherTimeout)
	defer cancel()
	// Reading is limited to bound the memory. Waiting for gateways is not, so that one that hangs delays no other.
	reading, results := make(chan struct{}, maxReaders), make([]chan *Agent, len(agents))
	for i, agent := range agents {
		results[i] = make(chan *Agent, 1)
		go func() {
			a := &Agent{Name: agent.User}
			a.askGateway(ctx, agent, query)
			reading <- struct{}{}
			a.readHome(agent, query)
			<-reading
			results[i] <- a
		}()
	}
	for i, result := range results {
		select {
		case r.Agents[i] = <-result:
		case <-ctx.Done():
			if r.Agents[i] = (&Agent{Name: agents[i].User, Problems: []string{"its gateway or its files don't respond"}}); len(result) > 0 {
				r.Agents[i] = <-result
			}
		}
	}
	r.summarizeWeek()

	// Only root can read the watcher's memory.
	memory, _ := alert.ReadMemory(query.Machine.WatchDir(), nil)
	r.Alerts = slices.DeleteFunc(memory.History(), func(raised alert.Raised) bool {
		return len(raised.Agents) > 0 && !slices.ContainsFunc(r.Agents, func(a *Agent) bool { return slices.Contains(raised.Agents, a.Name) })
	})
	for _, a := range r.Agents {
		r.BilledUSD, r.Alerts = r.BilledUSD+a.BilledUSD, append(r.Alerts, a.alerts...)
	}
	r.Alerts = slices.DeleteFunc(r.Alerts, func(raised alert.Raised) bool { return raised.At.Before(r.Since) })
	slices.SortStableFunc(r.Alerts, func(a, b alert.Raised) int { return a.At.Compare(b.At) })
	return r
}

func (a *Agent) askGateway(ctx context.Context, agent *instance.Agent, query Query) {
	if status, err := statusOf(ctx, agent); err == nil {
		a.Name, a.week = cmp.Or(a.Name, shorten(status.Process.User)), status.Week
		if !status.Health.OK {
			a.addProblem("its gateway can't work: " + cmp.Or(status.Engines.Problem, status.Health.Problem, "its credential is "+string(status.Health.Token)))
		}
	} else if agent.Instance != nil && agent.Instance.Unit.Enabled {
		a.addProblem("its gateway is down")
	}
	a.Name = cmp.Or(a.Name, agent.URL, agent.DSHHome)
	if agent.URL == "" && agent.StateDir == "" {
		return
	}

	period, err := usage.Gather(ctx, []*instance.Agent{agent}, usage.Query{Since: query.Since, By: usage.ByAgent})
	if err != nil {
		a.addProblem("its usage is not known: " + strings.TrimPrefix(err.Error(), a.Name+": "))
		return
	}
	a.PlanUSD, a.RewriteUSD, a.BilledUSD, a.Runs = period.Plan.USD, period.Plan.RewriteUSD, period.Billed.USD, period.Total.Runs
	week, err := usage.Gather(ctx, []*instance.Agent{agent}, usage.Query{Since: query.Now.Add(-agentstream.WeekLength), By: "hour"})
	if err != nil {
		return // Only the chart lacks this agent.
	}
	if week.Plan.USD > 0 {
		a.perUSD = week.Plan.WeekPercent / 100 / week.Plan.USD
	}
	for _, row := range week.Rows {
		if start, err := time.ParseInLocation("2006-01-02T15", row.Key, query.Now.Location()); err == nil && !row.Billed && row.USD > 0 {
			a.hourly = append(a.hourly, hour{start, row.USD})
		}
	}
}

func statusOf(ctx context.Context, agent *instance.Agent) (agentstream.Status, error) {
	if agent.URL == "" {
		return agentstream.Status{}, instance.ErrNoAddress
	}
	ctx, cancel := context.WithTimeout(ctx, instance.CallTimeout)
	defer cancel()
	client := agent.Client()
	defer client.Close()
	return client.Status(ctx)
}

func (a *Agent) readHome(agent *instance.Agent, query Query) {
	if agent.DSHHome == "" {
		return
	}
	work, err := readWork(agent.DSHHome, agent.UID(), query)
	if a.Work = work; err != nil && !errors.Is(err, fs.ErrNotExist) {
		a.addProblem("its work is not fully known: " + agent.Explain(err).Error())
	}
	if i := agent.Instance; !agenda.IsRunning(agent.DSHHome) && !errors.Is(err, fs.ErrPermission) &&
		(i != nil && i.DSH != nil && i.DSH.Unit.Enabled || work != nil && work.WaitingCount > 0) {
		a.addProblem("its DSH is not running")
	}
	// A bridge that sends its own alerts has its own history of them.
	memory, _ := alert.ReadMemory(agent.DSHHome, agent.UID())
	for _, raised := range slices.Backward(memory.History()) {
		if len(a.alerts) < maxListed {
			raised.Agents, raised.Kind, raised.Text = []string{a.Name}, shorten(raised.Kind), shorten(raised.Text)
			a.alerts = append(a.alerts, raised)
		}
	}
}

func (a *Agent) addProblem(text string) { a.Problems = append(a.Problems, shorten(text)) }

// summarizeWeek takes the week from the gateway that has heard of it last, and converts every agent's weight at one rate.
func (r *Report) summarizeWeek() {
	var newest *agentstream.Week
	var perUSD float64
	for _, a := range r.Agents {
		if a.week != nil && (newest == nil || lastReading(a.week).After(lastReading(newest))) {
			newest = a.week
		}
		// What others spend during an agent's calls can only raise its rate, so the lowest is the best.
		if a.perUSD > 0 && (perUSD == 0 || a.perUSD < perUSD) {
			perUSD = a.perUSD
		}
	}
	for _, a := range r.Agents {
		a.WeekPercent = 100 * a.PlanUSD * perUSD
	}
	if newest == nil {
		return
	}
	w := &Week{newest.Utilization, newest.ResetsAt, newest.PaceLine, newest.ReserveLine, newest.Forecast, newest.ReserveAt, nil}
	r.Week = w
	for _, a := range r.Agents {
		if a.week != nil && a.week.ResetsAt.Sub(w.ResetsAt).Abs() < time.Hour {
			for _, reading := range a.week.History {
				w.History = append(w.History, Point{reading.At, reading.Utilization})
			}
		}
		used := 0.0
		for _, h := range a.hourly {
			if end := h.start.Add(time.Hour); end.After(w.Start()) && perUSD > 0 {
				used += h.usd * perUSD
				a.History = append(a.History, Point{slices.MinFunc([]time.Time{end, r.Until}, time.Time.Compare), used})
			}
		}
	}
	slices.SortStableFunc(w.History, func(a, b Point) int { return a.At.Compare(b.At) })
	w.History = slices.CompactFunc(w.History, func(a, b Point) bool { return a.Utilization == b.Utilization })
}

func lastReading(week *agentstream.Week) time.Time {
	if len(week.History) == 0 {
		return time.Time{}
	}
	return week.History[len(week.History)-1].At
}

// shorten returns the start of someone else's text as one printable line.
func shorten(text string) string {
	const maxRunes = 200
	return printable.Excerpt(text, maxRunes)
}
