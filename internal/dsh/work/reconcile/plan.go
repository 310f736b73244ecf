package reconcile

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/work/failcode"
	"github.com/subgate/subgate/internal/dsh/work/mirror"
)

// A failed attempt is retried after as long as its failures have lasted so far, so the back-off doubles.
// The limit is lower for an attempt that costs nothing.
const (
	minBackOff     = 5 * time.Second
	maxFreeBackOff = 5 * time.Minute
	maxBackOff     = time.Hour
	// recoveryDelay is the least time between a failure and a retry that news of a recovery brings forward.
	recoveryDelay = time.Second
)

// The reasons for a hold, besides the gateway's, the policy's and those of package failcode.
const (
	reasonAutoTurns = "auto-turns"
	// reasonEarlier is for work that had stopped before this release first ran.
	reasonEarlier = "earlier"
	// reasonExpired is for the owner's turn that has waited for [mirror.MaxWait].
	reasonExpired = "expired"
	// reasonStuck is for work that nothing holds, and that DSH doesn't start.
	reasonStuck = "stuck"
	// reasonIdleGoal is for a goal that backs off. The agenda shows that with the goal, and not as a hold.
	reasonIdleGoal = "idle-goal"
)

// hold is a reason for which work waits.
type hold struct {
	reason string
	// why is a clause, with no capital and no full stop.
	why string
	// until is the end of the cause, if that is known, and retryAt is when to try again. A zero retryAt is never.
	until, retryAt time.Time
	needsHuman     bool
	// isLifted means that the gateway no longer holds this work, which only waits out its back-off.
	isLifted bool
	work     []*mirror.Work
}

// isDue reports whether the work may be tried. It stays listed until the model answers.
func (h *hold) isDue(now time.Time) bool { return !h.retryAt.IsZero() && !h.retryAt.After(now) }

// isLong reports whether the wait is known to be long, so that the session is better off idle.
func (h *hold) isLong(now time.Time) bool {
	return h.retryAt.IsZero() || h.until.Sub(now) > time.Minute
}

func (h *hold) since() (since time.Time) {
	for _, w := range h.work {
		since = mirror.Earliest(since, w.Since)
	}
	return since
}

// plan sorts a session's unfinished work.
type plan struct {
	// ready has the work that may be tried now, in the order in which to start it.
	ready []*mirror.Work
	// holds has the work that is held or being retried, with one entry for each reason.
	holds []*hold
}

func (pl plan) holdOn(w *mirror.Work) *hold {
	for _, h := range pl.holds {
		if slices.Contains(h.work, w) {
			return h
		}
	}
	return nil
}

// plan decides which of a session's work may run.
func (st *State) plan(s *session, now time.Time) (pl plan) {
	for _, w := range slices.Concat(s.mirror.Work, st.overdueReminders(s, now)) {
		isAnswering := w.State == mirror.Running && (w.Setback == nil || s.mirror.Turn.IsAnswering())
		if isAnswering || w.State == mirror.Discarded || st.isWithdrawn(s, w) {
			continue
		}
		h := st.holdOn(s, w, now)
		if h == nil || h.isDue(now) {
			pl.ready = append(pl.ready, w)
		}
		if h == nil {
			continue
		}
		i := slices.IndexFunc(pl.holds, func(other *hold) bool { return other.reason == h.reason && other.retryAt.Equal(h.retryAt) })
		if i < 0 {
			i, pl.holds = len(pl.holds), append(pl.holds, h)
		}
		pl.holds[i].work = append(pl.holds[i].work, w)
	}
	slices.SortStableFunc(pl.ready, func(a, b *mirror.Work) int { return cmp.Or(rank(a)-rank(b), a.Since.Compare(b.Since)) })
	return pl
}

// rank orders work: a person's first, then unfinished turns, then messages, and a goal last, since it never leaves the session idle.
func rank(w *mirror.Work) int {
	switch {
	case w.IsPersons():
		return 0
	case w.Cause == mirror.CauseGoal:
		return 3
	case w.State == mirror.Queued:
		return 2
	default:
		return 1
	}
}

// overdueReminders returns the reminders that DSH should have fired. It fires none while a turn is open or the session is closed.
func (st *State) overdueReminders(s *session, now time.Time) (work []*mirror.Work) {
	for _, r := range st.remindersOf(s) {
		if w := r.WakeUp(); now.Sub(r.Due) >= gracePeriod {
			if !s.isLive && s.record.Marks[r.ID] == mirror.Parked {
				w.State = mirror.Parked
			}
			work = append(work, w)
		}
	}
	return work
}

// isWithdrawn reports whether the reminder or the sub-agent that a message came from has made it needless.
func (st *State) isWithdrawn(s *session, w *mirror.Work) bool {
	switch {
	case w.Counted || len(w.Sources) == 0:
		return false
	case w.Cause == mirror.CauseWakeUp:
		isWanted := func(r StoredReminder) bool { return slices.Contains(w.Sources, r.ID) && r.Status != "paused" }
		return st.reminders != nil && !slices.ContainsFunc(slices.Concat(st.reminders[s.id], st.reminders[""]), isWanted)
	default:
		// As DSH shuts down, it tells a parent that its sub-agent has ended. That sub-agent is about to be resumed.
		return w.Sender.Agent != "" && !w.Since.After(s.mirror.ReopenedAt) && (st.isScanning || st.Knows(w.Sender.Agent))
	}
}

// holdOn returns what keeps a piece of work from running, or nil.
func (st *State) holdOn(s *session, w *mirror.Work, now time.Time) *hold {
	m := s.mirror
	switch {
	case w.State == mirror.Parked && s.record.Marks[w.ID] == mirror.Parked:
		return &hold{reason: reasonEarlier, needsHuman: true, why: "it had stopped before this version of subgate first ran, so it waits for a human"}
	case w.State == mirror.Parked:
		return &hold{reason: reasonExpired, needsHuman: true, why: "it has waited for 24 hours, so it no longer resumes by itself"}
	}
	if h := st.limitOn(s, w, now); h != nil {
		return h
	}
	if due := m.Rounds.EndedAt.Add(m.Rounds.BackOff()); w.Cause == mirror.CauseGoal && !w.IsInTurn() && m.Rounds.BackOff() > 0 && due.After(now) {
		return &hold{reason: reasonIdleGoal, until: due, retryAt: due}
	}
	if w.Setback != nil {
		return st.setbackHold(s, w, w.Setback, now)
	}
	// Work that would only meet the failure that other work has met waits behind it, so that the order is kept.
	for _, other := range m.Work {
		if b := other.Setback; b != nil && b.IsExternal() && other.State != mirror.Running && other.State != mirror.Parked && !w.IsPersons() {
			if h := st.setbackHold(s, w, b, now); !h.isDue(now) && !h.isLifted {
				return h
			}
		}
	}
	return nil
}

// limitOn returns the limit of the policy that holds a piece of work, or nil.
func (st *State) limitOn(s *session, w *mirror.Work, now time.Time) *hold {
	root := st.root(s)
	switch {
	case w.Counted || w.IsPersons():
	case w.Cause == mirror.CauseWakeUp:
		if standing := st.policy.Standing(&s.mirror.Tally, now); len(standing.Reached) > 0 {
			last := standing.Reached[0]
			return &hold{reason: string(last.Reason), why: standing.Why(), until: last.Lifts, retryAt: last.Lifts, needsHuman: last.Lifts.IsZero()}
		}
	case w.IsInTurn() && s.parent != "": // A sub-agent's turn is counted as it starts.
	case !st.requestFor(s, w, now).Unattended:
	case root.autoTurns() >= st.policy.MaxAutoTurns:
		return &hold{reason: reasonAutoTurns, needsHuman: true, why: fmt.Sprintf(
			"the session has had %d of %d unattended turns (maxAutoTurnsCount), until a human speaks", root.autoTurns(), st.policy.MaxAutoTurns)}
	}
	return nil
}

// setbackHold says when a piece of work may be tried after a failure.
func (st *State) setbackHold(s *session, w *mirror.Work, b *mirror.Setback, now time.Time) *hold {
	limit := maxBackOff
	if b.IsExternal() {
		limit = maxFreeBackOff
	}
	h := &hold{reason: b.Reason(), why: clause(b.Message), retryAt: b.At.Add(min(max(b.At.Sub(b.First), minBackOff), limit))}
	if b.RetryAfterMs > 0 {
		h.until = b.At.Add(time.Duration(b.RetryAfterMs) * time.Millisecond)
	}
	g, request := st.gateway(st.root(s).isGuest), st.requestFor(s, w, now)
	isPause := h.reason == string(agentstream.HoldPaused)

	if failcode.IsHeld(b.Code) && g.answeredAt.After(b.At) {
		current, isHeld := g.holdOn(request, h.reason, now)
		if h.until, isPause = current.Until, current.Reason == agentstream.HoldPaused; isHeld {
			h.reason, h.why = string(current.Reason), clause(cmp.Or(current.Message, b.Message))
			return h.endingAtUntil(isPause)
		}
		h.isLifted = true
	}
	hasRecovered := g.recoveredAt.After(b.At)
	if b.IsExternal() && !failcode.IsHeld(b.Code) {
		// This process has not seen what happened before it started, and one attempt costs nothing.
		hasRecovered = hasRecovered || s.mirror.AnsweredAt.After(b.At) || b.At.Before(st.startedAt)
	}
	switch isOwnerBack := !request.Unattended && request.LastWordAt.After(b.At); {
	case b.At.Sub(now) > time.Minute: // The clock has been set back.
		h.until, h.retryAt = time.Time{}, now
	case hasRecovered || isOwnerBack:
		h.until, h.retryAt = time.Time{}, b.At.Add(recoveryDelay)
	default:
		h.endingAtUntil(isPause)
	}
	return h
}

// endingAtUntil moves the retry to the hold's known end. Only a pause has no end that trying could find.
func (h *hold) endingAtUntil(isPause bool) *hold {
	if h.until.After(h.retryAt) || isPause {
		h.retryAt = h.until
	}
	return h
}
