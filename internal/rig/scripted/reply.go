package scripted

import (
	"crypto/rand"
	"net/http"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
)

// OutputTokens is the output token count of every reply that doesn't specify its usage.
const OutputTokens = 42

// FixedUsage is a usage that doesn't depend on the prompt; see [Plain].
var FixedUsage = agentstream.Usage{InputTokens: 10, OutputTokens: OutputTokens}

// Reply is the model's answer to one call.
type Reply struct {
	// Blocks holds text, tool calls and thinking. The text of a thinking block goes in Text.
	Blocks []agentstream.Block
	// NoThought omits the [Thought] that otherwise precedes Blocks if none of them is thinking. It also
	// omits the blank text block before that thought, which imitates many real answers.
	NoThought bool
	// Search, if set, is a web search that the vendor ran before Blocks.
	Search *Search
	// Usage, if set, is reported instead of the usage that is computed from the prompt and the cache.
	Usage agentstream.Usage
	// Model, if set, is the model that the answer names instead of the one that was called.
	Model string
	// StopReason defaults to "tool_use" if Blocks has a tool call, and otherwise to "end_turn".
	StopReason string
	Header     http.Header

	// DeltaBytes is the size of each streamed delta. If it is 0, each block is sent as one delta.
	DeltaBytes int
	// Pause is the delay after each delta.
	Pause time.Duration
	// Fault, if set, occurs before the last block ends.
	Fault Fault

	// Status, if set, makes the reply an HTTP error with Error as its message, and ErrorCode in its details.
	Status           int
	Error, ErrorCode string
}

func (r Reply) withThought() Reply {
	thinking := func(b agentstream.Block) bool { return b.Type == agentstream.BlockThinking }
	if !r.NoThought && len(r.Blocks) > 0 && !slices.ContainsFunc(r.Blocks, thinking) {
		r.Blocks = append([]agentstream.Block{agentstream.TextBlock("\n\n"), Think(Thought)}, r.Blocks...)
	}
	return r
}

// Search is a web search on the vendor's side. The engine asks for one in a call of its own, which offers [SearchTool].
type Search struct {
	Query string
	Pages []Page
}

// Page is one search result.
type Page struct{ Title, URL string }

// SearchTool is the name of the vendor's web search.
const SearchTool = "web_search"

// Found returns a reply that searches for query, finds pages, and summarises them.
func Found(query, summary string, pages ...Page) Reply {
	reply := Say(summary)
	reply.Search, reply.NoThought = &Search{query, pages}, true
	return reply
}

// Fault is a way in which a stream can fail.
type Fault int

// The faults.
const (
	Cut        Fault = iota + 1 // the connection closes
	ErrorEvent                  // the stream carries an "overloaded" event
	Stall                       // nothing more is sent until the engine disconnects
	OnlyPings                   // only pings are sent until the engine disconnects
	NoHeaders                   // not even the headers are sent until the engine disconnects
)

// Say returns a reply that is only text.
func Say(text string) Reply {
	return Answer(agentstream.TextBlock(text))
}

// Answer returns a reply made of blocks.
func Answer(blocks ...agentstream.Block) Reply {
	return Reply{Blocks: blocks}
}

// Fail returns an HTTP error.
func Fail(status int, message string) Reply {
	return Reply{Status: status, Error: message}
}

// Think returns a block of thinking.
func Think(text string) agentstream.Block {
	return agentstream.Block{Type: agentstream.BlockThinking, Text: text}
}

// Use returns a tool call with a fresh ID. It panics if input has no JSON form.
func Use(tool string, input any) agentstream.Block {
	encoded, err := json.Marshal(input, json.Deterministic(true))
	if err != nil {
		panic(err)
	}
	return agentstream.Block{Type: agentstream.BlockToolUse, ID: "toolu_" + rand.Text(), Name: tool, Input: encoded}
}

// Shell returns a call of the engine's own shell tool.
func Shell(command string) agentstream.Block {
	return Use("Bash", map[string]string{"command": command})
}
