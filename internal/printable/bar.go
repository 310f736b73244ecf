package printable

import (
	"fmt"
	"math"
	"strings"
)

const barCells = 10

// Percent formats a fraction between 0 and 1 as a whole percentage.
func Percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

// Bar draws a fraction as a bar, followed by its [Percent].
func Bar(share float64) string {
	full := int(math.Round(min(max(share, 0), 1) * barCells))
	return fmt.Sprintf("%s%s %4s", strings.Repeat("█", full), strings.Repeat("░", barCells-full), Percent(share))
}
