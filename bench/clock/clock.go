// Package clock is a clock that the benchmark can advance. The benchmark builds a subgate whose
// calls of package time come here instead, so the product needs no seam for it.
//
// A process follows the benchmark over the connection that [AddressVariable] names. Each line that it
// gets is how many milliseconds the clock is now ahead of the machine's. It answers each with a JSON
// list of the deadlines, in Unix milliseconds, of the long timers that it has set since its last answer.
package clock

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
)

// AddressVariable is the environment variable that holds the benchmark's address.
const AddressVariable = "SUBGATE_BENCH_CLOCK"

// longTimer is the length above which a timer is worth stopping the clock for. The others are polls and timeouts.
const longTimer = time.Minute

var (
	ahead atomic.Int64

	mu        sync.Mutex // guards the rest
	pending   = map[*Timer]time.Time{}
	deadlines []int64
)

func init() {
	address := os.Getenv(AddressVariable)
	if address == "" {
		return
	}
	conn, err := net.Dial("tcp", address)
	if err != nil {
		panic(err)
	}
	// The gateway's timers only tidy up, which they may do at the clock's next stop.
	isBridge := slices.Contains(os.Args, "bridge")
	lines := bufio.NewReader(conn)
	follow := func() error {
		var milliseconds time.Duration
		if _, err := fmt.Fscanln(lines, &milliseconds); err != nil {
			return err
		}
		stops := advance(milliseconds * time.Millisecond)
		if !isBridge {
			stops = nil
		}
		answer, _ := json.Marshal(stops) // A list of numbers always has a JSON form.
		_, err := conn.Write(append(answer, '\n'))
		return err
	}
	if err := follow(); err != nil {
		panic(err)
	}
	go func() {
		for follow() == nil {
			continue
		}
	}()
}

// advance sets the clock, and returns the new deadlines.
func advance(to time.Duration) (stops []int64) {
	mu.Lock()
	defer mu.Unlock()
	ahead.Store(int64(to))
	for t, deadline := range pending {
		if t.real.Stop() {
			t.real.Reset(Until(deadline))
		} else {
			delete(pending, t)
		}
	}
	stops, deadlines = deadlines, nil
	return stops
}

// Now stands for [time.Now].
func Now() time.Time { return time.Now().Add(time.Duration(ahead.Load())) }

// Since stands for [time.Since].
func Since(t time.Time) time.Duration { return Now().Sub(t) }

// Until stands for [time.Until].
func Until(t time.Time) time.Duration { return t.Sub(Now()) }

// Sleep stands for [time.Sleep].
func Sleep(d time.Duration) { <-After(d) }

// After stands for [time.After].
func After(d time.Duration) <-chan time.Time { return NewTimer(d).C }

// Timer stands for [time.Timer].
type Timer struct {
	C    <-chan time.Time
	real *time.Timer
}

// NewTimer stands for [time.NewTimer].
func NewTimer(d time.Duration) *Timer {
	ticks := make(chan time.Time, 1)
	t := AfterFunc(d, func() {
		select {
		case ticks <- Now():
		default:
		}
	})
	t.C = ticks
	return t
}

// AfterFunc stands for [time.AfterFunc].
func AfterFunc(d time.Duration, f func()) *Timer {
	t := &Timer{real: time.AfterFunc(time.Hour, f)}
	t.Reset(d)
	return t
}

// Reset stands for [time.Timer.Reset].
func (t *Timer) Reset(d time.Duration) bool {
	mu.Lock()
	defer mu.Unlock()
	pending[t] = Now().Add(d)
	if d > longTimer {
		deadlines = append(deadlines, pending[t].UnixMilli())
	}
	return t.real.Reset(d)
}

// Stop stands for [time.Timer.Stop].
func (t *Timer) Stop() bool {
	mu.Lock()
	defer mu.Unlock()
	return t.real.Stop()
}
