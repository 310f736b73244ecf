package profile

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

// BecomeOwner makes a process that runs as root the owner of a DSH home, for good.
// Files that root replaced there could be closed to the user who runs DSH, and a
// link that this user left could lead root's writes anywhere.
func BecomeOwner(home string) error {
	info, err := os.Stat(home)
	if err != nil || os.Geteuid() != 0 {
		return nil //nolint:nilerr // A home that is yet to be made will be ours.
	}
	owner := info.Sys().(*syscall.Stat_t)
	if owner.Uid == 0 {
		return nil
	}
	if err := errors.Join(syscall.Setgroups(nil), syscall.Setgid(int(owner.Gid)), syscall.Setuid(int(owner.Uid))); err != nil {
		return fmt.Errorf("act as the owner of %s: %w", home, err)
	}
	return nil
}
