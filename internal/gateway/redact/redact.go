// Package redact keeps secrets out of words that others wrote and we pass on.
package redact

import "strings"

// minLength spares ordinary words: no real secret is shorter.
const minLength = 8

// Secrets is a list of values that must not be shown.
type Secrets []string

// Hide returns text with each secret replaced.
func (s Secrets) Hide(text string) string {
	for _, secret := range s {
		if len(secret) >= minLength {
			text = strings.ReplaceAll(text, secret, "[secret]")
		}
	}
	return text
}
