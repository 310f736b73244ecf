package guard

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/subgate/subgate/internal/dsh/hold"
	"github.com/subgate/subgate/internal/dsh/notify"
)

const (
	// places is how many sessions may start a wake-up or held work at once. Each keeps its place
	// until its turn ends, but at most for placeTime, so that long turns don't shut the others out.
	places    = 4
	placeTime = time.Minute
	// longestSleep bounds how late work is if the clock is set, or the machine is suspended.
	longestSleep = time.Minute
	// askTimeout bounds a request to DSH. The longest is for a summary.
	askTimeout = 15 * time.Minute
	// patientAskErrors is how many requests about a session may fail before the owner is told.
	patientAskErrors = 3
)

// round is one pass over the sessions.
type round struct {
	ctx context.Context
	now time.Time
	// next is when the next pass is due, if nothing happens before.
	next time.Time
}

// isDue reports whether a time has come, and otherwise sees to a pass at that time. Zero is never.
func (r *round) isDue(at time.Time) bool {
	if at.After(r.now) && at.Before(r.next) {
		r.next = at
	}
	return !at.IsZero() && !at.After(r.now)
}

// touchLocked asks for a pass, in which a session is looked at afresh.
func (g *Guard) touchLocked(s *session) {
	s.isStale = true
	g.wake()
}

func (g *Guard) touchAllLocked() {
	g.reviewAll = true
	g.wake()
}

func (g *Guard) wake() {
	select {
	case g.changed <- struct{}{}:
	default:
	}
}

// dispatch makes a pass after each change, and whenever a plan says so, until ctx ends.
func (g *Guard) dispatch(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	var fullPassAt time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-g.changed:
		case <-timer.C:
			fullPassAt = time.Time{}
		}
		r := &round{ctx: ctx, now: time.Now()}
		g.mu.Lock()
		// A pass that leaves sessions out must not forget when they are due.
		if g.reviewAll = g.reviewAll || !fullPassAt.After(r.now); g.reviewAll {
			fullPassAt = r.now.Add(longestSleep)
		}
		r.next = fullPassAt
		g.passLocked(r)
		g.mu.Unlock()
		g.saveRecord()
		fullPassAt = r.next
		timer.Reset(time.Until(r.next))
	}
}

func (g *Guard) passLocked(r *round) {
	g.ownerGateway.isWanted, g.guestGateway.isWanted = g.ownerGateway.isAwaited, g.guestGateway.isAwaited
	var reviewed []*session
	for _, s := range g.sessions {
		if s.isStale || g.reviewAll || s.waiter != nil || !s.plan.IsEmpty() {
			g.planLocked(r, s)
			reviewed = append(reviewed, s)
		}
	}
	g.reviewAll = false
	slices.SortFunc(reviewed, func(a, b *session) int {
		return cmp.Or(a.plan.Since().Compare(b.plan.Since()), cmp.Compare(a.id, b.id))
	})

	free := g.freePlacesLocked(r.now)
	for _, s := range reviewed {
		r.isDue(s.placeUntil)
		if len(s.plan.Next) > 0 && free > 0 && g.startLocked(r, s) {
			free--
		}
	}
	g.tellLocked(r, reviewed)
	for _, s := range reviewed {
		g.compactLocked(r, s)
	}
	g.reviveNextLocked(r)
}

func (g *Guard) planLocked(r *round, s *session) {
	if s.waiter != nil && g.mustGiveWayLocked(s, r.now) {
		g.releaseLocked(s, false)
	}
	s.plan, s.isStale = s.log.Plan(g.situationLocked(s, r.now)), false
	if s.parent != "" && s.isLive && s.waiter == nil {
		s.plan.Next = nil // DSH drives a live sub-agent, and tells its parent if it ends.
	}
	if forgotten, isHeld := s.log.Forgotten(g.record.FirstRun); isHeld && !s.isLive && g.reminders == nil {
		s.plan = hold.Plan{Holds: []hold.Hold{forgotten}}
	}
	r.isDue(s.plan.Review)
	if failedAt := s.log.FailedAt(); !failedAt.IsZero() && !s.plan.IsEmpty() && g.learnIfGuestLocked(r, g.rootLocked(s)) {
		g.watchGatewayLocked(r, s, failedAt)
	}
}

// learnIfGuestLocked reports whether it is known if a session is a guest's, and asks DSH if it isn't.
func (g *Guard) learnIfGuestLocked(r *round, s *session) (isKnown bool) {
	if s.isGuest == nil && s.isLive {
		g.askLocked(r, s, "tell whose the session is", func(ctx context.Context) error {
			isGuest, err := g.Host.IsGuest(ctx, s.id)
			g.mu.Lock()
			defer g.mu.Unlock()
			if err == nil {
				s.isGuest = &isGuest
			}
			return err
		})
	}
	return s.isGuest != nil
}

func (g *Guard) freePlacesLocked(now time.Time) int {
	free := places
	for _, s := range g.sessions {
		if s.placeUntil.After(now) {
			free--
		}
	}
	return free
}

// startLocked goes on with a session's next work, and reports whether that took a place.
func (g *Guard) startLocked(r *round, s *session) (started bool) {
	parent := g.sessions[s.parent]
	switch {
	case s.placeUntil.After(r.now):
		return false
	case s.waiter != nil:
		if !s.log.Turn.Stepped && g.autoTurnsLocked(g.rootLocked(s)) >= g.policy.MaxAutoTurns {
			g.touchLocked(s) // A sub-agent ahead of it has just had the last turn.
			return false
		}
		g.releaseLocked(s, true)
	case !s.isLive && (parent == nil || !parent.isLive || g.stage == scanning):
		return false
	case !g.deliverLocked(r, s):
		return false
	}
	s.placeUntil = r.now.Add(placeTime)
	r.isDue(s.placeUntil)
	return true
}

func (g *Guard) deliverLocked(r *round, s *session) (asked bool) {
	delivery, next := Delivery{Position: s.position(), Parent: s.parent}, s.plan.Next
	for _, w := range next {
		if w.Kind == hold.Undelivered && (s.parent == "" || !s.log.IsQueued(w.ID)) {
			delivery.Messages = append(delivery.Messages, w.ID)
		}
	}
	kind := next[0].Kind
	delivery.ResumeGoal = kind == hold.Undriven
	if kind == hold.Unfinished || kind == hold.Unreported || s.parent != "" || delivery.ResumeGoal && s.log.HasCutRound() {
		delivery.Note = hold.GoOn(next)
	}
	return g.askLocked(r, s, "go on with its work", func(ctx context.Context) error {
		delivered, err := g.Host.Deliver(ctx, delivery)
		g.mu.Lock()
		defer g.mu.Unlock()
		switch {
		case !delivered && s.log.Turn.Open: // DSH has started a turn by itself, which keeps the place until it ends.
		case !delivered:
			s.placeUntil = time.Time{}
		case next[0].Kind == hold.Unreported:
			g.record.forgetCutJobs(s.id)
			fallthrough
		default:
			g.Log.Info("held work goes on", "session", s.id, "work", hold.Names(next))
		}
		s.pauseUnlessMoved(delivery.Position)
		return err
	})
}

// compactLocked compacts a long session that is about to sleep past its cache.
func (g *Guard) compactLocked(r *round, s *session) {
	reminders, situation := g.remindersLocked(s), g.situationLocked(s, r.now)
	if !s.plan.IsEmpty() || len(reminders) == 0 || !s.log.MayCompact(situation) || s.compactedAfter.Equal(s.log.AnsweredAt) || !g.learnIfGuestLocked(r, s) {
		return
	}
	if situation.Gateway.CacheLife == 0 {
		g.watchGatewayLocked(r, s, r.now)
		return
	}
	if !r.isDue(s.log.CompactAt(situation, reminders[0].Due)) {
		return
	}
	compact := func(ctx context.Context) error {
		if err := g.Host.Compact(ctx, s.id); err != nil { // It only costs cache, so it isn't tried again.
			g.Log.Warn("the session could not be compacted before its sleep", "session", s.id, "error", err)
		} else {
			g.Log.Info("compacted before sleep", "session", s.id)
		}
		g.mu.Lock()
		defer g.mu.Unlock()
		s.isCompacting = false
		return nil
	}
	if g.askLocked(r, s, "compact it", compact) {
		s.isCompacting, s.compactedAfter = true, s.log.AnsweredAt
	}
}

// askLocked makes a request about a session to DSH, in the background, and reports false if it is
// too soon for one. A request that fails is made again by a later pass.
func (g *Guard) askLocked(r *round, s *session, what string, request func(context.Context) error) (asked bool) {
	if s.isAsking || !s.askAfter.IsZero() && !r.isDue(s.askAfter) {
		return false
	}
	s.isAsking = true
	g.tasks.Go(func() {
		ctx, cancel := context.WithTimeout(r.ctx, askTimeout)
		defer cancel()
		err := request(ctx)
		g.mu.Lock()
		defer g.mu.Unlock()
		s.isAsking = false
		g.touchLocked(s)
		switch {
		case err == nil:
			s.askErrors = 0
		case r.ctx.Err() == nil:
			s.askErrors++
			s.askAfter = time.Now().Add(hold.Pause(s.askErrors))
			g.Log.Error("DSH failed to "+what, "session", s.id, "error", err)
			if s.askErrors >= patientAskErrors {
				g.Teller.Alert(notify.Alert{
					Cause: "stuck " + s.id, Session: s.name(), Detail: err.Error(),
					Text: "A session has work, but DSH fails to " + what + ".", Advice: "It is tried again by itself. Open the session to see why it fails.",
				})
			}
		}
	})
	return true
}
