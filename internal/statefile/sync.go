package statefile

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/subgate/subgate/internal/fileio"
)

const (
	// saveDelay is how long a change waits for others, so that a busy process writes a few times a second at most.
	saveDelay = 250 * time.Millisecond
	// retryDelay is the wait after a save has failed.
	retryDelay = 5 * time.Second
	// slack is how many bytes a file may have beyond twice what its rows need before it is rewritten.
	slack    = 64 << 10
	fileMode = 0o600
	// lockName is the file whose lock orders the writers of a folder's state files. Only its owner can open it,
	// whereas any user who may list the folder could hold a lock on the folder itself.
	lockName = "subgate-state.lock"
)

// Sync reads what other processes have written, and saves this table's changes at once.
func (t *Table[V]) Sync() error {
	t.syncing.Lock()
	defer t.syncing.Unlock()
	t.mu.Lock()
	if t.timer != nil {
		t.timer.Stop()
		t.timer = nil
	}
	t.mu.Unlock()

	err := t.sync()

	t.mu.Lock()
	defer t.mu.Unlock()
	if t.onSync != nil {
		t.onSync(err)
	}
	if err != nil {
		if t.err == nil {
			t.log.Error("a state file can't be read or saved; this is retried", "file", t.reader.path, "error", err)
		}
		t.syncAfterLocked(retryDelay)
	}
	t.err = err
	return err
}

// Load reads what other processes have written. Unlike [Table.Sync], it fails only if the file exists and can't be read.
func (t *Table[V]) Load() error {
	t.syncing.Lock()
	defer t.syncing.Unlock()
	_, err := t.load()
	return err
}

// OnSync has report called with the result of each later sync. It must not use the table.
func (t *Table[V]) OnSync(report func(error)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.onSync = report
}

// Touch makes sure that the file is created even if the table is empty.
func (t *Table[V]) Touch() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.isTouched = true
	t.syncAfterLocked(0)
}

// Close saves the table for the last time.
func (t *Table[V]) Close() {
	t.mu.Lock()
	t.isClosed = true
	t.mu.Unlock()
	_ = t.Sync() // It has logged the error.
}

func (t *Table[V]) syncAfterLocked(delay time.Duration) {
	if t.timer == nil && !t.isClosed {
		t.timer = time.AfterFunc(delay, func() { _ = t.Sync() }) // It logs and retries.
	}
}

func (t *Table[V]) sync() error {
	lock := flock.New(filepath.Join(filepath.Dir(t.reader.path), lockName), flock.SetPermissions(fileMode))
	defer lock.Close()
	lockErr := lock.Lock()
	canAppend, err := t.load() // A folder that can't be written can still be read.
	if err := cmp.Or(err, lockErr); err != nil {
		return err
	}

	t.mu.Lock()
	saving := maps.Clone(t.unsaved)
	mustRewrite := !canAppend || t.reader.offset > int64(2*t.size+slack)
	mustExist := t.isTouched || !t.reader.Modified.IsZero()
	rows := inOrder(saving)
	if mustRewrite {
		rows = inOrder(t.rows)
	}
	t.mu.Unlock()

	switch {
	case len(rows) == 0 && !mustExist:
		// There is no file, and nothing to put in one.
	case mustRewrite:
		err = t.rewrite(rows)
	case len(rows) > 0:
		err = t.append(rows)
	}
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.unsaved, func(key string, r row) bool { return saving[key].order == r.order })
	return nil
}

// load merges the file's new lines into the table. canAppend is false if the file is missing, damaged or of an earlier version.
func (t *Table[V]) load() (canAppend bool, err error) {
	var changes []change[V]
	var lines [][]byte
	isWhole := false
	err = t.reader.read(func() { isWhole = true }, func(c change[V], line []byte) {
		changes, lines = append(changes, c), append(lines, bytes.Clone(line))
	})
	isDamaged := errors.Is(err, ErrDamaged)
	if err != nil {
		t.reader.header = header{} // The next read starts again, and so meets the same error until it is repaired.
		if !isDamaged && !errors.Is(err, fs.ErrNotExist) {
			return false, err
		}
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	if isDamaged {
		t.log.Warn("a state file is damaged, and is rewritten with what could be read", "error", err)
		t.damage = err
	} else if isWhole {
		for key := range t.rows {
			if _, isUnsaved := t.unsaved[key]; !isUnsaved {
				t.applyLocked(change[V]{Key: key}, nil)
			}
		}
	}
	for i, c := range changes {
		if _, isUnsaved := t.unsaved[c.Key]; !isUnsaved {
			t.applyLocked(c, lines[i])
		}
	}
	return t.reader.header.Version == t.reader.format.Version && t.reader.hasLines, nil
}

func (t *Table[V]) rewrite(rows []row) error {
	head := header{Version: t.reader.format.Version, Generation: rand.Text()}
	data, err := encodeLine(head)
	if err != nil {
		return err
	}
	data = appendRows(data, rows)
	if _, err := fileio.WriteIfChanged(t.reader.path, data, fileMode); err != nil {
		return err
	}
	t.reader.header, t.reader.offset, t.reader.hasLines = head, int64(len(data)), true
	return nil
}

func (t *Table[V]) append(rows []row) error {
	file, err := os.OpenFile(t.reader.path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	// Anything past the last whole line was cut short by a crash or a full disk.
	if err := file.Truncate(t.reader.offset); err != nil {
		return err
	}
	written, err := file.WriteAt(appendRows(nil, rows), t.reader.offset)
	if err != nil {
		return err
	}
	t.reader.offset += int64(written)
	return file.Sync()
}

func appendRows(data []byte, rows []row) []byte {
	for _, r := range rows {
		data = append(data, r.line...)
	}
	return data
}
