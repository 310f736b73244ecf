package main

import (
	"strings"
	"testing"
)

func TestAMisusedCommandShowsItsUsage(t *testing.T) {
	for line, want := range map[string]string{
		"agent add":         "Usage: subgate agent add USER",
		"agent ad ada":      "Usage: subgate agent",
		"ask --bogus":       "unknown flag: --bogus\nUsage: subgate ask [TEXT]",
		"token set made-up": "Usage: subgate token set",
	} {
		root := rootCommand()
		root.SetArgs(strings.Fields(line))
		if err := root.Execute(); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "made-up") {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}
