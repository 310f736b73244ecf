package reserve

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/subgate/subgate/agentstream"
)

const (
	// Places is how many unattended runs may call the model at once. Each can pass a limit by one call.
	Places = 4
	// saveInterval is how stale the stored age of the plan's figures may get.
	saveInterval = time.Minute
)

// Config describes a [Gate].
type Config struct {
	Limits
	// Dir is the state folder. Auth names the kind of credential, since gateways of two kinds may share it.
	Dir, Auth string
	// Today returns the dollars spent in this calendar day, and the part that counts against the budget.
	Today func() (all, unattended float64)
	Now   func() time.Time
	Log   *slog.Logger
}

// Gate admits one gateway's model calls. What it knows outlives a restart; if the
// state folder can't be written, it goes on from memory.
type Gate struct {
	config              Config
	planPath, pausePath string
	places              *semaphore.Weighted

	// saveMu orders the writes of files, and guards the next two. It is taken before mu, so that a slow disk delays no decision.
	saveMu  sync.Mutex
	savedAt time.Time
	planErr error

	mu      sync.Mutex // guards the rest, and the plan of every Account
	current *Account
	// pause counts only while pauseErr says why it isn't stored. Otherwise the file does, which another gateway may have written.
	pause    Pause
	pauseErr error
}

// Account is a gate's view of one credential.
type Account struct {
	gate *Gate
	id   string
	plan Plan
}

// Open returns a gate that knows what the last one in its folder did.
func Open(config Config) *Gate {
	g := &Gate{
		config: config, places: semaphore.NewWeighted(Places),
		planPath: filepath.Join(config.Dir, "plan-"+config.Auth+".json"), pausePath: filepath.Join(config.Dir, "pause.json"),
	}
	stored, err := load[planFile](g.planPath)
	if err != nil {
		config.Log.Warn("the plan's windows are unknown until the next model call", "reason", err)
	}
	g.current = &Account{gate: g, id: stored.Credential, plan: stored.Plan}
	return g
}

// Account returns the account of the credential with that ID, which becomes the current one.
// An empty ID, for a credential that is missing, leaves the current one as it is.
func (g *Gate) Account(id string) *Account {
	g.mu.Lock()
	defer g.mu.Unlock()
	if old := g.current; id != "" && id != old.id {
		g.current = &Account{gate: g, id: id, plan: Plan{ExpectsWindows: old.plan.ExpectsWindows || len(old.plan.Windows) > 0}}
	}
	return g.current
}

// SetPause starts or ends a pause. It takes effect even if it can't be stored.
func (g *Gate) SetPause(pause Pause) {
	g.saveMu.Lock()
	defer g.saveMu.Unlock()
	g.setPauseLocked(pause)
}

// setPauseLocked needs saveMu.
func (g *Gate) setPauseLocked(pause Pause) {
	err := store(g.pausePath, pause)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.pause, g.pauseErr = pause, err
}

// Flush tries again to store what couldn't be stored, and returns the reason if it still can't.
func (g *Gate) Flush() error {
	g.saveMu.Lock()
	defer g.saveMu.Unlock()
	if g.pauseErr != nil { // Its writers hold both locks.
		g.setPauseLocked(g.pause)
	}
	if g.planErr != nil {
		g.savePlanLocked()
	}
	return cmp.Or(g.pauseErr, g.planErr)
}

// savePlan stores the current plan, if it has changed or it is time to.
func (g *Gate) savePlan(changed bool) {
	g.saveMu.Lock()
	defer g.saveMu.Unlock()
	if changed || g.config.Now().Sub(g.savedAt).Abs() >= saveInterval {
		g.savePlanLocked()
	}
}

// savePlanLocked needs saveMu.
func (g *Gate) savePlanLocked() {
	g.mu.Lock()
	file := planFile{g.current.id, g.current.plan}
	g.mu.Unlock()
	g.savedAt, g.planErr = g.config.Now(), store(g.planPath, file)
}

func (a *Account) situationLocked() Situation {
	g := a.gate
	s := Situation{Limits: g.config.Limits, Plan: a.plan, Pause: g.pause, Now: g.config.Now()}
	s.TodayUSD, s.UnattendedUSD = g.config.Today()
	if g.pauseErr == nil {
		var err error
		if s.Pause, err = load[Pause](g.pausePath); err != nil {
			s.Pause.On = true // It may have been a pause. Status shows it, and `subgate resume` mends the file.
		}
	}
	return s
}

// Status says what may be spent, and what is held.
func (a *Account) Status() agentstream.Spending {
	a.gate.mu.Lock()
	defer a.gate.mu.Unlock()
	return a.situationLocked().Status()
}

// Decide says whether a call may be made now.
func (a *Account) Decide(call Call) Verdict {
	a.gate.mu.Lock()
	defer a.gate.mu.Unlock()
	return a.situationLocked().Decide(call)
}

// ClaimProbe reports whether the caller is the one to probe the hold on a call. No other is, for an hour.
func (a *Account) ClaimProbe(call Call) bool {
	a.gate.mu.Lock()
	s := a.situationLocked()
	due := s.Decide(call).Probe
	if due {
		a.plan = a.plan.clone()
		maps.DeleteFunc(a.plan.ProbedAt, func(_ string, at time.Time) bool { return s.longAgo(at) })
		a.plan.ProbedAt[call.Model] = s.Now
	}
	a.gate.mu.Unlock()
	if due {
		a.gate.savePlan(true)
	}
	return due
}

// Learn takes a report from the vendor.
func (a *Account) Learn(report Report) {
	a.gate.mu.Lock()
	old := a.plan
	a.plan = old.Learn(report, a.gate.config.Now())
	changed := !a.plan.sameFigures(old)
	a.gate.mu.Unlock()
	a.gate.savePlan(changed)
}

// Confirm takes the end of a call. The engine reports only changes, so the figures that are known still hold.
func (a *Account) Confirm() {
	a.gate.mu.Lock()
	defer a.gate.mu.Unlock()
	a.plan.ConfirmedAt = a.gate.config.Now()
}

// TakePlace waits, in order of arrival, for one of the [Places]. The returned function leaves it, and may be called again.
func (g *Gate) TakePlace(ctx context.Context) (leave func(), err error) {
	if err := g.places.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() { g.places.Release(1) }), nil
}
