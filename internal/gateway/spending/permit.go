package spending

import (
	"context"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/ledger"
	"github.com/subgate/subgate/internal/gateway/reserve"
)

// Run describes a run that is about to make its first model call.
type Run struct {
	// Account is the ID of the account that pays.
	Account, Model              string
	Caller, Conversation, Cause string
	Guest                       bool
	// Unattended is asked before each model call, since a person may stop waiting.
	Unattended func() bool
	// IsProbe marks a run that asks the vendor whether a hold has ended. No hold stops it.
	IsProbe bool
	// Probe makes such a run, for this run's model.
	Probe func()
	Emit  func(agentstream.Event)
}

// Begin admits a run to its first model call, or returns the error that ends it.
// If there is no error, [Meter.End] must be called.
func (a *Accountant) Begin(ctx context.Context, run Run) (*Meter, error) {
	m := &Meter{
		accountant: a, run: run, account: a.gate.Account(run.Account), unattended: run.Unattended(),
		model: a.fullName(run.Model), counted: map[string]bool{}, leavePlace: func() {},
	}
	m.tab = a.ledger.Begin(ledger.Run{Caller: run.Caller, Conversation: run.Conversation, Cause: run.Cause, Audience: m.audience()})
	if !run.IsProbe && m.account.ClaimProbe(m.call(m.model)) {
		run.Probe()
	}
	if err := m.Permit(ctx, ""); err != nil {
		return nil, err
	}
	return m, nil
}

func (m *Meter) audience() ledger.Audience {
	switch {
	case m.run.Guest:
		return ledger.Guest
	case m.unattended:
		return ledger.Unattended
	default:
		return ledger.Attended
	}
}

// Permit admits the run to one more call of a model, or of its own for "".
// An unattended run waits for a place, and is judged by what is known when it has one.
func (m *Meter) Permit(ctx context.Context, model string) error {
	m.leavePlace()
	m.unattended = m.run.Unattended()
	m.tab.SetAudience(m.audience())
	call := m.call(m.nameOf(model))
	if err := m.check(call); err != nil {
		return err
	}
	if m.unattended && !m.run.IsProbe {
		leave, err := m.accountant.gate.TakePlace(ctx)
		if err != nil {
			return context.Cause(ctx)
		}
		if err := m.check(call); err != nil {
			leave()
			return err
		}
		m.leavePlace = leave
	}
	m.permitted, m.awaiting = time.Now(), true
	return nil
}

func (m *Meter) call(model string) reserve.Call {
	return reserve.Call{Model: model, Unattended: m.unattended, Guest: m.run.Guest}
}

func (m *Meter) check(call reserve.Call) error {
	if m.run.IsProbe {
		return nil
	}
	verdict := m.account.Decide(call)
	if verdict.Held != nil {
		return verdict.Held
	}
	if verdict.Billed {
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
