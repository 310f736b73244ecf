package transcripts

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine"
	"github.com/subgate/subgate/internal/gateway/history"
	"github.com/subgate/subgate/internal/rig/testbed"
)

type message = agentstream.Message

var (
	user      = agentstream.UserText
	assistant = agentstream.AssistantText
)

const week = 168 * time.Hour

// newStore returns a store that sweeps only when the test says so.
func newStore(t testing.TB, stateDir string) *Store {
	s := Open(Config{StateDir: stateDir, Keep: week, MaxBytes: 1 << 30}, slog.New(slog.NewTextHandler(t.Output(), nil)))
	s.Close()
	return s
}

// chat is a conversation whose host keeps only the text.
type chat struct {
	Request
	t        testing.TB
	store    *Store
	messages []message
}

func newChat(t testing.TB, store *Store, id string) *chat {
	return &chat{t: t, store: store, Request: Request{Owner: "1000", ConversationID: id, Binding: "binding"}}
}

// find returns what is kept of the history with more messages.
func (c *chat) find(more ...message) *Past {
	c.t.Helper()
	var err error
	c.History, err = history.New(slices.Concat(c.messages, more))
	testbed.Must(c.t, err)
	return c.store.Find(&c.Request)
}

// recalls formats what an engine would resume for a follow-up, then a bar, and then what would be replayed to it.
func (c *chat) recalls() string { return spell(c.t, c.find(user("next"))) }

// run is one run's file, which is written as a lease would.
type run struct {
	*Writer
	answer history.Answer
}

// begin starts a run on the history as it stands.
func (c *chat) begin() *run {
	past := c.find()
	r := &run{c.store.Create(&c.Request, past, "1.0"), history.Answer{Request: c.History.End(), Earlier: past.Earlier}}
	r.Add(past.Added)
	for _, m := range past.Rest {
		r.Add([]engine.Entry{engine.NewEntry(m)})
	}
	return r
}

func (r *run) say(block agentstream.Block) {
	entry := engine.NewEntry(message{Role: agentstream.RoleAssistant, Content: agentstream.Content{block}})
	r.note(history.Part{Kind: history.Said, Message: entry.Message, Block: block})
	r.Add([]engine.Entry{entry})
}

func (r *run) note(part history.Part) {
	r.answer.Parts = append(r.answer.Parts, part)
	r.Note(part)
}

func use(id string) agentstream.Block {
	return agentstream.Block{Type: agentstream.BlockToolUse, ID: id, Name: "Bash", Input: []byte("{}")}
}

// call adds a call of a built-in tool, and its result.
func (r *run) call(id, result string) {
	r.say(use(id))
	block := agentstream.Block{Type: agentstream.BlockToolResult, ToolUseID: id, Content: agentstream.Content{agentstream.TextBlock(result)}}
	r.Add([]engine.Entry{engine.NewEntry(message{Role: agentstream.RoleUser, Content: agentstream.Content{block}})})
}

func (r *run) end(ending Ending) Point {
	r.answer.Finished = ending == Finished
	return r.Close(&r.answer, ending)
}

// turn asks a question, which the model answers with "ok" after a call for each result. It returns the file's path.
func (c *chat) turn(question string, results ...string) string {
	c.messages = append(slices.Clip(c.messages), user(question))
	r := c.begin()
	for _, result := range results {
		r.call("call-"+question, result)
	}
	r.say(agentstream.TextBlock("ok"))
	c.messages = append(c.messages, assistant("ok"))
	return filepath.Join(c.store.root, r.end(Finished).File)
}

func spell(t testing.TB, past *Past) string {
	var words []string
	add := func(m message) {
		for _, block := range m.Content {
			if words = append(words, block.Text+block.Name); len(block.Content) > 0 {
				words[len(words)-1] = block.Content[0].Text
			}
		}
	}
	for _, entry := range slices.Concat(past.Entries, past.Added) {
		var data struct {
			Message message `json:"message"`
		}
		testbed.Must(t, json.Unmarshal(entry.Data, &data))
		add(data.Message)
	}
	words = append(words, "|")
	for _, m := range past.Rest {
		add(m)
	}
	return strings.Join(words, " ")
}

// rewrite changes what a file holds, and not its mode.
func rewrite(t testing.TB, path string, change func(string) string) {
	t.Helper()
	data, err := os.ReadFile(path)
	testbed.Must(t, errors.Join(err, os.Remove(path), os.WriteFile(path, []byte(change(string(data))), closedMode)))
}

func exist(paths ...string) (found []bool) {
	for _, path := range paths {
		_, err := os.Lstat(path)
		found = append(found, err == nil)
	}
	return found
}
