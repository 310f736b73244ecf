package rpc

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	methodCancel   = "$/cancel"
	methodProgress = "$/progress"

	// codeFailed is JSON-RPC's code for an error of the application's own.
	codeFailed = -32000
	readBuffer = 64 << 10
)

// message is a call, a notification or a response. Both ends count ids from 1.
type message[Body any] struct {
	Version string   `json:"jsonrpc"`
	ID      int64    `json:"id,omitzero"`
	Method  string   `json:"method,omitzero"`
	Params  Body     `json:"params,omitzero"`
	Result  Body     `json:"result,omitzero"`
	Error   *failure `json:"error,omitzero"`
}

type (
	incoming = message[jsontext.Value]
	outgoing = message[any]

	failure struct {
		Code    int    `json:"code"`
		Message string `json:"message"`
	}
	aboutCall struct {
		ID    int64 `json:"id"`
		Value any   `json:"value,omitzero"`
	}
	callID struct{}
)

// Serve reads messages until the other end hangs up or ctx ends, neither of which is
// an error. It then cancels the calls in progress and waits for their handlers.
func (c *Conn) Serve(ctx context.Context) error {
	var handlers sync.WaitGroup
	defer handlers.Wait()
	defer close(c.closed)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { c.in.Close() })

	lines := bufio.NewReaderSize(c.in, readBuffer)
	for {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) || ctx.Err() != nil {
			return nil
		}
		if err == nil {
			err = c.dispatch(ctx, line, &handlers)
		}
		if err != nil {
			return fmt.Errorf("read the other end's message: %w", err)
		}
	}
}

func (c *Conn) dispatch(ctx context.Context, line []byte, handlers *sync.WaitGroup) error {
	received, err := decode[incoming]("JSON-RPC", line)
	if err != nil {
		return err
	}
	c.mu.Lock()
	listen, waiting := c.listeners[received.Method], c.outgoing[received.ID]
	c.mu.Unlock()

	switch {
	case received.Method == "":
		select {
		case waiting <- received:
		default: // The caller gave up.
		}
	case received.ID != 0:
		ctx, cancel := context.WithCancel(context.WithValue(ctx, callID{}, received.ID))
		c.mu.Lock()
		c.serving[received.ID] = cancel
		c.mu.Unlock()
		handlers.Go(func() { c.answer(ctx, received) })
	case listen != nil:
		if err := listen(received.Params); err != nil && c.OnDropped != nil {
			c.OnDropped(err)
		}
	}
	return nil
}

func (c *Conn) answer(ctx context.Context, call incoming) {
	defer c.cancel(aboutCall{ID: call.ID})
	result, err := c.handle(ctx, call)
	if err == nil {
		err = c.send(outgoing{ID: call.ID, Result: &result})
	}
	if err != nil {
		// If this can't be written either, the other end is gone, and Serve sees that.
		_ = c.send(outgoing{ID: call.ID, Error: &failure{Code: codeFailed, Message: err.Error()}})
	}
}

func (c *Conn) handle(ctx context.Context, call incoming) (any, error) {
	c.mu.Lock()
	handle := c.handlers[call.Method]
	c.mu.Unlock()
	if handle == nil {
		return nil, fmt.Errorf("there is no method %q", call.Method)
	}
	return handle(ctx, call.Params)
}

func (c *Conn) cancel(call aboutCall) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if cancel := c.serving[call.ID]; cancel != nil {
		cancel()
		delete(c.serving, call.ID)
	}
}
