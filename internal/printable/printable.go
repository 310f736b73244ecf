// Package printable formats values for a terminal or a message. It makes untrusted text safe to print, and formats times briefly.
package printable

import (
	"fmt"
	"strings"
	"unicode"
)

// Line returns text on one line, and replaces each character that could control a terminal with a space.
func Line(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, strings.ReplaceAll(strings.TrimSpace(text), "\n", "; "))
}

// Cut returns the first limit characters of text, followed by an ellipsis if there were more.
func Cut(text string, limit int) string {
	if start := fmt.Sprintf("%.*s", limit, text); len(start) < len(text) {
		return start + "…"
	}
	return text
}
