package spending

import (
	"context"
	"errors"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/ledger"
)

// Run describes a run that is about to make its first model call.
type Run struct {
	// Account is the ID of the account that pays.
	Account, Model string
	// Labels names the run in the ledger. Its audience is set for each call.
	Labels ledger.Run
	// Demand returns the fields of the request that decide which holds apply to it.
	// It is called before each model call, since a person may leave or come back.
	Demand func() agentstream.Request
	// IsProbe marks a run that asks the vendor whether a hold has ended. No hold stops it.
	IsProbe bool
	// Probe makes such runs, if any is due.
	Probe func()
	Emit  func(agentstream.Event)
}

// audiences has the ledger's name for each class of the owner's calls.
var audiences = map[agentstream.Class]ledger.Audience{
	agentstream.ClassAttended: ledger.Attended, agentstream.ClassScheduled: ledger.Scheduled,
	agentstream.ClassRecent: ledger.Unattended, agentstream.ClassPaced: ledger.Paced,
}

// Begin admits a run to its first model call, or returns the error that ends it.
// If there is no error, [Meter.End] must be called.
func (a *Accountant) Begin(ctx context.Context, run Run) (*Meter, error) {
	m := &Meter{
		accountant: a, run: run, account: a.gate.Account(run.Account), tab: a.ledger.Begin(run.Labels),
		model: a.fullName(run.Model), counted: map[string]bool{}, freeSlot: func() {},
	}
	err := m.Permit(ctx, "")
	if held, ok := errors.AsType[*agentstream.Error](err); ok && held.Code == agentstream.CodeHeld && held.Reason != agentstream.HoldPaused {
		run.Probe() // The hold may rest on stale figures.
		err = m.Permit(ctx, "")
	}
	if err != nil {
		return nil, err
	}
	return m, nil
}

// Permit admits the run to one more call of a model, or of its own for "".
// An unattended run waits for a slot, and is judged by what is known when it has one.
func (m *Meter) Permit(ctx context.Context, model string) error {
	m.freeSlot()
	model = m.nameOf(model)
	if err := m.check(model); err != nil {
		return err
	}
	if m.unattended && !m.run.IsProbe {
		free, err := m.accountant.gate.TakeSlot(ctx)
		if err != nil {
			return context.Cause(ctx)
		}
		if err := m.check(model); err != nil {
			free()
			return err
		}
		m.freeSlot = free
	}
	m.permitted, m.awaiting = time.Now(), true
	m.calls++
	return nil
}

// check judges the run's next call, and labels the ledger's next records to match.
func (m *Meter) check(model string) error {
	call := m.run.Demand()
	call.Model, call.ModelCalls, m.unattended = model, call.ModelCalls+m.calls, call.Unattended
	audience := audiences[call.Class(time.Now())]
	if call.Guest {
		audience = ledger.Guest
	}
	m.tab.SetAudience(audience)
	if m.run.IsProbe {
		return nil
	}
	verdict := m.account.Decide(&call)
	if verdict.Held != nil {
		return verdict.Held
	}
	if m.tab.SetExtraUsage(verdict.Billed); verdict.Billed {
		m.warnOfExtraUsage()
	}
	return nil
}

func (m *Meter) warnOfExtraUsage() {
	if !m.warned {
		m.warned = true
		m.run.Emit(agentstream.Warning{Message: "this run spends extra usage, which the vendor bills on top of the plan (GATEWAY_EXTRA_USAGE)"})
	}
}
