// Package spending admits a run's model calls and records what they cost. It joins what an engine
// says to the decisions of package reserve and the records of package ledger.
package spending

import (
	"cmp"
	"context"
	"log/slog"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/gateway/ledger"
	"github.com/subgate/subgate/internal/gateway/reserve"
	"github.com/subgate/subgate/internal/gateway/settings"
)

// Accountant admits and records one gateway's spending.
type Accountant struct {
	ledger *ledger.Ledger
	gate   *reserve.Gate
	models func() []agentstream.Model
	log    *slog.Logger
	// reporting admits one report at a time, which bounds their memory.
	reporting *semaphore.Weighted
	// probing admits one caller of [Accountant.Probe] at a time.
	probing *semaphore.Weighted
}

// Open returns an accountant that starts from what the state folder holds. models lists the engine's models.
func Open(config *settings.Settings, models func() []agentstream.Model, log *slog.Logger) *Accountant {
	payer := ledger.Plan
	if config.Auth == credential.APIKey {
		payer = ledger.APIKey
	}
	a := &Accountant{models: models, log: log, reporting: semaphore.NewWeighted(1), probing: semaphore.NewWeighted(1)}
	a.ledger = ledger.Open(filepath.Join(config.StateDir, "ledger"), payer, time.Now)
	a.gate = reserve.Open(reserve.Config{
		Limits: reserve.Limits{
			Agent: config.Agent, Reserve: config.Reserve, Pace: config.Pace, Share: config.Share,
			DailyUSD: config.DailyUSD, GuestDailyUSD: config.GuestDailyUSD, ExtraUsage: config.ExtraUsage,
		},
		Dir: config.StateDir, Auth: string(config.Auth), Today: a.ledger.Day, Now: time.Now, Log: log,
	})
	a.flushOrLog()
	return a
}

// Close is called after the last run has ended.
func (a *Accountant) Close() { a.flushOrLog() }

// flush tries again to store what couldn't be stored, and says what is wrong if it still can't.
func (a *Accountant) flush() (problem string) {
	if err := cmp.Or(a.ledger.Flush(), a.gate.Flush()); err != nil {
		return "the state folder can't be written, so spending and holds are kept only until a restart: " + err.Error()
	}
	return ""
}

func (a *Accountant) flushOrLog() {
	if problem := a.flush(); problem != "" {
		a.log.Error(problem)
	}
}

// Status says what the account with that ID may spend, and what is held. An empty ID means the last account.
func (a *Accountant) Status(account string) agentstream.Spending {
	status := a.gate.Account(account).Status()
	status.StateProblem = a.flush()
	return status
}

// Report sums the ledger.
func (a *Accountant) Report(ctx context.Context, query agentstream.UsageQuery) (agentstream.UsageReport, error) {
	if err := a.reporting.Acquire(ctx, 1); err != nil {
		return agentstream.UsageReport{}, err
	}
	defer a.reporting.Release(1)
	return a.ledger.Report(ctx, query)
}

// Order changes the owner's orders to pause work or to lift the pace.
func (a *Accountant) Order(change func(*reserve.Orders)) { a.gate.Order(change) }

// Probe calls probe with the model of each probe that is due for the account with that ID. It first waits
// for a probe in progress, so that the caller sees its result. askedAt is when the owner asked for fresh figures, or zero.
func (a *Accountant) Probe(ctx context.Context, account string, askedAt time.Time, probe func(context.Context, string)) {
	if a.probing.Acquire(ctx, 1) != nil {
		return
	}
	defer a.probing.Release(1)
	for ctx.Err() == nil {
		model := a.gate.Account(account).ClaimProbe(askedAt)
		if model == "" {
			return
		}
		probe(ctx, model)
	}
}

// fullName returns the name of the model that an alias such as "opus" stands for, and any other name as it is.
func (a *Accountant) fullName(model string) string {
	model = strings.ToLower(model)
	for _, known := range a.models() {
		if known.ID == model && known.Resolved != "" {
			return known.Resolved
		}
	}
	return model
}
