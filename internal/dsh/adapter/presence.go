package adapter

import (
	"context"
	"sync"
	"time"

	"github.com/subgate/subgate/internal/dsh/host"
)

// presence keeps the gateway's view of a run's demand up to date. A person may leave or come back at any time in a turn.
type presence struct {
	// mu guards the rest. It is held while the gateway is told of a change, so that changes arrive in order.
	mu sync.Mutex
	// demand is what the gateway has been told.
	demand host.Demand
	// stopWatching ends the wait for the person to leave. It is nil before the first such wait.
	stopWatching context.CancelFunc
}

func (p *presence) current() host.Demand {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.demand
}

// updateDemand tells the gateway how a run's demand has changed since the last step, if it has.
// It reports false if the run must be posted again for the gateway to learn of the change.
func (a *Adapter) updateDemand(r *run, demand host.Demand) bool {
	p := &r.presence
	p.mu.Lock()
	defer p.mu.Unlock()
	if demand.Cause != p.demand.Cause || demand.Scheduled != p.demand.Scheduled {
		return false
	}
	if !demand.LastWordAt.Equal(p.demand.LastWordAt) || p.demand.Unattended && !demand.Unattended {
		if a.attendLocked(r, demand.LastWordAt) != nil {
			return false
		}
	}
	return !demand.Unattended || a.leaveLocked(r) == nil
}

// watchPresence tells the gateway when no person waits for an attended run any more. That can't be left
// to the run's next step, because a run that uses only the engine's tools takes no further step.
func (a *Adapter) watchPresence(r *run) {
	r.presence.mu.Lock()
	defer r.presence.mu.Unlock()
	a.watchPresenceLocked(r)
}

func (a *Adapter) watchPresenceLocked(r *run) {
	p := &r.presence
	if p.demand.Unattended {
		return
	}
	if p.stopWatching != nil {
		p.stopWatching()
	}
	ctx, cancel := context.WithCancel(r.ctx)
	p.stopWatching = cancel
	a.runs.Go(func() {
		select {
		case <-r.begun:
		case <-ctx.Done():
		}
		if a.limits.AwaitUnattended(ctx, r.session) != nil {
			return
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		if ctx.Err() != nil {
			return // The run has ended, or the person has written again.
		}
		if err := a.leaveLocked(r); err != nil && ctx.Err() == nil {
			r.log.Warn("the run is stopped, because the gateway can't be told that no person waits for it", "error", err)
			r.stop()
		}
	})
}

// attendLocked makes a run attended, by a person whose last word was at the given time.
func (a *Adapter) attendLocked(r *run, lastWordAt time.Time) error {
	client, err := a.gateways.Client(a.host.Guest(r.session) != nil)
	if err != nil {
		return err
	}
	if _, err := client.Attend(r.ctx, r.session.ID, lastWordAt); err != nil {
		return err
	}
	r.presence.demand.Unattended, r.presence.demand.LastWordAt = false, lastWordAt
	a.watchPresenceLocked(r)
	return nil
}

// leaveLocked makes a run unattended, unless it already is.
func (a *Adapter) leaveLocked(r *run) error {
	if r.presence.demand.Unattended {
		return nil
	}
	client, err := a.gateways.Client(a.host.Guest(r.session) != nil)
	if err == nil {
		_, err = client.Leave(r.ctx, r.session.ID)
	}
	r.presence.demand.Unattended = err == nil
	return err
}
