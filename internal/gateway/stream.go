package gateway

import (
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/subgate/subgate/agentstream"
)

const (
	pingInterval = 15 * time.Second
	// stallTimeout ends the run of a caller that has stopped reading without disconnecting.
	stallTimeout = 5 * time.Minute
)

// stream writes a run's events. Writes block, so a slow caller slows the engine down instead of using up our memory.
type stream struct {
	w      http.ResponseWriter
	hangUp func()

	mu    sync.Mutex
	ping  *time.Timer
	ended bool
}

// newStream starts the response. It calls hangUp if a write shows that the caller has disconnected.
func newStream(w http.ResponseWriter, hangUp func()) *stream {
	s := &stream{w: w, hangUp: hangUp}
	w.Header().Set("Content-Type", "application/x-ndjson")
	w.Header().Set("Cache-Control", "no-store")
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ping = time.AfterFunc(pingInterval, func() { s.send(agentstream.Ping{}) })
	s.write(nil)
	return s
}

func (s *stream) send(event agentstream.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ended {
		s.writeEvent(event)
		s.ping.Reset(pingInterval)
	}
}

// end sends the last event.
func (s *stream) end(event agentstream.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = true
	s.ping.Stop()
	s.writeEvent(event)
}

func (s *stream) writeEvent(event agentstream.Event) {
	line, err := agentstream.AppendEvent(nil, event)
	if err != nil {
		panic(err) // Events contain only strings and numbers, so they always encode.
	}
	s.write(line)
}

func (s *stream) write(line []byte) {
	control := http.NewResponseController(s.w)
	_ = control.SetWriteDeadline(time.Now().Add(stallTimeout)) // If the connection is closed, the write reports it.
	_, err := s.w.Write(line)
	if errors.Join(err, control.Flush()) != nil {
		s.hangUp()
	}
}
