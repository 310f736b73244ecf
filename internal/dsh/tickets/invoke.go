package tickets

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/jsonx"
)

// maxCallBytes is several times what a model can write in one answer.
const maxCallBytes = 8 << 20

// Grant is what a ticket is good for.
type Grant struct {
	Session string
	Catalog Catalog
	// Run answers a call that the catalog allows, and whose Args is an object. It fails if the call ends with no result.
	Run func(context.Context, agentstream.Invocation) (agentstream.Reply, error)
}

// refusal is the answer to a request that makes no call.
type refusal struct {
	status int
	reason string
}

// ServeHTTP implements [http.Handler].
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	var reply agentstream.Reply
	if grant, invocation, refused := s.admit(w, r); refused != nil {
		s.log.Warn("request refused", "status", refused.status, "reason", refused.reason)
		// Or else the server would wait for the rest of the body before it answers.
		w.Header().Set("Connection", "close")
		w.WriteHeader(refused.status)
		reply.Error = refused.reason
	} else {
		reply = s.invoke(r.Context(), grant, invocation)
	}
	_ = json.MarshalWrite(w, reply, jsonx.Options) // A caller that left is no fault of ours.
}

func (s *Server) admit(w http.ResponseWriter, r *http.Request) (grant *Grant, call agentstream.Invocation, refused *refusal) {
	if r.Method != http.MethodPost || r.URL.Path != invokePath {
		return nil, call, &refusal{http.StatusNotFound, "the only route is POST " + invokePath}
	}
	if grant = s.grantOf(r.Context(), r.Header.Get(agentstream.TicketHeader)); grant == nil {
		return nil, call, &refusal{http.StatusForbidden, "the ticket is unknown, or its turn or its lifetime is over"}
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxCallBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, call, &refusal{http.StatusRequestEntityTooLarge, fmt.Sprintf("a call may hold at most %d MiB", maxCallBytes>>20)}
	}
	if err == nil {
		err = json.Unmarshal(body, &call, jsonx.Options)
	}
	if err != nil {
		return nil, call, &refusal{http.StatusBadRequest, "the body is not the JSON of a call: " + err.Error()}
	}
	return grant, call, nil
}

func (s *Server) grantOf(ctx context.Context, secret string) *Grant {
	if ticket, issuedHere := s.tickets.Load(secret); issuedHere {
		return ticket.(*Ticket).currentGrant()
	}
	if len(secret) != hex.EncodedLen(ticketBytes) {
		return nil
	}
	return s.redeem(ctx, secret)
}

func (s *Server) invoke(ctx context.Context, grant *Grant, invocation agentstream.Invocation) agentstream.Reply {
	started := time.Now()
	if len(invocation.Args) == 0 || invocation.Args.Kind() == 'n' {
		invocation.Args = jsontext.Value("{}")
	}
	reply, outcome := grant.try(ctx, invocation)

	level, details := slog.LevelInfo, []any{"session", grant.Session, "tool", fmt.Sprintf("%.200s", invocation.Tool), "outcome", outcome, "took", time.Since(started)}
	if !reply.OK {
		level, details = slog.LevelWarn, append(details, "reason", fmt.Sprintf("%.300s", reply.Error))
	}
	s.log.Log(ctx, level, "call", details...)
	return reply
}

func (g *Grant) try(ctx context.Context, invocation agentstream.Invocation) (reply agentstream.Reply, outcome string) {
	if !g.Catalog.Has(invocation.Tool) {
		return agentstream.Reply{Error: fmt.Sprintf("this agent has no tool %.200q", invocation.Tool)}, "refused"
	}
	if invocation.Args.Kind() != '{' {
		return agentstream.Reply{Error: "args must be an object"}, "refused"
	}
	switch reply, err := g.Run(ctx, invocation); {
	case err != nil:
		return agentstream.Reply{Error: err.Error()}, "cancelled"
	case !reply.OK:
		return reply, "failed"
	default:
		return reply, "ok"
	}
}
