package reserve

import (
	"cmp"
	"context"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/ledger"
)

const (
	// Slots is how many unattended runs may call the model at once. Each can pass a limit by one call.
	Slots = 4
	// saveInterval is how stale the stored age of the plan's figures may get.
	saveInterval = time.Minute
)

// Config describes a [Gate].
type Config struct {
	Limits
	// Dir is the state folder. Auth names the kind of credential, since gateways of two kinds may share it.
	Dir, Auth string
	// Today returns the spending of the calendar day, given the limit on each guest.
	Today func(guestLimit float64) ledger.Day
	Now   func() time.Time
	Log   *slog.Logger
}

// Gate admits one gateway's model calls. What it knows outlives a restart; if the
// state folder can't be written, it works from memory.
type Gate struct {
	config               Config
	planPath, ordersPath string
	slots                *semaphore.Weighted

	// saveMu orders the writes of files, and guards planErr. It is taken before mu, so that a slow disk delays no decision.
	saveMu  sync.Mutex
	planErr error

	mu      sync.Mutex // guards the rest, and the plan of every Account
	current *Account
	savedAt time.Time
	// orders counts only while ordersErr says why it isn't stored. Otherwise the file does, which another gateway may have written.
	orders    Orders
	ordersErr error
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
		config: config, slots: semaphore.NewWeighted(Slots),
		planPath: filepath.Join(config.Dir, "plan-"+config.Auth+".json"), ordersPath: filepath.Join(config.Dir, "pause.json"),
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

// Order changes the owner's orders. The change takes effect even if it can't be stored.
func (g *Gate) Order(change func(*Orders)) {
	g.saveMu.Lock()
	defer g.saveMu.Unlock()
	g.mu.Lock()
	orders := g.ordersLocked()
	g.mu.Unlock()
	change(&orders)
	g.saveOrdersLocked(orders)
}

// saveOrdersLocked needs saveMu.
func (g *Gate) saveOrdersLocked(orders Orders) {
	err := store(g.ordersPath, orders)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.orders, g.ordersErr = orders, err
}

// ordersLocked needs mu.
func (g *Gate) ordersLocked() Orders {
	if g.ordersErr != nil {
		return g.orders
	}
	orders, err := load[Orders](g.ordersPath)
	if err != nil {
		orders.Paused = true // It may have been a pause. The status shows it, and `subgate resume` repairs the file.
	}
	return orders
}

// Flush tries again to store what couldn't be stored, and returns the reason if it still can't.
func (g *Gate) Flush() error {
	g.saveMu.Lock()
	defer g.saveMu.Unlock()
	if g.ordersErr != nil { // Its writers hold both locks.
		g.saveOrdersLocked(g.orders)
	}
	if g.planErr != nil {
		g.savePlanLocked()
	}
	return cmp.Or(g.ordersErr, g.planErr)
}

func (g *Gate) savePlan() {
	g.saveMu.Lock()
	defer g.saveMu.Unlock()
	g.savePlanLocked()
}

// savePlanLocked needs saveMu.
func (g *Gate) savePlanLocked() {
	g.mu.Lock()
	file := planFile{g.current.id, g.current.plan}
	g.savedAt = g.config.Now()
	g.mu.Unlock()
	g.planErr = store(g.planPath, file)
}

func (a *Account) situationLocked() Situation {
	config := &a.gate.config
	return Situation{Limits: config.Limits, Plan: a.plan, Orders: a.gate.ordersLocked(), Today: config.Today(config.GuestDailyUSD), Now: config.Now()}
}

// update replaces the plan, and stores it if change says that it must be.
func (a *Account) update(change func(Plan) (next Plan, mustStore bool)) {
	a.gate.mu.Lock()
	next, mustStore := change(a.plan)
	a.plan = next
	a.gate.mu.Unlock()
	if mustStore {
		a.gate.savePlan()
	}
}

// Status says what may be spent, and what is held.
func (a *Account) Status() agentstream.Spending {
	a.gate.mu.Lock()
	defer a.gate.mu.Unlock()
	return a.situationLocked().Status()
}

// Decide says whether a request's next model call may be made now.
func (a *Account) Decide(call *agentstream.Request) (verdict Verdict) {
	a.update(func(plan Plan) (Plan, bool) {
		s := a.situationLocked()
		if verdict = s.Decide(call); !verdict.WaitsForVendor {
			return plan, false
		}
		next := plan.Await(call, s.Now)
		return next, len(next.Waiting) > len(plan.Waiting)
	})
	return verdict
}

// ClaimProbe returns the model that the caller is to probe, as in [Situation.NextProbe].
func (a *Account) ClaimProbe(askedAt time.Time) (model string) {
	a.update(func(plan Plan) (Plan, bool) {
		if len(plan.Waiting) > 0 || !askedAt.IsZero() {
			model, plan = a.situationLocked().NextProbe(askedAt)
		}
		return plan, model != ""
	})
	return model
}

// Learn takes a report from the vendor.
func (a *Account) Learn(report Report) {
	a.update(func(plan Plan) (Plan, bool) {
		now := a.gate.config.Now()
		next := plan.Learn(report, now)
		return next, !next.sameFigures(plan) || now.Sub(a.gate.savedAt).Abs() >= saveInterval
	})
}

// Confirm takes the end of a call that took usd from the plan, at list price.
func (a *Account) Confirm(usd float64) {
	a.update(func(plan Plan) (Plan, bool) { return plan.Confirm(usd, a.gate.config.Now()), false })
}

// Correct takes a change in what earlier calls took from the plan.
func (a *Account) Correct(usd float64) {
	a.update(func(plan Plan) (Plan, bool) {
		plan.Week.Last.USD += usd
		return plan, false
	})
}

// WeekUSD estimates how many dollars at list price the plan's week holds. It is 0 while there is too little data.
func (a *Account) WeekUSD() float64 {
	a.gate.mu.Lock()
	defer a.gate.mu.Unlock()
	if perUSD := a.plan.Week.PerUSD(); perUSD > 0 {
		return 1 / perUSD
	}
	return 0
}

// TakeSlot waits, in order of arrival, for one of the [Slots]. The returned function frees it, and may be called again.
func (g *Gate) TakeSlot(ctx context.Context) (free func(), err error) {
	if err := g.slots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() { g.slots.Release(1) }), nil
}
