package run

import (
	"cmp"
	"fmt"
	"time"

	"github.com/subgate/subgate/internal/gateway/engine"
)

// retryBudget limits the total time spent on retrying one model call.
const retryBudget = 45 * time.Second

func (r *run) retry(retry engine.Retry) error {
	if retry.Attempt <= 1 {
		r.failingSince = time.Now()
	}
	if time.Since(r.failingSince)+retry.Delay() <= retryBudget {
		r.warn("the model call failed (%s); retry %d of %d in %.1f s", retry.Cause(), retry.Attempt, retry.MaxRetries, retry.Delay().Seconds())
		return nil
	}
	ending := retry.Ending()
	ending.Cause = fmt.Sprintf("the model call failed (%s), and the next try is %.0f s away", retry.Cause(), retry.Delay().Seconds())
	ending.RetryAfter = retry.Delay()
	return r.fail(ending)
}

// fail returns an ending's error, and records whether the vendor rejected the credential.
func (r *run) fail(ending engine.Ending) error {
	if !ending.Rejected {
		return ending.Failure()
	}
	ending.Advice = cmp.Or(ending.Advice, r.Auth.Remedy())
	failure := ending.Failure()
	r.outcome.Rejection = failure.Message
	return failure
}

func (r *run) planLimits(limits engine.PlanLimits) {
	if limits.Status == "allowed_warning" {
		r.warn("the plan's %s limit is close; it resets at %s", limits.Name, time.Unix(limits.ResetsAt, 0).UTC().Format(time.RFC3339))
	}
}
