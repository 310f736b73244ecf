// Package lineage remembers what tells a guest's session from the owner's, since DSH may not:
// where each session came from, and which prefixes of session ids a profile has ever given to guests.
//
// Later versions of DSH record no parent for a fork, and in any version a parent can be deleted.
// But a fork inherits its source's messages with their ids, so the id of a session's first
// message, its opening, marks every fork of it.
package lineage

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/jsonx"
)

// FileName is the record's file in DSH's home. Every process of that home appends to it.
const FileName = "subgate-lineage.jsonl"

const formatVersion = 1

// Origin is what a session's header and log say of where it came from.
type Origin struct {
	ID string `json:"id"`
	// Parent is the session from which DSH says that this one was forked or delegated.
	Parent string `json:"parent,omitzero"`
	// Opening is the id of the session's first own message, once it has one.
	Opening string `json:"opening,omitzero"`
	// Inherited has the first inherited message's id, and then those that may have opened a later fork.
	Inherited []string `json:"inherited,omitempty"`
}

// line is one line of the file: a session, or a prefix that was given to guests or taken back.
type line struct {
	Version int     `json:"version"`
	Session *Origin `json:"session,omitzero"`
	Prefix  string  `json:"prefix,omitzero"`
	Removed bool    `json:"removed,omitzero"`
}

// Record is the file's content. It is safe for concurrent use.
type Record struct {
	path string
	log  *slog.Logger

	mu       sync.Mutex // guards the maps
	sessions map[string]Origin
	// opened has the ids of the sessions that each message opened.
	opened   map[string][]string
	prefixes map[string]bool
}

// Open reads the record of a DSH home.
func Open(home string, log *slog.Logger) (*Record, error) {
	r := &Record{
		path: filepath.Join(home, FileName), log: log,
		sessions: map[string]Origin{}, opened: map[string][]string{}, prefixes: map[string]bool{},
	}
	return r, r.load()
}

func (r *Record) load() error {
	data, err := os.ReadFile(r.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("read the record of guests' sessions: %w; let DSH's user read it", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for text := range bytes.Lines(data) {
		var read line
		// A line that a crash cut short is written again when its session or prefix is next seen.
		if json.Unmarshal(text, &read, jsonx.Options) == nil {
			r.applyLocked(read)
		}
	}
	return nil
}

func (r *Record) applyLocked(l line) {
	switch session := l.Session; {
	case session != nil:
		r.sessions[session.ID] = *session
		if session.Opening != "" && !slices.Contains(r.opened[session.Opening], session.ID) {
			r.opened[session.Opening] = append(r.opened[session.Opening], session.ID)
		}
	case l.Removed:
		delete(r.prefixes, l.Prefix)
	case l.Prefix != "":
		r.prefixes[l.Prefix] = true
	}
}

// writeLocked goes on if the disk refuses: this process still knows, and the owner is not locked out.
func (r *Record) writeLocked(l line) {
	l.Version = formatVersion
	r.applyLocked(l)
	text, _ := json.Marshal(l, jsonx.Options) // It holds only strings.
	file, err := os.OpenFile(r.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err == nil {
		// The line break goes first, so that a line that was cut short can't swallow this one.
		_, err = file.Write(append([]byte("\n"), text...))
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		r.log.Warn("the record of guests' sessions can't be written", "error", err)
	}
}

// Add records a session, unless it is known as it is.
func (r *Record) Add(session Origin) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if known, isKnown := r.sessions[session.ID]; !isKnown || session.Opening != "" && session.Opening != known.Opening {
		r.writeLocked(line{Session: &session})
	}
}

// Sessions returns the id of every recorded session.
func (r *Record) Sessions() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.sessions))
}

// UpdatePrefixes records the prefixes that a profile gives to guests and those that it takes back.
// It returns all that are now guests', whichever profile named them and when.
func (r *Record) UpdatePrefixes(given, removed []string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, prefix := range given {
		if !r.prefixes[prefix] {
			r.writeLocked(line{Prefix: prefix})
		}
	}
	for _, prefix := range removed {
		if r.prefixes[prefix] {
			r.writeLocked(line{Prefix: prefix, Removed: true})
		}
	}
	return slices.Sorted(maps.Keys(r.prefixes))
}

func (r *Record) session(id string) (session Origin, isKnown bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	session, isKnown = r.sessions[id]
	return session, isKnown
}

func (r *Record) openedBy(message string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.opened[message])
}
