package tickets_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/tickets"
	"github.com/subgate/subgate/internal/loopback"
)

const lifetime = time.Hour

// serve starts a server. Tests call its handler, so that they can run under synctest.
func serve(t *testing.T) (*tickets.Server, *bytes.Buffer) {
	listener, err := loopback.Listen(0)
	if err != nil {
		t.Fatal(err)
	}
	var log bytes.Buffer
	server := tickets.Serve(listener, lifetime, slog.New(slog.NewTextHandler(&log, nil)), func(context.Context, string) *tickets.Grant { return nil })
	t.Cleanup(server.Close)
	return server, &log
}

func post(ctx context.Context, server *tickets.Server, route, secret string, body io.Reader) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(route, " ")
	request := httptest.NewRequestWithContext(ctx, method, path, body)
	request.Header.Set(agentstream.TicketHeader, secret)
	response := httptest.NewRecorder()
	server.ServeHTTP(response, request)
	return response
}

func invoke(ctx context.Context, server *tickets.Server, ticket *tickets.Ticket) *httptest.ResponseRecorder {
	return post(ctx, server, "POST /invoke", ticket.Offer("").Ticket, strings.NewReader(`{"tool":"x"}`))
}

// issue returns a ticket whose agent answers each call with its own name and the arguments.
func issue(t *testing.T, server *tickets.Server, agent, tool string, delay time.Duration) *tickets.Ticket {
	ticket := server.Issue(agent, tickets.Catalog{{Name: tool}})
	t.Cleanup(ticket.Revoke)
	go func() {
		for {
			select {
			case call := <-ticket.Calls():
				time.Sleep(delay)
				call.Answer(agentstream.Reply{OK: true, Value: jsontext.Value(`["` + agent + `",` + string(call.Args) + `]`)})
			case <-t.Context().Done():
				return
			}
		}
	}()
	return ticket
}

func TestInvoke(t *testing.T) {
	server, log := serve(t)
	root, child := issue(t, server, "root", "create_goal", 0).Offer("").Ticket, issue(t, server, "child", "read", 0).Offer("").Ticket
	unreadable := iotest.ErrReader(errors.New("the body was read"))
	text := strings.NewReader
	for _, test := range []struct {
		name, route, ticket string
		body                io.Reader
		status              int
		want                string
	}{
		{"a call", "POST /invoke", root, text(`{"tool":"create_goal","args":{"a":1}}`), 200, `{"ok":true,"value":["root",{"a":1}]}`},
		{"no arguments", "POST /invoke", child, text(`{"tool":"read","args":null}`), 200, `{"ok":true,"value":["child",{}]}`},
		{"identity in the body", "POST /invoke", child, text(`{"tool":"read","session":"root"}`), 200, `["child",{}]`},
		{"another agent's tool", "POST /invoke", child, text(`{"tool":"create_goal"}`), 200, `{"ok":false,"error":"this agent has no tool \"create_goal\""}`},
		{"arguments that are a list", "POST /invoke", child, text(`{"tool":"read","args":[]}`), 200, `{"ok":false,"error":"args must be an object"}`},
		{"wrong path", "POST /other", "bad", unreadable, 404, `"ok":false`},
		{"wrong method", "GET /invoke", root, unreadable, 404, `"ok":false`},
		{"no ticket", "POST /invoke", "", unreadable, 403, "the ticket is unknown"},
		{"bad ticket", "POST /invoke", strings.Repeat("0", 48), unreadable, 403, "the ticket is unknown"},
		{"bad JSON", "POST /invoke", root, text(`{"tool":`), 400, "not the JSON of a call"},
		{"too large", "POST /invoke", root, text(`{"tool":"` + strings.Repeat("x", 8<<20) + `"}`), 413, "at most 8 MiB"},
	} {
		if got := post(t.Context(), server, test.route, test.ticket, test.body); got.Code != test.status || !strings.Contains(got.Body.String(), test.want) {
			t.Errorf("%s: got %d %s, want %d %s", test.name, got.Code, got.Body, test.status, test.want)
		}
	}

	if !regexp.MustCompile(`^[0-9a-f]{48}$`).MatchString(root) || root == child {
		t.Errorf("the tickets are %q and %q, want 24 fresh bytes each, in hex", root, child)
	}
	if !strings.Contains(log.String(), "level=WARN msg=call session=child tool=create_goal outcome=refused") {
		t.Errorf("the log lacks the refused call:\n%s", log)
	}
	if strings.Contains(log.String(), root) || strings.Contains(log.String(), child) {
		t.Errorf("the log holds a ticket:\n%s", log)
	}
}

func TestTicketEnds(t *testing.T) {
	server, _ := serve(t)
	synctest.Test(t, func(t *testing.T) {
		revoked, aging := issue(t, server, "a", "x", 0), issue(t, server, "b", "x", 3*lifetime)
		revoked.Revoke()
		if got := invoke(t.Context(), server, revoked); got.Code != http.StatusForbidden {
			t.Errorf("a revoked ticket got %d", got.Code)
		}
		time.Sleep(lifetime - time.Second)
		if got := invoke(t.Context(), server, aging); !strings.Contains(got.Body.String(), `"ok":true`) {
			t.Errorf("a call that began within the lifetime and outlasted it got %s", got.Body)
		}
		if got := invoke(t.Context(), server, aging); got.Code != http.StatusForbidden {
			t.Errorf("an expired ticket got %d", got.Code)
		}
	})
}

func TestOpenCallEnds(t *testing.T) {
	server, _ := serve(t)
	for _, test := range []struct {
		name string
		end  func(hangUp func(), ticket *tickets.Ticket)
		want string
	}{
		{"hang-up", func(hangUp func(), _ *tickets.Ticket) { hangUp() }, "the caller hung up"},
		{"revocation", func(_ func(), ticket *tickets.Ticket) { ticket.Revoke() }, "the run ended before the call did"},
	} {
		synctest.Test(t, func(t *testing.T) {
			ticket := server.Issue("a", tickets.Catalog{{Name: "x"}})
			defer ticket.Revoke()
			ctx, hangUp := context.WithCancel(t.Context())
			cancelled := make(chan struct{})
			go func() {
				(<-ticket.Calls()).AfterHangUp(func() { close(cancelled) })
				test.end(hangUp, ticket)
			}()
			if got := invoke(ctx, server, ticket).Body.String(); !strings.Contains(got, test.want) {
				t.Errorf("%s: got %s, want %q", test.name, got, test.want)
			}
			hangUp() // As net/http does when the handler returns.
			<-cancelled
		})
	}
}
