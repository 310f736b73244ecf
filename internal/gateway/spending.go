package gateway

import (
	"cmp"
	"errors"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/gateway/ledger"
	"github.com/subgate/subgate/internal/gateway/reserve"
)

// spending decides which runs may call the model, and records what they spend.
type spending struct {
	*server
	ledger *ledger.Ledger
	gate   *reserve.Gate
	// reporting admits one report at a time, which bounds their memory.
	reporting chan struct{}
}

func newSpending(server *server) *spending {
	config, payer := server.config, ledger.Plan
	if config.Auth == credential.APIKey {
		payer = ledger.APIKey
	}
	s := &spending{server: server, reporting: make(chan struct{}, 1)}
	s.ledger = ledger.Open(filepath.Join(config.StateDir, "ledger"), payer, time.Now)
	s.gate = reserve.Open(reserve.Config{
		Limits: reserve.Limits{Reserve: config.Reserve, DailyUSD: config.DailyUSD, ExtraUsage: config.ExtraUsage},
		Dir:    config.StateDir, Auth: string(config.Auth), Today: s.ledger.Today, Now: time.Now, Log: server.log,
	})
	s.flushOrLog()
	return s
}

// close is called after the last run has ended.
func (s *spending) close() { s.flushOrLog() }

// flush tries again to store what couldn't be stored, and says what is wrong if it still can't.
func (s *spending) flush() (problem string) {
	if err := cmp.Or(s.ledger.Flush(), s.gate.Flush()); err != nil {
		return "the state folder can't be written, so spending and holds are kept only until a restart: " + err.Error()
	}
	return ""
}

func (s *spending) flushOrLog() {
	if problem := s.flush(); problem != "" {
		s.log.Error(problem)
	}
}

// status returns what may be spent, and what is held.
func (s *spending) status() agentstream.Spending {
	var id string
	if current, err := s.credentials.Current(); err == nil {
		id = current.ID()
	}
	status := s.gate.Account(id).Status()
	status.StateProblem = s.flush()
	return status
}

// fullName returns the name of the model that an alias such as "opus" stands for, and any other name as it is.
func (s *spending) fullName(model string) string {
	model = strings.ToLower(model)
	for _, known := range s.pool.Models() {
		if known.ID == model && known.Resolved != "" {
			return known.Resolved
		}
	}
	return model
}

// addRoutes adds the routes that report or limit spending.
func (s *spending) addRoutes(mux *http.ServeMux) {
	mux.Handle("GET /v1/usage", s.handle(checkOrigin, s.admit, s.usage))
	mux.Handle("POST /v1/pause", s.handle(checkOrigin, s.admit, s.pause))
	mux.Handle("POST /v1/resume", s.handle(checkOrigin, s.admit, s.resume))
}

func (s *spending) usage(w http.ResponseWriter, r *http.Request) error {
	values := r.URL.Query()
	query := agentstream.UsageQuery{By: agentstream.Grouping(values.Get("by"))}
	for name, bound := range map[string]*time.Time{"since": &query.Since, "until": &query.Until} {
		if text := values.Get(name); text != "" && bound.UnmarshalText([]byte(text)) != nil {
			return badRequest("%s must be a time such as 2027-01-02T15:00:00Z, with %%2B for any +, not %.40q", name, text)
		}
	}
	s.reporting <- struct{}{}
	report, err := s.ledger.Report(r.Context(), query)
	<-s.reporting
	s.runs.trim.Reset()
	if errors.Is(err, ledger.ErrGrouping) {
		return badRequest("%v", err)
	} else if err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, report)
	return nil
}

func (s *spending) pause(w http.ResponseWriter, r *http.Request) error {
	text := cmp.Or(r.URL.Query().Get("for"), "0")
	duration, err := time.ParseDuration(text)
	if err != nil || duration < 0 {
		return badRequest("for must be a time with its unit, such as 90m or 2h, not %.40q", text)
	}
	pause := reserve.Pause{On: true}
	if duration > 0 {
		pause.Until = time.Now().Add(duration)
	}
	s.gate.SetPause(pause)
	s.log.Info("unattended work is paused", "caller", callerOf(r), "for", duration)
	writeJSON(w, http.StatusOK, s.status())
	return nil
}

func (s *spending) resume(w http.ResponseWriter, r *http.Request) error {
	s.gate.SetPause(reserve.Pause{})
	s.log.Info("the pause is ended", "caller", callerOf(r))
	writeJSON(w, http.StatusOK, s.status())
	return nil
}
