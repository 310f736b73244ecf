package gateway

import (
	"net/http"
	"sync"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/memory"
)

const (
	// quietTime is how long after the last run the gateway returns its unused memory to the system.
	quietTime = time.Second
	// maxWaiting is how many runs may wait for their hosts without counting against the limit. Each still uses an engine.
	maxWaiting = 128
)

// runs counts the runs in progress, and enforces the limit on their number.
type runs struct {
	limit   int
	pending sync.WaitGroup
	trim    *memory.Trimmer

	mu      sync.Mutex
	count   int
	waiting int // how many of the counted runs are only waiting for their hosts
	closed  bool
}

func newRuns(limit int) *runs {
	return &runs{limit: limit, trim: memory.NewTrimmer(quietTime)}
}

func (r *runs) begin() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.closed:
		return refuse(http.StatusServiceUnavailable, agentstream.RefusedShuttingDown, "%s", errShuttingDown.Message)
	case r.workingLocked() >= r.limit:
		return refuse(http.StatusTooManyRequests, agentstream.RefusedBusy, "%d runs are in progress, which is the limit (GATEWAY_MAX_RUNS)", r.count)
	}
	r.count++
	r.pending.Add(1)
	r.trim.Stop()
	return nil
}

func (r *runs) workingLocked() int { return r.count - min(r.waiting, maxWaiting) }

// checkRoomForPeople refuses an unattended run, which is already counted, if it falls in the last quarter of the limit.
func (r *runs) checkRoomForPeople() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.workingLocked() > r.limit-r.limit/4 {
		return refuse(http.StatusTooManyRequests, agentstream.RefusedBusy,
			"%d runs are in progress, and the last quarter of GATEWAY_MAX_RUNS is reserved for attended runs", r.count-1)
	}
	return nil
}

func (r *runs) end() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.count--; r.count == 0 {
		r.trim.Reset()
	}
	r.pending.Done()
}

// setWaiting records that a run has started or stopped waiting only for its host.
func (r *runs) setWaiting(waiting bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if waiting {
		r.waiting++
	} else {
		r.waiting--
	}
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
