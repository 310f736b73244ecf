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
	if got := ids((&Agenda{Sessions: open(t, home).Sessions()}).where(Session.HasWork)); got != "own" {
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

func TestEveryVersionOpensAndReadsWell(t *testing.T) {
	for _, name := range []string{"version1.json", "version2.json"} {
		t.Run(name, func(t *testing.T) { testFixture(t, name) })
	}
}

func testFixture(t *testing.T, name string) {
	fixture, err := os.ReadFile(filepath.Join("testdata", name))
	testbed.Must(t, err)
	home, now := homeWith(t, string(fixture)), time.Date(2027, 1, 2, 8, 0, 0, 0, time.UTC)
	testbed.Must(t, os.Chtimes(filepath.Join(home, FileName), now, now.Add(-5*time.Hour)))
	agenda := read(t, home)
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
		if got := read(t, home); ids(got.Sessions) != "a gone b" || ids(web.Sessions()) != "a" || !got.Running || !got.Sessions[0].Busy {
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

func TestAFileThatCannotBeWrittenOrIsDamagedIsRepairedLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		home := filepath.Join(t.TempDir(), "not yet")
		p := open(t, home)
		p.Set(Session{ID: "a"})
		time.Sleep(time.Second)
		testbed.Must(t, os.Mkdir(home, 0o700))
		time.Sleep(time.Minute)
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
	p.Claim()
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
		homeWith(t, `{"version":3,"sessions":{}}`):                                     "newer subgate",
		homeWith(t, `{"version":1,"sessions":[`+strings.Repeat(`{},`, 500_000)+`{}]}`): "holds more",
	} {
		if _, err := Read(home); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Read gave %v, want an error with %q", err, want)
		}
	}
}

func TestProblemsAndFailuresAreListed(t *testing.T) {
	home, now := t.TempDir(), time.Date(2027, 1, 2, 8, 0, 0, 0, time.UTC)
	p := open(t, home)
	p.SetProblem(Problem{Kind: PolicyFault, Text: "The policy has a fault.", Advice: "Fix it.", Since: now.Add(-time.Hour)})
	p.SetProblem(Problem{Kind: PolicyFault, Text: "The policy has a fault.", Advice: "Fix it.", Since: now})
	p.SetProblem(Problem{Kind: StateDamaged, Text: "A file was damaged.", Since: now})
	p.ClearProblem(StateDamaged)
	p.Set(Session{
		ID:       "a",
		Failures: []Failure{{At: now, Why: "refusal", Work: []string{"the backup"}, Advice: "Ask again."}},
		Goal:     &Goal{Text: "Wait", State: "active", Rounds: 4, Due: now.Add(time.Minute), BackOffSeconds: 60},
	})
	p.Close()
	var text strings.Builder
	testbed.Must(t, read(t, home).WriteText(&text, "ada", now))
	_, got, _ := strings.Cut(text.String(), "\n")
	testbed.Equal(t, "the text", got, `  Since 07:00: The policy has a fault. Fix it.

  a
    Failed at 08:00, and won't be tried again: refusal
    Not done: the backup
    Ask again.
    Goal, active, at round 4: "Wait"
    Its last rounds did nothing new, so the next waits until 08:01 or until there is news.
`)
}

func TestTheJournalHasEachEventOnceAndForgetsOldOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		home := t.TempDir()
		p := open(t, home)
		p.Claim()
		p.Record("old", Event{At: time.Now(), Session: "old"})
		time.Sleep(journalLife - time.Hour)
		p.Record("1", Event{At: time.Now(), Session: "first"})
		p.Record("1", Event{At: time.Now(), Session: "again"})
		p.Record("2", Event{At: time.Now().Add(-journalLife), Session: "too old"})
		time.Sleep(3 * time.Hour)
		if events, err := readAll(NewJournalReader(home)); err != nil || len(events) != 1 || events[0].Session != "first" {
			t.Errorf("the journal has %+v (%v), want only the first event of the ID 1", events, err)
		}
	})
}

func TestVersion1OfTheJournalOpens(t *testing.T) {
	events, err := readAll(NewJournalReader("testdata/journal1"))
	testbed.Must(t, err)
	at := time.Date(2027, 1, 2, 3, 0, 0, 0, time.UTC)
	testbed.Equal(t, "the events", events, []Event{
		{At: at, Session: "plants", Outcome: WorkHeld, Cause: "wake-up", Reason: "reserve"},
		{At: at.Add(time.Hour), Session: "webchat-1", Outcome: WorkDone, Cause: "human", Guest: true},
	})
}

func TestAnAgendaThatCannotBeSavedShowsInTheLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		home := t.TempDir()
		obstacle := filepath.Join(home, FileName)
		testbed.Must(t, os.Mkdir(obstacle, 0o700))
		p := open(t, home)
		p.Claim()
		testbed.Equal(t, "whether it is unsaved, to a reader and to its publisher", []bool{IsUnsaved(home), p.Agenda().Unsaved}, []bool{true, true})
		testbed.Must(t, os.Remove(obstacle))
		time.Sleep(time.Minute)
		testbed.Equal(t, "whether it is still unsaved", read(t, home).Unsaved, false)
	})
}
