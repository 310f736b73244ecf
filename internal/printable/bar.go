package printable

import (
	"fmt"
	"math"
	"strings"
)

const barCells = 10

// Percent returns a share, of which 1 is the whole, as a whole percentage.
func Percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

// Bar draws a share, and gives its [Percent].
func Bar(share float64) string {
	full := int(math.Round(min(max(share, 0), 1) * barCells))
	return fmt.Sprintf("%s%s %4s", strings.Repeat("█", full), strings.Repeat("░", barCells-full), Percent(share))
}
