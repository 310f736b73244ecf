package gateway

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine"
)

const keptErrors = 10

// tally is what the gateway has done since it started.
type tally struct {
	started time.Time

	mu         sync.Mutex
	lastRun    int64
	done       map[agentstream.Warmth]int64
	failed     map[agentstream.Code]int64
	cancelled  int64
	tokens     agentstream.Usage
	windows    map[string]engine.Window
	lastErrors []agentstream.PastError
}

func newTally() *tally {
	return &tally{
		started: time.Now(),
		done:    map[agentstream.Warmth]int64{agentstream.EngineLive: 0, agentstream.EngineSpare: 0, agentstream.EngineCold: 0},
		failed:  map[agentstream.Code]int64{},
		windows: map[string]engine.Window{},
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
	t.failed[failure.Code]++
	t.lastErrors = append(t.lastErrors, agentstream.PastError{At: time.Now(), Code: failure.Code, Message: failure.Message})
	t.lastErrors = t.lastErrors[max(0, len(t.lastErrors)-keptErrors):]
}

func (t *tally) setLimits(limits engine.PlanLimits) {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.Copy(t.windows, limits.Windows)
}

// outcomes returns the finished runs, by where their engine came from and by how they failed.
func (t *tally) outcomes() (done map[agentstream.Warmth]int64, failed map[agentstream.Code]int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.done), maps.Clone(t.failed)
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
	status.Tokens = t.tokens
	if input := t.tokens.InputTokens + t.tokens.CacheReadTokens + t.tokens.CacheWriteTokens; input > 0 {
		status.CacheShare = float64(t.tokens.CacheReadTokens) / float64(input)
	}
	for _, name := range slices.Sorted(maps.Keys(t.windows)) {
		window := agentstream.PlanWindow{Name: name, Utilization: t.windows[name].Utilization}
		if resets := t.windows[name].ResetsAt; resets != 0 {
			window.ResetsAt = time.Unix(resets, 0).UTC()
		}
		status.Windows = append(status.Windows, window)
	}
	status.LastErrors = slices.Clone(t.lastErrors)
}
