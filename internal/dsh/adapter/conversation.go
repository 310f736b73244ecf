package adapter

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/dsh/work/failcode"
	"github.com/subgate/subgate/internal/memory"
)

const (
	// quietAfter is how long after the last step the process gives memory back.
	quietAfter = 2 * time.Second
	// keptBytes bounds what idle conversations hold. One that is dropped is only sent again.
	keptBytes = 4 << 20
	// blockBytes is about what a block takes besides its text.
	blockBytes = 256
)

// prompt is all that a request shows the model.
type prompt struct {
	model, effort string
	system        string
	tools         []agentstream.Tool
	history       []message
}

// update applies a request, and reports whether it did no more than add messages.
func (p *prompt) update(params modelRequest) (onlyGrew bool, err error) {
	if params.Keep > len(p.history) {
		return false, fmt.Errorf("the plugin keeps %d messages of %d", params.Keep, len(p.history))
	}
	onlyGrew = params.Keep == len(p.history) && params.System == nil && params.Tools == nil &&
		params.Model == p.model && params.Effort == p.effort

	p.history = slices.Replace(p.history, params.Keep, len(p.history), params.Messages...)
	p.model, p.effort = params.Model, params.Effort
	if params.System != nil {
		p.system = *params.System
	}
	if params.Tools != nil {
		p.tools = toolsOf(params.Tools)
	}
	return onlyGrew, nil
}

func toolsOf(schemas []toolSchema) []agentstream.Tool {
	tools := make([]agentstream.Tool, len(schemas))
	for i, tool := range schemas {
		tools[i] = agentstream.Tool{Name: tool.Name, Description: tool.Description, InputSchema: tool.Parameters}
	}
	return tools
}

// turn is what a turn has done so far, in all of its runs.
type turn struct {
	modelCalls int
	usedTool   bool
	// wasEmpty is set once a run has ended with no answer.
	wasEmpty bool
}

// checkEmpty fails a turn in which the model neither said nor did anything in answer to a person, and DSH
// then tries it once more. Silence is a valid answer to a wake-up or a goal's round, where nobody asked a question.
func (t *turn) checkEmpty(textBytes int, demand host.Demand) *failure {
	if textBytes > 0 || t.usedTool || demand.Unattended && demand.LastWordAt.IsZero() {
		return nil
	}
	empty := &failure{Code: failcode.Empty, Message: "the model's answer was empty"}
	if t.wasEmpty {
		empty.Code += failcode.FinalSuffix
	}
	t.wasEmpty = true
	return empty
}

// conversation is a session's last request, kept so that the next costs only its new part.
type conversation struct {
	// run is the one in progress, or the one that waits for its tools' results.
	run atomic.Pointer[run]
	// shownTools is the list of DSH's tools that the last run showed the model.
	shownTools atomic.Pointer[[]agentstream.Tool]

	// stepping guards the fields of this group, and those of the turn.
	stepping sync.Mutex
	session  host.Session
	revision int
	prompt
	// answer is the text with which the model ended the turn, until DSH's next request has it in the history.
	answer string
	// cacheSeconds is how long the vendor last said that it keeps the session's prompt.
	cacheSeconds int64

	// The table's mutex guards these. turn is nil between turns.
	turn     *turn
	users    int
	lastUsed time.Time
}

func (c *conversation) stopRun() {
	if run := c.run.Swap(nil); run != nil {
		run.stop()
	}
}

func (c *conversation) size() int {
	size := len(c.system) + sizeOfTools(c.tools) + len(c.answer)
	for _, m := range c.history {
		size += sizeOf(m.Content)
	}
	return size
}

func sizeOfTools(tools []agentstream.Tool) (size int) {
	for _, tool := range tools {
		size += len(tool.Description) + len(tool.InputSchema)
	}
	return size
}

func sizeOf(blocks []block) (size int) {
	for _, b := range blocks {
		size += blockBytes + len(b.Arguments) + len(b.picture.data) + sizeOf(b.Content)
		if b.Text != nil {
			size += len(*b.Text)
		}
	}
	return size
}

// conversations is the table of conversations, by session id.
type conversations struct {
	quiet *memory.Trimmer

	mu   sync.Mutex // guards byID
	byID map[string]*conversation
}

func newConversations() *conversations {
	table := &conversations{byID: map[string]*conversation{}}
	table.quiet = memory.NewTrimmer(quietAfter, table.trim)
	return table
}

// acquire returns a session's conversation and its open turn, for one step at a time.
func (t *conversations) acquire(session string) (*conversation, *turn) {
	t.mu.Lock()
	c := t.byID[session]
	if c == nil {
		c = &conversation{}
		t.byID[session] = c
	}
	if c.turn == nil {
		c.turn = &turn{}
	}
	open := c.turn
	c.users++
	t.mu.Unlock()
	c.stepping.Lock()
	return c, open
}

func (t *conversations) release(c *conversation) {
	c.stepping.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	c.users--
	c.lastUsed = time.Now()
	t.touch()
}

// betweenSteps calls use with a session's conversation, if the table has it. It waits for any step in progress.
func (t *conversations) betweenSteps(session string, use func(*conversation)) {
	t.mu.Lock()
	c := t.byID[session]
	if c == nil {
		t.mu.Unlock()
		return
	}
	c.users++
	t.mu.Unlock()
	c.stepping.Lock()
	defer t.release(c)
	use(c)
}

// shownTools returns the tools that a session's last run showed the model, or nil if they aren't known.
func (t *conversations) shownTools(session string) []agentstream.Tool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c := t.byID[session]; c != nil && c.shownTools.Load() != nil {
		return *c.shownTools.Load()
	}
	return nil
}

// touch starts the wait after which memory is given back.
func (t *conversations) touch() { t.quiet.Reset() }

func (t *conversations) endTurn(session string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c := t.byID[session]; c != nil {
		c.stopRun()
		c.turn = nil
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
		if c.users > 0 || c.turn != nil {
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
