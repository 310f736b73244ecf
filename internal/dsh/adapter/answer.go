package adapter

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/subgate/subgate/agentstream"
)

// answer builds the chunks of one step.
//
// DSH takes a block's final text from its first block-end. So blocks stay open to the
// end of the step, as long as a retraction may still shorten them.
type answer struct {
	usage    *agentstream.Usage
	finished bool
	// text is all of the model's text, less what was retracted.
	text []byte

	// engineCalls describes each call of one of the engine's own tools.
	engineCalls []string

	chunks []chunk
	blocks int
	open   []*openBlock
	// growing is the block that more text of its type joins.
	growing *openBlock
	// deferred has the remarks that wait for the step's first block.
	deferred []string
}

type openBlock struct {
	index     int
	blockType string
	text      []byte
	// sent is how much of text has gone into deltas.
	sent int
}

// take returns the chunks since the last take.
func (a *answer) take() []chunk {
	a.flush()
	chunks := a.chunks
	a.chunks = nil
	return chunks
}

// write adds text or reasoning.
func (a *answer) write(blockType, text string) {
	if text == "" {
		return
	}
	if a.growing == nil || a.growing.blockType != blockType {
		a.growing = &openBlock{index: a.start(blockType), blockType: blockType}
		a.open = append(a.open, a.growing)
	}
	a.growing.text = append(a.growing.text, text...)
}

// remark adds a line of reasoning that isn't the model's, and that no retraction touches.
func (a *answer) remark(line string) {
	index := a.start(blockReasoning)
	a.chunks = append(a.chunks,
		chunk{Type: "reasoning-delta", Index: &index, Text: line},
		chunk{Type: "block-end", Index: &index, Block: &block{Type: blockReasoning, Text: &line}})
}

// remarkOnceBegun adds a remark only when the step has another block, or has succeeded.
func (a *answer) remarkOnceBegun(line string) {
	if a.deferred = append(a.deferred, line); a.blocks > 0 {
		a.releaseRemarks()
	}
}

func (a *answer) releaseRemarks() {
	lines := a.deferred
	a.deferred = nil
	for _, line := range lines {
		a.remark(line)
	}
}

// retract takes back the last bytes of one type. It ends the blocks that it shortens
// at once, since a turn that is stopped logs an open block as it was streamed.
func (a *answer) retract(blockType string, length int) {
	a.flush()
	for i := len(a.open) - 1; i >= 0 && length > 0; i-- {
		if b := a.open[i]; b.blockType == blockType {
			kept := max(len(b.text)-length, 0)
			length -= len(b.text) - kept
			b.text = b.text[:kept]
			a.end(b)
			a.open, a.growing = slices.Delete(a.open, i, i+1), nil
		}
	}
}

func (a *answer) call(id, name, arguments string) {
	index := a.start(blockToolCall)
	a.chunks = append(a.chunks,
		chunk{Type: "tool-call-delta", Index: &index, ID: id, Name: name, ArgumentsDelta: arguments},
		chunk{Type: "block-end", Index: &index, Block: &block{Type: blockToolCall, ID: id, Name: name, Arguments: arguments}})
}

// finish ends the step. DSH keeps state with its message.
func (a *answer) finish(reason finishReason, state responseState) {
	if reason.Failure == nil {
		a.releaseRemarks()
	}
	if len(a.engineCalls) > 0 {
		state.EngineCalls = fmt.Sprintf("%.8x", sha256.Sum256([]byte(strings.Join(a.engineCalls, "\n"))))
	}
	a.flush()
	for _, b := range a.open {
		a.end(b)
	}
	if a.usage != nil {
		a.chunks = append(a.chunks, chunk{Type: "usage", Usage: a.usage})
	}
	a.chunks = append(a.chunks, chunk{Type: "finish", Reason: &reason, ReplayState: replayState{state}})
	a.finished = true
}

func (a *answer) start(blockType string) (index int) {
	a.releaseRemarks()
	a.flush()
	index, a.growing = a.blocks, nil
	a.blocks++
	a.chunks = append(a.chunks, chunk{Type: "block-start", Index: &index, BlockType: blockType})
	return index
}

// flush makes one delta of all the text since the last.
func (a *answer) flush() {
	if b := a.growing; b != nil && b.sent < len(b.text) {
		a.chunks = append(a.chunks, chunk{Type: b.blockType + "-delta", Index: &b.index, Text: string(b.text[b.sent:])})
		b.sent = len(b.text)
	}
}

func (a *answer) end(b *openBlock) {
	a.chunks = append(a.chunks, chunk{Type: "block-end", Index: &b.index, Block: &block{Type: b.blockType, Text: new(string(b.text))}})
}
