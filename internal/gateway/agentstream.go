package gateway

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/run"
)

func (s *server) agentStream(w http.ResponseWriter, r *http.Request) error {
	started := time.Now()
	if r.ContentLength > agentstream.MaxBodyBytes {
		return errBodyTooLarge
	}
	if err := s.runs.begin(); err != nil {
		return err
	}
	defer s.runs.end()
	request, err := decodeRequest(http.MaxBytesReader(w, r.Body, agentstream.MaxBodyBytes))
	if err != nil {
		return err
	}
	plan, err := s.plan(request, callerOf(r))
	if err != nil {
		return err
	}

	ctx, hangUp := context.WithCancel(r.Context())
	defer hangUp()
	log := s.log.With("run", s.tally.nextRun())
	stream := newStream(w, hangUp)
	done, outcome, err := s.answer(ctx, plan, func(event agentstream.Event) { stream.send(report(log, plan, event)) })
	s.tally.addTokens(outcome.Usage)
	done.TookMs = time.Since(started).Milliseconds()

	switch {
	case err == nil:
		s.credentials.Accepted(plan.credential)
		s.tally.addDone(done)
		stream.end(done)
		log.Info("done", "model", done.Model, "engine", done.Engine, "tookMs", done.TookMs, "input", done.Usage.InputTokens,
			"output", done.Usage.OutputTokens, "cacheRead", done.Usage.CacheReadTokens, "cacheWrite", done.Usage.CacheWriteTokens)
	case errors.Is(err, context.Canceled):
		s.tally.addCancelled()
		// A caller that has only closed its sending half is still reading.
		stream.end(outcome.Failure(errors.New("the run was stopped, because the caller closed its connection")))
		log.Info("stopped: the caller hung up", "tookMs", done.TookMs)
	default:
		failure := outcome.Failure(err)
		failure.Message = plan.secrets.Hide(failure.Message)
		if outcome.CredentialRefused {
			s.credentials.Rejected(plan.credential)
			failure.Message += "; " + plan.credential.Kind.Remedy()
		}
		s.tally.addFailure(failure)
		stream.end(failure)
		log.Error("failed", "code", failure.Code, "reason", failure.Message, "tookMs", done.TookMs)
	}
	return nil
}

// answer runs a plan. The engine is back in the pool before it returns, and so
// before the last event, to which a caller may follow up at once.
func (s *server) answer(ctx context.Context, plan *plan, emit func(agentstream.Event)) (agentstream.Done, run.Outcome, error) {
	lease, err := s.pool.Begin(ctx, plan.Request)
	if err != nil {
		return agentstream.Done{}, run.Outcome{}, err
	}
	for _, warning := range append(plan.warnings, lease.Warnings...) {
		emit(agentstream.Warning{Message: warning})
	}
	// On a new engine, the attempt to connect has given its own warning, with the reason.
	for _, server := range lease.Turn.Servers {
		if server.Status != "connected" && lease.Warmth == agentstream.EngineLive {
			emit(agentstream.Warning{Message: fmt.Sprintf("MCP server %q is not connected: %s", server.Name, server.Status)})
		}
	}

	outcome, err := run.Follow(ctx, run.Job{
		Engine: lease.Engine, Memory: lease.Memory, Tools: plan.Tools, Host: plan.host,
		MaxTurns: plan.maxTurns, SubagentTurns: s.config.MaxTurns, Stream: plan.stream,
		OnLimits: s.tally.setLimits, Emit: emit,
	})
	if err != nil {
		lease.Discard()
	} else {
		lease.Keep()
	}
	return agentstream.Done{Model: lease.Turn.Model, Usage: outcome.Usage, Engine: lease.Warmth}, outcome, err
}

// report logs the events that an operator needs, and returns the event fit to be sent.
func report(log *slog.Logger, plan *plan, event agentstream.Event) agentstream.Event {
	switch event := event.(type) {
	case agentstream.ToolCall:
		event.Brief = plan.secrets.Hide(event.Brief)
		log.Info("tool", "name", event.Name, "callId", event.CallID, "brief", event.Brief)
		return event
	case agentstream.Warning:
		event.Message = plan.secrets.Hide(event.Message)
		log.Warn("warning", "message", event.Message)
		return event
	default:
		return event
	}
}
