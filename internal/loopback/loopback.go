// Package loopback keeps subgate's HTTP traffic on this machine.
package loopback

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"syscall"
	"time"
)

const (
	idleConnections = 8
	idleTimeout     = 90 * time.Second
)

// Listen listens on 127.0.0.1. If port is 0, it picks a free port.
func Listen(port int) (net.Listener, error) {
	// The kernel's socket lookup, which identifies callers, doesn't support MPTCP.
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	return config.Listen(context.Background(), "tcp4", fmt.Sprintf("127.0.0.1:%d", port))
}

// URL returns the loopback URL for a port.
func URL(port int) string { return fmt.Sprintf("http://127.0.0.1:%d", port) }

// IsHost reports whether host, with or without a port, names this machine's loopback.
func IsHost(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	address, err := netip.ParseAddr(name)
	return err == nil && address.IsLoopback() || strings.EqualFold(name, "localhost")
}

// ParseURL parses an http URL whose host is on loopback.
func ParseURL(raw string) (*url.URL, error) {
	parsed, err := url.Parse(raw)
	if err != nil || parsed.Scheme != "http" || !IsHost(parsed.Host) {
		return nil, fmt.Errorf("must be an http:// URL on 127.0.0.1, localhost or [::1], not %.100q", raw)
	}
	return parsed, nil
}

// NewClient returns a client that connects only to loopback, uses no proxy, follows
// no redirect and sets no deadline. If check is not nil, it can refuse each new
// connection before anything is sent on it.
func NewClient(check func(context.Context, net.Conn) error) *http.Client {
	dialer := net.Dialer{Control: func(_, address string, _ syscall.RawConn) error {
		if !IsHost(address) {
			return fmt.Errorf("%s is not on loopback", address)
		}
		return nil
	}}
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dialer.DialContext(ctx, network, address)
		if err != nil || check == nil {
			return conn, err
		}
		if err := check(ctx, conn); err != nil {
			conn.Close()
			return nil, err
		}
		return conn, nil
	}
	return &http.Client{
		Transport: &http.Transport{
			DialContext:         dial,
			DisableCompression:  true,
			MaxIdleConnsPerHost: idleConnections,
			IdleConnTimeout:     idleTimeout,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}
