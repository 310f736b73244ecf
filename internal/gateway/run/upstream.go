package run

import (
	"fmt"
	"math"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine"
)

// retryBudget bounds the wait for one model call to stop failing.
const retryBudget = 45 * time.Second

func (r *run) retry(retry engine.Retry) error {
	if retry.Attempt <= 1 {
		r.failingSince = time.Now()
	}
	if time.Since(r.failingSince)+retry.Delay() <= retryBudget {
		r.warn("the model call failed (%s); retry %d of %d in %.1f s", retry.Cause(), retry.Attempt, retry.MaxRetries, retry.Delay().Seconds())
		return nil
	}
	return &agentstream.Error{
		Code:              retry.Code(),
		Message:           fmt.Sprintf("the model call failed (%s), and the next try is %.0f s away", retry.Cause(), retry.Delay().Seconds()),
		RetryAfterSeconds: seconds(retry.Delay()),
	}
}

func (r *run) planLimits(limits engine.PlanLimits) {
	resets := time.Unix(limits.ResetsAt, 0)
	switch limits.Status {
	case "rejected":
		r.limitResets = resets
	case "allowed_warning":
		r.warn("the plan's %s limit is close; it resets at %s", limits.Name, resets.UTC().Format(time.RFC3339))
	}
}

func seconds(wait time.Duration) int64 { return max(0, int64(math.Ceil(wait.Seconds()))) }
