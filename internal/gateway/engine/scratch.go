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

// scratch is one gateway's temporary folder, which contains a folder for each engine. It is locked while
// the gateway runs, so that a folder left by a killed gateway can be recognised.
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
	// A cleaner of old temporary files may have removed the parent.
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
		// An empty folder may belong to another gateway that has just created it and has yet to lock it.
		used, _ := os.ReadDir(dir)
		lock := lockOf(dir)
		if abandoned, _ := lock.TryLock(); abandoned && len(used) > 0 {
			_ = os.RemoveAll(dir) // If this fails, the next start tries again.
		}
		lock.Close()
	}
}

func lockOf(dir string) *flock.Flock { return flock.New(dir, flock.SetFlag(os.O_RDONLY)) }
