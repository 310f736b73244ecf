package gateway

import (
	"context"
	"crypto/subtle"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/fileio"
	"github.com/subgate/subgate/internal/loopback"
	"github.com/subgate/subgate/internal/peer"
)

// caller is the owner of a connection, as the kernel reports it.
type caller struct {
	user peer.User
	// keptAs is the user ID under which the caller's conversations are kept.
	keptAs peer.User
	// err says why the owner isn't known.
	err error
}

func (c caller) String() string {
	if c.err != nil {
		return "unknown"
	}
	return c.user.String()
}

// identity keeps one caller's conversations from another's. A name could pass to another user, so it is the uid.
func (c caller) identity() string {
	if c.err != nil {
		return "unknown"
	}
	return strconv.FormatUint(uint64(c.keptAs), 10)
}

type callerKey struct{}

func (s *server) identifyCaller(ctx context.Context, conn net.Conn) context.Context {
	user, err := peer.Client(conn)
	return context.WithValue(ctx, callerKey{}, caller{user, s.identities.of(user), err})
}

func callerOf(r *http.Request) caller { return r.Context().Value(callerKey{}).(caller) }

// checkOrigin refuses web pages, which reach us through the browser of a user whom we would admit.
func checkOrigin(_ http.ResponseWriter, r *http.Request) error {
	switch {
	case r.Header["Origin"] != nil:
		return forbid("a request with an Origin header comes from a web page, and those may not call")
	case !loopback.IsHost(r.Host):
		return forbid("the Host header must be 127.0.0.1 or localhost, not %.100q", r.Host)
	default:
		return nil
	}
}

// admit decides who may call.
func (s *server) admit(_ http.ResponseWriter, r *http.Request) error {
	c := callerOf(r)
	switch {
	case c.err == nil && (c.user == 0 || int(c.user) == os.Geteuid() || slices.Contains(s.config.AllowUsers, c.user)):
		return nil
	case s.hasKey(r):
		return nil
	case c.err != nil:
		return forbid("the caller can't be identified, so it needs the key of GATEWAY_KEY_FILE: %v", c.err)
	}
	return forbid("user %s may not call the gateway of %s; use your own (`sudo subgate agent add %[1]s` makes one). "+
		"GATEWAY_ALLOW_USERS is only for a host that should run commands as %[2]s", c.user, peer.User(os.Geteuid()))
}

func (s *server) hasKey(r *http.Request) bool {
	scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return strings.EqualFold(scheme, "Bearer") && isKey(strings.TrimSpace(given), s.key())
}

func isKey(given, key string) bool {
	return key != "" && subtle.ConstantTimeCompare([]byte(given), []byte(key)) == 1
}

// key returns the key that admits a caller, or "". It is read each time, so it can be changed at will.
func (s *server) key() string {
	if s.config.KeyFile == "" {
		return ""
	}
	key, err := fileio.ReadSecret(s.config.KeyFile)
	if err != nil {
		s.log.Error("GATEWAY_KEY_FILE admits no one", "reason", err)
	}
	return key
}

func forbid(format string, args ...any) error {
	return refuse(http.StatusForbidden, agentstream.RefusedForbidden, format, args...)
}
