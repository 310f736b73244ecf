package reserve

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/subgate/subgate/agentstream"
)

const (
	// probeInterval is how old the vendor's figures may get while work waits for them to change.
	probeInterval = time.Hour
	// maxWaiters bounds [Plan.Waiting], whose models are named by callers.
	maxWaiters = 16
	// cheapestModel is probed when no held call says which model to use.
	cheapestModel = "haiku"
)

// Waiter stands for the held calls of one model and class.
type Waiter struct {
	Model     string `json:"model"`
	Scheduled bool   `json:"scheduled,omitzero"`
}

// Await returns the plan with a note that a call waits for the vendor's figures to change.
func (p Plan) Await(call *agentstream.Request, now time.Time) Plan {
	class := call.Class(now)
	waiter := Waiter{call.Model, class != agentstream.ClassPaced && class != agentstream.ClassRecent}
	if !slices.Contains(p.Waiting, waiter) {
		p.Waiting = append(slices.Clone(p.Waiting[max(0, len(p.Waiting)+1-maxWaiters):]), waiter)
	}
	return p
}

// NextProbe returns a model to call so that the vendor reports on the plan, or "" if no probe is due.
// The returned plan records that probe, and has forgotten the calls that wait no more.
//
// A probe is due when new figures could lift every hold on a waiting call, and the known ones are an hour old.
// If the owner asked for fresh figures at askedAt, all older ones count as stale, and no call needs to be waiting.
// An owner who allows no extra usage has to ask before a full window is probed, since that probe would be billed.
func (s Situation) NextProbe(askedAt time.Time) (model string, _ Plan) {
	// A time far in the future is stale too, since the clock has been set back.
	isStale := func(t time.Time) bool { return t.Before(askedAt) || s.Now.Sub(t).Abs() >= probeInterval }
	holds := s.holds()
	holdsOn := func(w Waiter) []hold {
		call := &agentstream.Request{Model: w.Model, Unattended: true, Scheduled: w.Scheduled}
		return slices.DeleteFunc(slices.Clone(holds), func(h hold) bool { return !h.Covers(call, s.Now) })
	}
	plan := s.Plan
	plan.Waiting = slices.DeleteFunc(slices.Clone(plan.Waiting), func(w Waiter) bool { return !anyFromVendor(holdsOn(w)) })

	candidates := slices.Clip(plan.Waiting)
	for _, h := range holds {
		if !askedAt.IsZero() && h.Window != "" {
			candidates = append(candidates, Waiter{cmp.Or(h.Model, cheapestModel), slices.Contains(h.Classes, agentstream.ClassScheduled)})
		}
	}
	prevents := func(h hold) bool {
		isForbiddenBill := h.Reason == agentstream.HoldExtraUsage && h.Attended && h.Window != "" && askedAt.IsZero()
		return !h.fromVendor || !isStale(h.seenAt) || isForbiddenBill
	}
	for _, w := range candidates {
		if isStale(plan.ProbedAt[w.Model]) && !slices.ContainsFunc(holdsOn(w), prevents) {
			plan = plan.clone()
			maps.DeleteFunc(plan.ProbedAt, func(_ string, at time.Time) bool { return isStale(at) })
			plan.ProbedAt[w.Model] = s.Now
			return w.Model, plan
		}
	}
	return "", plan
}

func anyFromVendor(holds []hold) bool {
	return slices.ContainsFunc(holds, func(h hold) bool { return h.fromVendor })
}
