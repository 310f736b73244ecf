package profile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// OtherOwner returns the user who controls a DSH home, if this process is root and that user isn't. That is the owner of the home,
// of its profiles folder, or of a link in the place of either. For a home that doesn't exist yet, it is the owner of the nearest
// existing parent.
func OtherOwner(home string) (uid, gid int, found bool) {
	if os.Geteuid() != 0 {
		return 0, 0, false
	}
	nearest := home
	for nearest != filepath.Dir(nearest) {
		if _, err := os.Lstat(nearest); err == nil {
			break
		}
		nearest = filepath.Dir(nearest)
	}
	for _, path := range []string{nearest, filepath.Join(home, "profiles")} {
		for _, look := range []func(string) (fs.FileInfo, error){os.Lstat, os.Stat} {
			if info, err := look(path); err == nil {
				if owner := info.Sys().(*syscall.Stat_t); owner.Uid != 0 {
					return int(owner.Uid), int(owner.Gid), true
				}
			}
		}
	}
	return 0, 0, false
}

// BecomeOwner permanently switches this process to the [OtherOwner] of a DSH home, if there is one. Otherwise, files that root
// wrote there could be unreadable for DSH's user, and that user's links could redirect root's writes.
func BecomeOwner(home string) error {
	uid, gid, found := OtherOwner(home)
	if !found {
		return nil
	}
	if err := errors.Join(syscall.Setgroups(nil), syscall.Setgid(gid), syscall.Setuid(uid)); err != nil {
		return fmt.Errorf("act as the owner of %s: %w", home, err)
	}
	return nil
}
