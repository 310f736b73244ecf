// Package enginetest provides an in-memory engine, for tests that need a fake clock or an exact order of outputs.
package enginetest

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine"
)

// Model is the model that an [Engine] reports.
const Model = "claude-in-memory"

// ErrStopped is the error of an engine that has been stopped.
var ErrStopped = errors.New("the engine was stopped")

// Engine produces the outputs that a test queues. If the test uses a synctest bubble, create the engine inside it.
type Engine struct {
	outputs chan engine.Output
	life    context.Context
	end     context.CancelCauseFunc

	mu      sync.Mutex // guards the fields below
	prompts [][]agentstream.Message
	frozen  bool
}

// New returns an engine with no queued outputs.
func New() *Engine {
	const ample = 1024
	e := &Engine{outputs: make(chan engine.Output, ample)}
	e.life, e.end = context.WithCancelCause(context.Background())
	return e
}

// Say queues outputs for Next.
func (e *Engine) Say(outputs ...engine.Output) {
	for _, output := range outputs {
		e.outputs <- output
	}
}

// Crash ends the engine, so that its methods return err.
func (e *Engine) Crash(err error) { e.end(err) }

// Freeze makes the engine ignore probes, as a process does after SIGSTOP.
func (e *Engine) Freeze() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.frozen = true
}

// Prompts returns the messages of each call of Prompt.
func (e *Engine) Prompts() [][]agentstream.Message {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.prompts)
}

// Ended reports whether the engine has crashed or been stopped.
func (e *Engine) Ended() bool { return e.life.Err() != nil }

// Prompt records the messages, and otherwise behaves like [engine.Engine.Prompt].
func (e *Engine) Prompt(_ context.Context, messages []agentstream.Message) (engine.TurnStarted, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.prompts = append(e.prompts, messages)
	return engine.TurnStarted{Model: Model}, context.Cause(e.life)
}

// Next behaves like [engine.Engine.Next]. Outputs that were queued before a crash are still returned first.
func (e *Engine) Next(ctx context.Context) (engine.Output, error) {
	if len(e.outputs) > 0 {
		return <-e.outputs, nil
	}
	select {
	case output := <-e.outputs:
		return output, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-e.life.Done():
		return nil, context.Cause(e.life)
	}
}

// Probe behaves like [engine.Engine.Probe], unless the engine is frozen.
func (e *Engine) Probe() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.frozen {
		e.Say(signOfLife{})
	}
}

type signOfLife struct{ engine.Output }

// Idle behaves like [engine.Engine.Idle].
func (e *Engine) Idle(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case <-e.life.Done():
		return context.Cause(e.life)
	}
}

// Stop behaves like [engine.Engine.Stop].
func (e *Engine) Stop() { e.end(ErrStopped) }
