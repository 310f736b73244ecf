package run

import (
	"sync"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/history"
)

// interjection holds the messages that the user sent during a tool call. The engine would deliver them as a note of its own, or
// inside the tool's result. Instead, the turn is ended after the batch, and the messages start the next turn.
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

// endsTurn reports whether the result that is being sent should end the turn, and records that decision.
func (in *interjection) endsTurn() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.ending = len(in.words) > 0
	return in.ending
}

// needsStop reports whether the user has sent a message and no result has ended the turn, which a failed result can't do. The
// turn must then be stopped. That is the second choice, because the engine tells the model about the stop.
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
