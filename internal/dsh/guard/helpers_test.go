package guard_test

import (
	"regexp"
	"testing"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// expect wants as many texts as patterns, each matching its own.
func expect(t testing.TB, what string, texts []string, patterns ...string) {
	t.Helper()
	if len(texts) != len(patterns) {
		t.Fatalf("%s: got %d, want %d: %q", what, len(texts), len(patterns), texts)
	}
	for i, pattern := range patterns {
		if !regexp.MustCompile("(?s)" + pattern).MatchString(texts[i]) {
			t.Errorf("%s: no match of %s in:\n%s", what, pattern, texts[i])
		}
	}
}
