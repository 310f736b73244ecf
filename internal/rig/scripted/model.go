// Package scripted is a stand-in for the vendor's model, on loopback. The real
// engine talks to it in the demo, the doctor, the tests and the benchmark.
package scripted

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"

	"github.com/subgate/subgate/internal/loopback"
)

// Script decides the model's reply to a call. It may block, and may be called concurrently.
type Script func(*Call) Reply

// Steps returns a script that gives the replies in order, and then repeats the last.
func Steps(replies ...Reply) Script {
	var mu sync.Mutex
	return func(*Call) Reply {
		mu.Lock()
		defer mu.Unlock()
		reply := replies[0]
		if len(replies) > 1 {
			replies = replies[1:]
		}
		return reply
	}
}

// Echo answers "re: " and the user's last words.
func Echo(call *Call) Reply {
	return Say("re: " + call.LastText())
}

// Model serves a script, and remembers the calls that it got.
type Model struct {
	// URL is the value for the engine's ANTHROPIC_BASE_URL.
	URL string

	server *http.Server
	served chan error

	mu     sync.Mutex
	script Script
	calls  []*Call
}

// Start serves script on a free port.
func Start(script Script) (*Model, error) {
	listener, err := loopback.Listen(0)
	if err != nil {
		return nil, fmt.Errorf("start the scripted model: %w", err)
	}
	m := &Model{URL: "http://" + listener.Addr().String(), script: script, served: make(chan error, 1)}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/messages", m.serveCall)
	m.server = &http.Server{Handler: mux}
	go func() { m.served <- m.server.Serve(listener) }()
	return m, nil
}

// Close stops the model and cancels the calls in progress.
func (m *Model) Close() error {
	if err := m.server.Close(); err != nil {
		return err
	}
	if err := <-m.served; !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Play replaces the script, and forgets the calls so far.
func (m *Model) Play(script Script) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.script, m.calls = script, nil
}

// Calls returns the calls so far, oldest first.
func (m *Model) Calls() []*Call {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.calls)
}

// LastCall returns the newest call, or nil if there is none.
func (m *Model) LastCall() *Call {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.calls) == 0 {
		return nil
	}
	return m.calls[len(m.calls)-1]
}

func (m *Model) serveCall(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	call, err := parseCall(r, body)
	if err != nil {
		Fail(http.StatusBadRequest, err.Error()).write(w, &Call{})
		return
	}
	m.mu.Lock()
	m.calls = append(m.calls, call)
	script := m.script
	m.mu.Unlock()
	script(call).write(w, call)
}
