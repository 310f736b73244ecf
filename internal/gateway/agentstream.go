package gateway

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/run"
)

// memoryWait is how long a large body may wait for its share of memory. It leaves time, of requestTimeout, to read it.
const memoryWait = 30 * time.Second

// agentStream sends the last event only once the run has given back all that it held, since a caller may follow up at once.
func (s *server) agentStream(w http.ResponseWriter, r *http.Request) error {
	stream, last, err := s.serveRun(w, r)
	if err == nil {
		stream.end(last)
	}
	return err
}

// serveRun streams a run's events but for the last. It fails only for a request that it refuses.
func (s *server) serveRun(w http.ResponseWriter, r *http.Request) (_ *stream, last agentstream.Event, _ error) {
	started := time.Now()
	if r.ContentLength > agentstream.MaxBodyBytes {
		return nil, nil, errBodyTooLarge
	}
	if err := s.runs.begin(); err != nil {
		return nil, nil, err
	}
	defer s.runs.end()
	waitForMemory, cancel := context.WithTimeout(r.Context(), memoryWait)
	defer cancel()
	body := s.bodies.Admit(waitForMemory, http.MaxBytesReader(w, r.Body, agentstream.MaxBodyBytes), r.ContentLength)
	defer body.Release()
	request, err := decodeRequest(body)
	if err != nil {
		return nil, nil, err
	}
	job, err := s.newJob(request, callerOf(r))
	if err != nil {
		return nil, nil, err
	}
	job.passedOn = body.Settle
	defer s.attendance.add(job)()

	ctx, hangUp := context.WithCancel(r.Context())
	defer hangUp()
	log := s.log.With("run", s.tally.nextRun())
	stream := newStream(w, hangUp)
	done, outcome, err := s.answer(ctx, job, func(event agentstream.Event) { stream.send(report(log, job, event)) })
	s.tally.addTokens(outcome.Usage)
	done.TookMs = time.Since(started).Milliseconds()

	switch {
	case err == nil:
		s.tally.addDone(done)
		last = done
		log.Info("done", "model", done.Model, "engine", done.Engine, "tookMs", done.TookMs, "input", done.Usage.InputTokens,
			"output", done.Usage.OutputTokens, "cacheRead", done.Usage.CacheReadTokens, "cacheWrite", done.Usage.CacheWriteTokens)
	case errors.Is(err, context.Canceled):
		s.tally.addCancelled()
		// A caller that has only closed its sending half is still reading.
		last = outcome.Failure(errors.New("the run was stopped, because the caller closed its connection"))
		log.Info("stopped: the caller hung up", "tookMs", done.TookMs)
	default:
		failure := outcome.Failure(err)
		failure.Message = job.Secrets.Hide(failure.Message)
		s.tally.addFailure(failure)
		last = failure
		if failure.Code == agentstream.CodeHeld {
			log.Info("held", "reason", failure.Reason, "message", failure.Message, "tookMs", done.TookMs)
		} else {
			log.Error("failed", "code", failure.Code, "reason", failure.Message, "tookMs", done.TookMs)
		}
	}
	return stream, last, nil
}

// answer runs a job. The engine is back in the pool before it returns.
func (s *server) answer(ctx context.Context, job *job, emit func(agentstream.Event)) (_ agentstream.Done, _ run.Outcome, err error) {
	if err := job.checkHopeless(); err != nil {
		return agentstream.Done{}, run.Outcome{}, err
	}
	meter, err := s.meter(ctx, job, emit)
	if err != nil {
		return agentstream.Done{}, run.Outcome{}, err
	}
	defer func() { meter.End(err) }()
	lease, err := s.pool.Begin(ctx, job.Request)
	if err != nil {
		return agentstream.Done{}, run.Outcome{}, err
	}
	job.passedOn()
	for _, warning := range slices.Concat(job.warnings, job.History.Warnings(lease.Warmth == agentstream.EngineLive), lease.Warnings) {
		emit(agentstream.Warning{Message: warning})
	}
	// On a new engine, the attempt to connect has given its own warning, with the reason.
	for _, server := range lease.Turn.Servers {
		if server.Status != "connected" && lease.Warmth == agentstream.EngineLive {
			emit(agentstream.Warning{Message: fmt.Sprintf("MCP server %q is not connected: %s", server.Name, server.Status)})
		}
	}

	outcome, err := run.Follow(ctx, run.Job{
		Engine: lease, Tools: job.Tools, Host: job.host,
		Turn: lease.Turn, Auth: job.credential.Kind, Secrets: job.Secrets, RefuseTools: job.refuseTools,
		MaxTurns: job.maxTurns, SubagentTurns: s.config.MaxTurns, EarlierCalls: job.earlierCalls, Stream: job.stream,
		Parallel: job.parallel, OneCallAtATime: job.isUnattended,
		Emit: emit, Observe: meter.Observe, Permit: meter.Permit, Waiting: s.runs.setWaiting,
	})
	outcome.Kept = lease.End(err)
	if err == nil {
		s.credentials.Accepted(job.credential)
	} else if outcome.Rejection != "" {
		s.credentials.Reject(job.credential, job.Secrets.Hide(outcome.Rejection))
	}
	return agentstream.Done{Model: lease.Turn.Model, Usage: outcome.Usage, Engine: lease.Warmth}, outcome, err
}

// report logs the events that an operator needs, and returns the event fit to be sent.
func report(log *slog.Logger, job *job, event agentstream.Event) agentstream.Event {
	switch event := event.(type) {
	case agentstream.ToolCall:
		log.Info("tool", "name", event.Name, "callId", event.CallID, "brief", event.Brief)
		return event
	case agentstream.Warning:
		event.Message = job.Secrets.Hide(event.Message)
		log.Warn("warning", "message", event.Message)
		return event
	default:
		return event
	}
}
