package reconcile

import (
	"time"

	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/dsh/notify"
	"github.com/subgate/subgate/internal/dsh/warm"
)

// Actions are what the caller of [State.Reconcile] must do.
type Actions struct {
	// Requests are for DSH. Each one's result must be given to [State.Finish].
	Requests []Request
	// Polls has the gateways whose status must be given to [State.SetStatus]: true for the guests', and false for the owner's.
	Polls []bool

	// Records and Sleeps are by session, and Journal is by the ID of its event.
	Records  map[string]Record
	Sleeps   map[string]warm.Sleep
	Journal  map[string]agenda.Event
	Agenda   []agenda.Session
	Problems []agenda.Problem
	Notices  []Notice
	// Turns are for the log.
	Turns []TurnSummary

	// Next is when Reconcile must be called again if nothing happens before.
	Next time.Time
}

// TurnSummary is how much of its limits a session had used when a turn ended.
type TurnSummary struct{ Session, Counts string }

// Notice is a text for the owner's folder of notices.
type Notice struct {
	Kind    string
	Session notify.Session
	Text    string
}

// Verb names what a [Request] asks of DSH.
type Verb string

// The verbs. plugin/limits-work.js carries them out.
const (
	// Reload sends a live session's whole log again.
	Reload Verb = "reload"
	// Reopen makes a stored root session live, with its own tools and model.
	Reopen Verb = "reopen"
	// Send starts a turn for a message, which is put in the inbox unless it is still there.
	Send Verb = "send"
	// Prompt starts a turn with a note.
	Prompt Verb = "prompt"
	// PromptSubAgent makes a stored sub-agent live with a note, which carries any messages that it never got.
	PromptSubAgent Verb = "promptSubAgent"
	// ResumeGoal makes DSH drive the goal again, after adding any note to the history.
	ResumeGoal Verb = "resumeGoal"
	// FireReminders makes DSH's scheduler look at the session's reminders again.
	FireReminders Verb = "fireReminders"
	// Yield ends the open turn without an error, and keeps the inbox.
	Yield Verb = "yield"
	// AddNote adds a note to the history, and starts no turn.
	AddNote Verb = "addNote"
	// Compact summarises the history.
	Compact Verb = "compact"
)

// Request is something that DSH is asked to do to a session. DSH declines one that changes a live
// session if that has moved past the position, so no action rests on a stale decision.
type Request struct {
	Position
	Verb Verb `json:"verb"`
	// Parent is set for a sub-agent.
	Parent string `json:"parent,omitzero" ts:"dsh-session.SessionId"`
	// Messages has the IDs of the messages to send.
	Messages []string `json:"messages,omitzero"`
	Note     *Note    `json:"note,omitzero"`
}

// Note is a message of subgate's in a session. The page shows the summary.
type Note struct {
	Summary string `json:"summary"`
	Text    string `json:"text"`
	// Resumes and Sources come back from the log, as the fields of the same names in [mirror.Message].
	Resumes []string `json:"resumes,omitzero"`
	Sources []string `json:"sources,omitzero"`
	// IsAboutHold comes back as the event [mirror.HoldNoted], so that a hold gets one note even across restarts.
	IsAboutHold bool `json:"isAboutHold,omitzero"`
}

// backOff spaces out the requests of one verb that have had no effect.
type backOff struct{ first, until time.Time }

// request asks DSH for something, and reports false if a request is open or it is too soon to repeat this one.
func (p *pass) request(s *session, r Request) (asked bool) {
	b := s.backOffs[r.Verb]
	if s.request != "" || !b.until.IsZero() && !p.reached(b.until) {
		return false
	}
	if b.first.IsZero() {
		b.first = p.now
	}
	b.until = p.now.Add(min(max(p.now.Sub(b.first), gracePeriod), maxFreeBackOff))
	s.request, s.backOffs[r.Verb] = r.Verb, b
	r.Position, r.Parent = s.position(), s.parent
	p.actions.Requests = append(p.actions.Requests, r)
	return true
}

// Finish takes the result of a request. accepted is false if DSH declined it.
func (st *State) Finish(r Request, accepted bool, err error) {
	s := st.sessions[r.Session]
	if s == nil || s.request != r.Verb {
		return
	}
	s.request = ""
	if r.Verb != Compact { // A failed compaction costs only cache.
		s.requestError = err
	}
	if wasStale := !accepted && err == nil && s.revision != r.Revision; wasStale {
		delete(s.backOffs, r.Verb)
	}
	if !accepted && !s.mirror.Turn.Open { // A turn that DSH has started by itself keeps the slot.
		s.slotUntil = time.Time{}
	}
	st.touch(s)
}

func put[V any](into *map[string]V, key string, value V) {
	if *into == nil {
		*into = map[string]V{}
	}
	(*into)[key] = value
}
