package gateway

import (
	"context"
	"os"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/peer"
)

const (
	// probeCause labels a probe in the ledger.
	probeCause   = "probe"
	probeTimeout = time.Minute
	// probeCheck is how often the gateway looks whether a probe is due.
	probeCheck = 15 * time.Second
	// refreshWait is how long an answer waits for fresh figures. It is less than the commands' timeouts.
	refreshWait = 7 * time.Second
)

// keepFiguresFresh probes the plan while work waits for it, and whenever [server.refresh] asks, until ctx is done.
func (s *server) keepFiguresFresh(ctx context.Context) {
	for tick := time.Tick(probeCheck); ; {
		s.probeIfDue(ctx, time.Time{})
		select {
		case <-ctx.Done():
			return
		case <-tick:
		case done := <-s.refreshes:
			s.probeIfDue(ctx, time.Now())
			close(done)
		}
	}
}

// refresh asks the vendor at once about the holds that rest on its figures. A slow probe continues after it has returned.
func (s *server) refresh(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, refreshWait)
	defer cancel()
	done := make(chan struct{})
	select {
	case s.refreshes <- done:
	case <-ctx.Done():
	}
	select {
	case <-done:
	case <-ctx.Done():
	}
}

// probeIfDue makes the probes that are due. askedAt is when the owner asked for fresh figures, or zero.
func (s *server) probeIfDue(ctx context.Context, askedAt time.Time) {
	s.accountant.Probe(ctx, s.account(), askedAt, s.probe)
}

// probe asks a model for one word, so that the vendor reports on the plan.
// It takes a new engine, since an engine reports only what has changed.
func (s *server) probe(ctx context.Context, model string) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	job, err := s.newJob(&request{MaxTurns: new(1), Request: agentstream.Request{
		Messages: []agentstream.Message{agentstream.UserText("Say OK.")}, Model: model,
		ToolUse: agentstream.ToolsNone, OneShot: true, Unattended: true, Scheduled: true, Cause: probeCause,
	}}, caller{user: peer.User(os.Geteuid())})
	if err != nil {
		s.log.Warn("the plan can't be probed; the next try is in an hour", "reason", err)
		return
	}
	job.isProbe = true
	if _, _, err := s.answer(ctx, job, func(agentstream.Event) {}); err != nil {
		s.log.Warn("a probe of the plan failed; the next is in an hour", "reason", job.Secrets.Hide(err.Error()))
		return
	}
	s.log.Info("probed the plan, to learn whether a hold has ended", "model", model)
}
