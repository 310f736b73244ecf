//go:build !linux

package peer

import (
	"errors"
	"fmt"
	"net/netip"
)

func socketOwner(local, _ netip.AddrPort) (User, error) {
	return 0, fmt.Errorf("only Linux tells who owns the socket at %s: %w", local, errors.ErrUnsupported)
}
