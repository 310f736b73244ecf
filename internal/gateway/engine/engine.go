package engine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/redact"
	"github.com/subgate/subgate/internal/jsonx"
)

// outputBuffer bounds how far the engine's reader runs ahead of a slow caller.
const outputBuffer = 16

var errUnasked = errors.New("the engine started a turn by itself")

// Engine is one running engine. Stop may be called from any goroutine, and the other methods from one goroutine at a time.
type Engine struct {
	kind    Kind
	process *process
	outbox  *outbox
	tools   toolServer
	// guessed is the toolset that a spare preloaded when it started.
	guessed toolset
	// guess receives this conversation's toolset, for later spares to preload.
	guess *guess

	// resumed is the transcript file that an engine from [Launcher.Park] reads.
	resumed        *os.File
	resumedDropped bool
	mirror         mirror
	instructions   instructions

	outputs chan Output
	readErr error // why outputs was closed, unless that was the end of the input
	// backlog holds the notices that arrived while we were waiting for something else.
	backlog []Output

	unanswered      int
	externalServers bool
	version         string
	models          []agentstream.Model
	secrets         redact.Secrets

	stopOnce sync.Once
	stopping chan struct{}
	workers  sync.WaitGroup
}

type object = map[string]any

func newEngine(process *process) *Engine {
	e := &Engine{
		process:  process,
		outbox:   newOutbox(),
		outputs:  make(chan Output, outputBuffer),
		stopping: make(chan struct{}),
	}
	e.workers.Go(func() { e.outbox.drain(process.conn, e.stopping) })
	e.workers.Go(func() {
		defer close(e.outputs)
		decoder := decoder{tools: &e.tools, send: e.send, log: &process.log}
		e.readErr = decoder.readAll(process.conn, func(output Output) {
			if frame, ok := output.(mirrorFrame); ok {
				e.mirrored(frame)
				return
			}
			select {
			case e.outputs <- output:
			case <-e.stopping:
			}
		})
	})
	return e
}

// Version returns the version that the engine reported.
func (e *Engine) Version() string { return e.version }

// Models returns the models that the engine listed.
func (e *Engine) Models() []agentstream.Model { return e.models }

// Stop terminates the engine and its running tools, and removes what it left on disk. When Stop
// returns, the function given to [Engine.Record] has received the last entry.
func (e *Engine) Stop() {
	e.stopOnce.Do(func() {
		close(e.stopping)
		e.process.stop()
		// An engine writes the end of its transcript as it exits, so the reader must be allowed to finish.
		_ = e.process.conn.CloseWrite() // This only unblocks a pending write.
		e.workers.Wait()
		e.process.conn.Close()
		e.resumed.Close()
	})
}

// CleanupErr reports what [Engine.Stop] could not remove. Call it only after Stop has returned.
func (e *Engine) CleanupErr() error { return e.process.cleanupErr }

// Next returns the engine's next output. A turn ends with a [Result]. After an error, only Stop may be called.
func (e *Engine) Next(ctx context.Context) (Output, error) {
	if len(e.backlog) > 0 {
		output := e.backlog[0]
		e.backlog = e.backlog[1:]
		return output, nil
	}
	return e.receive(ctx)
}

// Idle monitors an engine that has no work. It returns nil when ctx is done, and an
// error if the engine exits first or starts work by itself.
func (e *Engine) Idle(ctx context.Context) error {
	for {
		output, err := e.receive(ctx)
		switch {
		case err != nil && errors.Is(err, context.Cause(ctx)):
			return nil
		case err != nil:
			return err
		case !isNote(output):
			return errUnasked
		}
	}
}

func (e *Engine) receive(ctx context.Context) (Output, error) {
	for {
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case output, open := <-e.outputs:
			if !open {
				return nil, e.failure()
			}
			switch output := output.(type) {
			case reply:
				if err := e.accept(output); err != nil {
					return nil, err
				}
			case Result:
				e.process.leftovers.setTurn(false)
			}
			return output, nil
		}
	}
}

// failure stops an engine whose output has ended, and returns the reason.
func (e *Engine) failure() error {
	if e.readErr == nil {
		// Give the process time to exit by itself, so that the exit status is not that of our signal.
		select {
		case <-e.process.exited:
		case <-time.After(stopGrace):
		}
	}
	e.Stop()
	ending := e.secrets.Hide(e.process.ending())
	if e.readErr != nil {
		return fmt.Errorf("%w; %s", e.readErr, ending)
	}
	return errors.New(ending)
}

// await returns the next output of type T. It is for outputs that need no model call, and so has a short timeout.
func await[T Output](ctx context.Context, e *Engine) (wanted T, err error) {
	limit := localTimeout
	if e.externalServers {
		limit += serverTimeout
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, timeoutError(limit))
	defer cancel()
	for {
		output, err := e.receive(ctx)
		if err != nil {
			return wanted, err
		}
		if wanted, ok := output.(T); ok {
			return wanted, nil
		}
		switch output := output.(type) {
		case Notice, PlanLimits:
			e.backlog = append(e.backlog, output)
		case reply, TurnStarted:
		case Result:
			return wanted, fmt.Errorf("the engine refused the prompt: %s", output.reason())
		default:
			return wanted, errUnasked
		}
	}
}

type timeoutError time.Duration

func (s timeoutError) Error() string {
	return fmt.Sprintf("the engine did not respond within %s: reason not established", time.Duration(s))
}

func (e *Engine) send(frame object) { e.outbox.put(append(encode(frame), '\n')) }

// encode marshals a value that can't fail to encode: one that holds only plain values and JSON that was parsed before.
func encode(value any) []byte {
	data, err := json.Marshal(value, jsonx.Options)
	if err != nil {
		panic(fmt.Sprintf("engine: encode a frame: %v", err))
	}
	return data
}
