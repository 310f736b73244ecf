package pool

import (
	"context"
	"sync"
	"time"
)

const (
	// usualStart is roughly how long a starting engine keeps a core busy.
	usualStart = 100 * time.Millisecond
	// slowStart is the longest that an engine which hangs at startup may block others from starting.
	slowStart = time.Second
)

// startHistory records the outcomes of starting one kind of engine.
type startHistory struct {
	worked   bool // whether a start has ever succeeded
	failures int  // the number of consecutive failures
	err      error
}

func (r startHistory) untried() bool { return !r.worked && r.failures == 0 }

// broken tolerates one failure after a success, because someone may simply have killed that engine.
func (r startHistory) broken() bool { return r.failures > 1 || r.failures == 1 && !r.worked }

// awaitCore waits until a core is free for starting an engine.
func (p *Pool) awaitCore(ctx context.Context) (release func(), err error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	select {
	case p.starts <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	release = sync.OnceFunc(func() { <-p.starts })
	time.AfterFunc(slowStart, release)
	return release, nil
}

// start starts an engine. It records the outcome only for a spare, because another engine's failure may be caused by its request.
func (p *Pool) start(ctx context.Context, s shape) (process, error) {
	release, err := p.awaitCore(ctx)
	if err != nil {
		return nil, err
	}
	e, err := p.launch(ctx, s)
	if err != nil {
		e = nil // The interface holds a nil pointer.
	}
	if s.parked() && err == nil {
		time.AfterFunc(usualStart, release) // A parked engine gives no sign when it has loaded.
		return e, nil
	}
	release()
	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if s.parked() || s.SearchOnly {
		return e, err
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if last := p.startsLocked(s.BuiltinTools); err == nil {
		*last, p.version, p.models = startHistory{worked: true}, e.Version(), e.Models()
	} else {
		p.log.Error("the engine failed to start", "reason", err)
		*last = startHistory{worked: last.worked, failures: last.failures + 1, err: err}
	}
	if !p.probingLocked() {
		p.endProbe()
	}
	return e, err
}

func (p *Pool) startsLocked(builtinTools bool) *startHistory {
	if builtinTools {
		return &p.withTools
	}
	return &p.withoutTools
}

func (p *Pool) probingLocked() bool {
	return p.startsLocked(p.config.kinds()[0]).untried()
}

// Probed returns a channel that is closed once it is known whether engines can start.
func (p *Pool) Probed() <-chan struct{} { return p.probed }
