// Package memory returns an idle service's unused memory to the system.
package memory

import (
	"runtime"
	"runtime/debug"
	"time"
)

// Trimmer frees memory after a period of inactivity. Without it, an idle Go process keeps the
// memory of one large request for minutes. It is safe for concurrent use.
type Trimmer struct {
	quiet time.Duration
	timer *time.Timer
}

// NewTrimmer returns a trimmer whose timer is already running. Before each trim it calls the
// functions in release, which may drop data that is no longer needed.
func NewTrimmer(quiet time.Duration, release ...func()) *Trimmer {
	return &Trimmer{quiet, time.AfterFunc(quiet, func() {
		for _, drop := range release {
			drop()
		}
		runtime.GC() // Pooled buffers survive one collection, so two are needed.
		debug.FreeOSMemory()
	})}
}

// Reset restarts the timer.
func (t *Trimmer) Reset() { t.timer.Reset(t.quiet) }

// Stop cancels the pending trim, if there is one.
func (t *Trimmer) Stop() { t.timer.Stop() }
