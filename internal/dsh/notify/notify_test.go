package notify

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/subgate/subgate/internal/rig/testbed"
)

func TestNoticesAreFilesAndOnlyTheDefaultFolderIsCleared(t *testing.T) {
	t.Parallel()
	for folder, want := range map[string]int{"": 1, t.TempDir(): 2} {
		synctest.Test(t, func(t *testing.T) {
			options := Options{Home: t.TempDir(), NoticeDir: folder, Log: slog.New(slog.DiscardHandler)}
			testbed.Must(t, Check(options))
			n := New(options)
			n.Notice("held", Session{}, "Old.")
			time.Sleep(noticeLife + time.Hour)
			n.Notice("held", Session{"../s", "Plants"}, "New.")
			paths, _ := filepath.Glob(filepath.Join(options.Folder(), "*-held-*.txt"))
			if len(paths) != want {
				t.Fatalf("the notices are %q, want %d", paths, want)
			}
			text, _ := os.ReadFile(paths[want-1])
			testbed.Equal(t, "the notice", string(text), "Agent "+agent()+". Session \"Plants\" (../s).\nNew.\n")
		})
	}
}

func TestANoticeThatCannotBeSavedIsStillLogged(t *testing.T) {
	t.Parallel()
	var log strings.Builder
	options := Options{NoticeDir: filepath.Join(os.DevNull, "notices"), Log: slog.New(slog.NewTextHandler(&log, nil))}
	if err := fmt.Sprint(Check(options)); !strings.Contains(err, "notices can't be written") {
		t.Errorf("Check said %q", err)
	}
	if New(options).Notice("held", Session{}, "Text."); !strings.Contains(log.String(), "Text.") || !strings.Contains(log.String(), "only in this log") {
		t.Errorf("the log is %q", log.String())
	}
}
