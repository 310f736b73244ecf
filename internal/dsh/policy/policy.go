// Package policy decides how often an agent may wake itself and create goals.
//
// A [Policy] comes from files, by [Load] or, to follow edits, a [Source]. A [Tally]
// condenses a session's log. Every decision is a pure function of those two and the
// time: [Policy.Decide] at a tool call, and [Policy.Standing] when a wake-up is due.
package policy

import (
	"slices"
	"strings"
	"time"
)

// Mode says how the least delay of a one-shot reminder depends on the streak.
type Mode string

// The interval modes.
const (
	Ladder Mode = "ladder" // one step longer with each wake-up in a row
	Even   Mode = "even"   // always the same
)

// maxFloor keeps the ladder of a policy with very large values from overflowing a duration.
const maxFloor = 100 * year

// Policy is a complete set of limits. Start from [Default] or [Strict].
type Policy struct {
	GoalsPerWindow    int
	GoalWindow        time.Duration
	RoundsBeforeBlock int

	MinInterval     time.Duration
	MaxStreak       int
	MaxPerDay       int
	MaxPerHour      int // 0 is no limit
	DayZone         *time.Location
	HumanKinds      []string // in lower case
	Mode            Mode
	EvenInterval    time.Duration
	SummarizeStreak bool

	// StreakGap is the time since the previous wake-up from which a wake-up doesn't add to the streak. With 0, all do.
	StreakGap time.Duration
	// Presence is how long a turn counts as attended after the owner's last message, answer or approval.
	Presence time.Duration

	// MaxAutoTurns bounds the unattended turns, other than wake-ups, between two attended ones.
	MaxAutoTurns int
	// FirstDelay replaces the floor for a one-shot that is set in an attended turn. It is 0 if unset.
	FirstDelay         time.Duration
	CompactBeforeSleep bool
	// KeepWarm renews the vendor's prompt cache while a session sleeps.
	KeepWarm bool
}

// Default returns the policy that an empty file gives.
func Default() Policy {
	return Policy{
		GoalsPerWindow:    3,
		GoalWindow:        time.Hour,
		RoundsBeforeBlock: 3,
		MinInterval:       30 * time.Minute,
		MaxStreak:         6,
		MaxPerDay:         48,
		DayZone:           time.Local,
		HumanKinds:        []string{KindUser},
		Mode:              Ladder,
		EvenInterval:      30 * time.Minute,
		SummarizeStreak:   true,
		StreakGap:         12 * time.Hour,
		Presence:          10 * time.Minute,
		MaxAutoTurns:      256,
		KeepWarm:          true,
	}
}

// Strict returns the policy that applies while there is no valid file.
func Strict() Policy {
	p := Default()
	p.GoalsPerWindow = 1
	p.MinInterval = time.Hour
	p.MaxStreak = 1
	p.StreakGap = 0
	p.MaxPerDay = 1
	p.MaxAutoTurns = 20
	p.KeepWarm = false
	p.DayZone = time.UTC
	return p
}

// Floor returns the least delay of a one-shot reminder after the given number of wake-ups in a row.
func (p Policy) Floor(streak int) time.Duration {
	if p.Mode == Even {
		return p.EvenInterval
	}
	steps := time.Duration(min(streak, p.MaxStreak-1) + 1)
	return p.MinInterval * min(steps, maxFloor/p.MinInterval)
}

// EndsStreak reports whether a sender's message ends a streak of wake-ups.
func (p Policy) EndsStreak(sender Sender) bool {
	return !sender.Family && slices.Contains(p.HumanKinds, strings.ToLower(sender.Kind))
}

// IsHuman reports whether a human waits for the answer to a sender's message.
// Agents' mail may end a streak, but no human waits for it.
func (p Policy) IsHuman(sender Sender) bool {
	return sender.Kind == KindUser || p.EndsStreak(sender) && !sender.IsAgent() && !sender.IsJob()
}
