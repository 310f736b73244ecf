package fileperm

import (
	"encoding/binary"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// These describe how an ACL is stored in a file's extended attributes, as in linux/posix_acl_xattr.h.
const (
	aclAttribute   = "system.posix_acl_access"
	aclHeaderBytes = 4
	aclEntryBytes  = 8
	aclMaxBytes    = 64 << 10

	tagUser        = 0x02
	tagOwningGroup = 0x04
	tagGroup       = 0x08
)

// grant gives rights to a user other than the owner, or to a group.
type grant struct {
	toGroup bool
	id      int
	rights  uint16
}

// grants returns a file's grants, those to users first.
func grants(n node) []grant {
	owningGroup := int(n.info.Sys().(*syscall.Stat_t).Gid)
	acl := make([]byte, aclMaxBytes)
	size, err := unix.Getxattr(n.path, aclAttribute, acl)
	// The kernel ignores an ACL whose mask is empty, so the users that it names get the permissions of "other".
	if err != nil || size < aclHeaderBytes || n.info.Mode()&0o070 == 0 {
		return []grant{{true, owningGroup, read | write | search}}
	}
	var all []grant
	for entry := range slices.Chunk(acl[aclHeaderBytes:size], aclEntryBytes) {
		rights, id := binary.LittleEndian.Uint16(entry[2:]), int(binary.LittleEndian.Uint32(entry[4:]))
		switch binary.LittleEndian.Uint16(entry) {
		case tagUser:
			all = append(all, grant{false, id, rights})
		case tagOwningGroup:
			all = append(all, grant{true, owningGroup, rights})
		case tagGroup:
			all = append(all, grant{true, id, rights})
		}
	}
	return all
}
