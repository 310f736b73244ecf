package guard

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/internal/dsh/hold"
	"github.com/subgate/subgate/internal/dsh/notify"
	"github.com/subgate/subgate/internal/dsh/policy"
)

const (
	// patience is how long work may be held, or wait for a human's reply, before an alert.
	patience = 5 * time.Minute
	// closingTime is how long after a session is closed it is clear that DSH itself isn't stopping.
	closingTime = time.Minute
)

// told is what the owner has been told of a session by this process.
type told struct {
	// held is when the newest work began to wait that a notice has named.
	held time.Time
	loss *hold.Loss
	late bool
	// notedAt is where DSH last took a note. It logs none in a history that can't start with one.
	notedAt Position
	// question is the cause of the alert about a question, while that is open.
	question string
}

// tellLocked writes the notices, raises the alerts and publishes the agenda that are due.
func (g *Guard) tellLocked(r *round, reviewed []*session) {
	var roots []*session
	for _, s := range reviewed {
		root := g.rootLocked(s)
		if root.parent == "" && !slices.Contains(roots, root) {
			roots = append(roots, root)
		}
		g.tellOfQuestionsLocked(r, s, root)
	}
	for _, root := range roots {
		g.publishLocked(root, r.now)
		g.noteLocked(r, root)
		g.tellOfNewLossLocked(root, r.now)
		if err := root.log.Tally.Unreadable; err != nil {
			g.tellOfUnreadable(root.id, err)
		}
	}
	g.publishNewSessionsLocked()
	g.alertOfHoldsLocked(r, roots)
	g.resolveLocked(r)
}

// holdsLocked returns the holds on a root session and its sub-agents.
func (g *Guard) holdsLocked(root *session) []hold.Hold {
	holds := slices.Clone(root.plan.Holds)
	for _, s := range g.familyLocked(root) {
		holds = append(holds, s.plan.Holds...)
	}
	return holds
}

// familyLocked returns a root session's sub-agents, and theirs.
func (g *Guard) familyLocked(root *session) (family []*session) {
	for _, s := range g.sessions {
		if s.parent != "" && g.rootLocked(s) == root {
			family = append(family, s)
		}
	}
	slices.SortFunc(family, func(a, b *session) int { return strings.Compare(a.id, b.id) })
	return family
}

// noticeLocked writes the notice of any held work that has had none, and returns the note for the
// session if that has had none.
func (g *Guard) noticeLocked(root *session) *hold.Note {
	holds := slices.DeleteFunc(g.holdsLocked(root), func(h hold.Hold) bool { return h.Trying })
	var newest time.Time
	for _, h := range holds {
		for _, w := range h.Work {
			if w.Since.After(newest) {
				newest = w.Since
			}
		}
	}
	if len(holds) == 0 || !root.log.NoticedAt.Before(newest) {
		return nil
	}
	text := hold.Notice(holds)
	// Old work is listed in the agenda, and would otherwise get a notice at each start.
	if newest.After(root.told.held) && holds[0].Reason != hold.Earlier {
		root.told.held = newest
		g.Teller.Notice("held", root.name(), text+holds[0].Advice())
	}
	return &hold.Note{Summary: holds[0].Headline(), Text: text + hold.ForModel(holds[0], root.waiter != nil)}
}

// noteLocked puts the notice of a hold in the session, unless that is a guest's. Between a tool's
// call and its result there is no room for one.
func (g *Guard) noteLocked(r *round, root *session) {
	note := g.noticeLocked(root)
	if note == nil || !root.isLive || root.log.Turn.Open && root.waiter == nil || root.told.notedAt == root.position() {
		return
	}
	if g.learnIfGuestLocked(r, root) && !*root.isGuest {
		at := root.position()
		g.askLocked(r, root, "add a notice to it", func(ctx context.Context) error {
			isCurrent, err := g.Host.Note(ctx, at, *note)
			g.mu.Lock()
			defer g.mu.Unlock()
			if isCurrent {
				root.told.notedAt = at
			} else {
				root.pauseUnlessMoved(at)
			}
			return err
		})
	}
}

// causeOf names the one alert that a hold shares with all others of the same cause.
func causeOf(root *session, h hold.Hold) string {
	if h.Own {
		return fmt.Sprintf("held %s %s", h.Reason, root.id)
	}
	return fmt.Sprintf("held %s", h.Reason)
}

// alertOfHoldsLocked raises the alert for each cause that has held work for long. It names all that
// the cause holds by then, since there will be no second one.
func (g *Guard) alertOfHoldsLocked(r *round, roots []*session) {
	isDue := map[string]bool{}
	for _, root := range roots {
		for _, h := range g.holdsLocked(root) {
			if h.Trying || h.Reason == hold.Earlier || !r.isDue(h.Since().Add(patience)) {
				continue
			}
			cause := causeOf(root, h)
			if isDue[cause] = true; g.record.Alerted[cause] == "" {
				g.record.Alerted[cause], g.record.isUnsaved = root.id, true
			}
		}
	}
	for _, root := range roots {
		for _, h := range g.holdsLocked(root) {
			if cause := causeOf(root, h); isDue[cause] {
				g.Teller.Alert(notify.Alert{Cause: cause, Session: root.name(), Text: h.Headline(), Advice: h.Advice(), Detail: strings.Join(hold.Names(h.Work), "; ")})
			}
		}
	}
}

// resolveLocked tells the owner of each hold that they know of, and that has ended.
func (g *Guard) resolveLocked(r *round) {
	if len(g.record.Alerted) == 0 || g.stage == scanning {
		return
	}
	lasting, heldRoots := map[string]bool{}, map[string]bool{}
	for _, s := range g.sessions {
		root := g.rootLocked(s)
		for _, h := range s.plan.Holds {
			lasting[causeOf(root, h)], heldRoots[root.id] = true, true
		}
	}
	for cause, id := range g.record.Alerted {
		root := g.sessions[id]
		if lasting[cause] || root == nil && (g.stage == unclaimed || !r.isDue(g.closedAt.Add(closingTime))) {
			continue
		}
		text := ""
		if root != nil && !heldRoots[id] && root.log.Loss == nil {
			reason, _, _ := strings.Cut(strings.TrimPrefix(cause, "held "), " ")
			text = fmt.Sprintf("The hold (%s) has ended, and unattended work goes on again. %s was the first that it held.", reason, root.name())
			g.Teller.Notice("resumed", root.name(), text)
		}
		g.Teller.Resolve(cause, text)
		delete(g.record.Alerted, cause)
		g.record.isUnsaved = true
	}
}

// isRecent reports whether a loss may not have been told yet. An alert about it isn't repeated for as long.
func isRecent(loss *hold.Loss, now time.Time) bool { return now.Sub(loss.At) < 24*time.Hour }

func (g *Guard) tellOfNewLossLocked(s *session, now time.Time) {
	switch loss, known := s.log.Loss, s.told.loss; {
	case loss == nil && known != nil: // Work has gone well since, or a human has spoken.
		g.Teller.Resolve(causeOfLoss(s, known), "")
		s.told.loss = nil
	case loss != nil && isRecent(loss, now) && loss.At.After(g.record.FirstRun) && (known == nil || !known.At.Equal(loss.At)):
		s.told.loss = loss
		g.tellOfLossLocked(s, loss)
	}
}

// tellIfLateLocked tells the owner of work that waited long while there was no guard to say so.
func (g *Guard) tellIfLateLocked(s *session, now time.Time) {
	situation := g.situationLocked(s, now)
	root, late := g.rootLocked(s), s.log.Overdue(situation, g.remindersLocked(s), g.startedAt.Add(-patience))
	isKnown := func(h hold.Hold) bool { return g.record.Alerted[causeOf(root, h)] != "" }
	if len(late) == 0 || s.told.late || slices.ContainsFunc(s.log.Plan(situation).Holds, isKnown) {
		return
	}
	s.told.late = true
	const text = "DSH has started again, and goes on with unattended work that is late."
	g.Teller.Notice("late", root.name(), text+"\n"+hold.List(late))
	g.Teller.Alert(notify.Alert{
		Cause: fmt.Sprint("late ", g.startedAt.Unix()), Session: root.name(), Detail: strings.Join(hold.Names(late), "; "),
		Text: text, Advice: "If you didn't stop DSH, look at its log.",
	})
}

func causeOfLoss(s *session, loss *hold.Loss) string { return "failed " + loss.Code + " " + s.id }

func (g *Guard) tellOfLossLocked(s *session, loss *hold.Loss) {
	name := g.rootLocked(s).name()
	if loss.At.IsZero() || loss.IsByCrash() || !loss.At.Before(g.startedAt) { // An earlier process has written the notice of an earlier one.
		g.Teller.Notice("failed", name, loss.Headline()+"\n"+hold.List(loss.Work)+"\n"+loss.Advice())
	}
	g.Teller.Alert(notify.Alert{
		Cause: causeOfLoss(s, loss), Session: name,
		Text: loss.Headline(), Advice: loss.Advice(), Detail: strings.Join(hold.Names(loss.Work), "; "),
	})
}

func (g *Guard) tellOfUnreadable(id string, err error) {
	g.Teller.Alert(notify.Alert{
		Cause: "unreadable", Session: notify.Session{ID: id}, Detail: err.Error(),
		Text: "A session's log can't be read, so that session doesn't wake.", Advice: "Look at DSH's log.",
	})
}

func (g *Guard) tellOfQuestionsLocked(r *round, s, root *session) {
	if len(s.log.Questions) == 0 || !r.isDue(s.log.Questions[0].Since.Add(patience)) {
		if s.told.question != "" {
			g.Teller.Resolve(s.told.question, "")
		}
		s.told.question = ""
		return
	}
	s.told.question = "question " + s.id
	g.Teller.Alert(notify.Alert{
		Cause: s.told.question, Session: root.name(), Detail: s.log.Questions[0].About,
		Text: "A turn has waited five minutes for your approval or your answer.", Advice: "Open the session, and reply or stop the turn.",
	})
}

// tellOfTurnLocked logs a session's counts, and writes a notice if the turn that has ended filled a limit.
func (g *Guard) tellOfTurnLocked(s *session) {
	// The next turn may clear a loss before there is a pass. A human who waits for a sub-agent sees it fail.
	if s.parent == "" || !g.isAttendedLocked(s) {
		g.tellOfNewLossLocked(s, time.Now())
	}
	if s.parent != "" {
		return
	}
	standing := g.policy.Standing(&s.log.Tally, time.Now())
	var words []string
	for _, count := range g.countsLocked(s, standing) {
		words = append(words, strings.TrimSuffix(fmt.Sprintf("%s %d/%d", count.Name, count.Used, count.Limit), "/0"))
	}
	counts := strings.Join(words, ", ")
	g.Log.Info("turn ended", "session", s.id, "counts", counts)
	if !s.log.Turn.Woke || len(standing.Reached) == 0 {
		return
	}
	text := "The session may not wake itself: " + standing.Why() + "."
	g.Teller.Notice("reached", s.name(), text+"\nCounts: "+counts+".")
	// With a reminder, the alert comes when that is held.
	if standing.Has(policy.StreakFull) && len(g.remindersLocked(s)) == 0 {
		g.Teller.Alert(notify.Alert{Cause: "asleep " + s.id, Session: s.name(), Text: text, Advice: "It has no reminder left, and sleeps until you write to it."})
	}
}

// tellOfStreaksEndLocked writes the notice of a streak that is about to end.
func (g *Guard) tellOfStreaksEndLocked(s *session) {
	streak := g.policy.Streak(&s.log.Tally)
	g.Teller.Resolve("asleep "+s.id, "")
	if len(streak) == 0 || !g.policy.SummarizeStreak {
		return
	}
	var text strings.Builder
	fmt.Fprintf(&text, "A human ended a streak of %d. Its wake-ups:\n\n", len(streak))
	for _, wakeUp := range streak {
		fmt.Fprintln(&text, policy.Stamp(wakeUp))
	}
	g.Teller.Notice("summary", s.name(), text.String())
}
