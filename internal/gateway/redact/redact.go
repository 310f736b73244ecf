// Package redact keeps secrets out of words that others wrote and we pass on.
package redact

import (
	"slices"
	"strings"
)

// minLength spares ordinary words: no real secret is shorter.
const minLength = 8

// Secrets is a list of values that must not be shown.
type Secrets []string

// Hide returns text with each secret replaced. Call it before text is cut, which could leave part of one.
func (s Secrets) Hide(text string) string {
	// The longest go first, since one secret may hold another.
	for _, secret := range slices.SortedFunc(slices.Values(s), func(a, b string) int { return len(b) - len(a) }) {
		if len(secret) >= minLength {
			text = strings.ReplaceAll(text, secret, "[secret]")
		}
	}
	return text
}
