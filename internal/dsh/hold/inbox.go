package hold

import (
	"slices"
	"time"

	"github.com/subgate/subgate/internal/dsh/policy"
)

// splice keeps a copy of DSH's inbox, since its events name the removed messages only by position.
func (l *Log) splice(p policy.Policy, s Splice, at time.Time) {
	if l.inbox == nil {
		l.inbox = map[string][]Message{}
	}
	queue := l.inbox[s.Queue]
	start := min(max(s.Start, 0), len(queue))
	end := min(start+max(s.Removed, 0), len(queue))
	for _, m := range queue[start:end] {
		if !s.Discarded {
			l.claim(p, m)
		} else if w := l.findUndelivered(m.ID); w != nil {
			w.discarded = true
		}
	}
	l.inbox[s.Queue] = slices.Replace(queue, start, end, s.Inserted...)
	for _, m := range s.Inserted {
		l.receive(p, m, s.Queue, at)
	}
}

// receive notes a message that is put in the inbox.
func (l *Log) receive(p policy.Policy, m Message, queue string, at time.Time) {
	if l.SubAgent && (m.Sender.Kind == policy.KindUser || m.Sender.Kind == policy.KindCoordinator || m.Sender.Name() == "agent-message") {
		l.DelegatedAt = at
	}
	switch known := l.findUndelivered(m.ID); {
	case known != nil:
		known.resent, known.discarded = !known.discarded, false // One that was still queued has only been moved.
	case m.isGoalRound():
		l.drive.armed = true
	case m.isOurs(), l.isHuman(p, m.Sender):
	case queue == NextTurn, m.Sender.IsJob(), m.Sender.IsAgent(): // Anything else is a note for whatever step comes next.
		l.owe(workOf(m, at))
	}
}

// owe adds a message to those that must reach the model. The beats of one reminder merge.
func (l *Log) owe(w Work) {
	absorb := func(earlier Work) bool {
		if !w.covers(earlier) {
			return false
		}
		w.Since = earliest(w.Since, earlier.Since)
		return true
	}
	l.undelivered = slices.DeleteFunc(l.undelivered, absorb)
	if w.Cause == CauseWakeUp {
		l.unfinished = slices.DeleteFunc(l.unfinished, absorb)
	}
	if !slices.ContainsFunc(l.undelivered, func(earlier Work) bool { return earlier.covers(w) }) {
		l.undelivered = append(l.undelivered, w)
		slices.SortStableFunc(l.undelivered, func(a, b Work) int { return a.Since.Compare(b.Since) })
	}
}

func (l *Log) findUndelivered(id string) *Work {
	if i := slices.IndexFunc(l.undelivered, func(w Work) bool { return w.ID == id }); i >= 0 {
		return &l.undelivered[i]
	}
	return nil
}

// IsQueued reports whether a message is in DSH's inbox.
func (l *Log) IsQueued(id string) bool {
	return has(l.inbox[NextTurn], id) || has(l.inbox[NextStep], id)
}

// HumanWaits reports whether a human's message is in the inbox.
func (l *Log) HumanWaits(p policy.Policy) bool {
	isHuman := func(m Message) bool { return l.isHuman(p, m.Sender) }
	return slices.ContainsFunc(l.inbox[NextTurn], isHuman) || slices.ContainsFunc(l.inbox[NextStep], isHuman)
}

func has(messages []Message, id string) bool {
	return slices.ContainsFunc(messages, func(m Message) bool { return m.ID == id })
}

// earliest returns the earlier of two times, of which a zero one is unknown.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
