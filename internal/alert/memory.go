package alert

import (
	"cmp"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/internal/statefile"
)

// FileName is the name of a watcher's memory, in a DSH home or in the folder of the machine's watcher.
const FileName = "subgate-alerts.json"

var memoryFile = statefile.Format[entry]{Name: FileName, Version: 3, ImpliedVersion: 1, Upgrade: upgrade}

// The prefixes of the keys in a watcher's memory.
const (
	eventKey   = "event/"
	outboxKey  = "outbox/"
	historyKey = "history/"
	markKey    = "mark/"
)

// entry is a value in a watcher's memory. The field that is set goes with the prefix of its key.
type entry struct {
	Event    *event    `json:"event,omitzero"`
	Delivery *delivery `json:"delivery,omitzero"`
	Raised   *Raised   `json:"raised,omitzero"`
	Mark     time.Time `json:"mark,omitzero"`
}

// event is something of which the owner has been told, or is about to be.
type event struct {
	Kind string `json:"kind"`
	// Raised is when its latest alert was raised.
	Raised time.Time `json:"raised"`
	// To has the ID of each destination for which that alert has been queued.
	To []string `json:"to,omitempty"`
	// Agents names the agents in which it has been found.
	Agents []string `json:"agents,omitempty"`
	// Gone is when it was first missed. It is zero while the event lasts.
	Gone time.Time `json:"gone,omitzero"`
	// Resumed is set for a hold, whose end is announced.
	Resumed *resumption `json:"resumed,omitzero"`
}

// resumption is the announcement that a hold has ended.
type resumption struct {
	Agent string `json:"agent"`
	// Session is the first session that was held.
	Session string `json:"session"`
	Text    string `json:"text"`
}

// Raised is the record of an alert that the report's timeline shows.
type Raised struct {
	At       time.Time `json:"at"`
	Kind     string    `json:"kind"`
	Severity Severity  `json:"severity"`
	Agents   []string  `json:"agents"`
	// Text is the start of the alert's first line.
	Text string `json:"text"`
}

// maxAgentsMemory bounds what is read of a memory in an agent's home.
const maxAgentsMemory = 8 << 20

// Memory is a read-only copy of what a watcher remembers.
type Memory struct{ entries map[string]entry }

// ReadMemory reads the memory in a folder, which may be an agent's. If uid is set, that user must own the file.
// After an error the memory holds what could be read.
func ReadMemory(dir string, uid *int) (Memory, error) {
	m, reader := Memory{map[string]entry{}}, memoryFile.NewReader(dir)
	if reader.Owner = uid; uid != nil {
		reader.MaxWeight = maxAgentsMemory
	}
	err := reader.Read(func() {}, func(key string, value *entry) {
		if delete(m.entries, key); value != nil {
			m.entries[key] = *value
		}
	})
	return m, err
}

// History returns the alerts of the last week or so, oldest first.
func (m Memory) History() (history []Raised) {
	for _, e := range m.entries {
		if e.Raised != nil {
			history = append(history, *e.Raised)
		}
	}
	slices.SortFunc(history, func(a, b Raised) int { return cmp.Or(a.At.Compare(b.At), strings.Compare(a.Kind, b.Kind)) })
	return history
}

// HasDelivered reports whether the alert for a finding has reached the owner.
func (m Memory) HasDelivered(f *Finding) bool {
	for _, key := range inheritedKeys(f) {
		if e := m.entries[key].Event; e != nil && e.covers(f) {
			return true
		}
	}
	e := m.entries[eventKey+f.Event()].Event
	if e == nil {
		return false
	}
	pending := 0
	for _, other := range m.entries {
		if d := other.Delivery; d != nil && slices.Contains(d.Events, f.Event()) {
			pending++
		}
	}
	return pending < len(e.To)
}

// Failures yields the error of each alert whose delivery has failed so far.
func (m Memory) Failures() iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, e := range m.entries {
			if d := e.Delivery; d != nil && d.Error != "" && !yield(d.Error) {
				return
			}
		}
	}
}
