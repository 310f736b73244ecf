package scripted

import (
	"crypto/rand"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
)

// DefaultUsage is what a reply costs unless it says otherwise.
var DefaultUsage = agentstream.Usage{InputTokens: 10, OutputTokens: 42}

// Reply is the model's answer to one call.
type Reply struct {
	// Blocks holds text, tool calls and thinking, whose words go in Text.
	Blocks []agentstream.Block
	Usage  agentstream.Usage
	// StopReason defaults to "tool_use" or "end_turn", as Blocks suggests.
	StopReason string
	Header     http.Header

	// DeltaBytes is the size of each streamed piece; zero sends each block in one.
	DeltaBytes int
	// Pause comes after each piece.
	Pause time.Duration
	// Fault, if set, strikes before the last block ends.
	Fault Fault

	// Status, if set, makes the reply an HTTP error with Error as its message.
	Status int
	Error  string
}

// Fault is a way for a stream to go wrong.
type Fault int

// The faults.
const (
	Cut        Fault = iota + 1 // the connection closes
	ErrorEvent                  // the stream carries an "overloaded" event
	Stall                       // nothing more comes until the engine hangs up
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
