package pool

import (
	"context"
	"slices"
)

// slot holds an idle engine while a goroutine monitors it.
type slot struct {
	shape        shape
	ready        bool          // guarded by the pool's mutex; false while the engine starts
	conversation *conversation // nil for a spare

	wake    context.CancelFunc
	settled chan struct{} // closed once the monitoring goroutine has stopped using engine and err
	engine  process
	err     error
}

// watchLocked adds s to list, and keeps it there until it is taken, its engine fails
// or the context idle ends. It starts the engine if s has none.
func (p *Pool) watchLocked(idle context.Context, list *[]*slot, s *slot) {
	s.settled = make(chan struct{})
	*list = append(*list, s)
	p.workers.Go(func() {
		if s.engine == nil {
			s.engine, s.err = p.start(p.ctx, s.shape)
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
		p.evictLocked(list, s)
		if s.err != nil && s.engine != nil {
			p.log.Warn("an idle engine was lost", "reason", s.err)
		}
		if s.conversation == nil {
			p.spareLostLocked(s)
		}
	})
}

// take returns the engine of a slot that has been removed from its list, waiting for the engine to start if necessary.
func (p *Pool) take(ctx context.Context, s *slot) (process, error) {
	s.wake()
	select {
	case <-s.settled:
		if s.err == nil {
			return s.engine, nil
		}
		p.discard(s, nil)
		return nil, s.err
	case <-ctx.Done():
		p.discard(s, nil)
		return nil, context.Cause(ctx)
	}
}

// discard stops the engine of a slot that has been removed from its list, and then dismisses t, if that isn't nil.
func (p *Pool) discard(s *slot, t *tenant) {
	s.wake()
	p.workers.Go(func() {
		<-s.settled
		if s.engine != nil {
			p.stop(s.engine)
		}
		p.dismiss(t)
	})
}

func (p *Pool) stop(e process) {
	e.Stop()
	if err := e.CleanupErr(); err != nil {
		p.log.Warn("an engine's leftovers could not be removed", "reason", err)
	}
}

func (p *Pool) evictLocked(list *[]*slot, s *slot) {
	remove(list, s)
	var t *tenant
	if s.conversation != nil {
		t = p.admitLocked(p.ctx, s.conversation.home)
		t.leave()
	}
	p.discard(s, t)
}

func (p *Pool) evictAllLocked(list *[]*slot) {
	for len(*list) > 0 {
		p.evictLocked(list, (*list)[0])
	}
}

func remove[T comparable](list *[]T, item T) {
	*list = slices.DeleteFunc(*list, func(other T) bool { return other == item })
}
