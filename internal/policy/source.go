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
	files   []file
	inForce Loaded
}

// NewSource loads the policy. It calls changed now and after each edit, with the
// policy then in force and what is wrong with the files, if anything.
func NewSource(dir, agent string, changed func(inForce Loaded, fault error)) *Source {
	s := &Source{dir: dir, agent: agent, changed: changed, inForce: Loaded{Policy: Strict()}}
	s.adopt(readFiles(dir, agent))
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
		s.adopt(files)
	}
	return s.inForce.Policy
}

func (s *Source) adopt(files []file) {
	s.files = files
	loaded, err := merge(s.dir, s.agent, files)
	if err == nil || errors.Is(err, ErrNoFile) {
		s.inForce = loaded
	}
	s.changed(s.inForce, err)
}

func withText(files []file) (n int) {
	for _, f := range files {
		if f.text != "" {
			n++
		}
	}
	return n
}
