package run

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine"
	"github.com/subgate/subgate/internal/gateway/hosttools"
	"github.com/subgate/subgate/internal/jsonx"
)

// posting is a bridged call that is sent to the host.
type posting struct {
	invocation agentstream.Invocation
	cancel     context.CancelFunc
	// result receives the call's result when the host replies.
	result chan engine.ToolResult
	// asked means that the engine has asked for the result.
	asked bool
}

// toolRequest answers the engine with the host's result. It posts the call
// first, unless that was posted together with an earlier call.
func (r *run) toolRequest(ctx context.Context, request engine.ToolRequest) {
	c := r.track(agentstream.Block{ID: request.CallID, Name: r.Tools.Prefix() + request.Tool, Input: request.Args})
	var group []*call
	if c.posted == nil {
		err := cmp.Or(r.forbidden(), request.Withdrawn.Err())
		if err == nil {
			err = r.prepare(ctx, c, request.Args)
		}
		if err != nil {
			r.announce(c, false)
			request.Answer(engine.ToolResult{Content: hosttools.Refusal(err).Content, IsError: true})
			return
		}
		group = r.group(ctx, c)
	}
	posted, fromMain := c.posted, !c.Subagent
	posted.asked = true
	// An agent runs nothing else during its bridged call, but other sub-agents may be working.
	agents, _ := r.running()
	endWait := func() {}
	if fromMain || agents == 1 {
		endWait = r.hostWaits.begin()
	}
	r.post(ctx, group) // This must come after the wait has begun, since the host's tool may immediately post a run of its own.
	r.invocations.Go(func() {
		defer context.AfterFunc(request.Withdrawn, posted.cancel)()
		result := <-posted.result
		endWait()
		if ctx.Err() != nil {
			return // An answer would only trigger another model call.
		}
		result.EndTurn = fromMain && !result.IsError && r.interjection.endsTurn()
		request.Answer(result)
	})
}

// prepare validates a call's arguments, as the engine parsed them, and makes the call ready to be posted.
func (r *run) prepare(ctx context.Context, c *call, parsed jsontext.Value) error {
	args, err := exactArguments(c.Written, parsed)
	if err != nil {
		return err
	}
	invocation, err := r.Tools.Prepare(ctx, c.tool, c.ID, args)
	if err != nil {
		return err
	}
	c.posted = &posting{invocation: invocation, result: make(chan engine.ToolResult, 1)}
	return nil
}

// group returns the calls to post together with first. The engine asks for one call at a time, so for a host that
// accepts parallel calls, the later calls in the message are posted before the engine asks for them. A built-in
// tool's call ends the group, to preserve the order. An invalid call is left until the engine asks for it, because a
// user's hook may repair it; the calls after it may have been posted by then.
func (r *run) group(ctx context.Context, first *call) []*call {
	group := []*call{first}
	for c := first.next; r.Parallel && c != nil && c.tool != ""; c = c.next {
		readable := len(c.Written) == 0 || c.Written.IsValid(jsonx.Options)
		if c.posted == nil && readable && slices.Contains(r.Turn.Tools, c.Name) && r.prepare(ctx, c, c.Input) == nil {
			group = append(group, c)
		}
	}
	return group
}

func (r *run) post(ctx context.Context, group []*call) {
	for i, c := range group {
		r.announce(c, i < len(group)-1)
	}
	for _, c := range group {
		posted := c.posted
		callCtx, cancel := context.WithCancel(ctx)
		posted.cancel = cancel
		r.invocations.Go(func() {
			defer cancel()
			posted.result <- r.invoke(callCtx, posted.invocation)
		})
	}
}

func (r *run) invoke(ctx context.Context, invocation agentstream.Invocation) engine.ToolResult {
	outcome := r.Host.Invoke(ctx, invocation)
	result, warning := engine.ToolResult{Content: outcome.Content, IsError: outcome.Refused, Substitute: outcome.Substitute}.Fit(invocation.Tool)
	for _, warning := range []string{outcome.Warning, warning} {
		if warning != "" {
			r.warn("%s", warning)
		}
	}
	for i, message := range outcome.Messages {
		if err := r.interjection.add(message); err != nil {
			r.warn("the reply to %q has a message that the model doesn't get: messages[%d].%v", invocation.Tool, i, err)
		}
	}
	return result
}

// hostWaits counts the waits for the host, and notifies [Job.Waiting] when the first begins and when the last ends.
type hostWaits struct {
	tell func(bool)

	mu    sync.Mutex // guards count, and orders the calls of tell
	count int
}

func (w *hostWaits) begin() (end func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.count++; w.count == 1 {
		w.tell(true)
	}
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.count--; w.count == 0 {
			w.tell(false)
		}
	}
}
