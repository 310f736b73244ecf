package pool

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/subgate/subgate/internal/gateway/engine"
)

const (
	firstBackoff = 250 * time.Millisecond
	lastBackoff  = 30 * time.Second
)

// kinds lists the kinds of spare, by whether they have built-in tools.
func (p *Pool) kinds() []bool {
	if p.config.LeanOnly {
		return []bool{false}
	}
	return []bool{true, false}
}

func (p *Pool) sparesOf(kind engine.Kind) []*slot {
	return slices.DeleteFunc(slices.Clone(p.spares), func(s *slot) bool { return s.kind != kind })
}

// refill starts the spares that are missing. The caller holds the mutex.
func (p *Pool) refill() {
	if p.ctx.Err() != nil || p.retry != nil || p.settingUp > 0 {
		return
	}
	for n := range max(p.config.Spares, 1) {
		for _, builtinTools := range p.kinds() {
			// Even with no spares wanted, one engine is started to learn whether engines can.
			record := p.records[builtinTools]
			wanted := n < p.config.Spares || !record.worked || record.failures > 0
			kind := engine.Kind{BuiltinTools: builtinTools, APIKey: p.apiKey}
			if wanted && len(p.sparesOf(kind)) <= n {
				idle, wake := context.WithCancel(p.ctx)
				p.watch(idle, &p.spares, &slot{kind: kind, wake: wake})
			}
		}
	}
}

func (p *Pool) spareStarted(s *slot) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s.ready = s.err == nil
	if s.ready && p.config.Spares == 0 && slices.Contains(p.spares, s) {
		p.evict(&p.spares, s)
	}
}

// claimSpare takes a spare off the list: a parked one, or else one that is on its way.
func (p *Pool) claimSpare(kind engine.Kind) *slot {
	p.mu.Lock()
	defer p.mu.Unlock()
	spares := p.sparesOf(kind)
	if len(spares) == 0 {
		return nil
	}
	s := spares[max(0, slices.IndexFunc(spares, func(s *slot) bool { return s.ready }))]
	remove(&p.spares, s)
	return s
}

// holdRefill keeps spares from starting, since they would take cores from a request that is setting up.
func (p *Pool) holdRefill() (release func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.settingUp++
	return sync.OnceFunc(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.settingUp--
		p.refill()
	})
}

// backOff delays the next refill, for longer each time until a request gets going.
// The caller holds the mutex.
func (p *Pool) backOff() {
	if p.retry != nil || p.ctx.Err() != nil {
		return
	}
	p.backoff = min(max(2*p.backoff, firstBackoff), lastBackoff)
	p.retry = time.AfterFunc(p.backoff, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.retry = nil
		p.refill()
	})
}

func (p *Pool) endBackoff() {
	if p.retry != nil {
		p.retry.Stop()
	}
	p.retry, p.backoff = nil, 0
}
