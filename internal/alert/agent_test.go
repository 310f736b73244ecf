package alert

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/rig/testbed"
)

func sessionIDs(a *Agent) (ids []string) {
	for _, s := range a.DSH.Sessions {
		ids = append(ids, s.ID)
	}
	return ids
}

func TestObserveKeepsOnlyWhatCanGoWrongSoon(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		home, a := t.TempDir(), &Agent{}
		observe := func(after time.Duration, want ...string) {
			t.Helper()
			time.Sleep(after)
			synctest.Wait()
			a.Observe(t.Context(), nil, nil, home)
			testbed.Equal(t, "the sessions", sessionIDs(a), want)
		}
		if a.Observe(t.Context(), nil, nil, home); a.DSH != nil {
			t.Fatalf("an empty folder gave %+v", a.DSH)
		}
		publisher := agenda.Open(home, slog.New(slog.DiscardHandler))
		publisher.Claim()
		publisher.Set(agenda.Session{ID: "idle"})
		publisher.Set(agenda.Session{ID: "later", Reminders: []agenda.Reminder{{Due: time.Now().Add(time.Hour)}}})
		publisher.Set(working("bash", time.Now()))
		observe(time.Second, "s")
		publisher.Set(agenda.Session{ID: "s"})
		publisher.Set(failed("idle", time.Now()))
		observe(time.Second, "idle")
		observe(time.Hour, "idle", "later")
		publisher.Close()
		if observe(0, "idle", "later"); a.DSH.Running || a.DSH.Unreadable != "" || a.DSH.IsEarlierRelease {
			t.Errorf("once DSH has stopped, the snapshot is %+v", a.DSH)
		}
	})
}

func TestObserveTrustsNothingInAHome(t *testing.T) {
	t.Parallel()
	const head = `{"version":2,"generation":"x"}` + "\n"
	line := func(i int) string {
		return fmt.Sprintf(`{"key":"%d","value":{"session":{"id":"%[1]d","hold":{"why":"%s"}}}}`+"\n", i, strings.Repeat("Ж", maxDetailRunes))
	}
	var crowded strings.Builder
	for i := range 5000 {
		crowded.WriteString(line(i))
	}
	elsewhere := filepath.Join(t.TempDir(), agenda.FileName)
	testbed.Must(t, os.WriteFile(elsewhere, []byte(head+line(0)), 0o600))
	write := func(content string) func(string) error {
		return func(path string) error { return os.WriteFile(path, []byte(content), 0o600) }
	}
	for want, test := range map[string]struct {
		make        func(path string) error
		uid         *int
		hasSessions bool
	}{
		"symbolic link":      {make: func(path string) error { return os.Symlink(elsewhere, path) }},
		"not a regular file": {make: func(path string) error { return syscall.Mkfifo(path, 0o600) }},
		"holds more":         {make: func(path string) error { return errors.Join(write(head)(path), os.Truncate(path, 1<<36)) }},
		"another user":       {make: write(head + line(0)), uid: new(os.Getuid() + 1)},
		"is damaged":         {make: write(head + "\x00\n" + line(0)), hasSessions: true},
		"more work than":     {make: write(head + crowded.String()), hasSessions: true},
	} {
		home, a := t.TempDir(), &Agent{UID: test.uid}
		testbed.Must(t, test.make(filepath.Join(home, agenda.FileName)))
		for range 2 {
			if a.Observe(t.Context(), nil, nil, home); !strings.Contains(a.DSH.Unreadable, want) || len(a.DSH.Sessions) > 0 != test.hasSessions {
				t.Errorf("got %d sessions and the error %q, want %q", len(a.DSH.Sessions), a.DSH.Unreadable, want)
			}
		}
	}
}

func TestObserveSeesAHomeThatCannotBeWritten(t *testing.T) {
	t.Parallel()
	home, a := t.TempDir(), &Agent{MustRun: true}
	testbed.Must(t, os.Chmod(home, 0o500))
	a.Observe(t.Context(), nil, nil, home)
	testbed.Equal(t, "the reason", a.DSH.Unwritable, "its owner has no write permission")
}
