package engine

import (
	"io"
	"net"
	"sync"
)

// outbox queues frames for the engine, so that a sender never blocks. Blocking could
// deadlock, because the engine may itself be waiting for us to read.
type outbox struct {
	mu     sync.Mutex // guards queue
	queue  net.Buffers
	filled chan struct{}
}

func newOutbox() *outbox {
	return &outbox{filled: make(chan struct{}, 1)}
}

func (o *outbox) put(line []byte) {
	o.mu.Lock()
	o.queue = append(o.queue, line)
	o.mu.Unlock()
	select {
	case o.filled <- struct{}{}:
	default:
	}
}

// drain writes frames until stop is closed or a write fails. A failed write is not reported,
// because it means that the engine has exited, and the reader reports why.
func (o *outbox) drain(w io.Writer, stop <-chan struct{}) {
	for {
		select {
		case <-stop:
			return
		case <-o.filled:
		}
		o.mu.Lock()
		queue := o.queue
		o.queue = nil
		o.mu.Unlock()
		if _, err := queue.WriteTo(w); err != nil {
			return
		}
	}
}
