// Package alert tells an owner what has gone wrong while they are away.
//
// Gateways and bridges only publish what is true now. An [Agent] is a snapshot of that, the table of
// conditions derives findings from it, and a [Watcher] remembers what it has sent, so that one event gives
// one alert however many agents and sessions it affects.
//
// `subgate watch` runs a Watcher for the whole machine. A bridge runs one for whatever the machine's
// [Coverage] leaves out.
//
// A snapshot holds text that agents control. It is bounded in size, and is only ever quoted.
package alert

import (
	"context"
	"strings"
	"time"
)

// Severity says how soon the owner should look.
type Severity string

// The severities.
const (
	Urgent  Severity = "urgent"  // work is lost or stuck, or an agent can't work
	Warning Severity = "warning" // work waits for a limit or for the owner, or a limit is near
	Info    Severity = "info"    // nothing needs to be done
)

// Message is one alert.
type Message struct {
	// Kind names the condition, such as "overdue".
	Kind     string   `json:"kind"`
	Severity Severity `json:"severity"`
	// Agents names the agents that it is about. It is empty if it is about the machine.
	Agents []string `json:"agents,omitempty"`
	// Sessions has the ID of each session that it is about, including those that the text has no room for.
	Sessions []string `json:"sessions,omitempty"`
	// Lines says what has happened, and what to do.
	Lines []string `json:"lines"`
}

// maxTextBytes keeps an alert within the 4,096 bytes that ntfy and Telegram show as a message.
const maxTextBytes = 4000

// Text returns the alert as the owner reads it. Its prefix also keeps a program from taking it for an option.
func (m Message) Text() string {
	text := m.sender() + ": " + strings.Join(m.Lines, "\n")
	if len(text) > maxTextBytes {
		text = strings.ToValidUTF8(text[:maxTextBytes], "") + "…"
	}
	return text
}

// sender returns "subgate", followed by the agents' names if there are any.
func (m Message) sender() string {
	if len(m.Agents) == 0 {
		return "subgate"
	}
	return "subgate: " + strings.Join(m.Agents, ", ")
}

// Destination is a place to which alerts are delivered.
type Destination struct {
	// ID is the same for destinations that reach the same place. It is stored and logged, so it must not be a secret.
	ID string
	// Send makes one attempt, within a bounded time.
	Send func(context.Context, Message) error
}

const day = 24 * time.Hour

// These bound other people's text where it is kept or quoted.
const (
	maxTitleRunes  = 80
	maxIDRunes     = 200
	maxDetailRunes = 300
	maxReasonRunes = 500
)
