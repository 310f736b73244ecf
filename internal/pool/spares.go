package pool

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/engine"
)

const (
	firstBackoff = 250 * time.Millisecond
	lastBackoff  = 30 * time.Second
	// slowStart is how long an engine that hangs at start may keep others from starting.
	slowStart = time.Second
)

// record is how the starts of one kind of engine have gone.
type record struct {
	worked   bool // ever
	failures int  // in a row
	err      error
}

func (r record) untried() bool { return !r.worked && r.failures == 0 }

// broken allows for one failure, which may be no more than an engine that someone killed.
func (r record) broken() bool { return r.failures > 1 || r.failures == 1 && !r.worked }

// kinds lists the kinds of spare, by whether they have built-in tools.
func (p *Pool) kinds() []bool {
	if p.config.LeanOnly {
		return []bool{false}
	}
	return []bool{true, false}
}

func (p *Pool) sparesOf(builtinTools bool) []*slot {
	return slices.DeleteFunc(slices.Clone(p.spares), func(s *slot) bool { return s.builtinTools != builtinTools })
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
			if wanted && len(p.sparesOf(builtinTools)) <= n {
				idle, wake := context.WithCancel(p.ctx)
				p.watch(idle, &p.spares, &slot{builtinTools: builtinTools, wake: wake})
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
func (p *Pool) claimSpare(builtinTools bool) *slot {
	p.mu.Lock()
	defer p.mu.Unlock()
	spares := p.sparesOf(builtinTools)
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

type launchFunc func(context.Context, engine.Kind) (*engine.Engine, error)

// start starts an engine when a core is free, and notes whether it could.
func (p *Pool) start(ctx context.Context, kind engine.Kind, launch launchFunc) (*engine.Engine, error) {
	select {
	case p.starts <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	freeCore := sync.OnceFunc(func() { <-p.starts })
	defer freeCore()
	defer time.AfterFunc(slowStart, freeCore).Stop()

	e, err := launch(ctx, kind)
	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil {
		p.version, p.records[kind.BuiltinTools] = e.Version(), record{worked: true}
	} else {
		p.log.Error("the engine failed to start", "reason", err)
		last := p.records[kind.BuiltinTools]
		p.records[kind.BuiltinTools] = record{worked: last.worked, failures: last.failures + 1, err: err}
	}
	if !p.probing() {
		p.endProbe()
	}
	return e, err
}

func (p *Pool) probing() bool {
	return slices.ContainsFunc(p.kinds(), func(builtinTools bool) bool { return p.records[builtinTools].untried() })
}

// Probed is closed once it is known whether engines can start.
func (p *Pool) Probed() <-chan struct{} { return p.probed }

// Status counts the idle engines, and gives the version that the last one to start reported.
func (p *Pool) Status() (counts agentstream.EngineCounts, version string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	counts.Live = len(p.live)
	for _, s := range p.spares {
		if s.ready {
			counts.Spares++
		}
	}
	if counts.Starting = p.probing(); counts.Starting {
		counts.Problem = "the engine is still starting"
	}
	for _, builtinTools := range p.kinds() {
		if record := p.records[builtinTools]; record.broken() {
			counts.Problem = record.err.Error()
		}
	}
	return counts, p.version
}
