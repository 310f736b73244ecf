package run_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/go-json-experiment/json"
	"github.com/google/go-cmp/cmp"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine"
	"github.com/subgate/subgate/internal/gateway/engine/enginetest"
	"github.com/subgate/subgate/internal/gateway/hosttools"
	"github.com/subgate/subgate/internal/gateway/run"
)

const (
	echo   = "mcp__dsh__echo"
	hidden = "mcp__dsh__hidden" // The engine doesn't offer it.
)

var (
	finished = engine.Result{TerminalReason: "completed", StopReason: "end_turn", Text: "finished"}
	stopped  = engine.Result{TerminalReason: "hook_stopped"}
	held     = &agentstream.Error{Code: agentstream.CodeHeld, Reason: agentstream.HoldReserve, Passing: true}
)

// rig is a run on an engine and a host in memory. It notes, in order, all that the run does.
type rig struct {
	t      *testing.T
	engine *enginetest.Engine
	hangUp context.CancelFunc

	mu      sync.Mutex
	notes   []string
	replies map[string]chan agentstream.Reply // by call ID
	permit  func() error
	outcome run.Outcome
}

// scenario runs test on a fake clock, with a run that has begun its first model call. change may be nil.
func scenario(t *testing.T, change func(*run.Job), test func(r *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, engine: enginetest.New(), replies: map[string]chan agentstream.Reply{}, permit: func() error { return nil }}
		job := r.job()
		if change != nil {
			change(&job)
		}
		var ctx context.Context
		ctx, r.hangUp = context.WithCancel(t.Context())
		go func() {
			outcome, err := run.Follow(ctx, job)
			r.mu.Lock()
			r.outcome = outcome
			r.mu.Unlock()
			if err == nil {
				r.note("done")
			} else {
				r.note("error %v passing=%t", outcome.Failure(err), outcome.Failure(err).Passing)
			}
		}()
		r.say(engine.Requesting{})
		test(r)
	})
}

func (r *rig) job() run.Job {
	schema := []byte(`{"type":"object","properties":{"n":{"type":"integer"}}}`)
	bridge := &agentstream.Bridge{URL: "http://127.0.0.1/in-memory", Ticket: "t", Tools: []agentstream.Tool{{Name: "echo", InputSchema: schema}, {Name: "hidden"}}}
	tools, err := hosttools.NewCatalog("", bridge.Tools)
	r.must(err)
	host, err := hosttools.NewHost(&http.Client{Transport: r}, bridge)
	r.must(err)
	return run.Job{
		Engine: r.engine, Turn: engine.TurnStarted{Model: "main", Tools: []string{echo}},
		Tools: tools, Host: host, MaxTurns: 10, SubagentTurns: 10,
		Emit: r.emit, Observe: func(engine.Output) {}, Waiting: func(bool) {}, OneCallAtATime: func() bool { return false },
		Permit: func(_ context.Context, model string) error {
			r.note("permit %s", model)
			r.mu.Lock()
			permit := r.permit
			r.mu.Unlock()
			return permit()
		},
	}
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) note(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}

func (r *rig) emit(event agentstream.Event) {
	switch event := event.(type) {
	case agentstream.ToolCall:
		r.note("tool %s bridged=%t more=%t %s", event.CallID, event.Bridged, event.More, event.Brief)
	case agentstream.Warning:
		r.note("warning %s", event.Message)
	}
}

func (r *rig) setPermit(permit func() error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.permit = permit
}

func (r *rig) hold() { r.setPermit(func() error { return held }) }

// RoundTrip is the host. It keeps each call waiting until the test replies.
func (r *rig) RoundTrip(request *http.Request) (*http.Response, error) {
	var call agentstream.Invocation
	if err := json.UnmarshalRead(request.Body, &call); err != nil {
		return nil, err
	}
	replies := make(chan agentstream.Reply)
	r.mu.Lock()
	r.replies[call.CallID] = replies
	r.mu.Unlock()
	r.note("posted %s", call.Args)
	select {
	case reply := <-replies:
		body, err := json.Marshal(reply)
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(body))}, err
	case <-request.Context().Done():
		r.note("cancelled %s", call.CallID)
		return nil, request.Context().Err()
	}
}

// reply answers a call with its own ID.
func (r *rig) reply(id string, messages ...agentstream.Message) {
	r.mu.Lock()
	replies := r.replies[id]
	r.mu.Unlock()
	replies <- agentstream.Reply{OK: true, Value: []byte(`"` + id + `"`), Messages: messages}
	synctest.Wait()
}

func (r *rig) say(outputs ...engine.Output) {
	r.engine.Say(outputs...)
	synctest.Wait()
}

// want checks that what was noted since the last check starts, line by line, with these words.
func (r *rig) want(starts ...string) {
	r.t.Helper()
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range min(len(starts), len(r.notes)) {
		if strings.HasPrefix(r.notes[i], starts[i]) {
			r.notes[i] = starts[i]
		}
	}
	if diff := cmp.Diff(starts, r.notes); diff != "" {
		r.t.Errorf("(-want +got):\n%s", diff)
	}
	r.notes = nil
}

func use(id, name, input string) engine.Block {
	return engine.Block{Block: agentstream.Block{Type: agentstream.BlockToolUse, ID: id, Name: name, Input: []byte(input)}, Written: []byte(input)}
}

func bySubagent(call engine.Block) engine.Block {
	call.Subagent, call.Written = true, nil
	return call
}

// begin streams a message of the main agent's, all but its end.
func (r *rig) begin(id string, calls ...engine.Block) {
	r.say(engine.StreamStarted{MessageID: id}, engine.Block{MessageID: id, Block: agentstream.TextBlock("words")})
	for _, call := range calls {
		call.MessageID = id
		r.say(call)
	}
}

func (r *rig) message(id string, calls ...engine.Block) {
	r.begin(id, calls...)
	r.say(engine.StreamEnded{})
}

// origin is the main agent's for "". A sub-agent's model has its name, and so has the call that began it, unless it is the compactor.
func origin(subagent string) engine.Origin {
	if subagent == "compactor" {
		return engine.Origin{Subagent: subagent, Model: subagent}
	}
	return engine.Origin{Subagent: subagent, Parent: subagent, Model: subagent}
}

func (r *rig) check(call engine.Block) { r.checkFor("", call) }

func (r *rig) checkFor(subagent string, call engine.Block) {
	r.say(engine.ToolCheck{
		Origin: origin(subagent),
		Call:   call.Block,
		Allow:  func() { r.note("allow %s", call.ID) },
		Deny:   func(reason string) { r.note("deny %s: %s", call.ID, reason) },
	})
}

func (r *rig) ask(call engine.Block) (withdraw func()) {
	withdrawn, withdraw := context.WithCancel(context.Background())
	r.say(engine.ToolRequest{
		CallID: call.ID, Tool: strings.TrimPrefix(call.Name, "mcp__dsh__"), Args: call.Input, Withdrawn: withdrawn,
		Answer: func(result engine.ToolResult) {
			r.note("answer %s: %s end=%t", call.ID, result.Content[0].Text, result.EndTurn)
		},
	})
	return withdraw
}

// endBatch ends a batch of the main agent's or, if subagent isn't empty, of that one's.
func (r *rig) endBatch(subagent string, calls ...engine.Block) {
	batch := engine.BatchEnded{Origin: origin(subagent), Continue: func() { r.note("continue") }, Stop: func(string) { r.note("stop") }}
	for _, call := range calls {
		batch.Calls = append(batch.Calls, call.Block)
	}
	r.say(batch)
}
