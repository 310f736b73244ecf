package reconcile

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/dsh/notify"
	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/dsh/work/mirror"
)

// ProblemLate is the kind of [agenda.Problem] that says that DSH started and found work overdue.
const ProblemLate = "late"

// reported is what this process has written notices about, for one root session.
type reported struct {
	// newest is when the newest work began to wait that a notice of a hold has named.
	newest time.Time
	// hold is the last hold that was announced, until no work is held any more, and heldSince is when the first one began.
	hold      *hold
	heldSince time.Time
	// isLateChecked means that the session has been checked for work that is late.
	isLateChecked bool
}

func (st *State) notice(kind string, root *session, text string) {
	st.actions.Notices = append(st.actions.Notices, Notice{kind, notify.Session{ID: root.id, Title: root.mirror.Title}, text})
}

// announce writes the notices and the journal's events about a family's holds, and adds a note to the session.
func (p *pass) announce(f *family) {
	root, listed := f.root, p.listedHolds(f)
	p.noticeLateWork(f)
	if len(listed) == 0 {
		p.noticeResumption(f)
	}

	// A note fits only where no step is under way. If the root's turn is in a tool call, the sub-agent that waits gets it.
	target := root
	if root.mirror.Turn.Open && !root.isWaiting {
		i := slices.IndexFunc(f.subAgents, p.isBlocking)
		if target = nil; i >= 0 {
			target = f.subAgents[i]
		}
	}
	holds, newest := inForce(listed, p.now)
	if len(holds) == 0 || target == nil && root.mirror.Turn.Failure.Code != "" { // DSH is still retrying by itself.
		return
	}
	if first := holds[0]; newest.After(root.reported.newest) && first.reason != reasonEarlier {
		if root.reported.newest = newest; root.reported.hold == nil {
			root.reported.heldSince = first.since()
		}
		root.reported.hold = first
		p.journal(root, agenda.WorkHeld, first.work[0], first.reason, first.since())
		if root.mirror.NotedAt.Before(newest) {
			p.notice("held", root, describe(holds)+adviceByReason[first.reason])
		}
	}
	if target != nil && target.isLive && target.mirror.NotedAt.Before(newest) {
		if note := p.holdNote(target, holds, p.now); note != nil {
			p.request(target, Request{Verb: AddNote, Note: note})
		}
	}
}

// noticeResumption reports the end of a hold that was announced, unless its work has been cancelled or has failed.
func (p *pass) noticeResumption(f *family) {
	root, h := f.root, f.root.reported.hold
	if h == nil {
		return
	}
	root.reported.hold = nil
	if state := h.work[0].State; state == mirror.Cancelled || state == mirror.Failed {
		return
	}
	p.journal(root, agenda.WorkResumed, h.work[0], h.reason, p.now)
	if p.now.Sub(root.reported.heldSince) >= lateAfter {
		p.notice("resumed", root, fmt.Sprintf("The hold (%s) has ended, and unattended work has resumed.", h.reason))
	}
}

// inForce returns the holds whose work is not being retried, and when the newest of that work began to wait.
func inForce(all []*hold, now time.Time) (holds []*hold, newest time.Time) {
	for _, h := range all {
		if h.isDue(now) || h.reason == reasonIdleGoal {
			continue
		}
		holds = append(holds, h)
		for _, w := range h.work {
			if w.Since.After(newest) {
				newest = w.Since
			}
		}
	}
	return holds, newest
}

// noticeLateWork reports the work that had been ready for long when this process first saw its session.
func (p *pass) noticeLateWork(f *family) {
	if f.root.reported.isLateChecked {
		return
	}
	f.root.reported.isLateChecked = true
	var late []*mirror.Work
	for _, s := range f.members() {
		for _, w := range f.plans[s].ready {
			if w.Setback == nil && !s.mirror.Turn.Open && p.startedAt.Sub(w.Since) > lateAfter {
				late = append(late, w)
			}
		}
	}
	if len(late) == 0 {
		return
	}
	const text = "DSH has started again, and resumes unattended work that is late"
	p.notice("late", f.root, text+".\n"+list(late...))
	p.late = append(p.late, names(late...)...)
	p.actions.Problems = append(p.actions.Problems, agenda.Problem{
		Kind: ProblemLate, Since: p.startedAt, Text: text + ": " + strings.Join(p.late, "; ") + ".", Advice: "If you didn't stop DSH, look at its log.",
	})
}

// noticeTurnEnd logs a root session's counts, and writes a notice if the turn that has ended filled a limit.
func (st *State) noticeTurnEnd(s *session, now time.Time) {
	if s.parent != "" {
		return
	}
	standing := st.policy.Standing(&s.mirror.Tally, now)
	var words []string
	for _, count := range st.counts(s, standing) {
		words = append(words, strings.TrimSuffix(fmt.Sprintf("%s %d/%d", count.Name, count.Used, count.Limit), "/0"))
	}
	counts := strings.Join(words, ", ")
	st.actions.Turns = append(st.actions.Turns, TurnSummary{s.id, counts})
	if s.mirror.Turn.Woke && len(standing.Reached) > 0 {
		st.notice("reached", s, "The session may not wake itself: "+standing.Why()+".\nCounts: "+counts+".")
	}
}

// noticeStreakEnding writes the summary of a streak that a sender's message is about to end.
func (st *State) noticeStreakEnding(s *session, sender policy.Sender) {
	if s.parent != "" || !st.policy.SummarizeStreak || !st.policy.EndsStreak(sender) {
		return
	}
	if streak := st.policy.Streak(&s.mirror.Tally); len(streak) > 0 {
		var text strings.Builder
		fmt.Fprintf(&text, "A human ended a streak of %d. Its wake-ups:\n\n", len(streak))
		for _, wakeUp := range streak {
			fmt.Fprintln(&text, policy.Stamp(wakeUp))
		}
		st.notice("summary", s, text.String())
	}
}
