package reconcile

import (
	"slices"
	"time"

	"github.com/subgate/subgate/internal/dsh/work/mirror"
)

// MissingParents returns the parents of stored sub-agents that must be read before the scan can end.
func (st *State) MissingParents() (ids []string) {
	for _, s := range st.sessions {
		if !s.isLive && s.mirror.Background && !st.Knows(s.parent) && !slices.Contains(ids, s.parent) {
			ids = append(ids, s.parent)
		}
	}
	return ids
}

// Drop forgets a stored session and its stored sub-agents, and returns their IDs.
func (st *State) Drop(id string) (dropped []string) {
	for _, s := range st.sessions {
		if root := st.root(s); !s.isLive && (root.id == id || root.parent == id) {
			dropped = append(dropped, s.id)
		}
	}
	for _, id := range dropped {
		delete(st.sessions, id)
	}
	return dropped
}

// settleStoredSubAgents keeps only the stored sub-agents that are to be resumed, or whose parent has yet to hear that they ended.
func (p *pass) settleStoredSubAgents(f *family) {
	var settled []*session
	for _, s := range f.members() {
		if s.isLive || s.parent == "" || p.isScanning {
			continue
		}
		parent, since := p.sessions[s.parent], s.activeSince()
		unfinished := slices.DeleteFunc(slices.Clone(s.mirror.Work), func(w *mirror.Work) bool { return w.State == mirror.Parked })
		switch {
		case !s.mirror.Background, p.isArchived(s), parent != nil && parent.mirror.HasHeard(s.id, since):
		case parent == nil || parent.parent != "":
			s.mirror.Fail(mirror.Failure{Message: "a sub-agent was cut short when DSH stopped, and can't be resumed because its parent is a sub-agent or is gone"}, unfinished...)
			p.recordOutcomes(s, p.now)
		case len(unfinished) > 0, s.mirror.LastAt.After(s.record.MigratedAt) && !parent.mirror.WillHear(s.id, since):
			continue
		}
		settled = append(settled, s)
	}
	f.subAgents = slices.DeleteFunc(f.subAgents, func(s *session) bool { return slices.Contains(settled, s) })
	for _, s := range settled {
		p.setAside(s)
	}
}

// activeSince returns when a sub-agent's latest task began.
func (s *session) activeSince() time.Time {
	return slices.MaxFunc([]time.Time{s.mirror.Turn.StartedAt, s.mirror.DelegatedAt}, time.Time.Compare)
}

// reportLosses tells an idle root session of the jobs and sub-agents whose end it missed because DSH stopped.
// The note is then work like any other message. It reports whether there is anything to tell.
func (p *pass) reportLosses(f *family) bool {
	root, anyTime := f.root, time.Unix(0, 0)
	isReported := func(job Job) bool { return root.mirror.WillHear(job.ID, anyTime) }
	if lost := slices.DeleteFunc(slices.Clone(root.record.LostJobs), isReported); len(lost) > 0 {
		p.request(root, Request{Verb: Prompt, Note: lostJobsNote(lost)})
		return true
	}
	// The record outlives the note until the model has answered, which shows that DSH has stored the note.
	isUnheard := func(job Job) bool { return !root.mirror.HasHeard(job.ID, anyTime) }
	if jobs := root.record.LostJobs; len(jobs) > 0 && root.mirror.Turn.Answered && !slices.ContainsFunc(jobs, isUnheard) {
		root.record.LostJobs = nil
		p.save(root)
	}
	for _, s := range f.subAgents {
		if !s.isLive && len(s.mirror.Work) == 0 && !p.isScanning {
			p.request(root, Request{Verb: Prompt, Note: subAgentEndedNote(s)})
			return true
		}
	}
	return false
}

// needsReopening reports whether a stored root session has work that only a live session can do.
func (p *pass) needsReopening(f *family) bool {
	root := f.root
	isParked := func(r mirror.Reminder) bool { return root.record.Marks[r.ID] == mirror.Parked }
	switch {
	case root.parent != "" || p.isArchived(root) || slices.ContainsFunc(p.remindersOf(root), isParked):
		return false
	case len(f.subAgents)+len(root.record.LostJobs)+len(p.overdueReminders(root, p.now)) > 0:
		return true
	case p.reminders == nil && len(root.mirror.Reminders) > 0: // DSH fires those only in a live session.
		return true
	default:
		return slices.ContainsFunc(root.mirror.Work, func(w *mirror.Work) bool { return w.State != mirror.Parked && !p.isWithdrawn(root, w) })
	}
}

// reopenOne reopens the stored session that is needed soonest. One at a time leaves DSH's thread free for people.
func (p *pass) reopenOne(roots []*session) {
	if slices.ContainsFunc(roots, func(s *session) bool { return s.request == Reopen }) {
		return
	}
	neededAt := func(s *session) (at time.Time) {
		for _, r := range s.mirror.Reminders {
			at = mirror.Earliest(at, r.Due)
		}
		for _, w := range s.mirror.Work {
			at = mirror.Earliest(at, w.Since)
		}
		return at
	}
	slices.SortStableFunc(roots, func(a, b *session) int { return neededAt(a).Compare(neededAt(b)) })
	for _, s := range roots {
		if p.request(s, Request{Verb: Reopen}) {
			return
		}
	}
}

// setAside forgets a stored session, which need not be read again until it changes. One whose
// reminders are in DSH's own store is kept, so that the agenda follows them.
func (st *State) setAside(s *session) {
	if s.parent == "" && len(st.reminders[s.id]) > 0 && len(st.remindersOf(s)) > 0 {
		return
	}
	if len(s.mirror.Reminders) == 0 || !st.isArchived(s) { // Those fire again if the session is restored.
		s.record.Idle = s.storedRevision
	}
	st.save(s)
	delete(st.sessions, s.id)
}
