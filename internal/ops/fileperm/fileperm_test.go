package fileperm_test

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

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

func TestALoopOfLinksEnds(t *testing.T) {
	path := filepath.Join(tree(t), "loop")
	testbed.Must(t, os.Symlink("loop", path))
	if _, err := (fileperm.Subject{UID: strangerUID}).Opening(path); !errors.Is(err, syscall.ELOOP) {
		t.Errorf("got %v", err)
	}
}
