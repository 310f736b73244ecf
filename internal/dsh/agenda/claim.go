package agenda

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/subgate/subgate/internal/fileio"
)

// lockName is the file whose lock is held by the one DSH that wakes a home's sessions.
const lockName = "subgate-agenda.lock"

// The lock file has two locks, each on a byte of its own.
const (
	runningByte = iota
	// unsavedByte is locked while the agenda can't be saved. A full disk can't be reported in a file, but a lock takes no room.
	unsavedByte
)

// IsRunning reports whether a DSH holds the claim on a home.
func IsRunning(home string) bool { return isLocked(home, runningByte) }

// IsUnsaved reports whether the DSH that holds the claim can't write to its home, so that the agenda is out of date.
func IsUnsaved(home string) bool { return isLocked(home, unsavedByte) }

// isLocked asks about a lock without taking it, which would turn away a DSH that starts meanwhile.
func isLocked(home string, at int64) bool {
	file, _, err := fileio.OpenRegular(filepath.Join(home, lockName))
	if err != nil {
		return false
	}
	defer file.Close()
	lock := unix.Flock_t{Type: unix.F_RDLCK, Start: at, Len: 1}
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}

// claim takes the running lock, which lasts until the file is closed. The error is [unix.EAGAIN] if another process has it.
func claim(home string) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(home, lockName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := setLock(file, runningByte, true); err != nil {
		file.Close()
		return nil, fmt.Errorf("lock %s: %w", file.Name(), err)
	}
	return file, nil
}

func setLock(file *os.File, at int64, isHeld bool) error {
	lock := unix.Flock_t{Type: unix.F_UNLCK, Start: at, Len: 1}
	if isHeld {
		lock.Type = unix.F_WRLCK
	}
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &lock)
}
