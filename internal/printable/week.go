package printable

import (
	"fmt"
	"time"

	"github.com/subgate/subgate/agentstream"
)

// Week describes a week's pace line and forecast in one or two sentences.
func Week(week *agentstream.Week, now time.Time) string {
	pace := fmt.Sprintf("The week is %s used, and its pace line is at %s.", Percent(week.Utilization), Percent(week.PaceLine))
	if week.PaceLine == 0 {
		pace = fmt.Sprintf("The week is %s used, and is not paced.", Percent(week.Utilization))
	}
	switch {
	case week.ReserveAt.After(now):
		return fmt.Sprintf("%s At this rate it reaches the reserve at %s.", pace, Time(week.ReserveAt, now))
	case week.Utilization >= week.ReserveLine:
		return pace + " It has reached the reserve."
	case !week.ReserveAt.IsZero():
		return pace + " At its last known rate it has reached the reserve by now."
	case week.Forecast > 0:
		return fmt.Sprintf("%s At this rate it ends at %s.", pace, Percent(week.Forecast))
	default:
		return pace
	}
}
