package gateway

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"strconv"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/gateway/engine"
	"github.com/subgate/subgate/internal/gateway/inflight"
	"github.com/subgate/subgate/internal/gateway/pool"
	"github.com/subgate/subgate/internal/gateway/redact"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/gateway/spending"
	"github.com/subgate/subgate/internal/jsonx"
	"github.com/subgate/subgate/internal/loopback"
	"github.com/subgate/subgate/internal/peer"
)

type server struct {
	identities  identities
	config      *settings.Settings
	log         *slog.Logger
	credentials *credential.Source
	mcpSecrets  redact.Secrets
	pool        *pool.Pool
	hosts       *http.Client // for bridged calls
	bodies      inflight.Budget
	runs        *runs
	attendance  attendance
	tally       *tally
	accountant  *spending.Accountant
	// refreshes takes requests for fresh figures. Each channel is closed when they have come.
	refreshes chan chan struct{}
}

func newServer(config *settings.Settings, launcher *engine.Launcher, log *slog.Logger) *server {
	credentialFile := config.TokenFile
	if config.Auth == credential.Login {
		credentialFile = launcher.LoginFile()
	}
	s := &server{
		config: config, log: log,
		credentials: credential.NewSource(config.Auth, credentialFile, os.Stdin),
		mcpSecrets:  config.MCP.Secrets(),
		hosts:       loopback.NewClient(nil),
		bodies:      inflight.New(2),
		runs:        newRuns(config.MaxRuns),
		attendance:  attendance{jobs: map[*job]bool{}},
		tally:       newTally(),
		identities:  loadIdentities(config.StateDir, peer.User(os.Geteuid())),
		refreshes:   make(chan chan struct{}),
	}
	// Replies have a budget of their own, since the runs that wait for them hold shares of the other.
	s.hosts.Transport = inflight.New(1).Transport(s.hosts.Transport)
	first, _ := s.credentials.Current() // Spares can start without one.
	s.pool = pool.New(pool.Config{
		Spares: config.Spares, MaxLive: config.MaxLive, LiveIdle: config.LiveIdle,
		NoBuiltinTools: os.Geteuid() == 0 || config.NoBuiltinTools, APIKey: first.APIKey(),
		StateDir: config.StateDir, Keep: config.Keep, KeepBytes: config.KeepBytes,
	}, launcher, log)
	s.accountant = spending.Open(config, s.pool.Models, log)
	return s
}

func (s *server) close() {
	s.runs.wait()
	s.accountant.Close()
	s.pool.Close()
}

func (s *server) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /health", s.handle(checkOrigin, s.health))
	mux.Handle("POST /v1/agent-stream", s.handle(checkOrigin, s.admit, s.agentStream))
	mux.Handle("GET /v1/status", s.handle(checkOrigin, s.admit, s.status))
	mux.Handle("GET /metrics", s.handle(checkOrigin, s.admit, s.metrics()))
	mux.Handle("GET /v1/models", s.handle(checkOrigin, s.admit, s.models))
	mux.Handle("GET /v1/usage", s.handle(checkOrigin, s.admit, s.usage))
	mux.Handle("POST /v1/leave", s.handle(checkOrigin, s.admit, s.leave))
	mux.Handle("POST /v1/attend", s.handle(checkOrigin, s.admit, s.attend))
	mux.Handle("POST /v1/pause", s.handle(checkOrigin, s.admit, s.pause))
	mux.Handle("POST /v1/resume", s.handle(checkOrigin, s.admit, s.resume))
	mux.Handle("/", s.handle(checkOrigin, s.admit, notFound))
	return mux
}

// A step is a check or a handler. If it returns an error, it has written nothing.
type step func(http.ResponseWriter, *http.Request) error

// handle runs steps until one fails, and then answers and logs the refusal.
func (s *server) handle(steps ...step) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for _, step := range steps {
			err := step(w, r)
			if err == nil {
				continue
			}
			refusal, ok := errors.AsType[*agentstream.Refusal](err)
			if !ok {
				refusal = refuse(http.StatusInternalServerError, "internal", "%v", err)
			}
			s.log.Warn("refused", "caller", callerOf(r), "status", refusal.Status, "type", refusal.Type, "reason", refusal.Message)
			writeRefusal(w, r, refusal)
			return
		}
	})
}

// writeRefusal answers at once, and then reads the rest of the body. To close a connection with bytes
// unread would reset it, and a caller that is still sending would get that in place of the reason.
func writeRefusal(w http.ResponseWriter, r *http.Request, refusal *agentstream.Refusal) {
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex() // Our server always can.
	writeJSON(w, refusal.Status, map[string]any{"error": refusal})
	if control.Flush() == nil {
		_, _ = io.CopyN(io.Discard, r.Body, 2*agentstream.MaxBodyBytes) // The caller may well leave first.
	}
}

func refuse(status int, kind agentstream.RefusalType, format string, args ...any) *agentstream.Refusal {
	return &agentstream.Refusal{Status: status, Type: kind, Message: fmt.Sprintf(format, args...)}
}

func notFound(_ http.ResponseWriter, r *http.Request) error {
	return refuse(http.StatusNotFound, agentstream.RefusedNotFound,
		"nothing is at %.20s %.100q; there are POST /v1/agent-stream, and GET /health, /v1/status, /v1/usage, /v1/models and /metrics", r.Method, r.URL.Path)
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	data, _ := json.Marshal(body, jsonx.Options) // Our own types always encode.
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(data)))
	w.WriteHeader(status)
	_, _ = w.Write(data) // A caller that left is no fault of ours.
}
