package printable

import "strings"

// Excerpt returns the start of someone else's text as one printable line. It is a copy, so that the whole text can be freed.
func Excerpt(text string, limit int) string { return strings.Clone(Line(Cut(text, limit))) }
