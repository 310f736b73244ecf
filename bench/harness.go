package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
)

// harness is to a measurement what [testing.T] is to a test, which is also what package dshtest needs.
// A failure ends the measurement with a panic, which [harness.guard] turns into a fault.
type harness struct {
	cleanups []func()
	faults   []error
}

type harnessFailure struct{ error }

// close runs the cleanups, and returns the faults.
func (h *harness) close() error {
	for _, cleanup := range slices.Backward(h.cleanups) {
		h.guard(cleanup)
	}
	return errors.Join(h.faults...)
}

func (h *harness) guard(step func()) {
	defer func() {
		switch recovered := recover().(type) {
		case nil:
		case harnessFailure:
			h.faults = append(h.faults, recovered.error)
		default:
			panic(recovered)
		}
	}()
	step()
}

// each runs measure for 0 to n-1 at once, each with a harness of its own.
func (h *harness) each(n int, measure func(h *harness, i int)) {
	faults := make([]error, n)
	var running sync.WaitGroup
	for i := range n {
		running.Go(func() {
			own := &harness{}
			own.guard(func() { measure(own, i) })
			faults[i] = own.close()
		})
	}
	running.Wait()
	h.check(errors.Join(faults...))
}

func (h *harness) check(err error) {
	if err != nil {
		panic(harnessFailure{err})
	}
}

func (h *harness) Helper()                        {}
func (h *harness) Failed() bool                   { return len(h.faults) > 0 }
func (h *harness) Logf(string, ...any)            {}
func (h *harness) Cleanup(cleanup func())         { h.cleanups = append(h.cleanups, cleanup) }
func (h *harness) Fatalf(format string, a ...any) { h.check(fmt.Errorf(format, a...)) }

func (h *harness) TempDir() string {
	dir, err := os.MkdirTemp("", "subgate-bench-")
	h.check(err)
	h.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}
