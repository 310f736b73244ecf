package hold

import (
	"slices"
	"time"

	"github.com/subgate/subgate/internal/dsh/policy"
)

// Log is a session's own events, folded. The zero value is the empty log of a root session.
type Log struct {
	// SubAgent must be set before the first event.
	SubAgent bool
	// Continuable means that the session is a sub-agent that works in the background.
	Continuable bool
	// WasReopened means that an earlier DSH process wrote part of the log.
	WasReopened bool

	Title     string
	Tally     policy.Tally
	Reminders []Reminder
	Goal      Goal
	// Jobs names the background jobs that run.
	Jobs []string
	// Turn is the latest one.
	Turn Turn
	// Questions are those of the open turn to which no human has replied.
	Questions []Question
	// Loss is the last work that failed for good, until a human speaks or other work succeeds.
	Loss *Loss

	// AutoTurns counts the unattended turns, other than wake-ups, since AttendedAt.
	AutoTurns int
	// AttendedAt is when a human last spoke.
	AttendedAt time.Time
	// NoticedAt is when the session was last given a notice of a hold.
	NoticedAt time.Time
	// DelegatedAt is when a sub-agent was last given a task.
	DelegatedAt time.Time
	// AnsweredAt is when the model last answered.
	AnsweredAt time.Time

	inbox       map[string][]Message // by queue
	undelivered []Work
	unfinished  []Work
	drive       drive
	// trouble is the run of failures since the model last answered, if there is work that it holds.
	trouble *trouble
	// reportedAt has, for each sub-agent, when the model was last told that it had ended.
	reportedAt map[string]time.Time
	// tokens is the size of the history at the last answer, or 0 if it has been compacted since.
	tokens int
	lastAt time.Time
}

// Question is a request for a human's approval or answer.
type Question struct {
	ID, About string
	Since     time.Time
}

// Loss is work that won't be tried again.
type Loss struct {
	Failure
	At   time.Time
	Work []Work
}

// IsByCrash reports whether the loss came with the end of DSH's process, so that no one could be told at the time.
func (l Loss) IsByCrash() bool { return l.Code == codeInterrupted }

// Add folds the next event. The policy says whose messages are a human's.
func (l *Log) Add(p policy.Policy, e Event) {
	at := e.time()
	switch e.Type {
	case policy.TurnStart:
		l.startTurn(e)
	case InboxSpliced:
		l.splice(p, e.Splice, at)
	case policy.UserMessage:
		l.enter(p, e)
	case Output:
		l.output(at)
	case Answer:
		l.answer(e.Tokens, at)
	case Failed:
		l.fail(e.Failure, at)
	case TurnEnd:
		l.endTurn(e, at)
	case Reopened:
		l.reopen()
	case policy.GoalChange:
		l.changeGoal(e, at)
	case ScheduleChange:
		l.changeReminder(e, at)
	case Asked:
		l.Questions = append(l.Questions, Question{e.ID, e.Text, at})
	case Replied:
		l.Questions = slices.DeleteFunc(l.Questions, func(q Question) bool { return q.ID == e.ID })
	case Titled:
		l.Title = e.Text
	case Delegated:
		l.Continuable = true
	case JobsChanged:
		l.Jobs = e.Jobs
	case Compacted:
		l.tokens = 0
	}
	if e.Type != Reopened {
		l.lastAt = at
	}
	if !l.Turn.Open && len(l.undelivered)+len(l.unfinished) == 0 && !l.goalIsOwed() {
		l.trouble = nil
	}
}

// reopen accounts for the end of the process that wrote the events so far.
func (l *Log) reopen() {
	l.WasReopened = true
	l.endTurn(Event{Ending: endInterrupted}, l.lastAt)
	l.disarm(l.lastAt)
	for i := range l.undelivered {
		l.undelivered[i].discarded = false
	}
}

// WasToldOf reports whether the model has been told that a sub-agent's latest turn ended.
func (l *Log) WasToldOf(id string, child *Log) bool {
	return !l.reportedAt[id].Before(child.Turn.StartedAt)
}

// isHuman reports whether a human waits for the answer to a message.
func (l *Log) isHuman(p policy.Policy, sender policy.Sender) bool {
	return p.IsHuman(sender) && (!l.SubAgent || sender.Typed)
}
