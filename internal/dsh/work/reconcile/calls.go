package reconcile

import (
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/dsh/work/mirror"
)

// Rewrite sees a limited call before DSH does, and delays a reminder that is too soon.
// It refuses nothing: [State.Check] does, when DSH is about to run the call.
func (st *State) Rewrite(id, tool string, args jsontext.Value, now time.Time) host.Rewrite {
	s := st.session(id)
	if s.mirror.Turn.Open { // The call proves that the model has answered, which DSH may not have logged yet. So a wake-up counts from now.
		s.mirror.Apply(st.policy, mirror.Event{Event: policy.Event{Type: mirror.Output, UnixMilli: now.UnixMilli()}})
	}
	verdict := st.decide(s, tool, args, now)
	if verdict.Delayed != nil {
		args = verdict.Delayed
	}
	s.judgedAt[callKey(tool, args)] = now
	return host.Rewrite{Args: verdict.Delayed, Note: verdict.Note}
}

// Check returns the words with which DSH must refuse a call, or none if it may run.
func (st *State) Check(id, tool string, args jsontext.Value, now time.Time) (refusal string) {
	s, key := st.session(id), callKey(tool, args)
	// The earliest allowed time moves with the clock, so a time that Rewrite has just granted is judged as of then.
	if then, wasJudged := s.judgedAt[key]; wasJudged {
		now = then
	}
	delete(s.judgedAt, key)
	return st.decide(s, tool, args, now).Refusal
}

func (st *State) decide(s *session, tool string, args jsontext.Value, now time.Time) policy.Verdict {
	call := policy.Call{Tool: tool, Args: args, SubAgent: s.parent != "", Attended: s.mirror.Turn.Open && !st.turnDemand(s, now).Unattended}
	for _, r := range st.reminders[s.id] {
		call.OwnReminders = append(call.OwnReminders, r.ID)
	}
	return st.policy.Decide(&s.mirror.Tally, call, now)
}

// callKey names a call in a way that survives DSH's parsing and writing of its arguments.
func callKey(tool string, args jsontext.Value) string {
	canonical := args.Clone()
	if err := canonical.Canonicalize(); err != nil {
		canonical = args
	}
	return tool + string(canonical)
}
