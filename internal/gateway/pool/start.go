package pool

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine"
)

// slowStart is how long an engine that hangs at start may keep others from starting.
const slowStart = time.Second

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

// start parks an engine, and notes whether it could.
func (p *Pool) start(ctx context.Context, kind engine.Kind) (*engine.Engine, error) {
	release, err := p.awaitCore(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	e, err := p.launcher.Start(ctx, kind)
	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if kind.SearchOnly {
		return e, err
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil {
		p.version, p.records[kind.BuiltinTools] = e.Version(), record{worked: true}
		p.models = e.Models()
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

// resume starts an engine on a request's past. A failure may be that request's doing, so it isn't noted.
func (p *Pool) resume(ctx context.Context, request Request, past []agentstream.Message) (*engine.Engine, error) {
	release, err := p.awaitCore(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	return p.launcher.Resume(ctx, request.Kind, request.Session, request.Tools.Usable, past)
}

func (p *Pool) probing() bool {
	return slices.ContainsFunc(p.kinds(), func(builtinTools bool) bool { return p.records[builtinTools].untried() })
}

// Probed is closed once it is known whether engines can start.
func (p *Pool) Probed() <-chan struct{} { return p.probed }
