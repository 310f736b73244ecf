package policy

import (
	"fmt"
	"slices"
	"sync"
	"time"
)

// settleTime is how long an editor gets to finish saving a file that it has emptied or moved away.
const settleTime = 250 * time.Millisecond

// Source follows the edits of an agent's policy files. It is safe for concurrent use.
type Source struct {
	dir, agent string
	changed    func(inForce Loaded, fault error)

	mu      sync.Mutex // guards the rest
	files   Snapshot
	inForce Loaded
}

// NewSource loads the policy. It calls changed now and after each edit, with the policy then in
// force and what is wrong with the files, if anything. lastGood is the snapshot that an earlier
// process had in force, or nil.
func NewSource(dir, agent string, lastGood Snapshot, changed func(inForce Loaded, fault error)) *Source {
	s := &Source{dir: dir, agent: agent, changed: changed}
	s.inForce, _ = merge(dir, agent, lastGood) // With none, this is the strict policy.
	s.adoptLocked(readFiles(dir, agent))
	return s
}

// Current returns the policy in force: that of the files as they are now or, while
// one is faulty or missing, the last good one. Reading them takes microseconds, so no edit
// waits for a watcher and none is missed.
func (s *Source) Current() Policy {
	s.mu.Lock()
	defer s.mu.Unlock()
	files := readFiles(s.dir, s.agent)
	if withText(files) < withText(s.files) {
		time.Sleep(settleTime)
		files = readFiles(s.dir, s.agent)
	}
	if !slices.Equal(files, s.files) {
		s.adoptLocked(files)
	}
	return s.inForce.Policy
}

// adoptLocked puts the files in force, unless one is faulty or has gone missing.
func (s *Source) adoptLocked(files Snapshot) {
	s.files = files
	loaded, fault := merge(s.dir, s.agent, files)
	for _, had := range s.inForce.Snapshot {
		if fault == nil && !slices.ContainsFunc(files, func(f file) bool { return f.Own == had.Own }) {
			fault = fmt.Errorf("%s is missing; to do without its keys, leave it empty or restart DSH", had.Path)
		}
	}
	if fault == nil {
		s.inForce = loaded
	}
	s.changed(s.inForce, fault)
}

func withText(files Snapshot) (n int) {
	for _, f := range files {
		if f.Text != "" {
			n++
		}
	}
	return n
}
