// Package pool finds the engine for each request, so that none waits for a process to start
// and the vendor reads nothing twice.
//
// A follow-up goes to the live engine that gave the last answer. Any other request goes on from the longest
// kept transcript that it continues, on an engine that is parked for that. What is left, which for a new
// conversation is all, is replayed. A short replay with no transcript goes to a spare, which is ready sooner.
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

// Config sizes a pool.
type Config struct {
	// Spares is the number of each kind that is in use: with built-in tools, and without.
	Spares  int
	MaxLive int
	// LiveIdle is the longest that an engine waits for a follow-up.
	LiveIdle time.Duration
	// NoBuiltinTools keeps no spares with built-in tools.
	NoBuiltinTools bool
	// APIKey is the key for the first spares, if the credential is one.
	APIKey string
	// StateDir holds the kept transcripts, each for Keep, and KeepBytes in all.
	StateDir  string
	Keep      time.Duration
	KeepBytes int64
}

// process is what a pool needs of an [*engine.Engine].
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

// shape is all that is fixed as an engine starts. One with no place is a spare, which takes a claim.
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
	// starts admits as many starting engines as there are cores, so that
	// in a burst the first requests don't wait for the last.
	starts chan struct{}
	// probed is closed once an engine of the default kind has started, or failed to.
	probed   chan struct{}
	endProbe func()

	mu           sync.Mutex // guards the rest
	spares, live []*slot    // oldest first; spares holds the parked engines too
	tenants      []*tenant
	demand       demand
	apiKey       string // the one that spares are started with
	settingUp    int    // the requests with which a starting spare would compete
	// withTools and withoutTools are how the starts have gone of spares with and without built-in tools.
	withTools, withoutTools record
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

// Models returns the models that the last engine to start listed.
func (p *Pool) Models() []agentstream.Model {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.models
}

// Status counts the idle engines, and gives the version that the last one to start reported.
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
		if record := p.recordLocked(builtinTools); record.broken() {
			counts.Problem = record.err.Error()
		}
	}
	return counts, p.version
}
