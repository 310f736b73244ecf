package notify

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/internal/printable"
)

const (
	maxNamedSessions = 5
	maxDetailRunes   = 300
)

// message is what one run of the alert command says. A nil one has no alert.
type message struct {
	// alerts share a cause, or else their words. The first one's words are sent.
	alerts []Alert
	// endings holds the causes that ended while the command ran, each with the text given to [Notifier.Resolve].
	endings []Alert

	raised, due time.Time
	// pause is the time before this try, and zero for the first.
	pause time.Duration
}

func hasCause(cause string) func(Alert) bool { return func(a Alert) bool { return a.Cause == cause } }

func (m *message) has(cause string) bool {
	return m != nil && slices.ContainsFunc(m.alerts, hasCause(cause))
}

func (m *message) hasEnded(cause string) bool { return slices.ContainsFunc(m.endings, hasCause(cause)) }

// echoes reports whether a would tell the owner the same as m does, of another session.
func (m *message) echoes(a Alert) bool {
	return m != nil && m.alerts[0].Cause != "" && m.alerts[0].Text == a.Text && m.alerts[0].Advice == a.Advice
}

func (m *message) causes() (causes []string) {
	for _, a := range m.alerts {
		if a.Cause != "" && !slices.Contains(causes, a.Cause) {
			causes = append(causes, a.Cause)
		}
	}
	return causes
}

func (m *message) add(a Alert) {
	if !slices.ContainsFunc(m.alerts, func(had Alert) bool { return had.Cause == a.Cause && had.Session.ID == a.Session.ID }) {
		m.alerts = append(m.alerts, a)
	}
}

// drop takes out the alerts of a cause, and reports whether any other is left.
func (m *message) drop(cause string) bool {
	m.alerts = slices.DeleteFunc(m.alerts, hasCause(cause))
	return len(m.alerts) > 0
}

func (m *message) text() string {
	var sessions []string
	for _, a := range m.alerts {
		var line []string
		if a.Session != (Session{}) {
			line = append(line, a.Session.String())
		}
		if a.Detail != "" {
			line = append(line, printable.Line(printable.Cut(a.Detail, maxDetailRunes)))
		}
		if line != nil {
			sessions = append(sessions, strings.Join(line, ": "))
		}
	}
	lines := append([]string{m.alerts[0].Text}, sessions[:min(len(sessions), maxNamedSessions)]...)
	if more := len(sessions) - maxNamedSessions; more > 0 {
		lines = append(lines, fmt.Sprintf("And %d more; `subgate agenda` lists them.", more))
	}
	return strings.TrimSpace(strings.Join(append(lines, m.alerts[0].Advice), "\n"))
}
