package guard

import (
	"context"

	"github.com/subgate/subgate/internal/dsh/hold"
)

// isAttendedLocked reports whether a human waits for a session's turn. For a sub-agent, that is
// while the human's turn that gave it its task is open.
func (g *Guard) isAttendedLocked(s *session) bool {
	root := g.rootLocked(s)
	return s.log.Turn.Attended || root.log.Turn.Attended && g.isPartOfRootsTurnLocked(s)
}

func (g *Guard) isPartOfRootsTurnLocked(s *session) bool {
	root, branch := g.lineageLocked(s)
	return root != s && root.log.Turn.Open && !branch.log.DelegatedAt.Before(root.log.Turn.StartedAt)
}

// Cause says why a session calls the model, and whether no human waits for the answer.
// purpose is empty for a step of a turn.
func (g *Guard) Cause(id, purpose string) (cause string, unattended bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	s := g.sessionLocked(id)
	attended := g.isAttendedLocked(s)
	switch {
	case purpose == "summary" && !s.log.Turn.Open && s.isLive: // Between turns, only a human and we ask for one.
		return purpose, s.isCompacting
	case purpose != "":
		return purpose, !attended
	case s.parent != "":
		s.ranUnattended = !attended
		return hold.CauseSubAgent, !attended
	default:
		return s.log.Turn.Cause(), !attended
	}
}

// AwaitUnattended returns when no human waits for a session any more. Its one error is that ctx has ended.
func (g *Guard) AwaitUnattended(ctx context.Context, id string) error {
	for ctx.Err() == nil {
		g.mu.Lock()
		s := g.sessionLocked(id)
		attended, turnEnded := g.isAttendedLocked(s), g.turnEnded
		s.ranUnattended = s.ranUnattended || !attended
		g.mu.Unlock()
		if !attended {
			return nil
		}
		select {
		case <-turnEnded:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (g *Guard) announceTurnEndLocked() {
	close(g.turnEnded)
	g.turnEnded = make(chan struct{})
}
