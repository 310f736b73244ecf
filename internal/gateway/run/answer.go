package run

import (
	"strings"

	"github.com/subgate/subgate/agentstream"
)

// answer sends the model's words, so that what was sent, less what was
// retracted, is always the whole blocks and then the start of the next.
type answer struct {
	emit func(agentstream.Event)
	// text and thinking have been sent, but their block isn't whole yet.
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

// whole sends what is left of a block: all of it, if it came with no deltas.
func (a *answer) whole(kind agentstream.BlockType, words string) {
	rest, fits := strings.CutPrefix(words, a.open(kind).String())
	if !fits {
		a.retract()
	}
	a.open(kind).Reset()
	a.send(kind, rest)
}

// retract takes back the deltas of a block that will never be whole.
func (a *answer) retract() {
	if a.text.Len()+a.thinking.Len() > 0 {
		a.emit(agentstream.Retract{Text: a.text.String(), Thinking: a.thinking.String()})
		a.text.Reset()
		a.thinking.Reset()
	}
}
