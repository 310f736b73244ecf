package notify

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/internal/printable"
)

const (
	// gatherTime is how long an alert waits for other sessions with its cause.
	gatherTime = 2 * time.Second
	// repeatAfter is when a cause that has not ended gets another alert, and when an alert that keeps failing is given up.
	repeatAfter = 24 * time.Hour
	// An alert that failed is tried again, since what stops the work, such as a dead network, often stops the alert too.
	firstRetry, lastRetry = time.Minute, time.Hour

	maxQueued        = 100
	maxNamedSessions = 5
	maxDetailRunes   = 300
)

// Alert is something that the owner should know now.
type Alert struct {
	// Cause is the same for all the alerts that should be one. An alert with none is always sent.
	Cause string
	// Text says what happened, and Advice what to do.
	Text, Advice string
	// Session is optional. Detail is about it alone, such as the text of its reminder.
	Session Session
	Detail  string
}

// message is an alert in the queue.
type message struct {
	Alert
	// sessions holds a line for each session, and ids their ids.
	sessions []string
	ids      map[string]bool

	raised, due time.Time
	// pause is the time before the last try, and zero until one has failed.
	pause time.Duration
	// ending is set if the cause ended while the command ran, to the text given to Resolve.
	ending *string
}

func (m *message) add(a Alert) {
	if m.ids[a.Session.ID] {
		return
	}
	m.ids[a.Session.ID] = true
	var line []string
	if a.Session != (Session{}) {
		line = append(line, a.Session.String())
	}
	if a.Detail != "" {
		line = append(line, printable.Line(printable.Cut(a.Detail, maxDetailRunes)))
	}
	if line != nil {
		m.sessions = append(m.sessions, strings.Join(line, ": "))
	}
}

func (m *message) text() string {
	lines := append([]string{m.Text}, m.sessions[:min(len(m.sessions), maxNamedSessions)]...)
	if more := len(m.sessions) - maxNamedSessions; more > 0 {
		lines = append(lines, fmt.Sprintf("And %d more; `subgate agenda` lists them.", more))
	}
	return strings.TrimSpace(strings.Join(append(lines, m.Advice), "\n"))
}

// Alert raises an alert in the background, unless one for its cause went out within a day and the cause
// has not been resolved since. It is cheap, so it may be called for as long as the cause lasts.
func (n *Notifier) Alert(a Alert) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.raiseLocked(a)
}

func (n *Notifier) raiseLocked(a Alert) {
	if n.options.Command == "" {
		return
	}
	m := &message{Alert: a, ids: map[string]bool{}, raised: time.Now(), due: time.Now()}
	if a.Cause != "" {
		if at := slices.IndexFunc(n.queue, hasCause(a.Cause)); at >= 0 {
			n.queue[at].add(a)
			return
		}
		if n.sent.isRecent(a.Cause) || n.inFlight != nil && n.inFlight.Cause == a.Cause && n.inFlight.ending == nil {
			return
		}
		m.due = m.due.Add(gatherTime)
	}
	m.add(a)
	if len(n.queue) == maxQueued {
		n.log.Error("alert dropped, as too many wait", "text", n.queue[0].text())
		n.queue = n.queue[1:]
	}
	n.queue = append(n.queue, m)
	select {
	case n.wake <- struct{}{}:
	default:
	}
}

func hasCause(cause string) func(*message) bool {
	return func(m *message) bool { return m.Cause == cause }
}

// Resolve ends a cause, so that its next alert goes out at once. If the owner
// was told of the cause, and text is not empty, they are now told text.
func (n *Notifier) Resolve(cause, text string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.queue = slices.DeleteFunc(n.queue, hasCause(cause))
	if n.inFlight != nil && n.inFlight.Cause == cause {
		n.inFlight.ending = &text
		return
	}
	n.resolveLocked(cause, text)
}

func (n *Notifier) resolveLocked(cause, text string) {
	if _, told := n.sent[cause]; !told {
		return
	}
	n.rememberLocked(cause, time.Time{})
	if text != "" {
		n.raiseLocked(Alert{Text: text})
	}
}

// sendUntil sends the queue's messages as they fall due, one at a time. When ctx ends,
// it sends those that were never tried, until one fails.
func (n *Notifier) sendUntil(ctx context.Context) {
	for ctx.Err() == nil {
		if m := n.take(func(m *message) bool { return !m.due.After(time.Now()) }); m != nil {
			n.send(m)
			continue
		}
		select {
		case <-n.nextDue():
		case <-n.wake:
		case <-ctx.Done():
		}
	}
	for {
		if m := n.take(func(m *message) bool { return m.pause == 0 }); m == nil || !n.send(m) {
			return
		}
	}
}

// nextDue returns a channel that fires when a message falls due, and nil if there is none.
func (n *Notifier) nextDue() <-chan time.Time {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.queue) == 0 {
		return nil
	}
	return time.After(time.Until(slices.MinFunc(n.queue, func(a, b *message) int { return a.due.Compare(b.due) }).due))
}

// take moves the first message that is ready from the queue into flight.
func (n *Notifier) take(ready func(*message) bool) *message {
	n.mu.Lock()
	defer n.mu.Unlock()
	at := slices.IndexFunc(n.queue, ready)
	if at < 0 {
		return nil
	}
	n.inFlight = n.queue[at]
	n.queue = slices.Delete(n.queue, at, at+1)
	return n.inFlight
}

// send tries the message in flight, and reports whether the owner has it.
func (n *Notifier) send(m *message) bool {
	var err error
	if !n.toldByAnother(m.Cause) {
		if err = Send(n.options.Command, m.text()); err != nil {
			n.log.Error("alert failed", "command", n.options.Command, "error", err, "text", m.text())
		} else {
			n.log.Info("alert sent", "text", m.text())
		}
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	n.inFlight = nil
	if err == nil && m.Cause != "" {
		n.rememberLocked(m.Cause, time.Now())
	}
	switch {
	case m.ending != nil:
		n.resolveLocked(m.Cause, *m.ending)
	case err != nil && time.Since(m.raised) < repeatAfter && len(n.queue) < maxQueued:
		m.pause = min(max(2*m.pause, firstRetry), lastRetry)
		m.due = time.Now().Add(m.pause)
		n.queue = append(n.queue, m)
	}
	return err == nil
}
