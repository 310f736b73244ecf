package engine

import (
	"bytes"
	"errors"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/jsonx"
)

// savedResultTag starts a tool result that the engine has replaced with a preview and the path of a file.
const savedResultTag = "<persisted-output>"

// mirror forwards the entries that an engine adds to its transcript.
type mirror struct {
	mu   sync.Mutex // guards the rest, and is held while sink runs
	sink func([]Entry)
	// waiting holds the entries that arrived while there was no sink.
	waiting []Entry
	// given holds the IDs of the entries that the engine resumed from, because it may write them again.
	given        map[string]bool
	savedResults bool
}

// Record arranges for sink to be called, from any goroutine, with the entries that the engine adds to its transcript. All of a
// turn's entries arrive before its [Result]. While sink is nil, entries are buffered for the next sink.
func (e *Engine) Record(sink func([]Entry)) {
	e.mirror.mu.Lock()
	defer e.mirror.mu.Unlock()
	e.mirror.sink = sink
	e.mirror.passOnLocked()
}

// SavedResults reports whether the engine has saved a long result in a file for the
// model to read. Such files are deleted when the engine stops.
func (e *Engine) SavedResults() bool {
	e.mirror.mu.Lock()
	defer e.mirror.mu.Unlock()
	return e.mirror.savedResults
}

func (m *mirror) passOnLocked() {
	if m.sink != nil && len(m.waiting) > 0 {
		m.sink(m.waiting)
		m.waiting = nil
	}
}

func (m *mirror) give(entries []Entry) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.given = make(map[string]bool, len(entries))
	for _, entry := range entries {
		m.given[entry.ID] = true
	}
}

// mirrored handles a frame of new transcript entries.
func (e *Engine) mirrored(line mirrorFrame) {
	var frame struct {
		Path    string           `json:"filePath"`
		Entries []jsontext.Value `json:"entries"`
	}
	err := json.Unmarshal(line, &frame, jsonx.Options)
	if err == nil && !e.process.leftovers.isTranscript(frame.Path) {
		return // The entries belong to a sub-agent's transcript.
	}
	e.mirror.mu.Lock()
	defer e.mirror.mu.Unlock()
	for _, line := range frame.Entries {
		entry, entryErr := parseEntry(line)
		if err = errors.Join(err, entryErr); entry.ID != "" && !e.mirror.given[entry.ID] {
			e.instructions.watch(entry.Instructions...)
			e.mirror.savedResults = e.mirror.savedResults || entry.Kind == EntryResults && bytes.Contains(entry.Data, []byte(savedResultTag))
			e.mirror.waiting = append(e.mirror.waiting, entry)
		}
	}
	if err != nil {
		e.mirror.waiting = append(e.mirror.waiting, Entry{Kind: EntryGap})
	}
	e.mirror.passOnLocked()
}
