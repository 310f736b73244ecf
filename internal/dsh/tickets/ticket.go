package tickets

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/subgate/subgate/agentstream"
)

const (
	ticketBytes = 24
	// hangUpGrace lets a gateway notice that its run was stopped before it hears of the
	// revoked call. Told at once, it might spend a model call on the refusal.
	hangUpGrace = time.Second
)

// Ticket lets a gateway call one agent's tools until it is revoked or its lifetime is over.
// It names no agent on the wire: whoever reads [Ticket.Calls] is the agent that it acts for.
type Ticket struct {
	server *Server
	secret string
	grant  Grant
	log    *slog.Logger
	calls  chan *Call
	// expires is when the last call may begin. One that began in time may take as long as it needs.
	expires atomic.Pointer[time.Time]

	revoke  sync.Once
	revoked chan struct{}
}

// Issue returns a ticket for the tools of a catalog. The caller must revoke it.
func (s *Server) Issue(session string, catalog Catalog) *Ticket {
	var secret [ticketBytes]byte
	rand.Read(secret[:])
	t := &Ticket{
		server:  s,
		secret:  hex.EncodeToString(secret[:]),
		log:     s.log.With("session", session),
		calls:   make(chan *Call),
		revoked: make(chan struct{}),
	}
	t.grant = Grant{session, catalog, t.await}
	t.Renew()
	s.tickets.Store(t.secret, t)
	t.log.Info("ticket issued", "tools", len(catalog))
	return t
}

// Renew restarts the ticket's lifetime. It doesn't undo [Ticket.Revoke].
func (t *Ticket) Renew() { t.expires.Store(new(time.Now().Add(t.server.lifetime))) }

// currentGrant returns nil once the lifetime is over.
func (t *Ticket) currentGrant() *Grant {
	if time.Now().After(*t.expires.Load()) {
		t.log.Warn("ticket expired", "lifetime", t.server.lifetime)
		return nil
	}
	return &t.grant
}

// Offer returns what a request carries for the model to see the tools as mcp__<name>__<tool>.
func (t *Ticket) Offer(name string) *agentstream.Bridge {
	return &agentstream.Bridge{URL: t.server.URL(), Ticket: t.secret, Name: name, Tools: t.grant.Catalog}
}

// Calls yields each call made on the ticket that its catalog allows.
func (t *Ticket) Calls() <-chan *Call { return t.calls }

// Revoke ends the ticket, and with it the calls that have no answer yet.
func (t *Ticket) Revoke() {
	t.revoke.Do(func() {
		t.server.tickets.Delete(t.secret)
		close(t.revoked)
		t.log.Info("ticket revoked")
	})
}

// Call is a request to /invoke that waits for its answer. Args is always an object.
type Call struct {
	agentstream.Invocation

	ctx   context.Context
	reply chan agentstream.Reply
}

// Answer sends the call's one reply. It doesn't block.
func (c *Call) Answer(reply agentstream.Reply) { c.reply <- reply }

// AfterHangUp runs f when the request has ended, answered or not, unless stop is called first.
func (c *Call) AfterHangUp(f func()) (stop func() bool) { return context.AfterFunc(c.ctx, f) }

func (t *Ticket) await(ctx context.Context, invocation agentstream.Invocation) (agentstream.Reply, error) {
	call := &Call{Invocation: invocation, ctx: ctx, reply: make(chan agentstream.Reply, 1)}
	for queue := t.calls; ; queue = nil {
		select {
		case queue <- call:
		case reply := <-call.reply:
			return reply, nil
		case <-ctx.Done():
			return agentstream.Reply{}, errors.New("the caller hung up")
		case <-t.revoked:
			select {
			case <-ctx.Done():
			case <-time.After(hangUpGrace):
			}
			return agentstream.Reply{}, errors.New("the run ended before the call did")
		}
	}
}
