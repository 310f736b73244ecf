package statefile

import (
	"bytes"
	"cmp"
	"iter"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/jsonx"
)

// Table is a state file that is open for writing. It is safe for concurrent use. Only [Table.Load],
// [Table.Sync] and [Table.Close] wait for the disk, so the other methods may be called under a lock.
type Table[V any] struct {
	log *slog.Logger

	// syncing is held while the file is read or written, and guards reader. It is taken before mu.
	syncing sync.Mutex
	reader  Reader[V]

	mu sync.Mutex // guards the fields below
	// rows holds the values in their encoded form, so that no caller shares memory with the table.
	rows map[string]row
	// size is the sum of the lengths of the rows' lines.
	size int
	// changes counts the changes so far, and gives each row its order.
	changes int
	// unsaved has the line of each change that is not in the file yet.
	unsaved map[string]row
	// timer is set while a save is due.
	timer               *time.Timer
	isTouched, isClosed bool
	// err is the error of the last sync, and damage is the last damage that was found.
	err, damage error
	// onSync is set by [Table.OnSync].
	onSync func(error)
}

// row is a line of the file, with its place in the order of changes.
type row struct {
	line  []byte
	order int
}

// Open reads the format's file in dir, if there is one. The table works even if [Table.Err] says that the file can't be used.
func (f Format[V]) Open(dir string, log *slog.Logger) *Table[V] {
	path := filepath.Join(dir, f.Name)
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	t := &Table[V]{log: log, reader: Reader[V]{format: f, path: path, options: jsonx.Options}, rows: map[string]row{}, unsaved: map[string]row{}}
	_ = t.Sync() // Err has the error.
	return t
}

// Get returns the value of a key.
func (t *Table[V]) Get(key string) (value V, exists bool) {
	t.mu.Lock()
	r, exists := t.rows[key]
	t.mu.Unlock()
	if exists {
		_, value = decodeRow[V](r)
	}
	return value, exists
}

// All yields the entries as they were at the call, in the order of their last change.
func (t *Table[V]) All() iter.Seq2[string, V] {
	t.mu.Lock()
	rows := inOrder(t.rows)
	t.mu.Unlock()
	return func(yield func(string, V) bool) {
		for _, r := range rows {
			if !yield(decodeRow[V](r)) {
				return
			}
		}
	}
}

// Len returns the number of entries.
func (t *Table[V]) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.rows)
}

// Set gives a key a value, which is saved within a moment. Setting the value that a key already has costs nothing.
func (t *Table[V]) Set(key string, value V) { t.change(change[V]{key, &value}) }

// Delete removes a key.
func (t *Table[V]) Delete(key string) { t.change(change[V]{Key: key}) }

func (t *Table[V]) change(c change[V]) {
	line, err := encodeLine(c)
	if err != nil {
		t.log.Error("a value can't be encoded, and is not saved", "file", t.reader.path, "key", c.Key, "error", err)
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if old, exists := t.rows[c.Key]; bytes.Equal(old.line, line) || !exists && c.Value == nil {
		return
	}
	t.unsaved[c.Key] = t.applyLocked(c, line)
	t.syncAfterLocked(saveDelay)
}

func (t *Table[V]) applyLocked(c change[V], line []byte) row {
	t.changes++
	r := row{line, t.changes}
	t.size -= len(t.rows[c.Key].line)
	if c.Value == nil {
		delete(t.rows, c.Key)
	} else {
		t.rows[c.Key] = r
		t.size += len(line)
	}
	return r
}

// Err returns the reason for which the file could not be read or written at the last try, or nil.
func (t *Table[V]) Err() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.err
}

// Damage returns the last damage that was found in the file and repaired, or nil. Entries may have been lost to it.
func (t *Table[V]) Damage() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.damage
}

func inOrder(rows map[string]row) []row {
	return slices.SortedFunc(maps.Values(rows), func(a, b row) int { return cmp.Compare(a.order, b.order) })
}

func decodeRow[V any](r row) (key string, value V) {
	c := change[V]{Value: &value}
	_ = json.Unmarshal(r.line, &c, jsonx.Options) // The line was encoded from this type, or has been decoded before.
	return c.Key, value
}
