package pool

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/subgate/subgate/internal/gateway/engine"
	"github.com/subgate/subgate/internal/gateway/transcripts"
)

const (
	firstBackoff = 250 * time.Millisecond
	lastBackoff  = 30 * time.Second
	// longestHold is the longest that one request's set-up may delay the start of spares.
	longestHold = time.Second
)

// kinds lists the kinds of spare, by whether they have built-in tools. The default comes first.
func (c Config) kinds() []bool {
	if c.NoBuiltinTools {
		return []bool{false}
	}
	return []bool{true, false}
}

func (s shape) use() transcripts.Engine {
	return transcripts.Engine{BuiltinTools: s.BuiltinTools, Place: s.Place}
}

// followDemand stops spares as they fall out of use. It begins with the last use that was stored before the gateway started.
func (p *Pool) followDemand() {
	if last, ok := p.store.LastEngine(); ok {
		p.mu.Lock()
		p.demand.uses = append(p.demand.uses, use{Engine: last})
		p.mu.Unlock()
	}
	for p.balance(); ; p.balance() {
		select {
		case <-p.ctx.Done():
			return
		case <-time.After(time.Minute):
		}
	}
}

func (p *Pool) balance() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.balanceLocked()
}

// balanceLocked stops the spares that are no longer wanted, and starts those that are missing.
func (p *Pool) balanceLocked() {
	missing := p.demand.wanted(p.config.Spares)
	for i, builtinTools := range p.config.kinds() {
		// Even if no spares are wanted, one engine is started to find out whether engines can start.
		if kind, starts := (transcripts.Engine{BuiltinTools: builtinTools}), p.startsLocked(builtinTools); i == 0 && !starts.worked || starts.failures > 0 {
			missing[kind] = max(missing[kind], 1)
		}
	}
	for _, s := range slices.Clone(p.spares) {
		if missing[s.shape.use()]--; missing[s.shape.use()] < 0 {
			p.evictLocked(&p.spares, s)
		}
	}
	if p.ctx.Err() != nil || p.retry != nil || p.settingUp > 0 {
		return
	}
	for wanted, count := range missing {
		for range count {
			idle, wake := context.WithCancel(p.ctx)
			p.watchLocked(idle, &p.spares, &slot{shape: shape{engine.Kind{BuiltinTools: wanted.BuiltinTools, APIKey: p.apiKey}, wanted.Place}, wake: wake})
		}
	}
}

func (p *Pool) spareStarted(s *slot) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.ready = s.err == nil; s.ready {
		p.balanceLocked()
	}
}

// spareLostLocked prevents a spare that keeps dying from being restarted in a tight loop.
func (p *Pool) spareLostLocked(s *slot) {
	if s.shape.parked() {
		// Its folder may have been deleted, which doesn't affect other engines.
		p.demand.stopParking(s.shape.use())
	} else {
		p.backOffLocked()
	}
}

// claimSpare removes a matching engine from the list. It prefers one that is ready to one that is still starting.
func (p *Pool) claimSpare(wanted shape) *slot {
	p.mu.Lock()
	defer p.mu.Unlock()
	spares := slices.DeleteFunc(slices.Clone(p.spares), func(s *slot) bool { return s.shape != wanted })
	if len(spares) == 0 {
		return nil
	}
	s := spares[max(0, slices.IndexFunc(spares, func(s *slot) bool { return s.ready }))]
	remove(&p.spares, s)
	return s
}

func (p *Pool) hasSpare(wanted shape) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.spares, func(s *slot) bool { return s.shape == wanted })
}

// holdRefill delays the start of spares until release is called, because they would take CPU time from a request's set-up.
func (p *Pool) holdRefill() (release func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.settingUp++
	release = sync.OnceFunc(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.settingUp--
		p.balanceLocked()
	})
	time.AfterFunc(longestHold, release)
	return release
}

// backOffLocked delays the next refill. The delay doubles each time, until a request starts successfully.
func (p *Pool) backOffLocked() {
	if p.retry != nil || p.ctx.Err() != nil {
		return
	}
	p.backoff = min(max(2*p.backoff, firstBackoff), lastBackoff)
	p.retry = time.AfterFunc(p.backoff, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.retry = nil
		p.balanceLocked()
	})
}

func (p *Pool) endBackoffLocked() {
	if p.retry != nil {
		p.retry.Stop()
	}
	p.retry, p.backoff = nil, 0
}
