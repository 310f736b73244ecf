package policy

import (
	"errors"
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

	mu      sync.Mutex
	files   Snapshot
	inForce Loaded
}

// NewSource loads the policy. It calls changed now and after each edit, with the
// policy then in force and what is wrong with the files, if anything. If they are faulty
// from the start, it asks lastGood for the snapshot that an earlier process had in force, or nil.
func NewSource(dir, agent string, lastGood func() Snapshot, changed func(inForce Loaded, fault error)) *Source {
	s := &Source{dir: dir, agent: agent, changed: changed, files: readFiles(dir, agent)}
	var fault error
	if s.inForce, fault = merge(dir, agent, s.files); keepsLastGood(fault) {
		s.inForce, _ = merge(dir, agent, lastGood()) // With none, this is the strict policy.
	}
	changed(s.inForce, fault)
	return s
}

// Current returns the policy in force: that of the files as they are now or, while
// they are faulty, the last good one. Reading them takes microseconds, so no edit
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
		loaded, fault := merge(s.dir, s.agent, files)
		if s.files = files; !keepsLastGood(fault) {
			s.inForce = loaded
		}
		s.changed(s.inForce, fault)
	}
	return s.inForce.Policy
}

func keepsLastGood(fault error) bool { return fault != nil && !errors.Is(fault, ErrNoFile) }

func withText(files Snapshot) (n int) {
	for _, f := range files {
		if f.Text != "" {
			n++
		}
	}
	return n
}
