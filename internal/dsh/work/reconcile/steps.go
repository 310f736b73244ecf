package reconcile

import (
	"slices"
	"time"

	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/dsh/work/failcode"
	"github.com/subgate/subgate/internal/dsh/work/mirror"
)

// lateAfter is how overdue work must be to count as late.
const lateAfter = 5 * time.Minute

// Step is a step that is about to start.
type Step struct {
	Position
	// Messages are those that the step has claimed.
	Messages []mirror.Message `json:"messages"`
	// About is left out if the session's lineage can't be traced now.
	About *host.Session `json:"about,omitzero"`
	// UsesGateway means that the session is on subgate's provider.
	UsesGateway bool `json:"usesGateway,omitzero"`
}

// NeedsStatus reports whether the step opens a wake-up or a goal's round, which is told if the plan is short.
func (step Step) NeedsStatus() bool {
	return step.UsesGateway && slices.ContainsFunc(step.Messages, func(m mirror.Message) bool { return m.Sender.IsScheduler() || m.IsGoalRound() })
}

// Admission is the decision on a step.
type Admission struct {
	// Refused means that the turn ends here, with no model call. Its work stays queued.
	Refused bool `json:"refused,omitzero"`
	// Restored has the messages of a refused step that go back to the inbox, for the next step.
	Restored []string `json:"restored,omitzero"`
	// Withheld has the messages that are taken out of a step that goes ahead.
	Withheld []string `json:"withheld,omitzero"`
	// Note, if set, goes ahead of the step's messages.
	Note *Note `json:"note,omitzero"`
}

// Response is the decision on a failed model call.
type Response struct {
	// Retry means that the call is repeated. Otherwise DSH decides, and may retry, compact or end the turn.
	Retry bool `json:"retry,omitzero"`
	// Note, if set, is added to the history before the retry.
	Note *Note `json:"note,omitzero"`
}

// IsCurrent reports whether a session's mirror has everything up to a position.
func (st *State) IsCurrent(at Position) bool {
	s := st.session(at.Session)
	return s.isLive && !s.needsReload && s.revision >= at.Revision
}

// Expects reports whether a session's mirror agrees with DSH about a step.
func (st *State) Expects(step Step) bool {
	return st.IsCurrent(step.Position) && st.session(step.Session).mirror.Agrees(step.Messages)
}

// SetGuest says whether a session is a guest's.
func (st *State) SetGuest(id string, isGuest bool) { st.session(id).isGuest = isGuest }

// IsWaiting reports whether a turn for which [State.Admit] or [State.Respond] said to wait must still do so.
func (st *State) IsWaiting(id string) bool { return st.session(id).isWaiting }

// Admit decides on a step. If it says to wait, it must be called again when the wait is over.
// It never refuses or delays a person's message, whatever the mirror says.
func (st *State) Admit(step Step, now time.Time) (a Admission, wait bool) {
	s := st.session(step.Session)
	m := s.mirror
	if m.Turn.Open {
		m.Claim(st.policy, step.Messages)
	}
	st.touch(s)
	hasPerson := slices.ContainsFunc(step.Messages, func(message mirror.Message) bool { return st.policy.IsHuman(message.Sender) })
	pl, lead := st.plan(s, now), m.Lead()
	isReady := func(w *mirror.Work) bool { return slices.Contains(pl.ready, w) }
	isHeld := func(w *mirror.Work) bool { return !isReady(w) }
	a.Withheld = st.withheld(s, step, isReady)

	switch {
	case m.Turn.Stepped: // Only a turn's first step can be held.
	case s.parent != "":
		return a, st.admitSubAgent(s, lead == nil || isReady(lead), now)
	case hasPerson:
		a.Note = st.briefing(s, pl, now)
	case slices.ContainsFunc(m.ClaimedWork(), func(w *mirror.Work) bool { return w.Receipt }):
		// A refusal would close the receipt, so the turn waits open.
		return a, isHeld(lead) && st.wait(s)
	case lead == nil, st.isArchived(s), slices.ContainsFunc(m.ClaimedWork(), isHeld), st.mustQueue(s, lead, pl, now):
		a = Admission{Refused: true}
		for _, message := range step.Messages {
			if !message.IsPrompt() && len(m.WorkOf(message)) == 0 {
				a.Restored = append(a.Restored, message.ID)
			}
		}
	case lead.Cause == mirror.CauseWakeUp:
		s.slotUntil = now.Add(slotTime)
		a.Note = noteOf(st.tellTime(s, lead, now), st.tellPlan(s, step))
	case lead.Cause == mirror.CauseGoal:
		a.Note = noteOf(st.tellPlan(s, step))
	}
	return a, false
}

// withheld returns the messages that must not enter a step: those whose work is withdrawn, and the prompts
// for work that is held or has ended. A goal's round can only be refused, since DSH would take its removal for a pause.
func (st *State) withheld(s *session, step Step, isReady func(*mirror.Work) bool) (ids []string) {
	for _, message := range step.Messages {
		work := s.mirror.WorkOf(message)
		isWithdrawn := slices.ContainsFunc(work, func(w *mirror.Work) bool { return st.isWithdrawn(s, w) })
		isUnwanted := message.IsPrompt() && !message.IsGoalRound() && !slices.ContainsFunc(work, isReady)
		if isWithdrawn || isUnwanted && s.parent == "" {
			ids = append(ids, message.ID)
		}
	}
	return ids
}

// mustQueue reports whether a wake-up that DSH has just fired must wait for a slot, or for older work.
func (st *State) mustQueue(s *session, lead *mirror.Work, pl plan, now time.Time) bool {
	if lead.Cause != mirror.CauseWakeUp || lead.State != mirror.Queued || lead.Resent {
		return false
	}
	isOlder := func(w *mirror.Work) bool { return slices.Contains(s.mirror.Work, w) && !s.mirror.IsInInbox(w.ID) }
	return slices.ContainsFunc(pl.ready[:slices.Index(pl.ready, lead)], isOlder) || !s.slotUntil.After(now) && st.freeSlots(now) <= 0
}

// admitSubAgent counts a sub-agent's turn as it starts, so that many at once can't pass the limit.
// A sub-agent waits rather than being refused, because its parent would take the end of its turn for the end of its task.
func (st *State) admitSubAgent(s *session, isReady bool, now time.Time) (wait bool) {
	if !isReady {
		return st.wait(s)
	}
	if root := st.root(s); st.turnDemand(s, now).Unattended {
		root.record.SubAgentTurns = TurnCount{root.mirror.SpokeAt, root.subAgentTurns() + 1}
		st.save(root)
	}
	return false
}

func (st *State) wait(s *session) bool {
	s.isWaiting, s.slotUntil = true, time.Time{}
	st.touch(s)
	return true
}

// Respond reports whether a turn waits after the failure of a model call, which was the session's last event.
// When the wait is over, [State.Retry] gives the response.
func (st *State) Respond(id string, now time.Time) (wait bool) {
	s := st.session(id)
	turn, lead, headless := &s.mirror.Turn, s.mirror.Lead(), st.root(s).headless
	isHeld := failcode.IsHeld(turn.Failure.Code)
	switch {
	case lead == nil || lead.State != mirror.Stalled || turn.Failure.IsFinal():
		return false
	case headless != nil && (!isHeld || headless.TypedAt.IsZero()):
		return false // Whoever ran it gets the error and the exit status.
	case s.parent == "" && !isHeld && !lead.Receipt && !turn.Resumed && !st.turnDemand(s, now).Unattended:
		return false // DSH retries for half a minute, and then shows the person the error. The turn is resumed afterwards.
	default:
		return st.wait(s)
	}
}

// Retry returns the response with which a turn continues after its wait.
func (st *State) Retry(id string, now time.Time) Response {
	s := st.session(id)
	m, lead := s.mirror, s.mirror.Lead()
	if lead == nil || lead.Setback == nil {
		return Response{Retry: true}
	}
	// A step that fails leaves nothing in DSH's history, although the engine's own tools may have run in it.
	var warning string
	if isWarned := s.warnedAt.After(m.AnsweredAt) && s.warnedAt.After(m.Turn.StartedAt); lead.Setback.MidStep && !isWarned {
		warning, s.warnedAt = resumeNote(lead).Text, now
	}
	return Response{Retry: true, Note: noteOf(warning, st.tellTime(s, lead, now))}
}
