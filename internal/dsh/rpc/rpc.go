// Package rpc is the Go end of the connection between the bridge process and the
// plugin inside DSH: JSON-RPC 2.0, one message a line, with calls in both directions.
//
// Two notifications belong to the connection itself. "$/cancel" tells the other end
// that a call's result is no longer wanted, and "$/progress" carries a part of a
// call's answer ahead of its result. plugin/rpc.js is the other end.
package rpc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/jsonx"
)

// ErrClosed is the result of a call whose connection has ended.
var ErrClosed = errors.New("the connection is closed")

// Conn is one end of a connection. It is safe for concurrent use.
type Conn struct {
	// OnDropped, if set before [Conn.Serve], is told of each notification that can't be decoded. The connection stays open.
	OnDropped func(error)

	in     io.ReadCloser
	closed chan struct{}

	writing sync.Mutex
	out     io.Writer

	mu        sync.Mutex
	handlers  map[string]func(context.Context, jsontext.Value) (any, error)
	listeners map[string]func(jsontext.Value) error
	lastID    int64
	outgoing  map[int64]chan incoming
	serving   map[int64]context.CancelFunc
}

// New returns a connection that reads from in and writes to out once [Conn.Serve] runs.
func New(in io.ReadCloser, out io.Writer) *Conn {
	c := &Conn{
		in:        in,
		out:       out,
		closed:    make(chan struct{}),
		handlers:  map[string]func(context.Context, jsontext.Value) (any, error){},
		listeners: map[string]func(jsontext.Value) error{},
		outgoing:  map[int64]chan incoming{},
		serving:   map[int64]context.CancelFunc{},
	}
	Listen(c, methodCancel, c.cancel)
	return c
}

// Handle answers calls of method. Each runs in a goroutine of its own, with a context
// that ends when the caller cancels or the connection closes.
func Handle[P, R any](c *Conn, method string, handle func(context.Context, P) (R, error)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.handlers[method] = func(ctx context.Context, raw jsontext.Value) (any, error) {
		params, err := decode[P](method, raw)
		if err != nil {
			return nil, err
		}
		return handle(ctx, params)
	}
}

// Listen receives notifications of method. It has returned before any later message
// is read, so it must not block, and it can't wait for a call of its own.
func Listen[P any](c *Conn, method string, listen func(P)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listeners[method] = func(raw jsontext.Value) error {
		params, err := decode[P](method, raw)
		if err == nil {
			listen(params)
		}
		return err
	}
}

// Call calls method at the other end and waits for its result.
func Call[R any](ctx context.Context, c *Conn, method string, params any) (result R, err error) {
	answer := make(chan incoming, 1)
	c.mu.Lock()
	c.lastID++
	id := c.lastID
	c.outgoing[id] = answer
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.outgoing, id)
	}()

	if err := c.send(outgoing{ID: id, Method: method, Params: params}); err != nil {
		return result, err
	}
	select {
	case response := <-answer:
		if response.Error != nil {
			return result, errors.New(response.Error.Message)
		}
		return decode[R](method, response.Result)
	case <-ctx.Done():
		return result, errors.Join(ctx.Err(), c.Notify(methodCancel, aboutCall{ID: id}))
	case <-c.closed:
		return result, ErrClosed
	}
}

// Notify sends a notification.
func (c *Conn) Notify(method string, params any) error {
	return c.send(outgoing{Method: method, Params: params})
}

// Progress sends value to the caller of the handler that was given ctx.
func (c *Conn) Progress(ctx context.Context, value any) error {
	id, _ := ctx.Value(callID{}).(int64)
	return c.Notify(methodProgress, aboutCall{ID: id, Value: value})
}

func (c *Conn) send(message outgoing) error {
	message.Version = "2.0"
	line, err := json.Marshal(message, jsonx.Options)
	if err != nil {
		return err
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	if _, err := c.out.Write(append(line, '\n')); err != nil {
		return fmt.Errorf("%w: %w", ErrClosed, err)
	}
	return nil
}

func decode[T any](method string, raw jsontext.Value) (value T, err error) {
	if len(raw) == 0 {
		return value, nil
	}
	if err := json.Unmarshal(raw, &value, jsonx.Options); err != nil {
		return value, fmt.Errorf("%s: %w", method, err)
	}
	return value, nil
}
