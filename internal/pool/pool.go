// Package pool keeps engines warm, so that no request waits for a process to start.
//
// A follow-up goes to the live engine that gave the last answer. Any other request
// claims a spare, or failing that starts an engine, and replays its history there. Only a
// long history always gets an engine of its own, which loads it faster than a spare could.
package pool

import (
	"context"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/subgate/subgate/internal/engine"
)

// Config sizes a pool.
type Config struct {
	// Spares is the number of each kind: with built-in tools, and without.
	Spares   int
	MaxLive  int
	LiveIdle time.Duration
	// LeanOnly keeps no spares with built-in tools.
	LeanOnly bool
	// APIKey is the key for the first spares, if the credential is one.
	APIKey string
}

// Pool holds the idle engines.
type Pool struct {
	config   Config
	launcher *engine.Launcher
	log      *slog.Logger

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	// starts admits as many starting engines as there are cores, so that
	// in a burst the first requests don't wait for the last.
	starts chan struct{}
	// probed is closed once each kind of engine has started, or failed to.
	probed   chan struct{}
	endProbe func()

	mu            sync.Mutex
	spares, live  []*slot // oldest first
	apiKey, token string
	settingUp     int             // the requests with which a starting spare would compete
	records       map[bool]record // by whether the engines have built-in tools
	backoff       time.Duration
	retry         *time.Timer // non-nil while backing off
	version       string
}

// New returns a pool, and starts its spares.
func New(config Config, launcher *engine.Launcher, log *slog.Logger) *Pool {
	p := &Pool{
		config: config, launcher: launcher, log: log, apiKey: config.APIKey,
		starts: make(chan struct{}, runtime.GOMAXPROCS(0)), probed: make(chan struct{}),
		records: map[bool]record{},
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.endProbe = sync.OnceFunc(func() { close(p.probed) })
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refill()
	return p
}

// Close stops every engine. All leases must have ended.
func (p *Pool) Close() {
	p.mu.Lock()
	p.cancel()
	p.endBackoff()
	p.evictAll(&p.spares)
	p.evictAll(&p.live)
	p.mu.Unlock()
	p.workers.Wait()
}

// slot is an idle engine, and the goroutine that watches it.
type slot struct {
	builtinTools bool
	ready        bool          // guarded by the pool's mutex; false while the engine starts
	conversation *conversation // nil for a spare

	wake    context.CancelFunc
	settled chan struct{} // closed once the watcher has let go of engine and err
	engine  *engine.Engine
	err     error
}

// watch adds s to list and keeps it there until it is taken, its engine fails or idle ends.
// It starts the engine if s has none. The caller holds the mutex.
func (p *Pool) watch(idle context.Context, list *[]*slot, s *slot) {
	s.settled = make(chan struct{})
	*list = append(*list, s)
	kind := engine.Kind{BuiltinTools: s.builtinTools, APIKey: p.apiKey}
	p.workers.Go(func() {
		if s.engine == nil {
			s.engine, s.err = p.start(p.ctx, kind, p.launcher.Start)
			p.spareStarted(s)
		}
		if s.err == nil {
			s.err = s.engine.Idle(idle)
		}
		close(s.settled)

		p.mu.Lock()
		defer p.mu.Unlock()
		if !slices.Contains(*list, s) {
			return
		}
		p.evict(list, s)
		if s.err != nil && s.engine != nil {
			p.log.Warn("an idle engine was lost", "reason", s.err)
		}
		if s.conversation == nil {
			p.backOff()
		}
	})
}

// take waits for the engine of a slot that has left its list.
func (p *Pool) take(ctx context.Context, s *slot) (*engine.Engine, error) {
	s.wake()
	select {
	case <-s.settled:
		if s.err == nil {
			return s.engine, nil
		}
		p.discard(s)
		return nil, s.err
	case <-ctx.Done():
		p.discard(s)
		return nil, context.Cause(ctx)
	}
}

func (p *Pool) discard(s *slot) {
	s.wake()
	p.workers.Go(func() {
		<-s.settled
		if s.engine != nil {
			p.stop(s.engine)
		}
	})
}

func (p *Pool) stop(e *engine.Engine) {
	e.Stop()
	if err := e.CleanupErr(); err != nil {
		p.log.Warn("an engine's leftovers could not be removed", "reason", err)
	}
}

func (p *Pool) evict(list *[]*slot, s *slot) {
	remove(list, s)
	p.discard(s)
}

func (p *Pool) evictAll(list *[]*slot) {
	for len(*list) > 0 {
		p.evict(list, (*list)[0])
	}
}

func remove(list *[]*slot, s *slot) {
	*list = slices.DeleteFunc(*list, func(other *slot) bool { return other == s })
}
