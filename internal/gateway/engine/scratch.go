package engine

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"

	"github.com/gofrs/flock"
)

const scratchPattern = "subgate-engines-*"

// scratch is one gateway's temporary folder, which holds a folder for each engine.
// It is locked while the gateway lives, so one that a killed gateway left can be told.
type scratch struct {
	lock *flock.Flock
	made atomic.Int64
}

func newScratch() (*scratch, error) {
	removeAbandonedScratch()
	dir, err := os.MkdirTemp("", scratchPattern)
	if err != nil {
		return nil, err
	}
	s := &scratch{lock: lockOf(dir)}
	return s, s.lock.Lock()
}

func (s *scratch) newDir() (string, error) {
	path := filepath.Join(s.lock.Path(), strconv.FormatInt(s.made.Add(1), 10))
	// A cleaner of old temporary files may have taken the parent.
	return path, os.MkdirAll(path, 0o700)
}

func (s *scratch) remove() error {
	return errors.Join(os.RemoveAll(s.lock.Path()), s.lock.Close())
}

func removeAbandonedScratch() {
	names, _ := fs.Glob(os.DirFS(os.TempDir()), scratchPattern)
	for _, name := range names {
		dir := filepath.Join(os.TempDir(), name)
		if info, err := os.Lstat(dir); err != nil || info.Sys().(*syscall.Stat_t).Uid != uint32(os.Geteuid()) {
			continue
		}
		// An empty one may be another gateway's, made an instant ago and yet to be locked.
		used, _ := os.ReadDir(dir)
		lock := lockOf(dir)
		if abandoned, _ := lock.TryLock(); abandoned && len(used) > 0 {
			_ = os.RemoveAll(dir) // The next start tries again.
		}
		lock.Close()
	}
}

func lockOf(dir string) *flock.Flock { return flock.New(dir, flock.SetFlag(os.O_RDONLY)) }
