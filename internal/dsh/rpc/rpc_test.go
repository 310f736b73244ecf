package rpc_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/subgate/subgate/internal/dsh/rpc"
)

// wire is the far end of a connection, as lines of text.
type wire struct {
	t      *testing.T
	in     *io.PipeWriter
	out    *bufio.Scanner
	served chan error
}

func serve(t *testing.T) (*rpc.Conn, *wire) {
	inReader, inWriter := io.Pipe()
	outReader, outWriter := io.Pipe()
	conn := rpc.New(inReader, outWriter)
	w := &wire{t: t, in: inWriter, out: bufio.NewScanner(outReader), served: make(chan error, 1)}
	go func() { w.served <- conn.Serve(t.Context()) }()
	t.Cleanup(func() { outReader.Close() })
	return conn, w
}

func (w *wire) send(line string) {
	w.t.Helper()
	if _, err := io.WriteString(w.in, line+"\n"); err != nil {
		w.t.Fatal(err)
	}
}

func (w *wire) expect(want string) {
	w.t.Helper()
	if w.out.Scan(); w.out.Text() != want {
		w.t.Fatalf("got  %s\nwant %s", w.out.Text(), want)
	}
}

func TestAnswersCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, w := serve(t)
		rpc.Handle(conn, "shout", func(ctx context.Context, word string) (string, error) {
			if word == "" {
				return "", errors.New("nothing to shout")
			}
			return strings.ToUpper(word), conn.Progress(ctx, len(word))
		})
		rpc.Handle(conn, "nothing", func(context.Context, struct{}) (any, error) { return nil, nil })

		w.send(`{"jsonrpc":"2.0","id":7,"method":"shout","params":"hey"}`)
		w.expect(`{"jsonrpc":"2.0","method":"$/progress","params":{"id":7,"value":3}}`)
		w.expect(`{"jsonrpc":"2.0","id":7,"result":"HEY"}`)
		w.send(`{"jsonrpc":"2.0","id":8,"method":"shout"}`)
		w.expect(`{"jsonrpc":"2.0","id":8,"error":{"code":-32000,"message":"nothing to shout"}}`)
		w.send(`{"jsonrpc":"2.0","id":9,"method":"whisper"}`)
		w.expect(`{"jsonrpc":"2.0","id":9,"error":{"code":-32000,"message":"there is no method \"whisper\""}}`)
		w.send(`{"jsonrpc":"2.0","id":10,"method":"nothing"}`)
		w.expect(`{"jsonrpc":"2.0","id":10,"result":null}`)
	})
}

func TestNotificationsComeInOrderAndAheadOfLaterCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, w := serve(t)
		var heard []int
		rpc.Listen(conn, "note", func(n int) { heard = append(heard, n) })
		rpc.Handle(conn, "heard", func(context.Context, any) ([]int, error) { return heard, nil })
		w.send(`{"method":"note","params":1}` + "\n" + `{"method":"note","params":2}` + "\n" + `{"id":1,"method":"heard"}`)
		w.expect(`{"jsonrpc":"2.0","id":1,"result":[1,2]}`)
	})
}

func TestCancellationCrossesBothWays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, w := serve(t)
		rpc.Handle(conn, "outer", func(ctx context.Context, _ any) (string, error) {
			return rpc.Call[string](ctx, conn, "inner", nil)
		})
		w.send(`{"id":5,"method":"outer"}`)
		w.expect(`{"jsonrpc":"2.0","id":1,"method":"inner"}`)
		w.send(`{"id":1,"result":"deep"}`)
		w.expect(`{"jsonrpc":"2.0","id":5,"result":"deep"}`)

		w.send(`{"id":6,"method":"outer"}`)
		w.expect(`{"jsonrpc":"2.0","id":2,"method":"inner"}`)
		w.send(`{"method":"$/cancel","params":{"id":6}}`)
		w.expect(`{"jsonrpc":"2.0","method":"$/cancel","params":{"id":2}}`)
		w.expect(`{"jsonrpc":"2.0","id":6,"error":{"code":-32000,"message":"context canceled"}}`)
		w.send(`{"id":2,"result":"too late, and harmless"}`)
	})
}

func TestHangUpEndsCallsBothWays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, w := serve(t)
		rpc.Handle(conn, "wait", func(ctx context.Context, _ any) (any, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		})
		failed := make(chan error)
		go func() {
			_, err := rpc.Call[any](context.Background(), conn, "ask", nil)
			failed <- err
		}()
		w.expect(`{"jsonrpc":"2.0","id":1,"method":"ask"}`)
		w.send(`{"id":1,"method":"wait"}`)
		w.in.Close()

		w.expect(`{"jsonrpc":"2.0","id":1,"error":{"code":-32000,"message":"context canceled"}}`)
		if err := <-failed; !errors.Is(err, rpc.ErrClosed) {
			t.Errorf("the open call ended with %v, want ErrClosed", err)
		}
		if err := <-w.served; err != nil {
			t.Errorf("Serve = %v, want no error for a hang-up", err)
		}
	})
}

func TestRubbishEndsTheConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, w := serve(t)
		w.send("hello?")
		if err := <-w.served; err == nil {
			t.Error("Serve took a line that isn't JSON")
		}
	})
}

func TestANotificationThatCannotBeDecodedIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, w := serve(t)
		var dropped error
		var heard []string
		conn.OnDropped = func(err error) { dropped = err }
		rpc.Listen(conn, "word", func(word string) { heard = append(heard, word) })
		w.send(`{"jsonrpc":"2.0","method":"word","params":7}`)
		w.send(`{"jsonrpc":"2.0","method":"word","params":"next"}`)
		synctest.Wait()
		if dropped == nil || len(heard) != 1 || heard[0] != "next" {
			t.Errorf("the listener heard %q, and the error was %v", heard, dropped)
		}
	})
}
