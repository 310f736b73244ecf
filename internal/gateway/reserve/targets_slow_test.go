//go:build slow

package reserve_test

import (
	"math"
	"testing"
)

// TestSlowSimulatedWeeks runs eleven weeks on each of the four plans. Its log is the table in the manual.
func TestSlowSimulatedWeeks(t *testing.T) {
	t.Parallel()
	var seeds []uint64
	for seed := range uint64(11 * plans) {
		seeds = append(seeds, 100+seed)
	}
	for name, c := range targets() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var byPlan [plans][]outcome
			for i, w := range c.check(t, seeds) {
				byPlan[i%plans] = append(byPlan[i%plans], w)
			}
			worst := math.Inf(1)
			for _, weeks := range byPlan {
				worst = min(worst, median(weeks, func(w outcome) float64 { return w.onTime }))
			}
			t.Logf("on the worst plan, %.1f%% on time", 100*worst)
		})
	}
}
