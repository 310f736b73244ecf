package guard

import (
	"context"
	"time"

	"github.com/subgate/subgate/internal/dsh/hold"
)

// Admission is the decision on a step.
type Admission struct {
	hold.Admission
	// Note, if set, goes ahead of the step's messages.
	Note *hold.Note `json:"note,omitzero"`
}

// Admit decides on the messages that a session's next step has taken. It keeps a sub-agent waiting
// for as long as its turn is held. Its one error is that ctx has ended.
func (g *Guard) Admit(ctx context.Context, id string) (Admission, error) {
	g.lockWithPolicy()
	defer g.mu.Unlock()
	s, now := g.sessionLocked(id), time.Now()
	if s.parent != "" {
		goesOn, err := g.admitSubAgentLocked(ctx, s)
		return Admission{Admission: hold.Admission{Refused: !goesOn}}, err
	}

	situation := g.situationLocked(s, now)
	a := Admission{Admission: s.log.Admit(situation, s.placeUntil.After(now) || g.freePlacesLocked(now) > 0)}
	switch {
	case a.Refused:
	case s.log.OpensWithWakeUp():
		s.placeUntil = now.Add(placeTime)
	case s.log.Turn.Attended && !s.log.Turn.Stepped:
		// The human came before the session was idle enough for a notice.
		s.plan = s.log.Plan(situation)
		if note := g.noticeLocked(s); s.isGuest != nil && !*s.isGuest {
			a.Note = note
		}
	}
	return a, nil
}

func (g *Guard) admitSubAgentLocked(ctx context.Context, s *session) (goesOn bool, err error) {
	if s.log.Turn.Stepped || g.isAttendedLocked(s) {
		return true, nil
	}
	root := g.rootLocked(s)
	if g.autoTurnsLocked(root) >= g.policy.MaxAutoTurns {
		return g.waitLocked(ctx, s)
	}
	g.countSubAgentTurnLocked(s)
	return true, nil
}

// countSubAgentTurnLocked counts a turn as it starts, so that many at once can't pass the limit.
func (g *Guard) countSubAgentTurnLocked(s *session) {
	root := g.rootLocked(s)
	g.record.addSubAgentTurn(root.id, root.log.AttendedAt)
	g.touchLocked(root)
}

// Response is the decision on a failed model call.
type Response struct {
	Action hold.Response `json:"action"`
	// Note, if set, is added to the history before a retry.
	Note *hold.Note `json:"note,omitzero"`
}

// Respond decides on the failure of a session's model call, which is the last event that the
// guard has followed. It returns [hold.Retry] only when the wait is over. Its one error is that ctx has ended.
func (g *Guard) Respond(ctx context.Context, id string) (Response, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	s := g.sessionLocked(id)
	if g.isAttendedLocked(s) {
		if s.ranUnattended && s.log.IsHeldByGateway() { // The human came in mid-run, so the gateway didn't know.
			return Response{hold.Retry, s.log.Warning()}, nil
		}
		return Response{Action: hold.Pass}, nil
	}
	if action := s.log.Respond(); action != hold.Retry {
		return Response{Action: action}, nil
	}
	if goesOn, err := g.waitLocked(ctx, s); !goesOn {
		return Response{Action: hold.End}, err
	}
	return Response{hold.Retry, s.log.Warning()}, nil
}

// waitLocked lets go of the lock until the session's open turn may go on, or must give way.
func (g *Guard) waitLocked(ctx context.Context, s *session) (goesOn bool, err error) {
	waiter := make(chan bool, 1)
	s.waiter, s.placeUntil = waiter, time.Time{}
	g.touchLocked(s)
	g.mu.Unlock()
	select {
	case goesOn = <-waiter:
	case <-ctx.Done():
		err = ctx.Err()
	}
	g.mu.Lock()
	if s.waiter == waiter {
		s.waiter = nil
	}
	g.touchLocked(s)
	return goesOn, err
}

// releaseLocked ends the wait of a session's open turn.
func (g *Guard) releaseLocked(s *session, goesOn bool) {
	if goesOn && !s.log.Turn.Stepped {
		g.countSubAgentTurnLocked(s)
	}
	s.waiter <- goesOn
	s.waiter = nil
}

// mustGiveWayLocked reports whether a waiting turn stands in a human's way, or is no longer wanted.
// A sub-agent that isn't in the background keeps its root's turn open.
func (g *Guard) mustGiveWayLocked(s *session, now time.Time) bool {
	root, branch := g.lineageLocked(s)
	holdsUpRoot := root == s || !branch.log.Continuable && g.isPartOfRootsTurnLocked(s)
	return holdsUpRoot && (root.log.HumanWaits(g.policy.Policy) || root.log.IsCalledOff(g.situationLocked(root, now)))
}
