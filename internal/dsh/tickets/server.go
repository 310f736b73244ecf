package tickets

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	invokePath    = "/invoke"
	headerTimeout = 10 * time.Second
)

// Server issues tickets and answers POST /invoke.
type Server struct {
	address  string
	lifetime time.Duration
	log      *slog.Logger
	tickets  sync.Map // of *Ticket, by its secret
	redeem   Redeemer

	http    *http.Server
	serving sync.WaitGroup
}

// Redeemer returns what a ticket that the server didn't issue is good for, or nil.
type Redeemer func(ctx context.Context, ticket string) *Grant

// Serve answers on listener until [Server.Close]. Its tickets last for lifetime, unless they are renewed.
func Serve(listener net.Listener, lifetime time.Duration, log *slog.Logger, redeem Redeemer) *Server {
	s := &Server{address: listener.Addr().String(), lifetime: lifetime, log: log, redeem: redeem}
	s.http = &http.Server{Handler: s, ReadHeaderTimeout: headerTimeout}
	s.serving.Go(func() {
		if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the bridge stopped listening", "error", err)
		}
	})
	log.Info("bridge listening", "url", s.URL())
	return s
}

// URL returns the address to which a gateway posts its calls.
func (s *Server) URL() string { return fmt.Sprintf("http://%s%s", s.address, invokePath) }

// Close stops listening and hangs up on the calls in progress.
func (s *Server) Close() {
	s.http.Close()
	s.serving.Wait()
}
