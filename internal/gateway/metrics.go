package gateway

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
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

// collector tells the status in Prometheus's terms, so that the two never disagree.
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
	healthy := 0.0
	if status.Health.OK {
		healthy = 1
	}
	series(gauge, "healthy", "1 if /health answers 200.")(healthy)

	series(gauge, "runs_active", "Runs in progress.")(float64(status.Runs.Active))
	series(counter, "runs_cancelled_total", "Runs whose caller hung up.")(float64(status.Runs.Cancelled))
	done, failed := c.tally.outcomes()
	doneRuns := series(counter, "runs_done_total", "Runs that ended in done, by where the engine came from.", "engine")
	for warmth, count := range done {
		doneRuns(float64(count), string(warmth))
	}
	failedRuns := series(counter, "runs_failed_total", "Runs that ended in error, by code.", "code")
	for code, count := range failed {
		failedRuns(float64(count), string(code))
	}

	engines := series(gauge, "engines_idle", "Engines that await a request.", "kind")
	engines(float64(status.Engines.Spares), "spare")
	engines(float64(status.Engines.Live), "live")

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
}
