// Package pool chooses the engine for each request, so that requests don't wait
// for a process to start and hit the vendor's prompt cache.
//
// A follow-up goes to the live engine that gave the last answer. Any other request resumes, on a parked engine, the
// longest stored transcript that it continues. The remaining messages, which for a new conversation are all of them,
// are replayed. A short replay with no transcript goes to a spare, which is ready sooner.
package pool

import (
	"context"
	"log/slog"
	"runtime"
	"sync"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine"
	"github.com/subgate/subgate/internal/gateway/transcripts"
)

// Config holds a pool's limits and settings.
type Config struct {
	// Spares is the number of spares for each kind that is in use: with built-in tools, and without.
	Spares int
	// MaxLive is the most engines that may wait for a follow-up.
	MaxLive int
	// LiveIdle is the longest that an engine waits for a follow-up.
	LiveIdle time.Duration
	// NoBuiltinTools means that no spares with built-in tools are kept.
	NoBuiltinTools bool
	// APIKey is the key for the first spares, if the credential is an API key.
	APIKey string
	// StateDir is the folder that holds the stored transcripts.
	StateDir string
	// Keep is how long a transcript is stored after its last use.
	Keep time.Duration
	// KeepBytes limits the total size of the stored transcripts.
	KeepBytes int64
}

// process is the part of an [*engine.Engine] that a pool uses.
type process interface {
	Claim(context.Context, engine.Setup, engine.ToolSource) error
	Resume(context.Context, engine.Setup, engine.ToolSource, []engine.Entry) error
	Record(func([]engine.Entry))
	Prompt(context.Context, []agentstream.Message) (engine.TurnStarted, error)
	Next(context.Context) (engine.Output, error)
	Probe()
	Idle(context.Context) error
	Outdated() bool
	SavedResults() bool
	Stop()
	CleanupErr() error
	Version() string
	Models() []agentstream.Model
}

// shape holds everything that is fixed when an engine starts. A shape with no place describes a spare, which waits for a claim.
type shape struct {
	engine.Kind
	engine.Place
}

func (s shape) parked() bool { return s.Place != engine.Place{} }

// Pool holds the idle engines.
type Pool struct {
	config Config
	launch func(context.Context, shape) (process, error)
	store  *transcripts.Store
	log    *slog.Logger

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	// starts is a semaphore that admits one starting engine per core, so that in a
	// burst the first requests aren't slowed by the last.
	starts chan struct{}
	// probed is closed once an engine of the default kind has started or has failed to start.
	probed   chan struct{}
	endProbe func()

	mu           sync.Mutex // guards the rest
	spares, live []*slot    // oldest first; spares includes the parked engines
	tenants      []*tenant
	demand       demand
	apiKey       string // the key with which spares are started
	settingUp    int    // the number of requests with which a starting spare would compete for a core
	// withTools and withoutTools record the outcomes of starting spares with and without built-in tools.
	withTools, withoutTools startHistory
	backoff                 time.Duration
	retry                   *time.Timer // non-nil while backing off
	version                 string
	models                  []agentstream.Model
}

// New returns a pool, and starts its spares.
func New(config Config, launcher *engine.Launcher, log *slog.Logger) *Pool {
	return newPool(config, log, func(ctx context.Context, s shape) (process, error) {
		if s.parked() {
			return launcher.Park(s.Kind, s.Place)
		}
		return launcher.Start(ctx, s.Kind)
	})
}

func newPool(config Config, log *slog.Logger, launch func(context.Context, shape) (process, error)) *Pool {
	p := &Pool{
		config: config, launch: launch, log: log, apiKey: config.APIKey,
		store:  transcripts.Open(transcripts.Config{StateDir: config.StateDir, Keep: config.Keep, MaxBytes: config.KeepBytes}, log),
		starts: make(chan struct{}, runtime.GOMAXPROCS(0)), probed: make(chan struct{}),
		demand: newDemand(config.kinds()),
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.endProbe = sync.OnceFunc(func() { close(p.probed) })
	p.balance()
	p.workers.Go(p.followDemand)
	return p
}

// Close stops every engine. All leases must have ended.
func (p *Pool) Close() {
	p.mu.Lock()
	p.cancel()
	p.endBackoffLocked()
	p.evictAllLocked(&p.spares)
	p.evictAllLocked(&p.live)
	p.mu.Unlock()
	p.workers.Wait()
	p.store.Close()
}

// Models returns the models that the most recently started engine listed.
func (p *Pool) Models() []agentstream.Model {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.models
}

// Status counts the idle engines, and returns the version that the most recently started engine reported.
func (p *Pool) Status() (counts agentstream.EngineCounts, version string) {
	counts.KeepProblem = p.store.Problem()
	p.mu.Lock()
	defer p.mu.Unlock()
	counts.Live = len(p.live)
	for _, s := range p.spares {
		switch {
		case !s.ready:
		case s.shape.parked():
			counts.Parked++
		default:
			counts.Spares++
		}
	}
	if counts.Starting = p.probingLocked(); counts.Starting {
		counts.Problem = "the engine is still starting"
	}
	for _, builtinTools := range p.config.kinds() {
		if starts := p.startsLocked(builtinTools); starts.broken() {
			counts.Problem = starts.err.Error()
		}
	}
	return counts, p.version
}
