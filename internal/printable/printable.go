// Package printable words things for a terminal or a message: someone else's text, safely, and times, briefly.
package printable

import (
	"fmt"
	"strings"
	"unicode"
)

// Line returns text on one line, with a space for each character that could steer a terminal.
func Line(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, strings.ReplaceAll(strings.TrimSpace(text), "\n", "; "))
}

// Cut returns the first limit characters of text, and an ellipsis if there were more.
func Cut(text string, limit int) string {
	if start := fmt.Sprintf("%.*s", limit, text); len(start) < len(text) {
		return start + "…"
	}
	return text
}
