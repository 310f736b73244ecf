package mirror

import (
	"cmp"
	"hash/crc32"
	"slices"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/policy"
)

// Turn is a session's latest turn.
type Turn struct {
	Open      bool
	StartedAt time.Time
	// ProgressAt is when the model, a tool or a person last produced anything.
	ProgressAt time.Time
	// Claimed has the messages that a step has taken from the inbox, and that have not entered the history.
	Claimed []Message
	// Calls has the tool calls that have no result, and Questions the requests to which nobody has replied.
	Calls, Questions []Pending
	// Failure is that of the last model call, until the model answers again.
	Failure Failure

	// Persons means that a person's message opened the turn or joined it, or that the turn resumes such a turn.
	Persons bool
	// Joined means that a person has replied to one of the turn's questions.
	Joined bool
	// Resumed means that subgate opened the turn to finish an earlier one.
	Resumed bool
	// Scheduled means that the turn is a wake-up that had not used up its scheduled model calls when it began.
	Scheduled bool
	// Stepped means that the turn's first messages have entered the history.
	Stepped bool
	// Answered means that the model has produced output in this turn, and Woke that a wake-up was counted then.
	Answered, Woke bool

	cause string
	// midStep means that the model has produced output since the last complete answer or failure.
	midStep bool
	// fingerprint stands for the turn's tool calls and their results. It is 0 if there were none.
	fingerprint uint32
}

// Pending is a tool call or a question that has had no reply.
type Pending struct {
	ID, Name string
	Since    time.Time
}

func without(pending []Pending, id string) []Pending {
	return slices.DeleteFunc(pending, func(p Pending) bool { return p.ID == id })
}

// Cause returns the ledger's label for the turn.
func (t *Turn) Cause() string {
	if t.Persons {
		return CauseHuman
	}
	return cmp.Or(t.cause, CauseJob)
}

// IsAnswering reports whether the turn is open, and the model has answered since any failure.
func (t *Turn) IsAnswering() bool { return t.Open && t.Answered && t.Failure.Code == "" }

// TurnWork returns the work of the open turn. Before the first step, that is the work that the step has claimed.
func (m *Mirror) TurnWork() []*Work {
	if m.Turn.Stepped {
		return m.where((*Work).IsInTurn)
	}
	return m.ClaimedWork()
}

// Lead returns the work that the open turn is mainly for, or nil if it has none left: a person's, or else what opened it.
func (m *Mirror) Lead() (lead *Work) {
	for _, w := range m.TurnWork() {
		if lead == nil || w.IsPersons() || !lead.IsPersons() {
			lead = w
		}
	}
	return lead
}

// WasPersonsAt reports whether a person's turn was open at a time in the last day.
func (m *Mirror) WasPersonsAt(at time.Time) bool {
	return m.Turn.Open && m.Turn.Persons && !at.Before(m.Turn.StartedAt) ||
		slices.ContainsFunc(m.personsTurns, func(turn [2]time.Time) bool { return !at.Before(turn[0]) && !at.After(turn[1]) })
}

func (m *Mirror) startTurn(e Event) {
	m.endTurn(Crashed, Failure{}) // A turn that is still open has lost its end.
	m.Tally.Add(e.Event)
	m.fire(cancel, m.inState(Discarded)...)
	m.Turn = Turn{Open: true, StartedAt: m.LastAt, ProgressAt: m.LastAt}
}

// enter notes a message that is added to the history.
func (m *Mirror) enter(p policy.Policy, e Event) {
	t := &m.Turn
	m.adoptNote()
	message, wasClaimed := m.takeClaimed(e)
	switch {
	case message.IsOurs() && !wasClaimed:
		return
	case !wasClaimed && t.Open && (m.isPerson(p, e.Sender) || e.Sender.IsScheduler()): // It was never in this session's inbox.
		m.receive(p, message, NextStep)
	}
	for _, source := range message.Sources {
		m.heardAt[source] = m.LastAt
	}

	work := m.WorkOf(message)
	if m.isPerson(p, e.Sender) {
		m.count() // A wake-up in the same turn belongs to the streak that ends here.
		t.Persons, m.SpokeAt, m.AutoTurns = true, m.LastAt, 0
		// A new message continues the person's unfinished turns. The model is told of the parked work, which is then theirs to ask for.
		work = append(work, m.where(func(w *Work) bool { return w.IsPersons() && w.State == Interrupted })...)
		m.fire(cancel, m.where(func(w *Work) bool { return w.State == Parked && w.ID != message.ID })...)
		for _, w := range work {
			w.Since, w.Setback, w.restarts, w.Receipt = time.Time{}, nil, nil, w.Receipt && w.ID == message.ID
		}
	}
	if message.IsGoalRound() {
		m.Goal.Rounds = message.Sender.Round
	}
	if !e.Sender.IsScheduler() { // A wake-up is counted when the model answers.
		m.Tally.Add(e.Event)
	}
	if t.Open {
		m.startWork(message, work)
	}
}

// takeClaimed returns the claimed message that an event enters. Another plugin may have given it a new ID.
func (m *Mirror) takeClaimed(e Event) (message Message, wasClaimed bool) {
	t := &m.Turn
	i := slices.IndexFunc(t.Claimed, func(c Message) bool { return c.ID == e.ID })
	if message = (Message{ID: e.ID, Sender: e.Sender}); i < 0 {
		i = slices.IndexFunc(t.Claimed, func(c Message) bool { return c.Sender == e.Sender })
	}
	if i >= 0 {
		message, t.Claimed = t.Claimed[i], slices.Delete(slices.Clone(t.Claimed), i, i+1)
	}
	return message, i >= 0
}

// startWork adds the work of a message to the open turn.
func (m *Mirror) startWork(message Message, work []*Work) {
	t := &m.Turn
	hasOtherWork := len(m.where((*Work).IsInTurn))+len(m.ClaimedWork()) > 0
	m.fire(start, work...)
	t.Stepped = true
	for _, w := range work {
		w.TurnAt = t.StartedAt
		// News that only comes along with other work is done once the model has it.
		if hasOtherWork && !w.Receipt && !message.IsOurs() && (w.Cause == CauseJob || w.Cause == CauseSubAgent) {
			m.fire(finish, w)
		} else if !t.Answered {
			t.cause, t.Resumed = w.Cause, w.ID != message.ID && message.IsOurs()
			t.Scheduled = w.Cause == CauseWakeUp && w.ModelCalls < agentstream.ScheduledCalls
		}
	}
}

func (m *Mirror) output() {
	m.count()
	m.fire(start, m.inState(Stalled)...)
	t := &m.Turn
	t.Answered, t.midStep, t.Failure, t.ProgressAt = true, true, Failure{}, m.LastAt
}

// count sets the open turn against its limit, unless the turn only finishes work that has been counted.
func (m *Mirror) count() {
	var isWakeUp, isOther bool
	for _, w := range m.where(func(w *Work) bool { return w.IsInTurn() && !w.Counted }) {
		if w.Counted = true; w.Cause == CauseWakeUp {
			m.withdrawReminders(w.Sources...) // It stands for every occurrence of its reminders that is still waiting.
		}
		isWakeUp, isOther = isWakeUp || w.Cause == CauseWakeUp, isOther || w.Cause != CauseWakeUp
	}
	switch {
	case isWakeUp:
		m.Turn.Woke = true
		m.Tally.Add(policy.Event{Type: policy.UserMessage, UnixMilli: m.LastAt.UnixMilli(), Sender: policy.Scheduler})
	case isOther && !m.Turn.Persons:
		m.AutoTurns++
	}
}

func (m *Mirror) answer(e Event) {
	m.output()
	m.Turn.midStep, m.AnsweredAt, m.Tokens = false, m.LastAt, e.Tokens
	for _, w := range m.inState(Running) {
		w.Since, w.Setback = time.Time{}, nil
		w.ModelCalls++
	}
	if e.Fingerprint != "" {
		m.useTool(e.Fingerprint)
	}
}

func (m *Mirror) useTool(fingerprint string) {
	t := &m.Turn
	t.fingerprint, t.ProgressAt = crc32.Update(t.fingerprint, crc32.IEEETable, []byte(fingerprint)), m.LastAt
	for _, w := range m.inState(Running) {
		w.RanTool = true
	}
}

// failCall notes the failure of a model call. A final one changes nothing yet, because DSH may still recover from it.
func (m *Mirror) failCall(failure Failure) {
	t := &m.Turn
	if !failure.IsFinal() {
		for _, w := range m.where((*Work).IsInTurn) {
			w.setBack(failure, m.LastAt, t.midStep)
			m.fire(stall, w)
		}
	}
	t.Failure, t.midStep = failure, false
}
