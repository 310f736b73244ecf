package warm

import (
	"time"

	"github.com/subgate/subgate/agentstream"
)

// The prices of a token, as multiples of a plain input token's. Some models read for less, so the highest price is assumed.
const (
	readPrice       = 0.1
	shortWritePrice = 1.25
	longWritePrice  = 2
	outputPrice     = 5
)

const (
	// worthwhileShare is the part of a rewrite's cost under which a sleep's renewals must stay.
	// The rest allows for sleeps after which the cache is of no use, such as those whose reminder is deleted.
	worthwhileShare = 2.0 / 3
	// maxJobRenewals bounds the renewals for a wait whose end nobody knows.
	maxJobRenewals = 3
	// A renewal writes its question and the engine's notes to the cache, and gets a short answer.
	questionTokens = 100
	answerTokens   = 30
	// hitShare is how much of the prompt a renewal must find in the cache.
	hitShare = 0.9

	// After maxMisses misses in a row, renewals are suspended for firstSuspension. Each further miss doubles that.
	maxMisses       = 3
	firstSuspension = 24 * time.Hour
	maxDoublings    = 3
)

// Prompt is what is known of a session's prompt in the vendor's cache.
type Prompt struct {
	// UsedAt is no later than the start of the last model call that read or wrote the prompt.
	UsedAt time.Time `json:"usedAt"`
	// LifeSeconds is how long the vendor keeps the prompt after that, as its usage figures say. It is 0 if they never have.
	LifeSeconds int64 `json:"lifeSeconds"`
	// Tokens is the size of the prompt.
	Tokens int64 `json:"tokens"`
	// AnswerTokens is the size of the model's answer to it, which is not in the cache, and which each renewal writes.
	AnswerTokens int64 `json:"answerTokens,omitzero"`
	// Renewals counts the renewals since the session's last real call.
	Renewals int `json:"renewals,omitzero"`
}

func (p Prompt) life() time.Duration { return time.Duration(p.LifeSeconds) * time.Second }

func (p Prompt) expiresAt() time.Time { return p.UsedAt.Add(p.life()) }

// margin is how long before the expiry a renewal is due: five minutes of an hour. A gateway can restart in that time.
func (p Prompt) margin() time.Duration { return p.life() / 12 }

// nextRenewal returns when the prompt is to be renewed. It reports false if the sleep needs no renewal, or is not worth one.
func (p Prompt) nextRenewal(sleep Sleep, now time.Time) (at time.Time, isPlanned bool) {
	if !now.Before(p.expiresAt()) {
		return time.Time{}, false
	}
	interval := p.life() - p.margin()
	// The wake-up's own call takes a moment to begin.
	uncovered := sleep.Until.Add(p.margin() / 5).Sub(p.expiresAt())
	switch {
	case sleep.Until.IsZero():
	case uncovered <= 0:
		return time.Time{}, false
	case p.isWorth(p.Renewals + int((uncovered-1)/interval) + 1):
		return p.UsedAt.Add(interval), true
	}
	return p.UsedAt.Add(interval), sleep.AwaitsJob && p.Renewals < maxJobRenewals && p.isWorth(p.Renewals+1)
}

// isWorth reports whether so many renewals cost clearly less than writing the prompt again.
func (p Prompt) isWorth(renewals int) bool {
	writePrice := shortWritePrice
	if p.life() >= time.Hour {
		writePrice = longWritePrice
	}
	each := readPrice*float64(p.Tokens) + writePrice*float64(p.AnswerTokens+questionTokens) + outputPrice*answerTokens
	return float64(renewals)*each < worthwhileShare*writePrice*float64(p.Tokens)
}

// isHit reports whether a renewal with that usage found the prompt in the cache.
func (p Prompt) isHit(usage agentstream.Usage) bool {
	return float64(usage.CacheReadTokens) >= hitShare*float64(p.Tokens)
}

// missStreak is the run of renewals, of any session, that did not find their prompt in the cache.
type missStreak struct {
	Count int `json:"count"`
	// SuspendedUntil is when renewals may start again. It is zero while the streak is short.
	SuspendedUntil time.Time `json:"suspendedUntil,omitzero"`
}

// extended returns the streak after one more miss. A renewal that was under way when a suspension began adds nothing.
func (m missStreak) extended(now time.Time) missStreak {
	if now.Before(m.SuspendedUntil) {
		return m
	}
	if m.Count++; m.Count >= maxMisses {
		m.SuspendedUntil = now.Add(firstSuspension << min(m.Count-maxMisses, maxDoublings))
	}
	return m
}
