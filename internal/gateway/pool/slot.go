package pool

import (
	"context"
	"slices"

	"github.com/subgate/subgate/internal/gateway/engine"
)

// slot is an idle engine, and the goroutine that watches it.
type slot struct {
	kind         engine.Kind
	ready        bool          // guarded by the pool's mutex; false while the engine starts
	conversation *conversation // nil for a spare

	wake    context.CancelFunc
	settled chan struct{} // closed once the watcher has let go of engine and err
	engine  *engine.Engine
	err     error
}

// watch adds s to list and keeps it there until it is taken, its engine fails or idle ends.
// It starts the engine if s has none. The caller holds the mutex.
func (p *Pool) watch(idle context.Context, list *[]*slot, s *slot) {
	s.settled = make(chan struct{})
	*list = append(*list, s)
	p.workers.Go(func() {
		if s.engine == nil {
			s.engine, s.err = p.start(p.ctx, s.kind)
			p.spareStarted(s)
		}
		if s.err == nil {
			s.err = s.engine.Idle(idle)
		}
		close(s.settled)

		p.mu.Lock()
		defer p.mu.Unlock()
		if !slices.Contains(*list, s) {
			return
		}
		p.evict(list, s)
		if s.err != nil && s.engine != nil {
			p.log.Warn("an idle engine was lost", "reason", s.err)
		}
		if s.conversation == nil {
			p.backOff()
		}
	})
}

// take waits for the engine of a slot that has left its list.
func (p *Pool) take(ctx context.Context, s *slot) (*engine.Engine, error) {
	s.wake()
	select {
	case <-s.settled:
		if s.err == nil {
			return s.engine, nil
		}
		p.discard(s)
		return nil, s.err
	case <-ctx.Done():
		p.discard(s)
		return nil, context.Cause(ctx)
	}
}

func (p *Pool) discard(s *slot) {
	s.wake()
	p.workers.Go(func() {
		<-s.settled
		if s.engine != nil {
			p.stop(s.engine)
		}
	})
}

func (p *Pool) stop(e *engine.Engine) {
	e.Stop()
	if err := e.CleanupErr(); err != nil {
		p.log.Warn("an engine's leftovers could not be removed", "reason", err)
	}
}

func (p *Pool) evict(list *[]*slot, s *slot) {
	remove(list, s)
	p.discard(s)
}

func (p *Pool) evictAll(list *[]*slot) {
	for len(*list) > 0 {
		p.evict(list, (*list)[0])
	}
}

func remove(list *[]*slot, s *slot) {
	*list = slices.DeleteFunc(*list, func(other *slot) bool { return other == s })
}
