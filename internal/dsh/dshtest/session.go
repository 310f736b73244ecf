package dshtest

import (
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/dsh/driver"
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
	return d.open(driver.Session{ID: id, Provider: provider, Model: model})
}

// Fork makes a session, on the default model, that inherits this one's whole log.
func (s *Session) Fork(id string) *Session {
	s.dsh.t.Helper()
	return s.dsh.open(driver.Session{ID: id, ForkOf: s.ID, Parent: s.ID})
}

// ForkAt is [Session.Fork] for a fork that inherits the log only up to and including an event, which must end a turn.
func (s *Session) ForkAt(id string, last Event) *Session {
	s.dsh.t.Helper()
	return s.dsh.open(driver.Session{ID: id, ForkOf: s.ID, Parent: s.ID, Inherits: last.Seq + 1})
}

func (d *DSH) open(session driver.Session) *Session {
	d.t.Helper()
	ctx, cancel := patient()
	defer cancel()
	length, err := d.booted().Open(ctx, session)
	d.check(err)
	return &Session{ID: session.ID, dsh: d, next: length}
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
	s.next = call[int](s.dsh, "resume", params{"id": s.ID})
}

// Prompt sends a human's message, and returns what was logged until the agent was idle.
func (s *Session) Prompt(text string) Events {
	s.dsh.t.Helper()
	ctx, cancel := patient()
	defer cancel()
	events, err := s.dsh.booted().Prompt(ctx, s.ID, text)
	s.dsh.check(err)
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

// StoredEvents returns the log as DSH's store has it, and doesn't open the session.
// A turn that a crash has cut may lack its end until the session is opened.
func (s *Session) StoredEvents() Events {
	s.dsh.t.Helper()
	return call[Events](s.dsh, "stored", params{"id": s.ID})
}

// IsLive reports whether the session is open in DSH.
func (s *Session) IsLive() (isLive bool) {
	s.dsh.t.Helper()
	s.Eval(`return Boolean(agent)`, nil, &isLive)
	return isLive
}

// WaitStreamed waits until the model's current or latest answer has begun to show a text.
func (s *Session) WaitStreamed(text string) {
	s.dsh.t.Helper()
	call[any](s.dsh, "streamed", params{"id": s.ID, "text": text})
}

// Remind sets a reminder without asking subgate. It first falls due after a delay, and then at an interval unless that is 0.
// DSH 0.1.0-rc.8 takes no interval under five minutes.
func (s *Session) Remind(text string, delay, interval time.Duration) {
	s.dsh.t.Helper()
	call[any](s.dsh, "remind", params{"id": s.ID, "prompt": text, "delayMs": delay.Milliseconds(), "everySeconds": interval.Seconds()})
}

// Archive archives the session, as a person does in the page. On 0.1.0-rc.8 that needs the profile "web".
func (s *Session) Archive() {
	s.dsh.t.Helper()
	s.Eval(`await ctx.get('workspaceRegistry').archiveSession(arg)`, s.ID, nil)
}

// Eval runs the body of an async function inside DSH, and decodes what it returns into result unless that is nil.
// The body sees ctx, the session's agent, arg, selection (whose "current" is the model), and message(textOrBlocks, source),
// which makes a user message. That gives a source such as { kind: 'plugin', plugin: 'schedule' } the form that this DSH uses.
func (s *Session) Eval(body string, arg, result any) {
	s.dsh.t.Helper()
	s.dsh.check(s.TryEval(body, arg, result))
}

// TryEval is [Session.Eval] for a body that may throw, or a DSH that may have ended.
func (s *Session) TryEval(body string, arg, result any) error {
	returned, err := tryCall[jsontext.Value](s.dsh, "eval", params{"id": s.ID, "code": body, "arg": arg})
	if err != nil || result == nil {
		return err
	}
	return json.Unmarshal(returned, result, jsonx.Options)
}

// Eval is [Session.Eval] with no agent.
func (d *DSH) Eval(body string, arg, result any) {
	d.t.Helper()
	d.Session("").Eval(body, arg, result)
}
