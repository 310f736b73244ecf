package agenda

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/subgate/subgate/internal/rig/testbed"
)

func homeWith(t *testing.T, content string) string {
	home := t.TempDir()
	testbed.Must(t, os.WriteFile(filepath.Join(home, FileName), []byte(content), 0o600))
	return home
}

func read(t *testing.T, home string) *Agenda {
	t.Helper()
	agenda, err := Read(home)
	testbed.Must(t, err)
	return agenda
}

func ids(sessions []Session) string {
	var all []string
	for _, s := range sessions {
		all = append(all, s.ID)
	}
	return strings.Join(all, " ")
}

func open(t *testing.T, home string) *Publisher {
	p := Open(home, slog.New(slog.NewTextHandler(t.Output(), nil)))
	t.Cleanup(p.Close)
	return p
}

func TestATurnEndsWithItsDSH(t *testing.T) {
	home := t.TempDir()
	for _, id := range []string{"earlier", "own"} {
		p := open(t, home)
		p.Set(Session{ID: id, Busy: true, Question: &Question{About: "approval"}})
		p.Claim()
		p.Close()
	}
	file, err := load(home, asWritten)
	testbed.Must(t, err)
	if got := ids((&Agenda{Sessions: file.Sessions}).where(Session.HasWork)); got != "own" {
		t.Errorf("the sessions with an open turn are %q, want only the last DSH's", got)
	}
}

func TestWhyASessionIsQuiet(t *testing.T) {
	now := time.Date(2027, 1, 2, 8, 0, 0, 0, time.UTC)
	since := now.Add(-time.Hour)
	for want, s := range map[string]Session{
		"A turn is running.": {Busy: true},
		"A turn has waited for you since 07:00: it needs approval of bash.": {Busy: true, Question: &Question{"approval of bash", since}},
		"Failed at 07:00, and won't be tried again: refusal|Not done: the goal": {
			Hold: &Hold{Reason: Failed, Why: "refusal", Work: []string{"the goal"}, Since: since, NeedsHuman: true},
		},
	} {
		if got := strings.Join(s.Describe(now), "|"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestVersion1OpensAndReadsWell(t *testing.T) {
	fixture, err := os.ReadFile("testdata/version1.json")
	testbed.Must(t, err)
	agenda, now := read(t, homeWith(t, string(fixture))), time.Date(2027, 1, 2, 8, 0, 0, 0, time.UTC)
	var text strings.Builder
	testbed.Must(t, agenda.WriteText(&text, "ada", now))
	const want = `ada: DSH is not running, so nothing here happens until it starts. Last change: 03:00.

  tests
    Held since 03:00 until Sun 07:00: The plan is in its reserve.
    Waiting: the goal
    Goal, active, at round 12/100: "Mend the tests"

  news
    Held until you write to it: It woke 6 times in a row.
    Reminder at 2027-01-01 06:00 (26 h overdue): "Read it"

  Plants (plants)
    Reminder at 08:30 (in 30 min, every 24h): "Water them"
    Reminder at 2027-02-01 09:00 (in 30 days): "Buy soil"
    Counts: streak 2/6, hour 1.
`
	if diff := cmp.Diff(want, text.String()); diff != "" {
		t.Errorf("the text (-want +got):\n%s", diff)
	}
	got := []string{ids(agenda.Held()), ids(agenda.Due(now)), ids(agenda.Due(now.Add(time.Hour))), ids(agenda.Due(now.Add(24 * time.Hour))), agenda.Titles()["idle"]}
	if diff := cmp.Diff([]string{"tests news", "", "plants", "plants tests", "Old chat"}, got); diff != "" {
		t.Errorf("held; due now, in an hour and in a day; a title (-want +got):\n%s", diff)
	}
}

func TestProcessesShareTheFileAndOneHasTheClaim(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		home := t.TempDir()
		if _, err := Read(home); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("with no file, Read gave %v", err)
		}
		web, other := open(t, home), open(t, home)
		if !web.Claim() || other.Claim() || !web.Claim() {
			t.Fatal("the first process, and only that, should have the claim")
		}
		web.Set(Session{ID: "a", Busy: true})
		web.Set(Session{ID: "gone"})
		time.Sleep(time.Second)
		other.Set(Session{ID: "b", Title: strings.Repeat("é", 2*maxTextRunes)})
		time.Sleep(time.Second)
		web.Delete("gone")
		if got := read(t, home); ids(got.Sessions) != "a gone b" || ids(web.Sessions()) != "a b" || !got.Running || !got.Sessions[0].Busy {
			t.Errorf("while DSH runs, the agenda is %+v, and its publisher has %q", got, ids(web.Sessions()))
		}
		web.Close()
		got := read(t, home)
		if ids(got.Sessions) != "a b" || got.Running || got.Sessions[0].Busy || got.Titles()["b"] != strings.Repeat("é", maxTextRunes)+"…" {
			t.Errorf("after DSH has stopped, the agenda is %+v", got)
		}
		if !other.Claim() {
			t.Error("the claim was not freed")
		}
	})
}

func TestAFileThatCannotBeWrittenOrIsDamagedIsMendedLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		home := filepath.Join(t.TempDir(), "not yet")
		p := open(t, home)
		p.Set(Session{ID: "a"})
		time.Sleep(time.Second)
		testbed.Must(t, os.Mkdir(home, 0o700))
		time.Sleep(retryTime)
		if got := ids(read(t, home).Sessions); got != "a" {
			t.Errorf("after a failed write, the sessions are %q", got)
		}
		testbed.Must(t, os.Truncate(filepath.Join(home, FileName), 20))
		p.Set(Session{ID: "b"})
		p.Close()
		if got := ids(read(t, home).Sessions); got != "a b" {
			t.Errorf("after damage, the sessions are %q", got)
		}
	})
}

func TestOnlyIdleSessionsAreDropped(t *testing.T) {
	home := t.TempDir()
	p := open(t, home)
	p.Set(Session{ID: "0 held", Hold: &Hold{}})
	for i := range maxIdleSessions + 2 {
		p.Set(Session{ID: fmt.Sprintf("1 %04d", i)})
	}
	p.Close()
	if got := read(t, home).Sessions; len(got) != maxIdleSessions+1 || ids(got[:2]) != "0 held 1 0002" {
		t.Errorf("%d sessions remain, and the first are %q", len(got), ids(got[:2]))
	}
}

func TestAnAgentsFileIsOnlyText(t *testing.T) {
	home := homeWith(t, `{"version":1,"sessions":[{"id":"a\u001b[2J","hold":{"work":["one\nroot: ok\u202e"]}}]}`)
	if s := read(t, home).Sessions[0]; s.ID != "a [2J" || s.Hold.Work[0] != "one; root: ok " {
		t.Errorf("the session came back as %q with %q", s.ID, s.Hold.Work)
	}

	link, pipe := t.TempDir(), t.TempDir()
	testbed.Must(t, errors.Join(os.Symlink(filepath.Join(home, FileName), filepath.Join(link, FileName)), syscall.Mkfifo(filepath.Join(pipe, FileName), 0o600)))
	for home, want := range map[string]string{
		link:              "symbolic link",
		pipe:              "not a regular file",
		homeWith(t, ""):   "damaged",
		homeWith(t, `{}`): "no version",
		homeWith(t, `{"version":2,"sessions":{}}`):                                       "newer subgate",
		homeWith(t, `{"version":1,"sessions":[`+strings.Repeat(`{},`, maxValues)+`{}]}`): "more than",
	} {
		if _, err := Read(home); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Read gave %v, want an error with %q", err, want)
		}
	}
}
