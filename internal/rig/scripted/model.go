// Package scripted is a fake of the vendor's model API, served on loopback. The real
// engine calls it in the demo, the doctor, the tests and the benchmark.
//
// A script decides what the model says, and everything else follows the vendor's behaviour. The model
// rejects a request that breaks a [Rule], thinks before it answers and signs its thinking, keeps a prompt
// cache from which it computes usage and [Cost], and can have a [Plan].
package scripted

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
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

// Echo answers with "re: " followed by the user's last text.
func Echo(call *Call) Reply {
	return Say("re: " + call.LastText())
}

// Plain returns a script that answers as script does, but with no [Thought] and with
// [FixedUsage]. It is for tests that compare whole streams of events.
func Plain(script Script) Script {
	return func(call *Call) Reply {
		reply := script(call)
		reply.NoThought, reply.Usage = true, cmp.Or(reply.Usage, FixedUsage)
		return reply
	}
}

// Model serves a script, and records the calls that it receives.
type Model struct {
	// URL is the value for the engine's ANTHROPIC_BASE_URL.
	URL string

	server *http.Server
	served chan error

	pictures pictures
	schemas  schemas

	mu        sync.Mutex // guards the fields below
	script    Script
	calls     []*Call
	cache     cache
	plan      *Plan
	breaches  []*Breach
	allowed   []Rule
	longNames map[string]bool
}

// Start serves script on a free port.
func Start(script Script) (*Model, error) {
	listener, err := loopback.Listen(0)
	if err != nil {
		return nil, fmt.Errorf("start the scripted model: %w", err)
	}
	m := &Model{
		URL: "http://" + listener.Addr().String(), script: script, served: make(chan error, 1),
		cache: cache{prefixes: map[digest]entry{}}, longNames: map[string]bool{},
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/messages", m.serveCall)
	m.server = &http.Server{Handler: mux}
	go func() { m.served <- m.server.Serve(listener) }()
	return m, nil
}

// Close stops the model and cancels the calls in progress. It returns an error if a request broke a rule that the
// test didn't allow, because the engine often recovers from a rejection and would hide the bug.
func (m *Model) Close() error {
	if err := m.server.Close(); err != nil {
		return err
	}
	if err := <-m.served; !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return m.undeclared()
}

// Play replaces the script, and clears the recorded calls. The cache, the plan and the breaches are kept.
func (m *Model) Play(script Script) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.script, m.calls = script, nil
}

// Calls returns the recorded calls, oldest first, including those that were rejected.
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

// Allow declares that requests may break these rules. The model still rejects
// such requests, but [Model.Close] doesn't report them.
func (m *Model) Allow(rules ...Rule) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.allowed = append(m.allowed, rules...)
}

// Breaches returns the rule violations of all the requests that the model has rejected, oldest first.
func (m *Model) Breaches() []*Breach {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.breaches)
}

// Warnings describes what the model accepted although the vendor doesn't promise to accept it.
func (m *Model) Warnings() (warnings []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(m.longNames)) {
		warnings = append(warnings, fmt.Sprintf("the tool name %s is longer than the documented %d characters", name, documentedToolName))
	}
	return warnings
}

// undeclared returns the first breach of each rule that wasn't allowed.
func (m *Model) undeclared() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	var faults []error
	silent := slices.Clone(m.allowed)
	for _, breach := range m.breaches {
		if !slices.Contains(silent, breach.Rule) {
			faults, silent = append(faults, breach), append(silent, breach.Rule)
		}
	}
	return errors.Join(faults...)
}
