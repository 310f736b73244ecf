package peer

import (
	"context"
	"errors"
	"net"
	"os"
	"strconv"
	"testing"
)

func connect(tb testing.TB, listener net.Listener) (client, server net.Conn) {
	tb.Helper()
	client, err := net.Dial("tcp", listener.Addr().String())
	if err == nil {
		server, err = listener.Accept()
	}
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		client.Close()
		server.Close()
	})
	return client, server
}

func listen(tb testing.TB) net.Listener {
	tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { listener.Close() })
	return listener
}

func TestBothEndsAreOurs(t *testing.T) {
	client, server := connect(t, listen(t))
	caller, errCaller := Client(server)
	listener, errListener := Server(t.Context(), client)
	if us := User(os.Geteuid()); caller != us || listener != us || errors.Join(errCaller, errListener) != nil {
		t.Errorf("got %v, %v and %v, %v", caller, errCaller, listener, errListener)
	}
}

// The kernel reports a closed socket as root's, so a caller could post a request and close the socket to impersonate root.
func TestAClosedSocketIsNoOnes(t *testing.T) {
	client, server := connect(t, listen(t))
	client.Close()
	if user, err := Client(server); !errors.Is(err, errNotHeld) {
		t.Errorf("got %v, %v", user, err)
	}
}

func TestAConnectionThatIsNeverAcceptedIsNoOnes(t *testing.T) {
	client, err := net.Dial("tcp", listen(t).Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if user, err := Server(ctx, client); !errors.Is(err, errNotHeld) {
		t.Errorf("got %v, %v", user, err)
	}
}

func BenchmarkClient(b *testing.B) {
	for _, connections := range []int{1, 5000} {
		b.Run("connections="+strconv.Itoa(connections), func(b *testing.B) {
			listener := listen(b)
			var server net.Conn
			for range connections {
				_, server = connect(b, listener)
			}
			for b.Loop() {
				if _, err := Client(server); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
