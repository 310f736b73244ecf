package guard

import (
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/dsh/policy"
)

// Delay sees a call before DSH does, while it can still be rewritten. For a
// reminder that is too soon it returns later arguments and a note for the model.
// It refuses nothing: [Guard.Check] does, when DSH is about to run the call.
func (g *Guard) Delay(id, tool string, args jsontext.Value) (delayed jsontext.Value, note string) {
	if !policy.IsLimited(tool) {
		return nil, ""
	}
	g.lockWithPolicy()
	defer g.mu.Unlock()
	s, now := g.sessionLocked(id), time.Now()
	verdict := g.decideLocked(s, tool, args, now)
	if verdict.Delayed != nil {
		args = verdict.Delayed
		g.Log.Info("reminder delayed", "session", id, "tool", tool, "note", verdict.Note)
	}
	s.judgedAt[callKey(tool, args)] = now
	return verdict.Delayed, verdict.Note
}

// Check returns the words with which DSH must refuse a call, or none if it may run.
func (g *Guard) Check(id, tool string, args jsontext.Value) (refusal string) {
	g.lockWithPolicy()
	defer g.mu.Unlock()
	s, now, key := g.sessionLocked(id), time.Now(), callKey(tool, args)
	// The floor moves with the clock, so a time that Delay has just granted is judged as of then.
	if then, ok := s.judgedAt[key]; ok {
		now = then
	}
	delete(s.judgedAt, key)

	refusal = g.decideLocked(s, tool, args, now).Refusal
	if refusal != "" {
		g.Log.Warn("call refused", "session", id, "tool", tool, "reason", refusal)
	}
	return refusal
}

func (g *Guard) decideLocked(s *session, tool string, args jsontext.Value, now time.Time) policy.Verdict {
	call := policy.Call{Tool: tool, Args: args, SubAgent: s.parent != "", Attended: s.log.Turn.Open && s.log.Turn.Attended}
	for _, r := range g.reminders[s.id] {
		call.OwnReminders = append(call.OwnReminders, r.ID)
	}
	return g.policy.Decide(&s.log.Tally, call, now)
}

// callKey names a call in a way that survives DSH's parsing and writing of its arguments.
func callKey(tool string, args jsontext.Value) string {
	canonical := args.Clone()
	if err := canonical.Canonicalize(); err != nil {
		canonical = args
	}
	return tool + string(canonical)
}
