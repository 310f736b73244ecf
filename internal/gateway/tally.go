package gateway

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/subgate/subgate/agentstream"
)

const keptErrors = 10

// tally is what the gateway has done since it started.
type tally struct {
	started time.Time

	mu         sync.Mutex
	lastRun    int64
	done       map[agentstream.Warmth]int64
	failed     map[agentstream.Code]int64
	held       map[agentstream.HoldReason]int64
	cancelled  int64
	tokens     agentstream.Usage
	lastErrors []agentstream.PastError
}

func newTally() *tally {
	return &tally{
		started: time.Now(),
		done:    map[agentstream.Warmth]int64{agentstream.EngineLive: 0, agentstream.EngineSpare: 0, agentstream.EngineCold: 0},
		failed:  map[agentstream.Code]int64{},
		held: map[agentstream.HoldReason]int64{
			agentstream.HoldReserve: 0, agentstream.HoldPace: 0, agentstream.HoldBudget: 0, agentstream.HoldExtraUsage: 0, agentstream.HoldPaused: 0,
		},
	}
}

// nextRun returns the number by which the log knows a run.
func (t *tally) nextRun() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastRun++
	return t.lastRun
}

func (t *tally) addTokens(usage agentstream.Usage) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.tokens.Add(usage)
}

func (t *tally) addDone(done agentstream.Done) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.done[done.Engine]++
}

func (t *tally) addCancelled() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cancelled++
}

func (t *tally) addFailure(failure *agentstream.Error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if failure.Code == agentstream.CodeHeld {
		t.held[failure.Reason]++ // A hold is no fault, and would crowd the faults out of the last errors.
		return
	}
	t.failed[failure.Code]++
	t.lastErrors = append(t.lastErrors, agentstream.PastError{At: time.Now(), Code: failure.Code, Message: failure.Message})
	t.lastErrors = t.lastErrors[max(0, len(t.lastErrors)-keptErrors):]
}

// outcomes returns the finished runs, by where their engine came from, how they failed, and why they were held.
func (t *tally) outcomes() (done map[agentstream.Warmth]int64, failed map[agentstream.Code]int64, held map[agentstream.HoldReason]int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.done), maps.Clone(t.failed), maps.Clone(t.held)
}

// fill puts the tally in a status.
func (t *tally) fill(status *agentstream.Status) {
	t.mu.Lock()
	defer t.mu.Unlock()
	status.Process.StartedAt = t.started
	status.Runs.Cancelled = t.cancelled
	for _, count := range t.done {
		status.Runs.Done += count
	}
	for _, count := range t.failed {
		status.Runs.Failed += count
	}
	for _, count := range t.held {
		status.Runs.Held += count
	}
	status.Tokens = t.tokens
	if input := t.tokens.InputTokens + t.tokens.CacheReadTokens + t.tokens.CacheWriteTokens; input > 0 {
		status.CacheShare = float64(t.tokens.CacheReadTokens) / float64(input)
	}
	status.LastErrors = slices.Clone(t.lastErrors)
}
