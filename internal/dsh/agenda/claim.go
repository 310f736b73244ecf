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

// IsRunning reports whether a DSH holds the claim on a home.
// It asks about the lock without taking it, which would turn away a DSH that starts meanwhile.
func IsRunning(home string) bool {
	file, _, err := fileio.OpenRegular(filepath.Join(home, lockName))
	if err != nil {
		return false
	}
	defer file.Close()
	lock := unix.Flock_t{Type: unix.F_RDLCK, Len: 1}
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}

// claim takes the lock, which lasts until the file is closed. The error is [unix.EAGAIN] if another process has it.
func claim(home string) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(home, lockName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Len: 1}); err != nil {
		file.Close()
		return nil, fmt.Errorf("lock %s: %w", file.Name(), err)
	}
	return file, nil
}
