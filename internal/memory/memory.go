// Package memory gives a quiet service's memory back to the system.
package memory

import (
	"runtime"
	"runtime/debug"
	"time"
)

// Trimmer frees memory after a quiet time. Left alone, an idle Go process keeps
// for minutes what one large request made it take. It is safe for concurrent use.
type Trimmer struct {
	quiet time.Duration
	timer *time.Timer
}

// NewTrimmer returns a trimmer whose quiet time has begun. Before each trim it calls
// the functions in release, which may drop what is no longer needed.
func NewTrimmer(quiet time.Duration, release ...func()) *Trimmer {
	return &Trimmer{quiet, time.AfterFunc(quiet, func() {
		for _, drop := range release {
			drop()
		}
		runtime.GC() // Pooled buffers outlive one collection.
		debug.FreeOSMemory()
	})}
}

// Reset begins the quiet time again.
func (t *Trimmer) Reset() { t.timer.Reset(t.quiet) }

// Stop cancels the trim that is due, if one is.
func (t *Trimmer) Stop() { t.timer.Stop() }
