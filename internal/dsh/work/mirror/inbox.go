package mirror

import (
	"slices"
	"time"

	"github.com/subgate/subgate/internal/dsh/policy"
)

const (
	// shutdownTime is the most that DSH takes from clearing an inbox to logging its last event, as it shuts down.
	shutdownTime = 10 * time.Second
	// maxInherited bounds the unknown messages that a splice's position can imply.
	maxInherited = 10_000
)

// splice keeps a copy of DSH's inbox, because its events name the removed messages only by position.
func (m *Mirror) splice(p policy.Policy, s Splice) {
	queue, from := m.inbox[s.Queue], min(max(s.Start, 0), maxInherited)
	// In DSH 0.2 a fork starts with its parent's queue, which shows only in the positions of the fork's own messages.
	queue = append(queue, make([]Message, max(from-len(queue), 0))...)
	to := min(from+max(s.Removed, 0), len(queue))
	for _, message := range queue[from:to] {
		switch w := m.find(message.ID); {
		case message.ID == "":
		case !s.Discarded:
			m.claim(p, message)
		case w != nil:
			w.discardedAt = m.LastAt
			m.fire(discard, w)
		}
	}
	m.inbox[s.Queue] = slices.Replace(queue, from, to, s.Inserted...)
	for _, message := range s.Inserted {
		m.receive(p, message, s.Queue)
	}
}

// receive notes a message that is put in the inbox.
func (m *Mirror) receive(p policy.Policy, message Message, queue string) {
	sender := message.Sender
	if m.SubAgent && (sender.Kind == policy.KindUser || sender.Kind == policy.KindCoordinator || sender.Family) {
		m.DelegatedAt = m.LastAt
	}
	switch known := m.find(message.ID); {
	case known != nil:
		known.Resent = true
		m.fire(requeue, known)
	case message.IsGoalRound():
		m.armGoal()
	case len(message.Resumes) > 0:
	case message.IsOurs() && len(m.WorkOf(message)) > 0:
	case m.isPerson(p, sender):
		m.WordAt = m.LastAt
		m.add(message, CauseHuman)
	case sender.IsScheduler():
		m.addWakeUp(message)
	case sender.IsAgent(), sender.Kind == policy.KindUser: // The second is a sub-agent's task.
		m.add(message, CauseSubAgent)
	case queue == NextTurn, sender.IsJob(): // Anything else is only a note for whichever step comes next.
		m.add(message, CauseJob)
	}
}

// add tracks a message, which takes the place of any waiting work that it replaces.
func (m *Mirror) add(message Message, cause string) {
	w := &Work{Message: message, State: Queued, Cause: cause, Since: Earliest(m.LastAt, message.Due)}
	for _, earlier := range m.where(w.replaces) {
		w.Since, w.Setback = Earliest(w.Since, earlier.Since), earlier.Setback
		m.fire(cancel, earlier)
	}
	if cause != CauseWakeUp {
		m.Rounds.Idle = 0 // The goal has news.
	}
	m.Work = append(m.Work, w)
}

// claim notes a message that a step has taken from the inbox.
func (m *Mirror) claim(p policy.Policy, message Message) {
	if m.isPerson(p, message.Sender) && m.find(message.ID) == nil { // A Stop had left it in the inbox.
		m.add(message, CauseHuman)
	}
	m.Turn.Claimed = append(m.Turn.Claimed, message)
	if slices.ContainsFunc(m.WorkOf(message), (*Work).IsPersons) {
		m.Turn.Persons = true
	}
}

// Agrees reports whether the next step has claimed the messages that the mirror expects.
func (m *Mirror) Agrees(claimed []Message) bool {
	return m.Turn.Open && slices.EqualFunc(m.Turn.Claimed, claimed, func(a, b Message) bool { return a.ID == b.ID })
}

// Claim sets the messages of the next step to those that DSH says it has claimed.
func (m *Mirror) Claim(p policy.Policy, claimed []Message) {
	expected := m.Turn.Claimed
	m.Turn.Claimed = nil
	for _, message := range claimed {
		if !has(expected, message.ID) && m.find(message.ID) == nil {
			m.receive(p, message, NextStep)
		}
		m.claim(p, message)
	}
	m.adoptNote()
}

// adoptNote tracks a note that has opened a turn by itself, since it was sent to wake the session.
func (m *Mirror) adoptNote() {
	t := &m.Turn
	if n := len(t.Claimed); n > 0 && !t.Stepped && m.Lead() == nil && !slices.ContainsFunc(t.Claimed, Message.IsPrompt) {
		m.add(t.Claimed[n-1], CauseJob)
	}
}

// WorkOf returns the work that a message starts or resumes.
func (m *Mirror) WorkOf(message Message) []*Work {
	if own := m.find(message.ID); own != nil {
		return []*Work{own}
	}
	return m.where(func(w *Work) bool {
		switch {
		case message.IsGoalRound():
			return w.Cause == CauseGoal
		case len(message.Resumes) > 0:
			return slices.Contains(message.Resumes, w.ID)
		case !message.IsOurs() || len(message.Sources) > 0:
			return false
		case m.SubAgent: // DSH gives a message to a sub-agent an ID of its own. Ours carries those that the sub-agent never got.
			return w.State == Interrupted || w.State == Queued && !m.IsInInbox(w.ID) && !has(m.Turn.Claimed, w.ID)
		default: // Earlier releases didn't say which work a message resumed.
			return w.State == Interrupted && !w.IsPersons() && !m.IsDrivable(w)
		}
	})
}

// ClaimedWork returns the work that the next step is about to start.
func (m *Mirror) ClaimedWork() (work []*Work) {
	for _, message := range m.Turn.Claimed {
		work = append(work, m.WorkOf(message)...)
	}
	return work
}

// IsInInbox reports whether DSH still has a message in its inbox.
func (m *Mirror) IsInInbox(id string) bool {
	return has(m.inbox[NextTurn], id) || has(m.inbox[NextStep], id)
}

// WaitingPerson returns the first message from a person that is in the inbox, or nil.
func (m *Mirror) WaitingPerson() *Work {
	return first(m.where(func(w *Work) bool { return w.IsPersons() && w.State == Queued && m.IsInInbox(w.ID) }))
}

func (m *Mirror) find(id string) *Work {
	return first(m.where(func(w *Work) bool { return w.ID == id }))
}

func first(work []*Work) *Work {
	if len(work) == 0 {
		return nil
	}
	return work[0]
}

func has(messages []Message, id string) bool {
	return slices.ContainsFunc(messages, func(m Message) bool { return m.ID == id })
}
