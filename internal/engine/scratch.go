package engine

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
)

const scratchPattern = "subgate-engines-*"

// scratch is one gateway's temporary folder, which holds a folder for each engine.
// It is locked while the gateway lives, so one that a killed gateway left can be told.
type scratch struct {
	dir  *os.File
	made atomic.Int64
}

func newScratch() (*scratch, error) {
	removeAbandonedScratch()
	path, err := os.MkdirTemp("", scratchPattern)
	if err != nil {
		return nil, err
	}
	dir, err := lockDir(path, 0)
	return &scratch{dir: dir}, err
}

func (s *scratch) newDir() (string, error) {
	path := filepath.Join(s.dir.Name(), strconv.FormatInt(s.made.Add(1), 10))
	// A cleaner of old temporary files may have taken the parent.
	return path, os.MkdirAll(path, 0o700)
}

func (s *scratch) remove() error {
	return errors.Join(os.RemoveAll(s.dir.Name()), s.dir.Close())
}

func removeAbandonedScratch() {
	names, _ := fs.Glob(os.DirFS(os.TempDir()), scratchPattern)
	for _, name := range names {
		dir, err := lockDir(filepath.Join(os.TempDir(), name), syscall.LOCK_NB)
		if err != nil {
			continue
		}
		// An empty one may be another gateway's, made an instant ago and yet to be locked.
		used, _ := dir.Readdirnames(1)
		if info, err := dir.Stat(); err == nil && len(used) > 0 && info.Sys().(*syscall.Stat_t).Uid == uint32(os.Geteuid()) {
			_ = os.RemoveAll(dir.Name()) // The next start tries again.
		}
		dir.Close()
	}
}

func lockDir(path string, flags int) (*os.File, error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|flags); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}
