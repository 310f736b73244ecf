package gateway

import (
	"net/http"
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	"github.com/subgate/subgate/agentstream"
)

// quietTime is how long after the last run its memory goes back to the system.
const quietTime = time.Second

// runs counts the runs in progress, and admits no more than a limit.
type runs struct {
	limit   int
	pending sync.WaitGroup
	trim    *time.Timer

	mu     sync.Mutex
	count  int
	closed bool
}

func newRuns(limit int) *runs {
	// Left alone, an idle Go process keeps for minutes what one large request made it take.
	return &runs{limit: limit, trim: time.AfterFunc(quietTime, func() {
		runtime.GC() // Pooled buffers outlive one collection.
		debug.FreeOSMemory()
	})}
}

func (r *runs) begin() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.closed:
		return refuse(http.StatusServiceUnavailable, agentstream.RefusedShuttingDown, "%s", errShuttingDown.Message)
	case r.count >= r.limit:
		return refuse(http.StatusTooManyRequests, agentstream.RefusedBusy, "%d runs are in progress, which is the limit (GATEWAY_MAX_RUNS)", r.count)
	}
	r.count++
	r.pending.Add(1)
	r.trim.Stop()
	return nil
}

func (r *runs) end() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.count--; r.count == 0 {
		r.trim.Reset(quietTime)
	}
	r.pending.Done()
}

func (r *runs) active() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.count
}

// close refuses all further runs.
func (r *runs) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
}

func (r *runs) wait() {
	r.pending.Wait()
	r.trim.Stop()
}
