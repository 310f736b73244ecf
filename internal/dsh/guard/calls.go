package guard

import (
	"context"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/dsh/policy"
)

// Delay sees a call before the host does, while it can still be rewritten. For a
// reminder that is too soon it returns later arguments and a note for the model.
// It refuses nothing: [Guard.Check] does, when the host is about to run the call.
func (g *Guard) Delay(ctx context.Context, session Session, tool string, args jsontext.Value) (delayed jsontext.Value, note string) {
	if tool != policy.ScheduleCreate && tool != policy.ScheduleUpdate {
		return nil, ""
	}
	m, err := g.open(ctx, session)
	if err != nil {
		return nil, ""
	}
	defer m.mu.Unlock()
	verdict := g.decide(m, tool, args)
	if verdict.Delayed != nil {
		args = verdict.Delayed
		g.log.Info("reminder delayed", "session", m.ID, "tool", tool, "note", verdict.Note)
	}
	m.judgedAt[callKey(tool, args)] = m.now
	return verdict.Delayed, verdict.Note
}

// Check returns the words with which the host must refuse a call, or none if it may run.
func (g *Guard) Check(ctx context.Context, session Session, tool string, args jsontext.Value) (refusal string, err error) {
	m, err := g.open(ctx, session)
	if err != nil {
		return "", err
	}
	defer m.mu.Unlock()
	// The floor moves with the clock, so a time that Delay has just granted
	// is judged as of that moment.
	key := callKey(tool, args)
	if then, ok := m.judgedAt[key]; ok {
		m.now = then
	}
	delete(m.judgedAt, key)

	refusal = g.decide(m, tool, args).Refusal
	if refusal != "" {
		g.log.Warn("call refused", "session", m.ID, "tool", tool, "reason", refusal)
	}
	return refusal, nil
}

func (g *Guard) decide(m *moment, tool string, args jsontext.Value) policy.Verdict {
	if m.log.Unreadable != nil {
		g.alert(m, m.policy.Standing(m.log, m.now), "One-shot reminders are delayed by a day, and others refused.")
	}
	return m.policy.Decide(m.log, policy.Call{Tool: tool, Args: args, SubAgent: m.SubAgent}, m.now)
}

// callKey names a call in a way that survives the host's parsing and writing of its arguments.
func callKey(tool string, args jsontext.Value) string {
	canonical := args.Clone()
	if err := canonical.Canonicalize(); err != nil {
		canonical = args
	}
	return tool + string(canonical)
}
