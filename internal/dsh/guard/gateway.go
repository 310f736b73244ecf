package guard

import (
	"context"
	"slices"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/hold"
)

const (
	statusTimeout = 10 * time.Second
	// The vendor keeps a prompt for an hour on a plan, and for five minutes with an API key.
	planCacheLife = time.Hour
	keyCacheLife  = 5 * time.Minute
)

// watchedGateway is a gateway, which is asked for its status while a failure holds a session.
type watchedGateway struct {
	hold.Gateway
	// ailments has a word for each thing that kept it from serving at the last look.
	ailments []string
	// askedAt is the time of the last request that has ended, with an answer or without.
	askedAt time.Time
	// isWanted means that a session needed its status in the last pass, and isAwaited that one needs the
	// next answer even if nothing has changed. isWatched means that a goroutine keeps asking.
	isWanted, isAwaited, isWatched bool
}

func (g *Guard) gatewayOfLocked(s *session) *watchedGateway {
	if isGuest := g.rootLocked(s).isGuest; isGuest != nil && *isGuest {
		return &g.guestGateway
	}
	return &g.ownerGateway
}

// watchGatewayLocked sees to a pass once a session's gateway has been asked after a time, and whenever its status changes.
func (g *Guard) watchGatewayLocked(r *round, s *session, after time.Time) {
	gateway := g.gatewayOfLocked(s)
	gateway.isWanted, gateway.isAwaited = true, gateway.isAwaited || !gateway.askedAt.After(after)
	if !gateway.isWatched {
		gateway.isWatched = true
		g.tasks.Go(func() {
			for g.askGateway(r.ctx, gateway) {
				if !sleep(r.ctx, pollInterval) {
					return
				}
			}
		})
	}
}

// askGateway asks for a gateway's status, unless no session needs it any more: it then reports false.
func (g *Guard) askGateway(ctx context.Context, gateway *watchedGateway) (asked bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if gateway.isWatched = gateway.isWanted; !gateway.isWatched {
		return false
	}
	g.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	askedAt := time.Now()
	status, err := g.Status(ctx, gateway == &g.guestGateway)
	g.mu.Lock()

	before := gateway.Gateway
	gateway.hear(status, err, askedAt)
	isSame := func(a, b agentstream.Hold) bool {
		return a.Reason == b.Reason && a.Model == b.Model && a.Until.Equal(b.Until)
	}
	if gateway.isAwaited || !gateway.MendedAt.Equal(before.MendedAt) || !slices.EqualFunc(gateway.Holds, before.Holds, isSame) {
		gateway.isAwaited = false
		g.touchAllLocked()
	}
	return true
}

// hear takes in the answer to a request for the status that was made at the given time.
func (w *watchedGateway) hear(status agentstream.Status, err error, askedAt time.Time) {
	w.askedAt = askedAt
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
