package tickets

import (
	"crypto/rand"
	"encoding/hex"
	"log/slog"
	"sync"
	"time"

	"github.com/subgate/subgate/agentstream"
)

const ticketBytes = 24

// Ticket lets a gateway call one agent's tools until it is revoked or its lifetime is over.
// It names no agent on the wire: whoever reads [Ticket.Calls] is the agent that it acts for.
type Ticket struct {
	server  *Server
	secret  string
	catalog Catalog
	log     *slog.Logger
	calls   chan *Call
	expiry  *time.Timer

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
		catalog: catalog,
		log:     s.log.With("session", session),
		calls:   make(chan *Call),
		revoked: make(chan struct{}),
	}
	s.tickets.Store(t.secret, t)
	// A call that began in time may take as long as it needs.
	t.expiry = time.AfterFunc(s.lifetime, func() {
		s.tickets.Delete(t.secret)
		t.log.Warn("ticket expired; the turn's further calls are refused", "lifetime", s.lifetime)
	})
	t.log.Info("ticket issued", "tools", len(catalog))
	return t
}

// Offer returns what a request carries for the model to see the tools as mcp__<name>__<tool>.
func (t *Ticket) Offer(name string) *agentstream.Bridge {
	return &agentstream.Bridge{URL: t.server.URL(), Ticket: t.secret, Name: name, Tools: t.catalog}
}

// Calls yields each call made on the ticket that its catalog allows.
func (t *Ticket) Calls() <-chan *Call { return t.calls }

// Revoke ends the ticket, and with it the calls that have no answer yet.
func (t *Ticket) Revoke() {
	t.revoke.Do(func() {
		t.expiry.Stop()
		t.server.tickets.Delete(t.secret)
		close(t.revoked)
		t.log.Info("ticket revoked")
	})
}
