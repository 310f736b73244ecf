// Package agenda is the file in which the bridge says what each session will do next, and why one is quiet.
//
// The bridge writes it with a [Publisher]. The operator's commands [Read] it, also while
// DSH is down. It is a report: deleting it loses no work.
package agenda

import (
	"slices"
	"time"
)

// Agenda is what the bridges of one DSH home have published.
type Agenda struct {
	// Written is when the file last changed.
	Written time.Time `json:"written"`
	// Running means that a DSH which wakes these sessions runs now; see [Publisher.Claim].
	Running bool `json:"running"`
	// Unsaved means that this DSH can't write to its home, so that the rest may be out of date.
	Unsaved bool `json:"unsaved,omitzero"`
	// Sessions are in the order of their last change.
	Sessions []Session `json:"sessions"`
	// Problems are those of the agent as a whole.
	Problems []Problem `json:"problems,omitempty"`
}

// Session is one of DSH's sessions.
type Session struct {
	ID        string     `json:"id"`
	Title     string     `json:"title,omitzero"`
	Reminders []Reminder `json:"reminders,omitempty"`
	Goal      *Goal      `json:"goal,omitzero"`
	Counts    []Count    `json:"counts,omitempty"`
	Hold      *Hold      `json:"hold,omitzero"`
	// Question is what an open turn waits for a human to give, if anything.
	Question *Question `json:"question,omitzero"`
	// Busy means that a turn is open, and Waiting that this turn only waits for a hold to end.
	Busy    bool `json:"busy,omitzero"`
	Waiting bool `json:"waiting,omitzero"`
	// Turn describes the open turn, if there is one.
	Turn *Turn `json:"turn,omitzero"`
	// Guest means that the session is not the owner's.
	Guest bool `json:"guest,omitzero"`
	// Failures lists the work that has failed permanently in the last week. Later work doesn't remove an entry.
	Failures []Failure `json:"failures,omitempty"`
}

// Turn is an open turn, together with its sub-agents.
type Turn struct {
	// Cause is the ledger's label for what opened the turn, such as "wake-up".
	Cause string `json:"cause"`
	// ProgressAt is when the model or a tool last produced anything, to within a minute.
	ProgressAt time.Time `json:"progressAt"`
	// Tool is the tool whose result the turn waits for, if any.
	Tool string `json:"tool,omitzero"`
	// Attended means that a person is present.
	Attended bool `json:"attended,omitzero"`
}

// Failure is work that will not be tried again.
type Failure struct {
	// ID is the same in every process that derives this failure, and unique within its session.
	ID string    `json:"id"`
	At time.Time `json:"at"`
	// Why is the error, and Advice is what the owner can do about it.
	Why    string `json:"why"`
	Advice string `json:"advice,omitzero"`
	// Work names what was not done, such as a reminder by its text.
	Work []string `json:"work,omitempty"`
	// Reported means that an earlier release has told the owner, so that the failure is only listed.
	Reported bool `json:"reported,omitzero"`
}

// Problem is a condition of the bridge that the owner should hear of.
type Problem struct {
	// Kind is one word, such as [PolicyFault]. An agenda has at most one problem of each kind.
	Kind string `json:"kind"`
	// Text says what is wrong, and Advice is what the owner can do about it.
	Text   string    `json:"text"`
	Advice string    `json:"advice,omitzero"`
	Since  time.Time `json:"since"`
}

// The kinds of [Problem].
const (
	PolicyFault    = "policy"   // a policy file can't be used
	PolicyLoosened = "loosened" // the policy allows more than it did
	StateDamaged   = "damaged"  // a state file was damaged
)

// Reminder is one that is still to be delivered.
type Reminder struct {
	ID   string    `json:"id"`
	Text string    `json:"text"`
	Due  time.Time `json:"due"`
	// Repeats is empty for a one-shot reminder, and otherwise words such as "every 10m".
	Repeats string `json:"repeats,omitzero"`
}

// Goal is a session's goal.
type Goal struct {
	Text string `json:"text"`
	// State is DSH's word for it.
	State     string `json:"state"`
	Rounds    int    `json:"rounds"`
	MaxRounds int    `json:"maxRounds,omitzero"`
	// Running means that the goal wants further rounds.
	Running bool `json:"running,omitzero"`
	// Due is when a running goal's next round should have begun. It is in the future while the goal
	// backs off after rounds that did nothing, and BackOffSeconds is then the length of that wait.
	Due            time.Time `json:"due,omitzero"`
	BackOffSeconds int       `json:"backOffSeconds,omitzero"`
}

// Count is how much of one of the policy's limits a session has used.
type Count struct {
	Name string `json:"name"`
	Used int    `json:"used"`
	// Limit is 0 if there is none.
	Limit int `json:"limit,omitzero"`
}

// Question is an approval or an answer that has been asked for.
type Question struct {
	// About is in words such as "approval of bash".
	About string    `json:"about"`
	Since time.Time `json:"since"`
}

// Failed is the reason of a [Hold] on work that has stopped permanently.
const Failed = "failed"

// Hold is why a session's unattended work waits.
type Hold struct {
	// Reason is one word, and Why says it in full.
	Reason string `json:"reason"`
	Why    string `json:"why"`
	// Work names what is held, such as a reminder by its text.
	Work  []string  `json:"work,omitempty"`
	Since time.Time `json:"since,omitzero"`
	// Until is zero if the end is not known.
	Until time.Time `json:"until,omitzero"`
	// NeedsHuman means that the work doesn't resume by itself.
	NeedsHuman bool `json:"needsHuman,omitzero"`
	// HalfDone means that a wake-up had run a tool before it was held.
	HalfDone bool `json:"halfDone,omitzero"`
}

// HasWork reports whether there is more to say of the session than its title and counts.
func (s Session) HasWork() bool {
	return len(s.Reminders) > 0 || s.Goal != nil || s.Hold != nil || s.Busy || len(s.Failures) > 0
}

// IsWorking reports whether the session has an open turn that isn't waiting.
func (s Session) IsWorking() bool { return s.Busy && !s.Waiting }

// EndTurn forgets what is true only while the DSH that published the session runs.
func (s *Session) EndTurn() { s.Busy, s.Waiting, s.Question, s.Turn = false, false, nil, nil }

// Held returns the sessions that have a hold.
func (a *Agenda) Held() []Session {
	return a.where(func(s Session) bool { return s.Hold != nil })
}

// Due returns the sessions with work that a running DSH would do, or try again, at now.
func (a *Agenda) Due(now time.Time) []Session {
	return a.where(func(s Session) bool {
		if s.Hold != nil {
			return !s.Hold.NeedsHuman && !s.Hold.Until.After(now)
		}
		return s.Goal != nil && s.Goal.Running || slices.ContainsFunc(s.Reminders, func(r Reminder) bool { return !r.Due.After(now) })
	})
}

func (a *Agenda) where(match func(Session) bool) []Session {
	return slices.DeleteFunc(slices.Clone(a.Sessions), func(s Session) bool { return !match(s) })
}

// Titles returns the titles by session id, for the sessions that have one.
func (a *Agenda) Titles() map[string]string {
	titles := map[string]string{}
	for _, s := range a.Sessions {
		if s.Title != "" {
			titles[s.ID] = s.Title
		}
	}
	return titles
}
