package guard

import (
	"context"
	"slices"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/hold"
)

const (
	statusInterval = 4 * time.Second
	statusTimeout  = 10 * time.Second
	// The vendor keeps a prompt for an hour on a plan, and for five minutes with an API key.
	planCacheLife = time.Hour
	keyCacheLife  = 5 * time.Minute
)

// watchedGateway is a gateway, which is asked for its status while a failure holds a session.
type watchedGateway struct {
	hold.Gateway
	// ailments has a word for each thing that kept it from serving at the last look.
	ailments []string
	isAsking bool
	askedAt  time.Time
}

func (g *Guard) gatewayOfLocked(s *session) *watchedGateway {
	if isGuest := g.rootLocked(s).isGuest; isGuest != nil && *isGuest {
		return &g.guestGateway
	}
	return &g.ownerGateway
}

// watchGatewayLocked asks a session's gateway for its status, unless it has just been asked.
func (g *Guard) watchGatewayLocked(r *round, s *session) {
	gateway := g.gatewayOfLocked(s)
	if gateway.isAsking || !gateway.askedAt.After(r.now) && !r.isDue(gateway.askedAt.Add(statusInterval)) {
		return
	}
	gateway.isAsking, gateway.askedAt = true, r.now
	g.tasks.Go(func() {
		ctx, cancel := context.WithTimeout(r.ctx, statusTimeout)
		defer cancel()
		status, err := g.Status(ctx, gateway == &g.guestGateway)
		g.mu.Lock()
		defer g.mu.Unlock()
		cacheLife := gateway.CacheLife
		gateway.isAsking = false
		gateway.hear(status, err, r.now)
		// Each pass looks at the sessions that are held. The rest care only for the cache's life.
		g.reviewAll = g.reviewAll || gateway.CacheLife != cacheLife
		g.wake()
	})
}

// hear takes in the answer to a request for the status that was made at the given time.
func (w *watchedGateway) hear(status agentstream.Status, err error, askedAt time.Time) {
	if w.CacheLife == 0 || err == nil { // With no gateway at all, the session is on another provider.
		w.CacheLife = keyCacheLife
	}
	if err != nil {
		w.ailments = []string{"down"}
		return
	}
	if status.Credential.Kind != "api-key" {
		w.CacheLife = planCacheLife
	}
	var ailments []string
	if status.Credential.State != agentstream.CredentialPresent {
		ailments = append(ailments, "credential")
	}
	for _, window := range status.Windows {
		if window.Full {
			ailments = append(ailments, window.Name)
		}
	}
	for _, h := range status.Holds {
		ailments = append(ailments, string(h.Reason))
	}
	if slices.ContainsFunc(w.ailments, func(had string) bool { return !slices.Contains(ailments, had) }) {
		w.MendedAt = askedAt
	}
	w.At, w.Holds, w.ailments = askedAt, status.Holds, ailments
}
