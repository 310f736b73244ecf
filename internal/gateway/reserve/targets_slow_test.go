//go:build slow

package reserve_test

import (
	"fmt"
	"testing"
)

// TestSlowSimulatedWeeks holds each of the four plans to the targets on its own, over more seeds.
func TestSlowSimulatedWeeks(t *testing.T) {
	t.Parallel()
	for name, c := range targets() {
		for plan, planName := range []string{"small", "large", "small, no five-hour window", "large, no five-hour window"} {
			t.Run(fmt.Sprint(name, "/", planName), func(t *testing.T) {
				t.Parallel()
				var seeds []uint64
				for i := range 11 {
					seeds = append(seeds, uint64(100+4*i+plan))
				}
				c.check(t, seeds)
			})
		}
	}
}
