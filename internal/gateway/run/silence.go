package run

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine"
)

// An engine that has said nothing for probeAfter is asked for a sign of life, and has probePatience to give it.
const (
	probeAfter    = 15 * time.Second
	probePatience = 45 * time.Second
)

// How long the vendor may send nothing but pings.
const (
	startPatience = 5 * time.Minute
	// streamPatience spares thinking that shows no words, a compaction, and a call that is repeated without a stream.
	streamPatience = 10 * time.Minute
	// subagentPatience is longer, since we see only the whole blocks of a sub-agent's answer.
	subagentPatience = 30 * time.Minute
)

var errQuiet = errors.New("the engine said nothing")

// next returns the engine's next output, or the error for a silence that has lasted too long.
// Only the time that it waits is counted, so a slow caller or a slow Permit is no silence.
func (r *run) next(ctx context.Context) (engine.Output, error) {
	output, err := r.nextWithin(ctx, probeAfter)
	if errors.Is(err, errQuiet) {
		if err := r.noteSilence(probeAfter); err != nil {
			return nil, err
		}
		r.Engine.Probe()
		output, err = r.nextWithin(ctx, probePatience)
	}
	if errors.Is(err, errQuiet) {
		return nil, fmt.Errorf("the engine gave no sign of life for %s, and was stopped", probeAfter+probePatience)
	}
	switch output.(type) {
	case engine.Requesting, engine.StreamStarted, engine.Delta, engine.Progress, engine.Block, engine.BatchEnded:
		r.silence = 0
	}
	return output, err
}

func (r *run) nextWithin(ctx context.Context, wait time.Duration) (engine.Output, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, wait, errQuiet)
	defer cancel()
	return r.Engine.Next(ctx)
}

// noteSilence adds to the vendor's silence, unless the run is waiting for a tool, which may take any time.
func (r *run) noteSilence(more time.Duration) error {
	patience, what := streamPatience, "sent nothing more of its answer"
	switch agents, commands := r.running(); {
	case r.phase == requesting:
		patience, what = startPatience, "did not begin its answer"
	case r.phase == streaming:
	case commands > 0:
		return nil
	case agents > 0:
		patience, what = subagentPatience, "sent nothing to a sub-agent or a search"
	}
	if r.silence += more; r.silence < patience {
		return nil
	}
	return &agentstream.Error{
		Code: agentstream.CodeUpstream, Passing: true,
		Message: fmt.Sprintf("the vendor %s for %.0f minutes", what, patience.Minutes()),
	}
}
