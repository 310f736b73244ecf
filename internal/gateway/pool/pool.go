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
	"sync"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine"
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
	// StateDir holds the kept transcripts, each for Keep, and KeepBytes in all.
	StateDir  string
	Keep      time.Duration
	KeepBytes int64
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
	models        []agentstream.Model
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

// Models returns the models that the last engine to start listed.
func (p *Pool) Models() []agentstream.Model {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.models
}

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
