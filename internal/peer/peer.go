// Package peer asks the kernel which OS user holds the other end of a loopback connection.
package peer

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/user"
	"strconv"
	"time"
)

// acceptTimeout bounds the wait for a server to accept a connection that we opened.
const acceptTimeout = 5 * time.Second

var errNotHeld = errors.New("no process holds the other end of the connection")

// User is an OS user's uid.
type User uint32

// ParseUser finds a user by name or uid. A uid needs no entry in the user database.
func ParseUser(nameOrUID string) (User, error) {
	if uid, err := strconv.ParseUint(nameOrUID, 10, 32); err == nil {
		return User(uid), nil
	}
	found, err := user.Lookup(nameOrUID)
	if err != nil {
		return 0, fmt.Errorf("this machine has no user %q", nameOrUID)
	}
	return ParseUser(found.Uid)
}

// String returns the user's name, or the uid if it has none.
func (u User) String() string {
	uid := strconv.FormatUint(uint64(u), 10)
	if found, err := user.LookupId(uid); err == nil {
		return found.Username
	}
	return uid
}

// Client returns the user who opened conn, a connection that we accepted.
func Client(conn net.Conn) (User, error) {
	local, isTCP := conn.LocalAddr().(*net.TCPAddr)
	remote, _ := conn.RemoteAddr().(*net.TCPAddr)
	if !isTCP || remote == nil {
		return 0, errors.New("not a TCP connection")
	}
	return socketOwner(remote.AddrPort(), local.AddrPort())
}

// Server returns the user who accepted conn, a connection that we opened.
// A socket has no owner until it is accepted, so Server waits for that.
func Server(ctx context.Context, conn net.Conn) (User, error) {
	ctx, cancel := context.WithTimeout(ctx, acceptTimeout)
	defer cancel()
	for pause := 50 * time.Microsecond; ; pause *= 2 {
		owner, err := Client(conn)
		if !errors.Is(err, errNotHeld) {
			return owner, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return 0, fmt.Errorf("find the owner of %s: %w", conn.RemoteAddr(), err)
		}
	}
}
