package fileio

import (
	"strings"
	"testing"
)

func TestParseSecret(t *testing.T) {
	for _, saved := range []string{"k-1", "k-1\n", "\ufeffk-1\r\n", "\n  k-1 \t\n\n", "k-1\u00a0", "\xff\xfek\x00-\x001\x00\r\x00\n\x00"} {
		if got, err := ParseSecret([]byte(saved)); got != "k-1" || err != nil {
			t.Errorf("%q gave %q, %v", saved, got, err)
		}
	}
	for saved, want := range map[string]string{
		" \r\n": "empty", "hush\nhush": "2 words", "Bearer hush": "2 words", `"hush"`: "quotation marks",
		"hush\u200b": "not printable", "TOKEN=hush": "NAME=",
	} {
		if _, err := ParseSecret([]byte(saved)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%q gave %v, want %q", saved, err, want)
		}
	}
}
