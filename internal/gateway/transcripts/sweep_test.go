package transcripts

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/history"
	"github.com/subgate/subgate/internal/rig/testbed"
)

// age makes every file of a store older.
func age(t *testing.T, s *Store, d time.Duration) {
	for _, file := range s.list() {
		testbed.Must(t, os.Chtimes(filepath.Join(s.root, file.path), time.Time{}, file.modified.Add(-d)))
	}
}

func TestAConversationIsKeptWholeUntilItHasBeenUnusedForTheTimeToKeep(t *testing.T) {
	s := newStore(t, t.TempDir())
	c := newChat(t, s, "a")
	first, undone := c.turn("one", "R1"), c.turn("undone", "R2")
	c.messages = c.messages[:2]
	age(t, s, week-time.Minute)
	last := c.turn("two")
	age(t, s, week-time.Minute)
	s.sweep()
	testbed.Equal(t, "kept", exist(first, undone, last), []bool{true, false, true})
	age(t, s, 2*time.Minute)
	s.sweep()
	testbed.Equal(t, "kept after that", exist(first, last, filepath.Dir(last)), []bool{false, false, false})
}

func TestAConversationWhoseHostHasEveryResultGoesWithTheVendorsCache(t *testing.T) {
	s := newStore(t, t.TempDir())
	c := newChat(t, s, "bridged")
	c.messages = []message{user("one")}
	r := c.begin()
	r.call("call", "R1")
	r.note(history.Part{Kind: history.Bridged, Call: "call"})
	r.say(agentstream.TextBlock("ok"))
	paths := []string{filepath.Join(s.root, r.end(Finished).File), newChat(t, s, "plain").turn("one"), newChat(t, s, "built-in").turn("one", "R1")}
	age(t, s, cacheLife-time.Minute)
	s.sweep()
	testbed.Equal(t, "kept", exist(paths...), []bool{true, true, true})
	age(t, s, 2*time.Minute)
	s.sweep()
	testbed.Equal(t, "kept after that", exist(paths...), []bool{false, false, true})
}

func TestAForkKeepsWhatItGoesOnFrom(t *testing.T) {
	s := newStore(t, t.TempDir())
	c := newChat(t, s, "a")
	c.turn("one", "R1")
	age(t, s, week-time.Minute)
	c.ConversationID, c.ForkOf = "b", "a"
	c.turn("two")
	age(t, s, time.Hour)
	s.sweep()
	c.ForkOf = ""
	testbed.Equal(t, "the fork", c.recalls(), "one Bash R1 ok two ok | next")
}

func TestAFullStoreLosesTheConversationUsedLongestAgo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := Open(Config{StateDir: t.TempDir(), Keep: week, MaxBytes: 100_000}, slog.New(slog.DiscardHandler))
		defer s.Close()
		large := strings.Repeat("x", 36_000)
		a, b, c := newChat(t, s, "a"), newChat(t, s, "b"), newChat(t, s, "c")
		turn := func(c *chat, question, result string) string {
			synctest.Wait()
			age(t, s, time.Minute)
			return c.turn(question, result)
		}
		paths := []string{turn(a, "one", large), turn(b, "one", large), turn(a, "two", "small"), turn(c, "one", large)}
		synctest.Wait()
		testbed.Equal(t, "kept", exist(paths...), []bool{true, false, true, true})

		turn(newChat(t, s, "d"), "one", large+large+large)
		synctest.Wait()
		testbed.Equal(t, "kept after a run that is too large", len(s.list()), 3)
		testbed.Equal(t, "the problem names the setting", strings.Contains(s.Problem(), "GATEWAY_KEEP_MIB"), true)
	})
}

func TestWithNoTimeToKeepNothingIsWrittenAndOnlyOurFilesAreRemoved(t *testing.T) {
	s := newStore(t, t.TempDir())
	old := newChat(t, s, "a").turn("one", "R1")
	foreign := []string{filepath.Join(filepath.Dir(old), "notes.txt"), filepath.Join(filepath.Dir(old), "2027.01.02.txt")}
	for _, path := range foreign {
		testbed.Must(t, os.WriteFile(path, nil, 0o600))
	}
	s = Open(Config{StateDir: s.config.StateDir, MaxBytes: 1 << 30}, s.log)
	c := newChat(t, s, "a")
	c.turn("one", "R1")
	s.Close()
	testbed.Equal(t, "recalled", c.recalls(), "| one ok next")
	left, err := filepath.Glob(filepath.Join(s.root, "*", "*"))
	testbed.Must(t, err)
	testbed.Equal(t, "files", left, []string{foreign[1], foreign[0]})
}

func TestAFullDiskCostsOnlyTheRunThatMetIt(t *testing.T) {
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	testbed.Must(t, err)
	defer full.Close()
	s := newStore(t, t.TempDir())
	c := newChat(t, s, "a")
	c.turn("one", "R1")
	c.messages = append(c.messages, user("two"))
	r := c.begin()
	r.call("before", "R2")
	r.Sync()
	r.jobs <- func() { r.lines.Reset(full) }
	r.call("after", "R3")
	testbed.Equal(t, "written", r.Sync(), false)
	testbed.Equal(t, "the point, and files", []any{r.end(CutShort), len(s.list())}, []any{Point{}, 1})
	testbed.Equal(t, "the problem is named", strings.Contains(s.Problem(), "no space left"), true)

	c.messages = c.messages[:2]
	c.turn("two", "R4")
	testbed.Equal(t, "with room again", []string{c.recalls(), s.Problem()}, []string{"one Bash R1 ok two Bash R4 ok | next", ""})
}
