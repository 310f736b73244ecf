package gateway

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/ledger"
	"github.com/subgate/subgate/internal/gateway/spending"
)

const (
	// probeCause labels a probe in the ledger.
	probeCause   = "probe"
	probeTimeout = time.Minute
)

// meter admits a job to its first model call, or returns the error that ends it.
func (s *server) meter(ctx context.Context, job *job, emit func(agentstream.Event)) (*spending.Meter, error) {
	return s.accountant.Begin(ctx, spending.Run{
		Account: job.credential.Account, Model: job.Setup.Model,
		Caller: job.caller.String(), Cause: job.cause,
		// A title or a summary is no conversation of its own, and counts for the one that it is about.
		Conversation: cmp.Or(job.ConversationID, job.ForkOf),
		Unattended:   job.unattended.Load, Guest: job.Guest, IsProbe: job.isProbe,
		Probe: func() { s.probe(ctx, job) }, Emit: emit,
	})
}

// probe asks the model of a held job for one word, so that the vendor reports on the plan.
// It takes a new engine, since an engine reports only what it hasn't before.
func (s *server) probe(ctx context.Context, held *job) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	job, err := s.newJob(&request{MaxTurns: new(1), Request: agentstream.Request{
		Messages: []agentstream.Message{agentstream.UserText("Say OK.")}, Model: held.Setup.Model,
		ToolUse: agentstream.ToolsNone, OneShot: true, Unattended: true, Cause: probeCause,
	}}, held.caller)
	if err == nil {
		job.isProbe = true
		_, _, err = s.answer(ctx, job, func(agentstream.Event) {})
	}
	if err != nil {
		s.log.Warn("a probe of the plan failed; the next may come in an hour", "reason", held.Secrets.Hide(err.Error()))
		return
	}
	s.log.Info("probed the plan, for a hold with no known end", "model", held.Setup.Model)
}

// spending says what may be spent, and what is held.
func (s *server) spending() agentstream.Spending {
	current, _ := s.credentials.Current() // While there is none, the last account's figures stand.
	return s.accountant.Status(current.Account)
}

func (s *server) usage(w http.ResponseWriter, r *http.Request) error {
	values := r.URL.Query()
	query := agentstream.UsageQuery{By: agentstream.Grouping(values.Get("by"))}
	for name, bound := range map[string]*time.Time{"since": &query.Since, "until": &query.Until} {
		if text := values.Get(name); text != "" && bound.UnmarshalText([]byte(text)) != nil {
			return badRequest("%s must be a time such as 2027-01-02T15:00:00Z, with %%2B for any +, not %.40q", name, text)
		}
	}
	report, err := s.accountant.Report(r.Context(), query)
	s.runs.trim.Reset()
	if errors.Is(err, ledger.ErrGrouping) {
		return badRequest("%v", err)
	} else if err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, report)
	return nil
}

func (s *server) pause(w http.ResponseWriter, r *http.Request) error {
	text := cmp.Or(r.URL.Query().Get("for"), "0")
	duration, err := time.ParseDuration(text)
	if err != nil || duration < 0 {
		return badRequest("for must be a time with its unit, such as 90m or 2h, not %.40q", text)
	}
	s.accountant.Pause(duration)
	s.log.Info("unattended work is paused", "caller", callerOf(r), "for", duration)
	writeJSON(w, http.StatusOK, s.spending())
	return nil
}

func (s *server) resume(w http.ResponseWriter, r *http.Request) error {
	s.accountant.Resume()
	s.log.Info("the pause is ended", "caller", callerOf(r))
	writeJSON(w, http.StatusOK, s.spending())
	return nil
}
