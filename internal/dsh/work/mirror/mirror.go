// Package mirror folds a DSH session's log into the state of each piece of its work.
//
// DSH's log is authoritative, and a [Mirror] is only a cache of it: the same events always give the same
// state, so after any gap or surprise the caller builds a new one. An event that makes no sense is ignored,
// and never an error. The package does no I/O and reads no clock.
package mirror

import (
	"slices"
	"time"

	"github.com/subgate/subgate/internal/dsh/policy"
)

// MaxWait is how long a person's message may wait before it is parked.
const MaxWait = 24 * time.Hour

// Mirror is the state of one session. The zero value is the empty log of a root session.
type Mirror struct {
	// SubAgent must be set before the first event.
	SubAgent bool
	// Marks has, by the work's ID, the decisions that the log can't hold: [Parked] or [Cancelled].
	// They take effect when the session is reopened, and at [Mirror.ApplyMarks].
	Marks map[string]State

	// Work has the pieces that have not ended, in the order of their arrival.
	Work []*Work
	// Turn is the latest turn.
	Turn      Turn
	Goal      Goal
	Rounds    Rounds
	Reminders []Reminder
	Title     string
	Tally     policy.Tally
	// Background means that the session is a sub-agent whose parent doesn't wait for it.
	Background bool
	// AutoTurns counts the turns since SpokeAt that were neither a person's nor a wake-up.
	AutoTurns int
	// Tokens is the size of the history at the last answer, or 0 if it has been compacted since.
	Tokens int

	// LastAt is the time of the last event, and ReopenedAt that of the last one that an earlier DSH process logged.
	LastAt, ReopenedAt time.Time
	// WordAt is when a person last sent a message or replied to a question, and SpokeAt is when their message last reached the model.
	WordAt, SpokeAt time.Time
	// AnsweredAt is when the model last finished an answer.
	AnsweredAt time.Time
	// NotedAt is when subgate last added a note about a hold to the history.
	NotedAt time.Time
	// DelegatedAt is when a sub-agent was last given a task.
	DelegatedAt time.Time

	inbox map[string][]Message // by queue
	// heardAt has, for each job and sub-agent, when the model was last told that it had ended.
	heardAt map[string]time.Time
	// firedFor has, for each reminder, the due time of its last wake-up.
	firedFor map[string]time.Time
	// personsTurns has the start and the end of each recent turn that was a person's.
	personsTurns [][2]time.Time
	outcomes     []Outcome
}

// Apply folds the next event. The policy says whose messages are a person's.
func (m *Mirror) Apply(p policy.Policy, e Event) {
	if m.inbox == nil {
		m.inbox, m.heardAt, m.firedFor = map[string][]Message{}, map[string]time.Time{}, map[string]time.Time{}
	}
	if e.Type == Reopened {
		m.reopen()
		return
	}
	m.LastAt = time.UnixMilli(e.UnixMilli)
	m.Expire(m.LastAt)
	switch t := &m.Turn; e.Type {
	case policy.TurnStart:
		m.startTurn(e)
	case InboxSpliced:
		m.splice(p, e.Splice)
	case policy.UserMessage:
		m.enter(p, e)
	case Output:
		m.output()
	case Answer:
		m.answer(e)
	case CallFailed:
		m.failCall(e.Failure)
	case ToolCalled:
		t.Calls = append(t.Calls, Pending{e.ID, e.Text, m.LastAt})
		m.useTool(e.Text + e.Fingerprint)
	case ToolReturned:
		t.Calls = without(t.Calls, e.ID)
		m.useTool(e.Fingerprint)
	case Asked:
		t.Questions = append(t.Questions, Pending{e.ID, e.Text, m.LastAt})
	case Replied:
		t.Questions, t.Joined, t.ProgressAt, m.WordAt = without(t.Questions, e.ID), true, m.LastAt, m.LastAt
	case Withdrawn:
		t.Questions = without(t.Questions, e.ID)
	case TurnEnd:
		m.endTurn(e.Ending, e.Failure)
	case policy.GoalChange:
		m.changeGoal(e)
	case ScheduleChange:
		m.changeReminder(e)
	case Titled:
		m.Title = e.Text
	case Delegated:
		m.Background = true
	case HoldNoted:
		m.NotedAt = m.LastAt
	case Compacted:
		m.Tokens = 0
	}
}

// reopen accounts for the end of the DSH process that logged the events so far.
func (m *Mirror) reopen() {
	m.ReopenedAt = m.LastAt
	m.endTurn(Crashed, Failure{})
	m.interruptGoal()
	m.fire(requeue, m.Work...)
	// The channel has told these senders that their messages won't be repeated.
	m.Fail(failureReceipt, m.where(func(w *Work) bool { return w.Receipt && w.State != Parked && !m.IsInInbox(w.ID) })...)
	m.ApplyMarks()
}

// ApplyMarks parks and cancels the work that [Mirror.Marks] names.
func (m *Mirror) ApplyMarks() {
	m.fire(park, m.where(func(w *Work) bool { return m.Marks[w.ID] == Parked && !w.IsInTurn() })...)
	m.fire(cancel, m.where(func(w *Work) bool { return m.Marks[w.ID] == Cancelled })...)
}

// Expire makes the changes that are due to time alone.
func (m *Mirror) Expire(now time.Time) {
	m.fire(park, m.where(func(w *Work) bool { return w.IsPersons() && !w.Since.IsZero() && now.Sub(w.Since) >= MaxWait })...)
	m.fire(cancel, m.Deleted(now)...)
}

// Deleted returns the messages that were removed from the inbox too long ago for a shutdown to have done it.
func (m *Mirror) Deleted(now time.Time) []*Work {
	return m.where(func(w *Work) bool { return w.State == Discarded && now.Sub(w.discardedAt) > shutdownTime })
}

// HasHeard reports whether the model has been told, at or after a time, that a job or a sub-agent has ended.
func (m *Mirror) HasHeard(source string, since time.Time) bool {
	return !m.heardAt[source].Before(since)
}

// WillHear reports whether [Mirror.HasHeard] is true, or a message that will make it so is waiting.
func (m *Mirror) WillHear(source string, since time.Time) bool {
	return m.HasHeard(source, since) || slices.ContainsFunc(m.Work, func(w *Work) bool {
		return slices.Contains(w.Sources, source) && !w.Since.Before(since)
	})
}

// isPerson reports whether a person waits for the answer to a sender's message. A sub-agent's task has a person's kind too.
func (m *Mirror) isPerson(p policy.Policy, sender policy.Sender) bool {
	return p.IsHuman(sender) && (!m.SubAgent || sender.Typed)
}

func (m *Mirror) where(match func(*Work) bool) (work []*Work) {
	for _, w := range m.Work {
		if match(w) {
			work = append(work, w)
		}
	}
	return work
}

func (m *Mirror) inState(state State) []*Work {
	return m.where(func(w *Work) bool { return w.State == state })
}
