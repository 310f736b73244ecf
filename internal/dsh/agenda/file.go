package agenda

import (
	"cmp"
	"errors"
	"iter"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/jsonx"
	"github.com/subgate/subgate/internal/statefile"
)

// FileName is the agenda's name in a DSH home.
const FileName = "subgate-agenda.json"

// File is the agenda's format. A program that follows the agenda reads only its changes, with [statefile.Format.NewReader].
var File = statefile.Format[Entry]{Name: FileName, Version: 2, Upgrade: upgrade}

// Entry is a value of the file. Exactly one field is set.
type Entry struct {
	Session *Session `json:"session,omitzero"`
	Problem *Problem `json:"problem,omitzero"`
}

func sessionKey(id string) string { return "session/" + id }

func problemKey(kind string) string { return "problem/" + kind }

// upgrade reads version 1, which was one object with a list of the sessions.
func upgrade(_ int, data []byte) (iter.Seq2[string, Entry], error) {
	var old struct {
		Sessions []Session `json:"sessions"`
	}
	err := json.Unmarshal(data, &old, jsonx.Options)
	return func(yield func(string, Entry) bool) {
		for _, s := range old.Sessions {
			if !yield(sessionKey(s.ID), Entry{Session: &s}) {
				return
			}
		}
	}, err
}

// Read returns the agenda of a DSH home. The error is [os.ErrNotExist] if none was ever published.
// The home may be that of a user whom the caller doesn't trust: each text comes back as one printable line.
func Read(home string) (*Agenda, error) {
	reader := File.NewReader(home)
	entries, err := readAll(reader)
	if err != nil {
		return nil, err
	}
	agenda := &Agenda{Written: reader.Modified, Running: IsRunning(home), Unsaved: IsUnsaved(home), Sessions: []Session{}}
	for _, entry := range entries {
		agenda.add(entry)
	}
	return agenda, nil
}

func (a *Agenda) add(entry Entry) {
	if entry.Problem != nil {
		a.Problems = append(a.Problems, *entry.Problem)
	}
	if s := entry.Session; s != nil {
		if !a.Running {
			s.EndTurn()
		}
		a.Sessions = append(a.Sessions, *s)
	}
}

// readAll returns a file's values in the order of their last change. A damaged file gives what can be read of it, and an error.
func readAll[V any](reader *statefile.Reader[V]) (values []V, err error) {
	type numbered struct {
		value *V
		order int
	}
	latest, changes := map[string]numbered{}, 0
	err = reader.Read(func() {}, func(key string, value *V) {
		changes++
		if latest[key] = (numbered{value, changes}); value == nil {
			delete(latest, key)
		}
	})
	if err != nil && !errors.Is(err, statefile.ErrDamaged) {
		return nil, err
	}
	for _, n := range slices.SortedFunc(maps.Values(latest), func(a, b numbered) int { return cmp.Compare(a.order, b.order) }) {
		values = append(values, *n.value)
	}
	return values, err
}
