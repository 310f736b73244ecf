package run

import (
	"strings"

	"github.com/subgate/subgate/agentstream"
)

// answer emits the model's text and thinking. It maintains the invariant that what was sent, minus
// what was retracted, is the complete blocks followed by a prefix of the next one.
type answer struct {
	emit func(agentstream.Event)
	// text and thinking hold what has been sent of the blocks that are not yet complete.
	text, thinking strings.Builder
}

func (a *answer) open(kind agentstream.BlockType) *strings.Builder {
	if kind == agentstream.BlockThinking {
		return &a.thinking
	}
	return &a.text
}

func (a *answer) send(kind agentstream.BlockType, words string) {
	switch {
	case words == "":
	case kind == agentstream.BlockThinking:
		a.emit(agentstream.Thinking{Text: words})
	default:
		a.emit(agentstream.Text{Text: words})
	}
}

func (a *answer) delta(kind agentstream.BlockType, words string) {
	a.open(kind).WriteString(words)
	a.send(kind, words)
}

// whole sends the rest of a complete block. If the block had no deltas, that is all of it.
func (a *answer) whole(kind agentstream.BlockType, words string) {
	rest, fits := strings.CutPrefix(words, a.open(kind).String())
	if !fits {
		a.retract()
	}
	a.open(kind).Reset()
	a.send(kind, rest)
}

// retract withdraws the deltas of a block that will never be completed.
func (a *answer) retract() {
	if a.text.Len()+a.thinking.Len() > 0 {
		a.emit(agentstream.Retract{Text: a.text.String(), Thinking: a.thinking.String()})
		a.text.Reset()
		a.thinking.Reset()
	}
}
