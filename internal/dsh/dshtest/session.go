package dshtest

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/jsonx"
)

// Session is one DSH session. It keeps a place in the session's log: [Session.Prompt]
// and [Session.Wait] return the events after that place, and move it past them.
type Session struct {
	ID string

	dsh  *DSH
	next int
}

type params map[string]any

// NewSession creates a session on the default model.
func (d *DSH) NewSession(id string) *Session {
	d.t.Helper()
	return d.NewSessionOn(id, "", "")
}

// NewSessionOn creates a session on a provider's model.
func (d *DSH) NewSessionOn(id, provider, model string) *Session {
	d.t.Helper()
	return &Session{ID: id, dsh: d, next: call[int](d, "open", params{"id": id, "provider": provider, "model": model})}
}

// Fork makes a session, on the default model, that inherits this one's whole log.
func (s *Session) Fork(id string) *Session {
	s.dsh.t.Helper()
	return &Session{ID: id, dsh: s.dsh, next: call[int](s.dsh, "open", params{"id": id, "forkOf": s.ID})}
}

// Delete removes the session's stored log, as a person who tidies up would. DSH must be stopped.
func (s *Session) Delete() {
	s.dsh.t.Helper()
	folders, _ := filepath.Glob(filepath.Join(s.dsh.Home, "sessions", "*", s.ID))
	if len(folders) != 1 {
		s.dsh.t.Fatalf("dshtest: session %s is stored in %v, want one folder", s.ID, folders)
	}
	s.dsh.check(os.RemoveAll(folders[0]))
}

// Session returns a live session that DSH made itself, such as a sub-agent's.
func (d *DSH) Session(id string) *Session {
	return &Session{ID: id, dsh: d}
}

// Resume brings the session back, on the default model, after DSH was started again.
func (s *Session) Resume() {
	s.dsh.t.Helper()
	s.next = call[int](s.dsh, "open", params{"id": s.ID, "resume": true})
}

// Prompt sends a human's message, and returns what was logged until the agent was idle.
func (s *Session) Prompt(text string) Events {
	s.dsh.t.Helper()
	events := call[Events](s.dsh, "prompt", params{"id": s.ID, "text": text})
	s.next = events[len(events)-1].Seq + 1
	return events
}

// Send sends a human's message, to start a turn, and doesn't wait.
func (s *Session) Send(text string) {
	s.dsh.t.Helper()
	s.Eval(`agent.followup(message(arg))`, text, nil)
}

// Wait returns the next events, up to and including one of the type, such as "turn/end".
func (s *Session) Wait(eventType string) Events {
	s.dsh.t.Helper()
	events := call[Events](s.dsh, "events", params{"id": s.ID, "from": s.next, "type": eventType})
	events = events[:slices.IndexFunc(events, func(e Event) bool { return e.Type == eventType })+1]
	s.next += len(events)
	return events
}

// Events returns the session's whole log.
func (s *Session) Events() Events {
	s.dsh.t.Helper()
	return call[Events](s.dsh, "events", params{"id": s.ID, "from": 0})
}

// Eval runs the body of an async function inside DSH, and decodes what it returns into
// result unless that is nil. The body sees ctx, the session's agent, arg, selection (whose
// "current" is the model) and message(textOrBlocks, source), which makes a user message.
func (s *Session) Eval(body string, arg, result any) {
	s.dsh.t.Helper()
	returned := call[jsontext.Value](s.dsh, "eval", params{"id": s.ID, "code": body, "arg": arg})
	if result != nil {
		s.dsh.check(json.Unmarshal(returned, result, jsonx.Options))
	}
}

// Eval is [Session.Eval] with no agent.
func (d *DSH) Eval(body string, arg, result any) {
	d.t.Helper()
	d.Session("").Eval(body, arg, result)
}
