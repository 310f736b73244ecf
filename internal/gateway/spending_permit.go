package gateway

import (
	"context"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/ledger"
	"github.com/subgate/subgate/internal/gateway/reserve"
)

const (
	// probeCause labels a probe in the ledger.
	probeCause   = "probe"
	probeTimeout = time.Minute
)

// begin admits a run to its first model call, or returns the error that ends it.
// If there is no error, the meter's end must be called.
func (s *spending) begin(ctx context.Context, job *job, emit func(agentstream.Event)) (*meter, error) {
	m := &meter{
		spending: s, job: job, emit: emit, account: s.gate.Account(job.credential.ID()),
		model: s.fullName(job.Setup.Model), counted: map[string]bool{}, leavePlace: func() {},
		isProbe: ctx.Value(probeKey{}) != nil,
	}
	if !m.isProbe && m.account.ClaimProbe(m.call(m.model)) {
		s.probe(ctx, job)
	}
	if err := m.permit(ctx, ""); err != nil {
		return nil, err
	}
	run := ledger.Run{Caller: job.caller.String(), Conversation: job.ConversationID, Cause: job.cause, Audience: ledger.Attended}
	switch {
	case job.Guest:
		run.Audience = ledger.Guest
	case job.unattended:
		run.Audience = ledger.Unattended
	}
	m.tab = s.ledger.Begin(run)
	return m, nil
}

// probeKey marks the context of a probe, which no hold stops.
type probeKey struct{}

// probe asks the model of a held run for one word, so that the vendor reports on the plan.
// It takes a new engine, since an engine reports only what it hasn't before.
func (s *spending) probe(ctx context.Context, held *job) {
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, probeKey{}, true), probeTimeout)
	defer cancel()
	job, err := s.newJob(&request{MaxTurns: new(1), Request: agentstream.Request{
		Messages: []agentstream.Message{agentstream.UserText("Say OK.")}, Model: held.Setup.Model,
		ToolUse: agentstream.ToolsNone, OneShot: true, Unattended: true, Cause: probeCause,
	}}, held.caller)
	if err == nil {
		_, _, err = s.answer(ctx, job, func(agentstream.Event) {})
	}
	if err != nil {
		s.log.Warn("a probe of the plan failed; the next may come in an hour", "reason", held.Secrets.Hide(err.Error()))
		return
	}
	s.log.Info("probed the plan, for a hold with no known end", "model", held.Setup.Model)
}

// permit admits the run to one more call of a model, or of its own for "".
// An unattended run waits for a place, and is judged by what is known when it has one.
func (m *meter) permit(ctx context.Context, model string) error {
	m.leavePlace()
	call := m.call(m.nameOf(model))
	if err := m.check(call); err != nil {
		return err
	}
	if m.job.unattended && !m.isProbe {
		leave, err := m.gate.TakePlace(ctx)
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

func (m *meter) call(model string) reserve.Call {
	return reserve.Call{Model: model, Unattended: m.job.unattended, Guest: m.job.Guest}
}

func (m *meter) check(call reserve.Call) error {
	if m.isProbe {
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

func (m *meter) warnOfExtraUsage() {
	if !m.warned {
		m.warned = true
		m.emit(agentstream.Warning{Message: "this run spends extra usage, which the vendor bills on top of the plan (GATEWAY_EXTRA_USAGE)"})
	}
}
