package reconcile

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/dsh/work/mirror"
)

const (
	// A failure is listed for failureLife, or until maxFailures have followed it in the same session.
	failureLife = 7 * 24 * time.Hour
	maxFailures = 100
)

// Record is the little that must be remembered about a session, and that its log can't hold.
type Record struct {
	// Process names the DSH that has the session open, and Headless says that it was a run from the command line.
	Process  string `json:"process,omitzero"`
	Headless bool   `json:"headless,omitzero"`
	// Idle is the revision at which the stored session was found to have no work.
	Idle string `json:"idle,omitzero"`
	// Jobs has the background jobs that run in Process. LostJobs has those that ended with an earlier process, until the model is told.
	Jobs     []Job `json:"jobs,omitempty"`
	LostJobs []Job `json:"lostJobs,omitempty"`
	// SubAgentTurns counts the unattended turns of the session's sub-agents.
	SubAgentTurns TurnCount `json:"subAgentTurns,omitzero"`
	// Marks is [mirror.Mirror.Marks], and also names any reminder for which a stored session isn't reopened.
	Marks map[string]mirror.State `json:"marks,omitempty"`
	// Failures has those of the session and of its sub-agents.
	Failures []agenda.Failure `json:"failures,omitempty"`
	// Legacy is set until the session's old work has been sorted out, and MigratedAt is then the time of its last old event.
	Legacy     *Legacy   `json:"legacy,omitzero"`
	MigratedAt time.Time `json:"migratedAt,omitzero"`
}

// Job is a background job.
type Job struct {
	ID    string    `json:"id"`
	Label string    `json:"label"`
	Since time.Time `json:"since,omitzero"`
}

// TurnCount is a number of turns since the owner spoke at a time.
type TurnCount struct {
	Since time.Time `json:"since"`
	Count int       `json:"count"`
}

// SetJobs replaces the background jobs of a live session.
func (st *State) SetJobs(id string, jobs []Job) {
	if s := st.sessions[id]; s != nil && s.isLive && s.parent == "" {
		s.record.Jobs = jobs
		st.save(s)
		st.touch(s)
	}
}

// takeOver brings a record up to date with the fact that the process which last wrote it no longer has the session.
func (st *State) takeOver(s *session, events []mirror.Event, now time.Time) {
	r := &s.record
	// The part of the log that earlier processes wrote.
	end := len(events)
	for end > 0 && events[end-1].Type != mirror.Reopened {
		end--
	}
	old := sync.OnceValue(func() *mirror.Mirror { return st.fold(s, events[:end]) })
	if r.Legacy != nil {
		st.migrate(s, old(), now)
	}
	if s.isLive && len(r.Marks) > 0 { // DSH fires the reminders of a live session, so they are no longer old work.
		for _, reminder := range old().Reminders {
			delete(r.Marks, reminder.ID)
		}
	}
	if r.Process != st.process {
		for _, job := range r.Jobs {
			if !old().WillHear(job.ID, job.Since) { // The next process uses the same IDs, so the time is added.
				r.LostJobs = append(r.LostJobs, Job{fmt.Sprint(job.ID, "@", job.Since.UnixMilli()), job.ID + ": " + job.Label, job.Since})
			}
		}
		if r.Jobs = nil; r.Headless { // Whoever ran it has seen it end.
			s.mark(mirror.Cancelled, slices.DeleteFunc(old().Work, func(w *mirror.Work) bool { return !w.IsPersons() })...)
		}
	}
	if r.Process, r.Headless, r.Idle = "", s.headless != nil, ""; s.isLive {
		r.Process = st.process
	}
	st.save(s)
}

// mark records a decision about pieces of work, for this and every later mirror.
func (s *session) mark(state mirror.State, work ...*mirror.Work) {
	for _, w := range work {
		put(&s.record.Marks, w.ID, state)
	}
}

func (st *State) save(s *session) {
	r := s.record
	r.Marks = maps.Clone(r.Marks)
	put(&st.actions.Records, s.id, r)
}

// autoTurns counts the unattended turns of a root session and its sub-agents since the owner last spoke.
func (s *session) autoTurns() int { return s.mirror.AutoTurns + s.subAgentTurns() }

func (s *session) subAgentTurns() int {
	if turns := s.record.SubAgentTurns; turns.Since.Equal(s.mirror.SpokeAt) {
		return turns.Count
	}
	return 0
}

func (st *State) recordOutcomes(s *session, now time.Time) {
	for _, outcome := range s.mirror.TakeOutcomes() {
		st.recordOutcome(s, outcome, now)
	}
}

// recordOutcome puts work that has ended in the journal. A failure is also listed and gets a notice, once.
func (st *State) recordOutcome(s *session, o mirror.Outcome, now time.Time) {
	root := st.root(s)
	switch {
	case s.parent != "" && o.State != mirror.Failed: // Its report to its parent is the piece of work that counts.
		return
	case o.State != mirror.Failed:
		st.journal(root, agenda.Outcome(o.State), o.Work, "", o.At)
		return
	case now.Sub(o.At) > failureLife || st.isArchived(s) || root.record.hasHad(o):
		return
	}
	failure := failureOf(o)
	failures := append(root.record.recentFailures(now), failure)
	root.record.Failures = failures[max(len(failures)-maxFailures, 0):]
	st.save(root)
	st.journal(root, agenda.WorkFailed, o.Work, "", o.At)
	st.notice("failed", root, "Work has stopped, and won't be tried again: "+failure.Why+".\n"+list(o.Work)+"\n"+failure.Advice)
}

func (r *Record) recentFailures(now time.Time) []agenda.Failure {
	return slices.DeleteFunc(slices.Clone(r.Failures), func(f agenda.Failure) bool { return now.Sub(f.At) > failureLife })
}

// hasHad reports whether a failure is listed, or has been pushed off the list by later ones.
func (r *Record) hasHad(o mirror.Outcome) bool {
	return len(r.Failures) >= maxFailures && !o.At.After(r.Failures[0].At) ||
		slices.ContainsFunc(r.Failures, func(f agenda.Failure) bool { return f.ID == o.ID })
}

func (st *State) journal(root *session, outcome agenda.Outcome, w *mirror.Work, reason string, at time.Time) {
	put(&st.actions.Journal, root.id+" "+w.ID+" "+string(outcome)+" "+reason, agenda.Event{
		At: at, Session: root.id, Outcome: outcome, Cause: w.Cause, Work: name(w), Reason: reason, Guest: root.isGuest && w.IsPersons(),
	})
}
