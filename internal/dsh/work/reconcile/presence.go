package reconcile

import (
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/dsh/work/mirror"
)

// PurposeSummary is the purpose of a model call that compacts a history.
const PurposeSummary = "summary"

// Demand says why a session calls the model, and whether a person is present. purpose is empty for a step of a turn.
func (st *State) Demand(id, purpose string, now time.Time) host.Demand {
	s := st.session(id)
	demand := st.turnDemand(s, now)
	switch {
	case purpose == PurposeSummary && s.isLive && !s.mirror.Turn.Open: // Between turns, only a person and we ask for one.
		return host.Demand{Cause: purpose, Unattended: s.request == Compact}
	case purpose != "":
		demand.Cause = purpose
	}
	return demand
}

// IsAnyoneWaiting reports whether any session has an open turn for which a person is present.
func (st *State) IsAnyoneWaiting(now time.Time) bool {
	for _, s := range st.sessions {
		if s.mirror.Turn.Open && !st.turnDemand(s, now).Unattended {
			return true
		}
	}
	return false
}

// turnDemand returns the demand of a session's latest turn.
func (st *State) turnDemand(s *session, now time.Time) host.Demand {
	root, branch := st.lineage(s)
	turn := &s.mirror.Turn
	isPersons := turn.Persons || turn.Joined || root != s && root.mirror.WasPersonsAt(branch.mirror.DelegatedAt)
	if root.isGuest && root != s { // A guest has no presence that could expire, so their sub-agents depend on the turn.
		isPersons = isPersons && root.mirror.Turn.Open && !branch.mirror.DelegatedAt.Before(root.mirror.Turn.StartedAt)
	}
	// A turn that has a receipt can't be put aside, so a person who is in line behind it is waiting for it.
	if lead := root.mirror.Lead(); lead != nil && lead.Receipt && root.mirror.WaitingPerson() != nil {
		isPersons = true
	}
	demand := st.demand(root, isPersons, now)
	if demand.Cause = turn.Cause(); s.parent != "" {
		demand.Cause = mirror.CauseSubAgent
	}
	// Like `subgate ask`, a headless run with no terminal is taken to come from a timer.
	demand.Scheduled = s == root && (turn.Scheduled && !turn.Persons || turn.Persons && s.headless != nil && s.headless.TypedAt.IsZero())
	return demand
}

// demand says whether a person is present for work in a root session's family.
func (st *State) demand(root *session, isPersons bool, now time.Time) host.Demand {
	if !isPersons || root.isGuest {
		return host.Demand{Unattended: !isPersons}
	}
	wordAt := root.wordAt()
	// A clock that was set back must not keep the owner present for hours.
	return host.Demand{LastWordAt: wordAt, Unattended: now.Sub(wordAt).Abs() >= st.policy.Presence}
}

// wordAt returns when the owner last showed that they are present in a root session.
func (s *session) wordAt() time.Time {
	switch {
	case s.headless != nil:
		return s.headless.TypedAt
	case s.subAgentWordAt.After(s.mirror.WordAt):
		return s.subAgentWordAt
	default:
		return s.mirror.WordAt
	}
}

// requestFor returns what a gateway's holds depend on in the next model call for a piece of work.
func (st *State) requestFor(s *session, w *mirror.Work, now time.Time) agentstream.Request {
	root := st.root(s)
	demand := st.demand(root, w.IsPersons(), now)
	if s.parent != "" || w == s.mirror.Lead() {
		demand = st.turnDemand(s, now)
	}
	return agentstream.Request{
		ConversationID: s.id, Guest: root.isGuest, Unattended: demand.Unattended, LastWordAt: demand.LastWordAt,
		Scheduled: w.Cause == mirror.CauseWakeUp, ModelCalls: w.ModelCalls,
	}
}
