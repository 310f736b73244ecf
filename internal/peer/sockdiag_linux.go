package peer

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// These are the structures of sock_diag(7).
type (
	socketID struct {
		SourcePort, DestinationPort [2]byte // big-endian
		Source, Destination         [16]byte
		Interface                   uint32
		Cookie                      uint64
	}
	diagRequest struct {
		Header                 unix.NlMsghdr
		Family, Protocol, _, _ uint8
		States                 uint32
		ID                     socketID
	}
	diagReply struct {
		Family, State, _, _ uint8
		ID                  socketID
		_                   [3]uint32
		UID, Inode          uint32
	}
)

const anyCookie = ^uint64(0)

// socketOwner returns the owner of the TCP socket that is bound to local and connected
// to remote. It is one hash lookup in the kernel, however many sockets there are.
func socketOwner(local, remote netip.AddrPort) (User, error) {
	request := diagRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, States: ^uint32(0)}
	if local.Addr().Unmap().Is4() {
		request.Family = unix.AF_INET
	}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	request.ID.Cookie = anyCookie
	binary.BigEndian.PutUint16(request.ID.SourcePort[:], local.Port())
	binary.BigEndian.PutUint16(request.ID.DestinationPort[:], remote.Port())
	copy(request.ID.Source[:], local.Addr().Unmap().AsSlice())
	copy(request.ID.Destination[:], remote.Addr().Unmap().AsSlice())

	reply, err := askKernel(request)
	if err != nil {
		return 0, fmt.Errorf("look up the socket at %s: %w", local, err)
	}
	// A socket that its process has closed, or has yet to accept, has no inode and may appear to be root's.
	// Also, if there is no exact match, the kernel returns a listening socket instead.
	if reply.Inode == 0 || reply.ID.DestinationPort != request.ID.DestinationPort {
		return 0, errNotHeld
	}
	return User(reply.UID), nil
}

func askKernel(request diagRequest) (reply diagReply, err error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return reply, err
	}
	defer unix.Close(fd)

	buffer, err := binary.Append(make([]byte, 0, 1024), binary.NativeEndian, request)
	if err != nil {
		return reply, err
	}
	if err := unix.Sendto(fd, buffer, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return reply, err
	}
	// The kernel has answered by the time Sendto returns.
	n, _, err := unix.Recvfrom(fd, buffer[:cap(buffer)], unix.MSG_DONTWAIT)
	if err != nil {
		return reply, err
	}
	messages, err := syscall.ParseNetlinkMessage(buffer[:n])
	if err != nil {
		return reply, err
	}
	if len(messages) == 0 || messages[0].Header.Type != unix.SOCK_DIAG_BY_FAMILY {
		return reply, errNotHeld
	}
	_, err = binary.Decode(messages[0].Data, binary.NativeEndian, &reply)
	return reply, err
}
