package pool

import (
	"context"
	"sync"
	"time"
)

const (
	// usualStart is about how long an engine keeps a core busy as it starts.
	usualStart = 100 * time.Millisecond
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

// awaitCore waits until a core is free to start an engine on.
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

// start starts an engine. Of a spare it notes whether it could; another's failure may be its request's doing.
func (p *Pool) start(ctx context.Context, s shape) (process, error) {
	release, err := p.awaitCore(ctx)
	if err != nil {
		return nil, err
	}
	e, err := p.launch(ctx, s)
	if err != nil {
		e = nil // It holds a nil pointer.
	}
	if s.parked() && err == nil {
		time.AfterFunc(usualStart, release) // It says nothing when it has loaded.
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
	if last := p.recordLocked(s.BuiltinTools); err == nil {
		*last, p.version, p.models = record{worked: true}, e.Version(), e.Models()
	} else {
		p.log.Error("the engine failed to start", "reason", err)
		*last = record{worked: last.worked, failures: last.failures + 1, err: err}
	}
	if !p.probingLocked() {
		p.endProbe()
	}
	return e, err
}

func (p *Pool) recordLocked(builtinTools bool) *record {
	if builtinTools {
		return &p.withTools
	}
	return &p.withoutTools
}

func (p *Pool) probingLocked() bool {
	return p.recordLocked(p.config.kinds()[0]).untried()
}

// Probed is closed once it is known whether engines can start.
func (p *Pool) Probed() <-chan struct{} { return p.probed }
