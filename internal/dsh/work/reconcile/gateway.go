package reconcile

import (
	"fmt"
	"slices"
	"time"

	"github.com/subgate/subgate/agentstream"
)

const (
	// pollInterval is how often a gateway is asked for its status while it keeps work waiting.
	pollInterval = 2 * time.Second
	// The vendor keeps a prompt for an hour on a plan, and for five minutes with an API key.
	planCacheLife = time.Hour
	keyCacheLife  = 5 * time.Minute
)

// gateway is what is known of a gateway. The zero value is nothing.
type gateway struct {
	// askedAt is the time of the last request that has ended, and answeredAt that of the last which was answered.
	askedAt, answeredAt time.Time
	isPolling           bool
	holds               []agentstream.Hold
	isPlanShort         bool
	cacheLife           time.Duration
	// conditions names each thing that kept it from serving, and recoveredAt is when one of them was last seen to end.
	conditions  []string
	recoveredAt time.Time
}

func (st *State) gateway(isGuest bool) *gateway {
	if isGuest {
		return &st.guestGateway
	}
	return &st.ownerGateway
}

// SetStatus takes the result of a request for a gateway's status that was made at the given time.
func (st *State) SetStatus(isGuest bool, status agentstream.Status, err error, askedAt time.Time) {
	g := st.gateway(isGuest)
	g.askedAt, g.isPolling, g.isPlanShort = askedAt, false, status.Short
	if g.cacheLife == 0 || err == nil { // With no gateway at all, the session is on another provider.
		g.cacheLife = keyCacheLife
	}
	if err != nil {
		g.conditions = []string{"down"}
		return
	}
	if status.Credential.Kind != "api-key" {
		g.cacheLife = planCacheLife
	}
	var conditions []string
	if status.Credential.State != agentstream.CredentialPresent {
		conditions = append(conditions, "credential")
	}
	for _, window := range status.Windows {
		if window.Full {
			conditions = append(conditions, window.Name)
		}
	}
	for _, h := range status.Holds {
		conditions = append(conditions, fmt.Sprint(h.Reason, h.Classes, h.Model, h.ConversationID))
	}
	if slices.ContainsFunc(g.conditions, func(had string) bool { return !slices.Contains(conditions, had) }) {
		g.recoveredAt = askedAt
	}
	g.answeredAt, g.holds, g.conditions = askedAt, status.Holds, conditions
}

// holdOn returns the hold that would stop a request. One with the given reason is preferred.
// The session's model isn't known here, so a hold on one model counts only if it has that reason.
func (g *gateway) holdOn(request agentstream.Request, reason string, now time.Time) (hold agentstream.Hold, isHeld bool) {
	for _, h := range g.holds {
		hasReason := string(h.Reason) == reason
		if request.Model = h.Model; h.Covers(&request, now) && (hasReason || h.Model == "" && !isHeld) {
			hold, isHeld = h, true
		}
	}
	return hold, isHeld
}

// watchGateway keeps the status of a family's gateway fresh, and asks at once if the last answer isn't newer than a time.
func (p *pass) watchGateway(f *family, after time.Time) {
	g := p.gateway(f.root.isGuest)
	if !g.isPolling && (!g.askedAt.After(after) && after.Before(p.now) || p.reached(g.askedAt.Add(pollInterval))) {
		g.isPolling = true
		p.actions.Polls = append(p.actions.Polls, f.root.isGuest)
	}
	f.isActive = true
}
