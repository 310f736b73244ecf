package gateway

import (
	"context"
	"net/http"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine"
)

// spending decides which runs may call the model, and records what they spend.
type spending struct{ *server }

func newSpending(s *server) *spending { return &spending{s} }

// addRoutes adds the routes that report or limit spending.
func (*spending) addRoutes(*http.ServeMux) {}

// close is called after the last run has ended.
func (*spending) close() {}

// meter follows one run's spending.
type meter struct{ *server }

// begin admits a run to its first model call, or returns the error that ends it.
// If there is no error, the meter's end must be called.
func (s *spending) begin(context.Context, *job, func(agentstream.Event)) (*meter, error) {
	return &meter{s.server}, nil
}

// observe takes each of the engine's outputs.
func (m *meter) observe(output engine.Output) {
	if limits, ok := output.(engine.PlanLimits); ok {
		m.tally.setLimits(limits)
	}
}

// permit admits the run to one more call of model.
func (*meter) permit(context.Context, string) error { return nil }

// end takes the run's error, or nil if it succeeded.
func (*meter) end(error) {}

// status returns what may be spent, and what is held.
func (s *spending) status() agentstream.Spending {
	var status agentstream.Status
	s.tally.fill(&status)
	return status.Spending
}
