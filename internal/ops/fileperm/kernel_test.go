package fileperm_test

import (
	"encoding/binary"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/subgate/subgate/internal/ops/fileperm"
	"github.com/subgate/subgate/internal/rig/testbed"
)

// TestAgainstTheKernel draws folders, a file and a link with any modes, groups and ACLs,
// and tries what [fileperm.Subject] says of them. An owner, who can change the mode, is left out.
func TestAgainstTheKernel(t *testing.T) {
	testbed.NeedRoot(t)
	testbed.Must(t, errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "1500"), flag.Set("rapid.nofailfile", "true")))
	root := tree(t, entry{"a/", 0}, entry{"a/b/", 0}, entry{"a/b/file", 0})
	testbed.Must(t, os.Symlink("a/b/../b/file", root+"/link"))
	groups := rapid.IntRange(strangerGID, strangerGID+2)
	// Most folders must be open, or few cases would reach the file.
	folderRights, fileRights := rapid.SampledFrom([]uint32{0, 1, 1, 4, 5, 5, 5, 7}), rapid.Uint32Range(0, 7)

	seen := map[bool]int{}
	rapid.Check(t, func(t *rapid.T) {
		for _, name := range []string{"a", "a/b", "a/b/file"} {
			rights := folderRights
			if name == "a/b/file" {
				rights = fileRights
			}
			// The kernel sets the mode from the ACL, and keeps no ACL that says no more than a mode.
			acl := []aclEntry{{tag: 0x01}}
			if extended := rapid.Bool().Draw(t, "extended"); extended {
				acl = append(acl, aclEntry{0x02, uint32(rapid.IntRange(strangerUID, strangerUID+1).Draw(t, "user"))},
					aclEntry{tag: 0x04}, aclEntry{0x08, uint32(groups.Draw(t, "group"))}, aclEntry{tag: 0x10})
			} else {
				acl = append(acl, aclEntry{tag: 0x04})
			}
			value := binary.LittleEndian.AppendUint32(nil, 2)
			for _, e := range append(acl, aclEntry{tag: 0x20}) {
				value = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(value, e.tag|rights.Draw(t, "rights")<<16), e.id)
			}
			path := filepath.Join(root, name)
			if err := errors.Join(os.Chown(path, 0, groups.Draw(t, "owning group")), unix.Setxattr(path, "system.posix_acl_access", value, 0)); err != nil {
				t.Fatal(err)
			}
		}
		subject := fileperm.Subject{UID: strangerUID, GIDs: rapid.SliceOfNDistinct(groups, 1, 3, rapid.ID).Draw(t, "groups")}
		path := filepath.Join(root, rapid.SampledFrom([]string{"a/b/file", "link"}).Draw(t, "path"))

		reads, err := subject.CanRead(path)
		if kernel := opens(t, subject, path, os.O_RDONLY); err != nil || reads != kernel {
			t.Fatalf("CanRead gives %t and %v, and the kernel %t", reads, err, kernel)
		}
		if opening, err := subject.Opening(path); err != nil || opening == "" && opens(t, subject, path, os.O_WRONLY) {
			t.Fatalf("Opening finds none (%v), and the kernel lets the file be written", err)
		}
		seen[reads]++
	})
	// With -short there are fewer cases.
	if least := (seen[true] + seen[false]) / 20; min(seen[true], seen[false]) <= least {
		t.Errorf("the cases are one-sided: %v", seen)
	}
}

type aclEntry struct{ tag, id uint32 }

// opens tries to open a file on a thread that has the subject's identity, and that ends afterwards.
func opens(t *rapid.T, subject fileperm.Subject, path string, how int) bool {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := errors.Join(unix.Setgroups(subject.GIDs), unix.Setfsgid(subject.GIDs[0]), unix.Setfsuid(subject.UID))
		if err == nil {
			var file *os.File
			file, err = os.OpenFile(path, how, 0)
			file.Close()
		}
		result <- err
	}()
	err := <-result
	if err != nil && !errors.Is(err, unix.EACCES) {
		t.Fatal(err)
	}
	return err == nil
}
