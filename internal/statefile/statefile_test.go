package statefile

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/rig/testbed"
)

var notes = Format[string]{Name: "notes.json", Version: 2, Upgrade: func(_ int, data []byte) (iter.Seq2[string, string], error) {
	var old struct {
		Notes map[string]string `json:"notes"`
	}
	err := json.Unmarshal(data, &old)
	return maps.All(old.Notes), err
}}

const head = `{"version":2,"generation":"x"}` + "\n"

func open(t testing.TB, dir string) *Table[string] {
	table := notes.Open(dir, slog.New(slog.DiscardHandler))
	t.Cleanup(table.Close)
	return table
}

func dirWith(t *testing.T, content string) string {
	dir := t.TempDir()
	testbed.Must(t, os.WriteFile(filepath.Join(dir, notes.Name), []byte(content), 0o600))
	return dir
}

func content(t *testing.T, dir string) string {
	data, err := os.ReadFile(filepath.Join(dir, notes.Name))
	testbed.Must(t, err)
	return string(data)
}

func show(table *Table[string]) string {
	var entries []string
	for key, value := range table.All() {
		entries = append(entries, key+"="+value)
	}
	return strings.Join(entries, " ")
}

func follow(reader *Reader[string], into map[string]string) error {
	return reader.Read(func() { clear(into) }, func(key string, value *string) {
		if delete(into, key); value != nil {
			into[key] = *value
		}
	})
}

func TestWritersAndAReaderAgreeThroughRewrites(t *testing.T) {
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	tables, reader := []*Table[string]{open(t, dir), open(t, dir)}, notes.NewReader(dir)
	want, followed, generations := map[string]string{}, map[string]string{}, map[string]bool{}
	for step := range 150 {
		table, key := tables[random.IntN(2)], fmt.Sprint(random.IntN(6))
		testbed.Must(t, table.Sync())
		if step > 0 && random.IntN(4) == 0 {
			table.Delete(key)
			delete(want, key)
		} else {
			want[key] = fmt.Sprint(step, strings.Repeat("x", 3000))
			table.Set(key, want[key])
		}
		testbed.Must(t, errors.Join(table.Sync(), follow(reader, followed)))
		if !maps.Equal(maps.Collect(table.All()), want) || !maps.Equal(followed, want) {
			t.Fatalf("at step %d, the table or the reader differs from what was written", step)
		}
		generations[reader.header.Generation] = true
	}
	if size := len(content(t, dir)); len(generations) < 3 || size > 2*slack {
		t.Errorf("the file was written %d times, and has %d bytes", len(generations), size)
	}
}

func TestAChangeWritesOnlyItself(t *testing.T) {
	dir := t.TempDir()
	table := open(t, dir)
	for i := range 2000 {
		table.Set(fmt.Sprint(i), "idle")
	}
	testbed.Must(t, table.Sync())
	before := content(t, dir)
	table.Set("7", "busy")
	table.Set("8", "idle")
	table.Delete("unknown")
	testbed.Must(t, table.Sync())
	testbed.Equal(t, "the file", content(t, dir), before+`{"key":"7","value":"busy"}`+"\n")
}

func TestWhatIsFoundOnDisk(t *testing.T) {
	const a, b = `{"key":"a","value":"1"}` + "\n", `{"key":"b","value":"2"}` + "\n"
	for name, test := range map[string]struct {
		file, want string
		isDamaged  bool
	}{
		"an earlier version":         {`{"version":1,"notes":{"a":"1"}}`, "a=1 new=3", false},
		"a damaged earlier version":  {`{"version":1,"notes":[]}`, "new=3", true},
		"a last line that was cut":   {head + a + b[:10], "a=1 new=3", false},
		"a header with no line end":  {strings.TrimSpace(head), "new=3", false},
		"CRLF and blank lines":       {strings.ReplaceAll(head+a+"\n"+b, "\n", "\r\n"), "a=1 b=2 new=3", false},
		"a damaged line":             {head + a + "\x00\x00\n" + b, "a=1 b=2 new=3", true},
		"a value of the wrong shape": {head + `{"key":"a","value":1}` + "\n" + b, "b=2 new=3", true},
		"an empty file":              {"", "new=3", true},
	} {
		t.Run(name, func(t *testing.T) {
			dir := dirWith(t, test.file)
			table := open(t, dir)
			table.Set("new", "3")
			table.Close()
			if isDamaged := errors.Is(table.Damage(), ErrDamaged); isDamaged != test.isDamaged || table.Err() != nil {
				t.Errorf("the damage is %v, and the error is %v", table.Damage(), table.Err())
			}
			if again := open(t, dir); show(again) != test.want || again.Damage() != nil {
				t.Errorf("the file now holds %q (%v), want %q", show(again), again.Damage(), test.want)
			}
		})
	}
}

func TestALaterVersionIsLeftAlone(t *testing.T) {
	const later = `{"version":3}`
	dir := dirWith(t, later)
	table := open(t, dir)
	table.Set("a", "1")
	if err := table.Sync(); err == nil || !strings.Contains(err.Error(), "newer subgate") || content(t, dir) != later || show(table) != "a=1" {
		t.Errorf("Sync gave %v, the file holds %q, and the table holds %q", err, content(t, dir), show(table))
	}
}

func TestAFailedSaveIsRetriedAndALostFileIsRestored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := filepath.Join(t.TempDir(), "not yet")
		table := open(t, dir)
		table.Set("a", "1")
		time.Sleep(time.Minute)
		if !errors.Is(table.Err(), fs.ErrNotExist) {
			t.Errorf("with no folder, the error is %v", table.Err())
		}
		testbed.Must(t, os.Mkdir(dir, 0o700))
		time.Sleep(2 * retryDelay)
		testbed.Must(t, table.Err())
		testbed.Equal(t, "the entries", show(open(t, dir)), "a=1")

		testbed.Must(t, os.Remove(filepath.Join(dir, notes.Name)))
		table.Set("b", "2")
		time.Sleep(2 * saveDelay)
		testbed.Equal(t, "the entries", show(open(t, dir)), "a=1 b=2")
	})
}

func TestALockOnTheFolderBlocksNoSave(t *testing.T) {
	dir := t.TempDir()
	folder, err := os.Open(dir)
	testbed.Must(t, err)
	defer folder.Close()
	testbed.Must(t, syscall.Flock(int(folder.Fd()), syscall.LOCK_EX))
	table := open(t, dir)
	table.Set("a", "1")
	testbed.Must(t, table.Sync())
	testbed.Equal(t, "the entries", show(open(t, dir)), "a=1")
}

func TestAReaderTrustsNothing(t *testing.T) {
	dir, got := dirWith(t, head+`{"key":"a\u001b[2J","value":"one\nroot: ok\u202e"}`+"\n"), map[string]string{}
	testbed.Must(t, follow(notes.NewReader(dir), got))
	testbed.Equal(t, "the entries", got, map[string]string{"a [2J": "one; root: ok "})

	link, pipe, sparse := t.TempDir(), t.TempDir(), dirWith(t, head)
	testbed.Must(t, errors.Join(
		os.Symlink(filepath.Join(dir, notes.Name), filepath.Join(link, notes.Name)),
		syscall.Mkfifo(filepath.Join(pipe, notes.Name), 0o600),
		os.Truncate(filepath.Join(sparse, notes.Name), 1<<36),
	))
	for dir, want := range map[string]string{
		link:             "symbolic link",
		pipe:             "not a regular file",
		sparse:           "holds more",
		dirWith(t, `{}`): "no version",
		dirWith(t, head+strings.Repeat("x", 2*maxLineWeight)):                  "holds more",
		dirWith(t, head+`{"value":[`+strings.Repeat(`{},`, 20_000)+"{}]}\n"):   "holds more",
		dirWith(t, `{"version":1,"x":[`+strings.Repeat(`{},`, 500_000)+`{}]}`): "holds more",
	} {
		if err := follow(notes.NewReader(dir), got); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Read gave %v, want an error with %q", err, want)
		}
	}
}
