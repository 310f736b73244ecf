//go:build slow

package guard_test

import "testing"

// TestSlowWorkGoesOn sets each kind of unattended work against each cause that can stop it.
func TestSlowWorkGoesOn(t *testing.T) {
	for _, c := range causes {
		for _, hands := range []string{"platform", "engine"} {
			t.Run(c.name+", "+hands, func(t *testing.T) { testCause(t, c, hands) })
		}
	}
}
