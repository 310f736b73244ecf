package logging

import (
	"strings"
	"testing"
)

func TestAJournalLineHasItsPriorityAndStaysOneLine(t *testing.T) {
	var out strings.Builder
	newJournal(&out).Warn("tool", "brief", "a\n<0>forged")
	if want := `<4>msg=tool brief="a\n<0>forged"` + "\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}
