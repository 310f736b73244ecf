package profile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// OtherOwner returns, if this process is root's, the user who decides what a DSH home holds, unless that is root too.
// That is the owner of the home, of its profiles, or of a link that stands for either.
// A home that is yet to be made belongs with the nearest folder that exists.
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

// BecomeOwner makes this process the [OtherOwner] of a DSH home, if it has one, for good.
// Files that root replaced there could be closed to the user who runs DSH, and a
// link that this user left could lead root's writes anywhere.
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
