package gateway

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/ledger"
	"github.com/subgate/subgate/internal/gateway/reserve"
	"github.com/subgate/subgate/internal/gateway/spending"
)

// meter admits a job to its first model call, or returns the error that ends it.
func (s *server) meter(ctx context.Context, job *job, emit func(agentstream.Event)) (*spending.Meter, error) {
	return s.accountant.Begin(ctx, spending.Run{
		Account: job.credential.Account, Model: job.Setup.Model,
		Labels: ledger.Run{
			Caller: job.caller.String(), Cause: job.cause,
			// A title or a summary is no conversation of its own, and counts for the one that it is about.
			Conversation: cmp.Or(job.ConversationID, job.ForkOf),
			Prompt: ledger.Prompt{
				ConversationID: job.ConversationID, ForkOf: job.ForkOf, Continues: job.History.Continues(),
				BuiltinTools: job.Kind.BuiltinTools, Tools: job.Tools.Tools(), System: job.Setup.System, Effort: job.Setup.Effort,
			},
		},
		Demand: job.demand, IsProbe: job.isProbe, Probe: func() { s.probeIfDue(ctx, time.Time{}) }, Emit: emit,
	})
}

// account returns the ID of the account that pays. It is empty while there is no credential, which stands for the last account.
func (s *server) account() string {
	current, _ := s.credentials.Current()
	return current.Account
}

// spending says what may be spent, and what is held.
func (s *server) spending() agentstream.Spending { return s.accountant.Status(s.account()) }

func (s *server) usage(w http.ResponseWriter, r *http.Request) error {
	query := agentstream.UsageQuery{By: agentstream.Grouping(r.URL.Query().Get("by"))}
	if err := cmp.Or(readTime(r, "since", &query.Since), readTime(r, "until", &query.Until)); err != nil {
		return err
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
	duration, err := readDuration(r, "for")
	if err != nil {
		return err
	}
	only := r.URL.Query().Get("only")
	if only != "" && only != "unattended" {
		return badRequest("only must be unattended, not %.40q", only)
	}
	s.accountant.Order(func(orders *reserve.Orders) {
		*orders = reserve.Orders{Paused: true, UnpacedUntil: orders.UnpacedUntil}
		if duration > 0 {
			orders.PausedUntil = time.Now().Add(duration)
		}
		if only == "" {
			orders.PausedAt = time.Now()
		}
	})
	s.log.Info("paused", "caller", callerOf(r), "for", duration, "only", only)
	writeJSON(w, http.StatusOK, s.spending())
	return nil
}

func (s *server) resume(w http.ResponseWriter, r *http.Request) error {
	unpaced, err := readDuration(r, "unpaced")
	if err != nil {
		return err
	}
	var endsUpgrade bool
	s.accountant.Order(func(orders *reserve.Orders) {
		endsUpgrade = orders.Paused && orders.PausedAt.IsZero() && time.Now().Before(orders.PausedUntil)
		*orders = reserve.Orders{UnpacedUntil: orders.UnpacedUntil}
		if r.URL.Query().Has("unpaced") {
			orders.UnpacedUntil = time.Now().Add(unpaced)
		}
	})
	s.log.Info("resumed", "caller", callerOf(r), "unpaced", unpaced)
	if !endsUpgrade { // A probe may be billed, and an upgrade that ends its own pause is not the owner asking for one.
		s.refresh(r.Context())
	}
	writeJSON(w, http.StatusOK, s.spending())
	return nil
}

// readTime reads a parameter of the query into t, if it is there.
func readTime(r *http.Request, name string, t *time.Time) error {
	if text := r.URL.Query().Get(name); text != "" && t.UnmarshalText([]byte(text)) != nil {
		return badRequest("%s must be a time such as 2027-01-02T15:00:00Z, with %%2B for any +, not %.40q", name, text)
	}
	return nil
}

// readDuration reads a parameter of the query, which is 0 if it is absent.
func readDuration(r *http.Request, name string) (time.Duration, error) {
	text := cmp.Or(r.URL.Query().Get(name), "0")
	duration, err := time.ParseDuration(text)
	if err != nil || duration < 0 {
		return 0, badRequest("%s must be a time with its unit, such as 90m or 2h, not %.40q", name, text)
	}
	return duration, nil
}
