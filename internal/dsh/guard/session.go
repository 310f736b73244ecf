package guard

import (
	"context"
	"sync"
	"time"

	"github.com/subgate/subgate/internal/dsh/policy"
)

// state is what the guard keeps of a live session. No count rests on it alone:
// a new state reads the log from its start.
type state struct {
	mu    sync.Mutex
	tally policy.Tally
	read  int // events in the tally

	// judgedAt has the moment at which each call of the open turn was handed to the host.
	judgedAt map[string]time.Time
	// announced has, for each limit, the session's number of wake-ups when that limit was
	// last seen reached. It is nil until a turn has ended.
	announced map[policy.Reason]int
}

// moment is a session, locked, with all that a decision needs.
type moment struct {
	*state
	Session
	policy policy.Policy
	log    *policy.Tally // the state's tally, unless the host failed to bring it up to date
	now    time.Time
}

// open locks a session and reads what is new in its log. The caller unlocks it.
// Its one error is that ctx has ended.
func (g *Guard) open(ctx context.Context, session Session) (*moment, error) {
	g.mu.Lock()
	s := g.sessions[session.ID]
	if s == nil {
		s = &state{judgedAt: map[string]time.Time{}}
		g.sessions[session.ID] = s
	}
	g.mu.Unlock()

	s.mu.Lock()
	m := &moment{state: s, Session: session, log: &s.tally}
	events, err := g.host.Events(ctx, session.ID, s.read)
	if ctx.Err() != nil {
		s.mu.Unlock()
		return nil, ctx.Err()
	}
	if err != nil {
		events, m.log = nil, &policy.Tally{Unreadable: err}
	}
	for _, event := range events {
		s.tally.Add(event)
	}
	s.read += len(events)
	m.policy, m.now = g.source.Current(), time.Now()
	return m, nil
}

// Follow reads a session's log as the host opens it, so that no decision has to wait for a long one.
func (g *Guard) Follow(ctx context.Context, session Session) error {
	m, err := g.open(ctx, session)
	if err == nil {
		m.mu.Unlock()
	}
	return err
}

// Forget drops what is kept of a session that the host has closed.
func (g *Guard) Forget(session string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.sessions, session)
}
