// Package fileperm works out what an OS user may do to a file, from owners, modes and ACLs.
// It needs no privilege and touches nothing. It knows nothing of sudo.
package fileperm

import (
	"errors"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// These are the permission bits of one class in a file's mode.
const (
	read   = 4
	write  = 2
	search = 1
)

// maxLinks is the number of symbolic links that the kernel follows in one path.
const maxLinks = 40

// Subject is the identity of a process.
type Subject struct {
	UID  int
	GIDs []int
}

// Of returns the identity that a new process of a user gets, the primary group first.
// A uid that isn't in the user database has no groups.
func Of(uid int) Subject {
	subject := Subject{UID: uid}
	account, err := user.LookupId(strconv.Itoa(uid))
	if err != nil {
		return subject
	}
	others, _ := account.GroupIds() // Without a group database, there is still the primary one.
	for _, id := range append([]string{account.Gid}, others...) {
		if gid, err := strconv.Atoi(id); err == nil && !slices.Contains(subject.GIDs, gid) {
			subject.GIDs = append(subject.GIDs, gid)
		}
	}
	return subject
}

// Credential returns what a new process needs to have this identity.
func (s Subject) Credential() *syscall.Credential {
	credential := &syscall.Credential{Uid: uint32(s.UID), Gid: uint32(s.UID)}
	for _, gid := range s.GIDs {
		credential.Groups = append(credential.Groups, uint32(gid))
	}
	if len(credential.Groups) > 0 {
		credential.Gid = credential.Groups[0]
	}
	return credential
}

// Owner returns the uid that owns a file.
func Owner(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

// CanRead reports whether s can open the file at path for reading, or can grant itself that.
func (s Subject) CanRead(path string) (bool, error) {
	steps, err := walk(path)
	if err != nil {
		return false, err
	}
	for _, step := range steps {
		if !s.may(step.folder, search) {
			return false, nil
		}
	}
	return s.may(steps[len(steps)-1].entry, read), nil
}

// Opening returns a file or folder through which s can change what path leads to, or "" if
// there is none. That is path itself, or a folder in which s can replace a step on the way.
func (s Subject) Opening(path string) (string, error) {
	steps, err := walk(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	for _, step := range steps {
		if !s.may(step.folder, search) {
			return "", nil
		}
		// In a sticky folder such as /tmp, only an owner replaces an entry.
		guarded := step.folder.info.Mode()&fs.ModeSticky != 0 && step.entry.info != nil && !s.owns(step.folder) && !s.owns(step.entry)
		if s.may(step.folder, write) && !guarded {
			return step.folder.path, nil
		}
	}
	if last := steps[len(steps)-1].entry; last.info != nil && s.may(last, write) {
		return last.path, nil
	}
	return "", nil
}

func (s Subject) owns(n node) bool { return s.UID == 0 || s.UID == Owner(n.info) }

// may reports whether s has one permission on a file. The owner has them all, since it can change the mode.
func (s Subject) may(n node, right uint16) bool {
	if s.owns(n) {
		return true
	}
	// With an ACL, the mode's group bits are its mask.
	mask, others := uint16(n.info.Mode()>>3&7), uint16(n.info.Mode()&7)
	inGroup := false
	for _, g := range grants(n) {
		switch {
		case !g.toGroup && g.id == s.UID:
			return g.rights&mask&right != 0
		case g.toGroup && slices.Contains(s.GIDs, g.id):
			if g.rights&mask&right != 0 {
				return true
			}
			inGroup = true
		}
	}
	return !inGroup && others&right != 0
}

type node struct {
	path string
	info fs.FileInfo // nil if the file doesn't exist
}

// step is the look-up of one name in a folder.
type step struct{ folder, entry node }

// walk returns the look-ups by which the kernel resolves path, those for symbolic links included.
// If one finds nothing, it is the last, and the error says so.
func walk(path string) ([]step, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	root, err := lookUp("/")
	if err != nil {
		return nil, err
	}
	var steps []step
	folder, names, links := root, strings.Split(path, "/"), 0
	for len(names) > 0 {
		entry, err := lookUp(filepath.Join(folder.path, names[0]))
		steps, names = append(steps, step{folder, entry}), names[1:]
		if err != nil {
			return steps, err
		}
		if entry.info.Mode()&fs.ModeSymlink == 0 {
			folder = entry
			continue
		}
		if links++; links > maxLinks {
			return nil, &fs.PathError{Op: "resolve", Path: path, Err: syscall.ELOOP}
		}
		target, err := os.Readlink(entry.path)
		if err != nil {
			return nil, err
		}
		if filepath.IsAbs(target) {
			folder = root
		}
		names = append(strings.Split(target, "/"), names...)
	}
	return steps, nil
}

func lookUp(path string) (node, error) {
	info, err := os.Lstat(path)
	return node{path, info}, err
}
