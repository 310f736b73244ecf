package fileperm_test

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/subgate/subgate/internal/ops/fileperm"
	"github.com/subgate/subgate/internal/rig/testbed"
)

const strangerUID, strangerGID = 54321, 54322

// tree makes folders, whose names end in a slash, and files, in a folder that anyone may enter.
func tree(t *testing.T, entries ...entry) (root string) {
	root, err := os.MkdirTemp("/tmp", "subgate-access-") //nolint:usetesting // A test's own folder is closed to others.
	testbed.Must(t, err)
	t.Cleanup(func() { os.RemoveAll(root) })
	for _, e := range append([]entry{{"/", 0o755}}, entries...) {
		path := filepath.Join(root, e.name)
		if e.name[len(e.name)-1] == '/' {
			err = os.MkdirAll(path, 0o700)
		} else {
			err = os.WriteFile(path, nil, 0o600)
		}
		testbed.Must(t, errors.Join(err, os.Chmod(path, e.mode)))
	}
	return root
}

type entry struct {
	name string
	mode os.FileMode
}

func TestModesAndLinks(t *testing.T) {
	root := tree(t,
		entry{"private", 0o600}, entry{"group", 0o660}, entry{"all-but-group", 0o606}, entry{"public", 0o644},
		entry{"closed/", 0o700}, entry{"closed/file", 0o666},
		entry{"open/", 0o777}, entry{"open/inner/", 0o755}, entry{"open/inner/file", 0o600},
		entry{"sticky/", 0o777 | os.ModeSticky}, entry{"sticky/file", 0o644},
	)
	testbed.Must(t, errors.Join(os.Symlink("open/inner/file", root+"/into-open"), os.Symlink(root+"/public", root+"/open/out")))
	stranger, member := fileperm.Subject{UID: strangerUID}, fileperm.Subject{UID: strangerUID, GIDs: []int{strangerGID, os.Getegid()}}

	for _, c := range []struct {
		who     fileperm.Subject
		path    string
		reads   bool
		opening string
	}{
		{stranger, "private", false, ""},
		{stranger, "group", false, ""},
		{member, "group", true, "group"},
		{stranger, "all-but-group", true, "all-but-group"},
		{member, "all-but-group", false, ""},
		{stranger, "public", true, ""},
		{stranger, "closed/file", false, ""},
		{stranger, "open/inner/file", false, "open"},
		{stranger, "into-open", false, "open"},
		{stranger, "open/out", true, "open"},
		{stranger, "sticky/file", true, ""},
		{stranger, "sticky/absent", false, "sticky"},
		{stranger, "absent/file", false, ""},
	} {
		reads, _ := c.who.CanRead(filepath.Join(root, c.path))
		opening, err := c.who.Opening(filepath.Join(root, c.path))
		if c.opening != "" {
			c.opening = filepath.Join(root, c.opening)
		}
		if reads != c.reads || opening != c.opening || err != nil {
			t.Errorf("%v on %s: got %t, %q, %v; want %t, %q", c.who, c.path, reads, opening, err, c.reads, c.opening)
		}
	}
}

func TestAnOwnerCanGrantItselfAnything(t *testing.T) {
	testbed.NeedRoot(t)
	path := filepath.Join(tree(t, entry{"file", 0}), "file")
	testbed.Must(t, os.Chown(path, strangerUID, -1))
	reads, _ := fileperm.Of(strangerUID).CanRead(path)
	if opening, _ := fileperm.Of(strangerUID).Opening(path); !reads || opening != path {
		t.Errorf("got %t and %q", reads, opening)
	}
}

func TestACL(t *testing.T) {
	path := filepath.Join(tree(t, entry{"file", 0o600}), "file")
	// user::rw-, user:stranger:rw-, group::---, mask::r--, other::---
	acl := binary.LittleEndian.AppendUint32(nil, 2)
	for _, e := range [][3]uint32{{0x01, 6, 0}, {0x02, 6, strangerUID}, {0x04, 0, 0}, {0x10, 4, 0}, {0x20, 0, 0}} {
		acl = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(acl, e[0]|e[1]<<16), e[2])
	}
	if err := unix.Setxattr(path, "system.posix_acl_access", acl, 0); errors.Is(err, syscall.EOPNOTSUPP) && os.Getenv("CI") == "" {
		t.Skip("this file system has no ACLs")
	} else {
		testbed.Must(t, err)
	}
	named, _ := fileperm.Subject{UID: strangerUID}.CanRead(path)
	member, _ := fileperm.Subject{UID: strangerUID + 1, GIDs: []int{os.Getegid()}}.CanRead(path)
	opening, _ := fileperm.Subject{UID: strangerUID}.Opening(path)
	if !named || member || opening != "" {
		t.Errorf("the named user reads: %t; a member of the group reads: %t; the opening is %q", named, member, opening)
	}
}

func TestALoopOfLinksEnds(t *testing.T) {
	path := filepath.Join(tree(t), "loop")
	testbed.Must(t, os.Symlink("loop", path))
	if _, err := (fileperm.Subject{UID: strangerUID}).Opening(path); !errors.Is(err, syscall.ELOOP) {
		t.Errorf("got %v", err)
	}
}
