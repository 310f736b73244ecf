package fileio

import "golang.org/x/sys/unix"

// DiskIsFull is one of the answers of [WhyUnwritable].
const DiskIsFull = "its disk is full"

// WhyUnwritable returns what keeps a folder's owner from writing to it, as far as that shows without trying.
func WhyUnwritable(dir string) string {
	var disk unix.Statfs_t
	var info unix.Stat_t
	switch {
	case unix.Statfs(dir, &disk) != nil || unix.Stat(dir, &info) != nil:
		return ""
	case disk.Flags&unix.ST_RDONLY != 0:
		return "its file system is read-only"
	case disk.Blocks > 0 && disk.Bavail == 0, disk.Files > 0 && disk.Ffree == 0:
		return DiskIsFull
	case info.Mode&unix.S_IWUSR == 0:
		return "its owner has no write permission"
	default:
		return ""
	}
}
