package run

import (
	"sync"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/history"
)

// interjection holds what the user said during a tool call. The engine would pass that on
// as a note of its own, or inside the tool's result. So the turn is ended after the
// batch, and the words open the next.
type interjection struct {
	mu    sync.Mutex // guards the fields below
	words agentstream.Content
	// ending means that a tool's result has told the engine to end the turn.
	ending bool
}

func (in *interjection) add(message agentstream.Message) error {
	words, err := history.CheckInterjection(message)
	in.mu.Lock()
	defer in.mu.Unlock()
	in.words = append(in.words, words...)
	return err
}

// endsTurn reports whether the result being sent should end the turn, and notes that it will.
func (in *interjection) endsTurn() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.ending = len(in.words) > 0
	return in.ending
}

// needsStop reports whether the user has spoken and no result has ended the turn, as a failed one can't.
// The turn must then be stopped, which is the second choice because the engine tells the model of it.
func (in *interjection) needsStop() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return len(in.words) > 0 && !in.ending
}

func (in *interjection) take() agentstream.Content {
	in.mu.Lock()
	defer in.mu.Unlock()
	words := in.words
	in.words, in.ending = nil, false
	return words
}
