// Package redact removes secrets from text that others wrote and that the gateway passes on.
package redact

import (
	"slices"
	"strings"
)

// minLength prevents ordinary words from being redacted. No real secret is shorter.
const minLength = 8

// Secrets is a list of values that must not be shown.
type Secrets []string

// Hide returns text with each secret replaced. Call it before truncating text, since truncation could leave part of a secret.
func (s Secrets) Hide(text string) string {
	// The longest secrets are replaced first, because one secret may contain another.
	for _, secret := range slices.SortedFunc(slices.Values(s), func(a, b string) int { return len(b) - len(a) }) {
		if len(secret) >= minLength {
			text = strings.ReplaceAll(text, secret, "[secret]")
		}
	}
	return text
}
