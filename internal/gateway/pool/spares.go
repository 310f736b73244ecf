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
	// longestHold is how long one request's setting up may keep spares from starting.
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

// followDemand lets spares go as they fall out of use. It starts from the last use before this gateway's start.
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

// balanceLocked stops the spares that aren't wanted, and starts those that are missing.
func (p *Pool) balanceLocked() {
	missing := p.demand.wanted(p.config.Spares)
	for i, builtinTools := range p.config.kinds() {
		// Even with no spares wanted, one engine is started to learn whether engines can.
		if kind, record := (transcripts.Engine{BuiltinTools: builtinTools}), p.recordLocked(builtinTools); i == 0 && !record.worked || record.failures > 0 {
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

// spareLostLocked keeps a spare that can't live from being started over and over.
func (p *Pool) spareLostLocked(s *slot) {
	if s.shape.parked() {
		// Its folder may be gone, which is no fault of other engines.
		p.demand.stopParking(s.shape.use())
	} else {
		p.backOffLocked()
	}
}

// claimSpare takes an engine off the list: one that is ready, or else one that is on its way.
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

// holdRefill keeps spares from starting, since they would take cores from a request that is setting up.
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

// backOffLocked delays the next refill, for longer each time until a request gets going.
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
