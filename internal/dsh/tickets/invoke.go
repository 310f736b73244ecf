package tickets

import (
	"context"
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

const (
	// maxCallBytes is several times what a model can write in one answer.
	maxCallBytes = 8 << 20
	// hangUpGrace lets a gateway notice that its run was stopped before it hears of the
	// revoked call. Told at once, it might spend a model call on the refusal.
	hangUpGrace = time.Second
)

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

// refusal is the answer to a request that makes no call.
type refusal struct {
	status int
	reason string
}

// ServeHTTP implements [http.Handler].
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	var reply agentstream.Reply
	if ticket, invocation, refused := s.admit(w, r); refused != nil {
		s.log.Warn("request refused", "status", refused.status, "reason", refused.reason)
		// Or else the server would wait for the rest of the body before it answers.
		w.Header().Set("Connection", "close")
		w.WriteHeader(refused.status)
		reply.Error = refused.reason
	} else {
		reply = ticket.invoke(r.Context(), invocation)
	}
	_ = json.MarshalWrite(w, reply, jsonx.Options) // A caller that left is no fault of ours.
}

func (s *Server) admit(w http.ResponseWriter, r *http.Request) (ticket *Ticket, call agentstream.Invocation, refused *refusal) {
	if r.Method != http.MethodPost || r.URL.Path != invokePath {
		return nil, call, &refusal{http.StatusNotFound, "the only route is POST " + invokePath}
	}
	held, isValid := s.tickets.Load(r.Header.Get(agentstream.TicketHeader))
	if !isValid {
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
	return held.(*Ticket), call, nil
}

func (t *Ticket) invoke(ctx context.Context, invocation agentstream.Invocation) agentstream.Reply {
	started := time.Now()
	if len(invocation.Args) == 0 || invocation.Args.Kind() == 'n' {
		invocation.Args = jsontext.Value("{}")
	}
	reply, outcome := t.await(&Call{Invocation: invocation, ctx: ctx, reply: make(chan agentstream.Reply, 1)})

	level, details := slog.LevelInfo, []any{"tool", fmt.Sprintf("%.200s", invocation.Tool), "outcome", outcome, "took", time.Since(started)}
	if !reply.OK {
		level, details = slog.LevelWarn, append(details, "reason", fmt.Sprintf("%.300s", reply.Error))
	}
	t.log.Log(ctx, level, "call", details...)
	return reply
}

func (t *Ticket) await(call *Call) (reply agentstream.Reply, outcome string) {
	if !t.catalog.Has(call.Tool) {
		return agentstream.Reply{Error: fmt.Sprintf("this agent has no tool %.200q", call.Tool)}, "refused"
	}
	if call.Args.Kind() != '{' {
		return agentstream.Reply{Error: "args must be an object"}, "refused"
	}
	for queue := t.calls; ; queue = nil {
		select {
		case queue <- call:
		case reply := <-call.reply:
			if !reply.OK {
				return reply, "failed"
			}
			return reply, "ok"
		case <-call.ctx.Done():
			return agentstream.Reply{Error: "the caller hung up"}, "cancelled"
		case <-t.revoked:
			select {
			case <-call.ctx.Done():
			case <-time.After(hangUpGrace):
			}
			return agentstream.Reply{Error: "the run ended before the call did"}, "cancelled"
		}
	}
}
