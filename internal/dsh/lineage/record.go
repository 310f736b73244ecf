// Package lineage remembers what tells a guest's session from the owner's, since DSH may not:
// where each session came from, and which prefixes of session ids a profile has ever given to guests.
//
// Later versions of DSH record no parent for a fork, and in any version a parent can be deleted.
// But a fork inherits its source's messages with their ids, so the id of a session's first
// message, its opening, marks every fork of it.
package lineage

import (
	"bytes"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/jsonx"
	"github.com/subgate/subgate/internal/statefile"
)

// FileName is the record's file in DSH's home. Every process of that home writes to it.
const FileName = "subgate-lineage.jsonl"

var file = statefile.Format[entry]{Name: FileName, Version: 2, Upgrade: upgrade}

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

// entry is a session, or a prefix that was given to guests.
type entry struct {
	Session *Origin `json:"session,omitzero"`
	Prefix  string  `json:"prefix,omitzero"`
}

func sessionKey(id string) string { return "session/" + id }

func prefixKey(prefix string) string { return "prefix/" + prefix }

// upgrade reads version 1, in which each line was an entry. It skips a line that a crash cut short.
func upgrade(_ int, data []byte) (iter.Seq2[string, entry], error) {
	entries := map[string]entry{}
	for text := range bytes.Lines(data) {
		var line struct {
			entry
			Removed bool `json:"removed"`
		}
		switch {
		case json.Unmarshal(text, &line, jsonx.Options) != nil:
		case line.Session != nil:
			entries[sessionKey(line.Session.ID)] = line.entry
		case line.Removed:
			delete(entries, prefixKey(line.Prefix))
		default:
			entries[prefixKey(line.Prefix)] = line.entry
		}
	}
	return maps.All(entries), nil
}

// Record is the lineage of a DSH home's sessions. It is safe for concurrent use.
// It works from memory while the disk refuses changes, so that the owner is not locked out.
type Record struct{ entries *statefile.Table[entry] }

// Open reads the record of a DSH home. It must be closed.
func Open(home string, log *slog.Logger) (*Record, error) {
	r := &Record{file.Open(home, log)}
	return r, r.load()
}

// ReadSessions calls visit for each recorded session of a DSH home that another user may control, and may do so more than once.
func ReadSessions(home string, visit func(Origin)) error {
	return file.NewReader(home).Read(func() {}, func(_ string, e *entry) {
		if e != nil && e.Session != nil {
			visit(*e.Session)
		}
	})
}

// Close saves what is unsaved.
func (r *Record) Close() { r.entries.Close() }

// load reads what other processes have recorded. It fails if the file can't be read, since a guest could then pass for the owner.
func (r *Record) load() error {
	if err := r.entries.Load(); err != nil {
		return fmt.Errorf("read the record of guests' sessions: %w; let DSH's user read it", err)
	}
	return nil
}

// Add records a session, unless it is already known as it is.
func (r *Record) Add(session Origin) {
	if known, isKnown := r.session(session.ID); !isKnown || session.Opening != "" && session.Opening != known.Opening {
		r.entries.Set(sessionKey(session.ID), entry{Session: &session})
	}
}

// Sessions returns the ID of every recorded session.
func (r *Record) Sessions() (ids []string) {
	for _, e := range r.entries.All() {
		if e.Session != nil {
			ids = append(ids, e.Session.ID)
		}
	}
	return ids
}

// UpdatePrefixes records the prefixes that a profile gives to guests and those that it takes back.
// It returns all that are now guests', whichever profile named them and when.
func (r *Record) UpdatePrefixes(given, removed []string) (prefixes []string) {
	for _, prefix := range given {
		r.entries.Set(prefixKey(prefix), entry{Prefix: prefix})
	}
	for _, prefix := range removed {
		r.entries.Delete(prefixKey(prefix))
	}
	_ = r.entries.Sync() // The table logs a failure, and retries.
	for _, e := range r.entries.All() {
		if e.Prefix != "" {
			prefixes = append(prefixes, e.Prefix)
		}
	}
	slices.Sort(prefixes)
	return prefixes
}

func (r *Record) session(id string) (session Origin, isKnown bool) {
	if e, _ := r.entries.Get(sessionKey(id)); e.Session != nil {
		return *e.Session, true
	}
	return Origin{}, false
}

// byOpening returns the IDs of the sessions that each message opened.
func (r *Record) byOpening() map[string][]string {
	opened := map[string][]string{}
	for _, e := range r.entries.All() {
		if s := e.Session; s != nil && s.Opening != "" {
			opened[s.Opening] = append(opened[s.Opening], s.ID)
		}
	}
	return opened
}
