package hold

import (
	"fmt"
	"slices"
	"time"

	"github.com/subgate/subgate/internal/dsh/policy"
)

// Reason is one word for why work is held. It may also be an [agentstream.HoldReason] or a [policy.Reason].
type Reason string

// The reasons that are neither the gateway's nor a limit on wake-ups.
const (
	AutoTurns  Reason = "auto-turns"
	Outage     Reason = "outage"
	RateLimit  Reason = "rate-limit"
	Credential Reason = "credential"
	Restart    Reason = "restart"
	// Earlier holds what had stopped before the first version that goes on with work.
	Earlier Reason = "earlier"
)

// longOverdue is how late a reminder must have been, at the first run, to wait for a human.
const longOverdue = 24 * time.Hour

// Situation is all that a decision needs besides the session's log.
type Situation struct {
	Now     time.Time
	Policy  policy.Policy
	Gateway Gateway
	// FirstRun is when a version that goes on with work first ran in this DSH home.
	FirstRun time.Time
	// AutoTurns is the count of the root session and all of its sub-agents.
	AutoTurns int
	// Waiting means that the open turn is stopped at a model call, until we let it go on.
	Waiting bool
	// CutJobs has the background jobs that ended with an earlier DSH process.
	CutJobs []string
	// Withdrawn, if set, reports whether a message is not to be delivered for now, by what is known outside the log.
	Withdrawn func(source string, sender policy.Sender) bool
}

// Hold is work that waits, and why.
type Hold struct {
	Reason Reason
	// Why is a clause, with no capital and no full stop.
	Why string
	// Until is zero if the end isn't known.
	Until time.Time
	// Own means that the cause is this session's alone, and NeedsHuman that no time ends it.
	Own, NeedsHuman bool
	// Trying means that the pause is over, and it is not yet known whether the cause has ended.
	Trying bool
	Work   []Work

	// due is when to look again, or zero.
	due time.Time
}

// Since returns when the oldest piece of work began to wait.
func (h Hold) Since() (since time.Time) {
	for _, w := range h.Work {
		since = earliest(since, w.Since)
	}
	return since
}

// Plan is the decision on a session's work.
type Plan struct {
	// Next is the work to go on with now, in one turn. With [Situation.Waiting] that is the open turn.
	Next []Work
	// Holds has the work that waits, with one entry for each reason.
	Holds []Hold
	// Review is when the decision will change with no further event. It is zero if it won't.
	Review time.Time
}

// Since returns when the oldest of the work to go on with began to wait.
func (p Plan) Since() time.Time { return Hold{Work: p.Next}.Since() }

// Work returns all of the plan's work. A piece that is being tried is in it twice.
func (p Plan) Work() []Work {
	work := slices.Clone(p.Next)
	for _, h := range p.Holds {
		work = append(work, h.Work...)
	}
	return work
}

// IsEmpty reports whether the session is owed nothing.
func (p Plan) IsEmpty() bool { return len(p.Next) == 0 && len(p.Holds) == 0 }

// Plan decides which work goes on now, and which is held.
func (l *Log) Plan(s Situation) Plan {
	var plan Plan
	if t := l.Turn; s.Waiting {
		work := t.work
		if !t.Stepped {
			work = l.opening()
		}
		if plan.judge(l, s, work); !slices.ContainsFunc(plan.Holds, func(h Hold) bool { return !h.Trying }) {
			plan.Next = append([]Work{}, work...)
		}
	} else if t.Open && !t.Attended && !t.paid && l.trouble != nil {
		for _, w := range t.work {
			h := l.troubleHold(s)
			h.Trying, h.due = true, time.Time{}
			plan.add(h, w)
		}
	}

	free := plan.judge(l, s, l.owed(s))
	if !l.Turn.Open && len(free) > 0 {
		plan.Next = slices.DeleteFunc(slices.Clone(free), func(w Work) bool { return w.Kind != free[0].Kind && !l.SubAgent })
		if free[0].Kind == Undelivered && !l.SubAgent {
			plan.Next = free[:1]
		}
	}
	return plan
}

// judge notes what holds each piece of work, and returns the pieces that may be tried.
func (p *Plan) judge(l *Log, s Situation, work []Work) (free []Work) {
	for _, w := range work {
		h, isHeld := l.obstacle(w, s)
		if isHeld {
			p.add(h, w)
		}
		if !isHeld || h.Trying {
			free = append(free, w)
		}
	}
	return free
}

func (p *Plan) add(h Hold, w Work) {
	i := slices.IndexFunc(p.Holds, func(known Hold) bool { return known.Reason == h.Reason })
	if i < 0 {
		i, p.Holds, p.Review = len(p.Holds), append(p.Holds, h), earliest(p.Review, h.due)
	}
	p.Holds[i].Work = append(p.Holds[i].Work, w)
}

// owed returns the work that nothing but we will start, in the order in which it is to go on.
func (l *Log) owed(s Situation) (work []Work) {
	for _, w := range l.unfinished {
		if w.Cause != CauseGoal || !l.goalIsOwed() {
			work = append(work, w)
		}
	}
	for _, job := range s.CutJobs {
		work = append(work, Work{Kind: Unreported, Cause: CauseJob, Text: job, Since: l.lastAt, touched: s.Now})
	}
	for _, w := range l.undelivered {
		// DSH leaves a job's notice for the next step on purpose, when jobs have woken the session too often.
		isDormant := w.sender.IsJob() && has(l.inbox[NextStep], w.ID)
		if !w.discarded && !isDormant && !has(l.Turn.claimed, w.ID) {
			work = append(work, w)
		}
	}
	if l.goalIsOwed() {
		work = append(work, l.goalWork(l.drive.disarmedAt))
	}
	return slices.DeleteFunc(work, func(w Work) bool {
		// What had stopped before the first run is the human's to take up, once they are back.
		return w.touched.Before(s.FirstRun) && l.AttendedAt.After(w.touched) || s.withdraws(w)
	})
}

func (s Situation) withdraws(w Work) bool {
	return s.Withdrawn != nil && !w.counted && w.allSources(func(id string) bool { return s.Withdrawn(id, w.sender) })
}

// obstacle returns what holds a piece of work, if anything does.
func (l *Log) obstacle(w Work, s Situation) (h Hold, isHeld bool) {
	if w.touched.Before(s.FirstRun) {
		return earlier(), true
	}
	// A step with the engine's own tools may take hours, so the start of its answer must do as a sign that the trouble is over.
	isAnswering := l.Turn.Open && l.Turn.paid && !l.Turn.Attended
	if h, isHeld = l.limitOn(w, s); isHeld || l.trouble == nil || isAnswering {
		return h, isHeld
	}
	return l.troubleHold(s), true
}

func earlier() Hold {
	return Hold{Reason: Earlier, NeedsHuman: true, Why: "it had stopped before this version of subgate first ran, so it waits for a human"}
}

// limitOn returns the limit of the policy that holds a piece of work, if one does.
func (l *Log) limitOn(w Work, s Situation) (h Hold, isHeld bool) {
	switch {
	case w.counted:
	case w.Cause == CauseWakeUp:
		if standing := s.Policy.Standing(&l.Tally, s.Now); len(standing.Reached) > 0 {
			last := standing.Reached[0]
			return Hold{Reason: Reason(last.Reason), Why: standing.Why(), Until: last.Lifts, Own: true, NeedsHuman: last.Lifts.IsZero(), due: last.Lifts}, true
		}
	case s.AutoTurns >= s.Policy.MaxAutoTurns:
		return Hold{Reason: AutoTurns, Own: true, NeedsHuman: true, Why: fmt.Sprintf(
			"the session has had %d of %d unattended turns (maxAutoTurnsCount), until a human speaks", s.AutoTurns, s.Policy.MaxAutoTurns)}, true
	}
	return Hold{}, false
}

func (l *Log) troubleHold(s Situation) Hold {
	known, due := l.trouble.end(s.Gateway)
	h := Hold{Reason: l.trouble.reason(), Why: l.trouble.clause(), Until: known, due: due}
	if !due.IsZero() && !due.After(s.Now) {
		h.Trying, h.due = true, time.Time{}
	}
	return h
}

// Overdue returns the work of an idle session that could go on now, and that has waited since before
// a time. Of the session's reminders, that is those which were due by then.
func (l *Log) Overdue(s Situation, reminders []Reminder, before time.Time) (work []Work) {
	if l.Turn.Open {
		return nil
	}
	work = new(Plan).judge(l, s, l.owed(s))
	for _, r := range reminders {
		if r.Due.After(s.FirstRun) {
			work = append(work, r.work())
		}
	}
	// No one knows when a job was cut.
	return slices.DeleteFunc(work, func(w Work) bool { return w.Kind == Unreported || !w.Since.Before(before) })
}

// FailedAt returns the time of the failure that holds the session, or zero. The gateway's word since then matters.
func (l *Log) FailedAt() time.Time {
	if l.trouble == nil {
		return time.Time{}
	}
	return l.trouble.at
}

// Forgotten returns the hold on a stored session whose reminders were long overdue at the first
// run. To bring such a session to life would fire them.
func (l *Log) Forgotten(firstRun time.Time) (h Hold, isHeld bool) {
	h = earlier()
	for _, r := range l.Reminders {
		if r.Due.Before(firstRun.Add(-longOverdue)) {
			h.Work = append(h.Work, r.work())
		}
	}
	return h, len(h.Work) > 0
}
