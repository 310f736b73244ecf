package adapter

import (
	"context"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/subgate/subgate/agentstream"
)

const (
	// quietAfter is how long after the last step the process gives memory back.
	quietAfter = 2 * time.Second
	// keptBytes bounds what idle conversations hold. One that is dropped is only sent again.
	keptBytes = 4 << 20
	// blockBytes is about what a block takes besides its text.
	blockBytes = 256
)

// conversation is a session's last request, kept so that the next costs only its new part.
type conversation struct {
	// run is the one in progress, or the one that waits for a tool's result.
	run atomic.Pointer[run]

	// stepping guards the request.
	stepping      sync.Mutex
	revision      int
	model, effort string
	system        string
	tools         []agentstream.Tool
	history       []entry

	// The table's mutex guards these.
	users    int
	lastUsed time.Time
}

// update applies a request, and reports whether it did no more than add messages.
func (c *conversation) update(ctx context.Context, params modelRequest, t translator) (onlyGrew bool, err error) {
	if params.Keep > len(c.history) {
		return false, fmt.Errorf("the plugin keeps %d messages of %d", params.Keep, len(c.history))
	}
	var note string
	if params.Keep > 0 {
		note = c.history[params.Keep-1].note
	}
	added, err := t.messages(ctx, params.Messages, note)
	if err != nil {
		return false, err
	}
	onlyGrew = params.Keep == len(c.history) && params.System == nil && params.Tools == nil &&
		params.Model == c.model && params.Effort == c.effort

	c.history = slices.Replace(c.history, params.Keep, len(c.history), added...)
	c.revision, c.model, c.effort = params.Revision, params.Model, params.Effort
	if params.System != nil {
		c.system = *params.System
	}
	if params.Tools != nil {
		c.tools = make([]agentstream.Tool, len(params.Tools))
		for i, tool := range params.Tools {
			c.tools[i] = agentstream.Tool{Name: tool.Name, Description: tool.Description, InputSchema: tool.Parameters}
		}
	}
	return onlyGrew, nil
}

func (c *conversation) stopRun() {
	if run := c.run.Swap(nil); run != nil {
		run.stop()
	}
}

func (c *conversation) size() int {
	size := len(c.system)
	for _, tool := range c.tools {
		size += len(tool.Description) + len(tool.InputSchema)
	}
	for _, entry := range c.history {
		size += sizeOf(entry.Content)
	}
	return size
}

func sizeOf(content agentstream.Content) (size int) {
	for _, b := range content {
		size += blockBytes + len(b.Text) + len(b.Input) + sizeOf(b.Content)
		if b.Source != nil {
			size += len(b.Source.Data)
		}
	}
	return size
}

// conversations is the table of conversations, by session id.
type conversations struct {
	mu    sync.Mutex
	byID  map[string]*conversation
	quiet *time.Timer
}

func newConversations() *conversations {
	table := &conversations{byID: map[string]*conversation{}}
	table.quiet = time.AfterFunc(quietAfter, func() {
		table.trim()
		runtime.GC() // A pooled buffer, as large as the largest request, outlives one collection.
		debug.FreeOSMemory()
	})
	return table
}

// acquire returns a session's conversation, for one step at a time.
func (t *conversations) acquire(session string) *conversation {
	t.mu.Lock()
	c := t.byID[session]
	if c == nil {
		c = &conversation{}
		t.byID[session] = c
	}
	c.users++
	t.mu.Unlock()
	c.stepping.Lock()
	return c
}

func (t *conversations) release(c *conversation) {
	c.stepping.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	c.users--
	c.lastUsed = time.Now()
	t.touch()
}

// touch starts the wait after which memory is given back.
func (t *conversations) touch() { t.quiet.Reset(quietAfter) }

func (t *conversations) endTurn(session string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c := t.byID[session]; c != nil {
		c.stopRun()
		t.touch()
	}
}

// trim keeps the most recent idle conversations that fit in keptBytes.
func (t *conversations) trim() {
	t.mu.Lock()
	defer t.mu.Unlock()
	newestFirst := func(a, b string) int { return t.byID[b].lastUsed.Compare(t.byID[a].lastUsed) }
	room := keptBytes
	for _, session := range slices.SortedFunc(maps.Keys(t.byID), newestFirst) {
		c := t.byID[session]
		if c.users > 0 || c.run.Load() != nil {
			continue
		}
		if size := c.size(); size <= room {
			room -= size
		} else {
			delete(t.byID, session)
		}
	}
}

func (t *conversations) close() { t.quiet.Stop() }
