package pool

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/uuid"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine"
	"github.com/subgate/subgate/internal/gateway/engine/enginetest"
	"github.com/subgate/subgate/internal/gateway/history"
	"github.com/subgate/subgate/internal/gateway/hosttools"
)

// fakeEngine is an engine in memory that can be claimed or resumed, and that keeps a transcript.
type fakeEngine struct {
	*enginetest.Engine
	shape                           shape
	version                         string
	claimTime, promptTime, stopTime time.Duration

	setup                  engine.Setup
	resumed                []engine.Entry
	sink                   func([]engine.Entry)
	outdated, savedResults bool
	// refusal is the error of each prompt.
	refusal error
}

func (e *fakeEngine) Claim(ctx context.Context, setup engine.Setup, tools engine.ToolSource) error {
	e.setup = setup
	time.Sleep(e.claimTime)
	_, err := tools(ctx)
	return err
}

func (e *fakeEngine) Resume(ctx context.Context, setup engine.Setup, tools engine.ToolSource, past []engine.Entry) error {
	e.resumed = past
	return e.Claim(ctx, setup, tools)
}

func (e *fakeEngine) Prompt(ctx context.Context, messages []agentstream.Message) (engine.TurnStarted, error) {
	time.Sleep(e.promptTime)
	if e.refusal != nil {
		return engine.TurnStarted{}, e.refusal
	}
	for _, message := range messages {
		e.sink([]engine.Entry{engine.NewEntry(message)})
	}
	return e.Engine.Prompt(ctx, messages)
}

func (e *fakeEngine) Stop() {
	time.Sleep(e.stopTime)
	e.Engine.Stop()
}

func (e *fakeEngine) Record(sink func([]engine.Entry)) { e.sink = sink }
func (e *fakeEngine) Outdated() bool                   { return e.outdated }
func (e *fakeEngine) SavedResults() bool               { return e.savedResults }
func (e *fakeEngine) Version() string                  { return e.version }
func (*fakeEngine) CleanupErr() error                  { return nil }
func (*fakeEngine) Models() []agentstream.Model        { return nil }

// fixture is a pool on fake engines and a fake clock.
type fixture struct {
	*Pool
	t *testing.T

	mu      sync.Mutex // guards the rest
	engines []*fakeEngine
	// launches holds the time of each attempt to start an engine, which fails with launchErr.
	launches      []time.Time
	launchErr     error
	engineVersion string
}

const liveIdle = time.Hour

// withPool runs test on a pool with the default settings but for changes, and checks that closing it ends every engine.
func withPool(t *testing.T, test func(*fixture), changes ...func(*Config)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		config := Config{Spares: 2, MaxLive: 8, LiveIdle: liveIdle, StateDir: t.TempDir(), Keep: 168 * time.Hour, KeepBytes: 1 << 30}
		for _, change := range changes {
			change(&config)
		}
		f := &fixture{t: t, engineVersion: "1"}
		f.open(config)
		defer func() {
			f.Close()
			f.want("engines left after Close", f.running(), nil)
		}()
		test(f)
	})
}

func (f *fixture) open(config Config) {
	f.Pool = newPool(config, slog.New(slog.DiscardHandler), func(_ context.Context, s shape) (process, error) {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.launches = append(f.launches, time.Now()); f.launchErr != nil {
			return nil, f.launchErr
		}
		f.engines = append(f.engines, &fakeEngine{Engine: enginetest.New(), shape: s, version: f.engineVersion})
		return f.engines[len(f.engines)-1], nil
	})
	f.wait(time.Second)
}

func (f *fixture) restart() {
	f.Close()
	f.open(f.config)
}

func (f *fixture) wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// failLaunches makes each start of an engine end with err, and starts a new list of them.
func (f *fixture) failLaunches(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.launchErr, f.launches = err, nil
}

// running describes the engines that are still running, in alphabetical order.
func (f *fixture) running() []string {
	var list []string
	for _, e := range f.alive() {
		kind := map[bool]string{true: "tools", false: "none"}[e.shape.BuiltinTools]
		switch {
		case len(e.Prompts()) > 0:
			list = append(list, "live "+kind)
		case e.shape.parked():
			list = append(list, fmt.Sprintf("parked %s in %s", kind, e.shape.Cwd))
		default:
			list = append(list, "spare "+kind)
		}
	}
	slices.Sort(list)
	return list
}

func (f *fixture) alive() []*fakeEngine {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(f.engines), (*fakeEngine).Ended)
}

func (f *fixture) want(what string, got, want any) {
	f.t.Helper()
	if list, ok := got.([]string); ok && len(list) == 0 {
		got = nil
	}
	if diff := cmp.Diff(want, got); diff != "" {
		f.t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func (f *fixture) wantRunning(when string, want ...string) {
	f.t.Helper()
	f.want("engines "+when, f.running(), want)
}

// chat is a conversation, and the host that holds its history.
type chat struct {
	Request
	f        *fixture
	messages []agentstream.Message
	// engine is that of the last run.
	engine *fakeEngine
}

func (f *fixture) chat(id string) *chat {
	return &chat{f: f, Request: Request{
		Kind: engine.Kind{BuiltinTools: true}, Setup: engine.Setup{Cwd: "/work", Model: "opus", Token: "old"},
		Tools: &hosttools.Catalog{}, Owner: "1000", ConversationID: id,
	}}
}

// post begins a run on the history as it stands.
func (c *chat) post() (*Lease, error) {
	var err error
	if c.History, err = history.New(c.messages); err != nil {
		c.f.t.Fatal(err)
	}
	lease, err := c.f.Begin(c.f.t.Context(), c.Request)
	if err == nil {
		c.engine = lease.process.(*fakeEngine)
	}
	return lease, err
}

// begin asks a question.
func (c *chat) begin() *Lease {
	c.f.t.Helper()
	c.messages = append(slices.Clip(c.messages), agentstream.UserText("question"))
	lease, err := c.post()
	if err != nil {
		c.f.t.Fatal(err)
	}
	return lease
}

// say has the model write a message of one block.
func (c *chat) say(lease *Lease, block agentstream.Block) {
	entry := engine.NewEntry(agentstream.Message{Role: agentstream.RoleAssistant, Content: agentstream.Content{block}})
	c.engine.sink([]engine.Entry{entry})
	c.engine.Say(engine.Block{Block: block, MessageID: entry.Message})
	if _, err := lease.Next(c.f.t.Context()); err != nil {
		c.f.t.Fatal(err)
	}
}

// call has the engine run a tool, of which the host keeps nothing.
func (c *chat) call(lease *Lease, tool string) {
	id := uuid.NewString()
	c.say(lease, agentstream.Block{Type: agentstream.BlockToolUse, ID: id, Name: tool, Input: []byte("{}")})
	result := agentstream.Block{Type: agentstream.BlockToolResult, ToolUseID: id}
	c.engine.sink([]engine.Entry{engine.NewEntry(agentstream.Message{Role: agentstream.RoleUser, Content: agentstream.Content{result}})})
}

// finish ends a run with an answer, and leaves the pool a second to settle.
func (c *chat) finish(lease *Lease) {
	c.say(lease, agentstream.TextBlock("answer"))
	c.messages = append(c.messages, agentstream.AssistantText("answer"))
	lease.End(nil)
	c.f.wait(time.Second)
}

// turn runs a whole turn in which the model calls tools.
func (c *chat) turn(tools ...string) agentstream.Warmth {
	c.f.t.Helper()
	lease := c.begin()
	for _, tool := range tools {
		c.call(lease, tool)
	}
	c.finish(lease)
	return lease.Warmth
}

// recalledCalls counts the tools' results in the transcript that the last engine resumed.
func (c *chat) recalledCalls() int {
	return len(slices.DeleteFunc(slices.Clone(c.engine.resumed), func(e engine.Entry) bool { return e.Kind != engine.EntryResults }))
}
