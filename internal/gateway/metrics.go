package gateway

import (
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/subgate/subgate/agentstream"
)

func (s *server) metrics() step {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{s}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	handler := promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true})
	return func(w http.ResponseWriter, r *http.Request) error {
		handler.ServeHTTP(w, r)
		return nil
	}
}

// collector reports the status in Prometheus's terms, so that the two never disagree.
type collector struct{ *server }

// Describe sends nothing, which leaves the collector free to add series as they arise.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	series := func(kind prometheus.ValueType, name, help string, labels ...string) func(float64, ...string) {
		description := prometheus.NewDesc("subgate_"+name, help, labels, nil)
		return func(value float64, labelValues ...string) {
			metrics <- prometheus.MustNewConstMetric(description, kind, value, labelValues...)
		}
	}
	const counter, gauge = prometheus.CounterValue, prometheus.GaugeValue
	status := c.snapshot()

	series(gauge, "info", "The versions in use, and the kind of credential.", "version", "engine", "auth")(
		1, status.Versions.Subgate, status.Versions.Engine, status.Credential.Kind)
	series(gauge, "healthy", "1 if /health answers 200.")(oneIf(status.Health.OK))

	series(gauge, "runs_active", "Runs in progress.")(float64(status.Runs.Active))
	series(counter, "runs_cancelled_total", "Runs whose caller hung up.")(float64(status.Runs.Cancelled))
	done, failed, held := c.tally.outcomes()
	doneRuns := series(counter, "runs_done_total", "Runs that ended in done, by where the engine came from.", "engine")
	for warmth, count := range done {
		doneRuns(float64(count), string(warmth))
	}
	failedRuns := series(counter, "runs_failed_total", "Runs that ended in error, by code.", "code")
	for code, count := range failed {
		failedRuns(float64(count), string(code))
	}
	heldRuns := series(counter, "runs_held_total", "Runs that were held, by reason.", "reason")
	holding := series(gauge, "hold", "1 while a hold is in force, by reason.", "reason")
	for reason, count := range held {
		heldRuns(float64(count), string(reason))
		holding(oneIf(slices.ContainsFunc(status.Holds, func(h agentstream.Hold) bool { return h.Reason == reason })), string(reason))
	}

	engines := series(gauge, "engines_idle", "Engines that await a request.", "kind")
	engines(float64(status.Engines.Spares), "spare")
	engines(float64(status.Engines.Live), "live")
	engines(float64(status.Engines.Parked), "parked")

	tokens := series(counter, "tokens_total", "Tokens used.", "kind")
	tokens(float64(status.Tokens.InputTokens), "input")
	tokens(float64(status.Tokens.OutputTokens), "output")
	tokens(float64(status.Tokens.CacheReadTokens), "cache_read")
	tokens(float64(status.Tokens.CacheWriteTokens), "cache_write")
	series(gauge, "cache_share", "The part of all input tokens that was read from the cache.")(status.CacheShare)

	used := series(gauge, "plan_utilization", "The use of each of the plan's limits, from 0 to 1.", "window")
	resets := series(gauge, "plan_reset_timestamp_seconds", "When each of the plan's limits resets.", "window")
	for _, window := range status.Windows {
		used(window.Utilization, window.Name)
		if !window.ResetsAt.IsZero() {
			resets(float64(window.ResetsAt.Unix()), window.Name)
		}
	}
	if !status.WindowsAt.IsZero() {
		series(gauge, "plan_seen_timestamp_seconds", "When the plan's figures were last confirmed.")(float64(status.WindowsAt.Unix()))
	}
	if week := status.Week; week != nil {
		series(gauge, "week_pace_line", "How much of the week may be used before work is paced, or 0 if pacing is off.")(week.PaceLine)
		series(gauge, "week_reserve_line", "Where the week's reserve begins.")(week.ReserveLine)
		if week.Forecast > 0 {
			series(gauge, "week_forecast", "The week's use at its reset, at the present rate.")(week.Forecast)
		}
		if !week.ReserveAt.IsZero() {
			series(gauge, "week_reserve_timestamp_seconds", "When the present rate reaches the week's reserve.")(float64(week.ReserveAt.Unix()))
		}
		if week.PerUSD > 0 {
			series(gauge, "week_own", "The estimated part of the week that this gateway has used.")(week.Own)
			shareUsed := series(gauge, "week_share_used", "The estimated part of the week that a class of work has used today.", "class")
			shareUsed(week.PacedToday, string(agentstream.ClassPaced))
			shareUsed(week.ScheduledToday, string(agentstream.ClassScheduled))
		}
		series(gauge, "week_daily_share", "The part of the week that each of those classes is sure of in a day.")(week.DailyShare)
	}
	series(gauge, "extra_usage_in_use", "1 while a call would be billed on top of the plan.")(oneIf(status.ExtraUsage.InUse))
	series(gauge, "today_usd", "This calendar day's spending at list price.")(status.Today.USD)
	series(gauge, "today_unattended_usd", "The part of it that counts against the budget.")(status.Today.UnattendedUSD)
	series(gauge, "daily_budget_usd", "The daily budget, or 0 for none.")(status.Today.BudgetUSD)
	series(gauge, "state_writable", "1 if the state folder can be written.")(oneIf(status.StateProblem == ""))
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
