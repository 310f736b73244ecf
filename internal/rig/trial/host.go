package trial

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/jsonx"
	"github.com/subgate/subgate/internal/loopback"
)

// Host is a minimal host of bridged tools, which answers each call with a function.
type Host struct {
	url     string
	server  *http.Server
	serving sync.WaitGroup

	mu    sync.Mutex // guards calls
	calls []HostCall
}

// HostFunc answers a call. Its context ends if the gateway disconnects.
type HostFunc func(context.Context, agentstream.Invocation) agentstream.Reply

// HostCall is a call that reached a [Host].
type HostCall struct {
	agentstream.Invocation
	Ticket string
}

// StartHost starts a host on loopback.
func StartHost(answer HostFunc) (*Host, error) {
	listener, err := loopback.Listen(0)
	if err != nil {
		return nil, fmt.Errorf("start a host: %w", err)
	}
	h := &Host{url: "http://" + listener.Addr().String()}
	h.server = &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		call := HostCall{Ticket: r.Header.Get(agentstream.TicketHeader)}
		if err := json.UnmarshalRead(r.Body, &call.Invocation, jsonx.Options); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		h.mu.Lock()
		h.calls = append(h.calls, call)
		h.mu.Unlock()
		_ = json.MarshalWrite(w, answer(r.Context(), call.Invocation), jsonx.Options) // The gateway may have disconnected.
	})}
	h.serving.Go(func() { _ = h.server.Serve(listener) }) // Serve returns only after Close.
	return h, nil
}

// EchoArgs answers a call with its own arguments.
func EchoArgs(_ context.Context, call agentstream.Invocation) agentstream.Reply {
	return agentstream.Reply{OK: true, Value: call.Args}
}

// Bridge offers tools under a fresh ticket.
func (h *Host) Bridge(name string, tools ...agentstream.Tool) *agentstream.Bridge {
	return &agentstream.Bridge{URL: h.url + "/invoke", Ticket: rand.Text(), Name: name, Tools: tools}
}

// Calls returns the calls so far, oldest first.
func (h *Host) Calls() []HostCall {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.calls)
}

// Close stops the host, and cancels the calls in progress.
func (h *Host) Close() {
	h.server.Close()
	h.serving.Wait()
}
