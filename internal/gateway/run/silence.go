package run

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine"
)

// An engine that has been silent for probeAfter is sent a liveness check, and has probeTimeout to respond.
const (
	probeAfter   = 15 * time.Second
	probeTimeout = 45 * time.Second
)

// These limit how long the vendor may send nothing but pings.
const (
	startTimeout = 5 * time.Minute
	// streamTimeout allows for hidden thinking, for a compaction, and for a call that is retried without streaming.
	streamTimeout = 10 * time.Minute
	// subagentTimeout is longer, because only the complete blocks of a sub-agent's answer are visible.
	subagentTimeout = 30 * time.Minute
)

// silence measures how long the vendor has sent nothing.
type silence struct {
	current time.Duration
	// earlier is the silence with which the failed attempts at this model call ended. The engine abandons
	// a stalled stream and retries, and each attempt may start well and then stall.
	earlier time.Duration
}

// endWith resets the silence if output shows that the vendor is working.
func (s *silence) endWith(output engine.Output) {
	switch output := output.(type) {
	case engine.Requesting, engine.StreamStarted, engine.Delta, engine.Progress, engine.Block:
		s.current = 0
	case engine.StreamEnded:
		if output.Cut {
			*s = silence{earlier: s.earlier + s.current}
		} else {
			*s = silence{}
		}
	case engine.BatchEnded:
		*s = silence{}
	}
}

var errQuiet = errors.New("the engine said nothing")

// next returns the engine's next output, or an error if a silence has lasted too long. Only the time spent
// waiting here is counted, so a slow caller or a slow Permit doesn't count as silence.
func (r *run) next(ctx context.Context) (engine.Output, error) {
	output, err := r.nextWithin(ctx, probeAfter)
	if errors.Is(err, errQuiet) {
		if err := r.noteSilence(probeAfter); err != nil {
			return nil, err
		}
		r.Engine.Probe()
		output, err = r.nextWithin(ctx, probeTimeout)
	}
	if errors.Is(err, errQuiet) {
		return nil, fmt.Errorf("the engine gave no sign of life for %s, and was stopped", probeAfter+probeTimeout)
	}
	r.silence.endWith(output)
	return output, err
}

func (r *run) nextWithin(ctx context.Context, wait time.Duration) (engine.Output, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, wait, errQuiet)
	defer cancel()
	return r.Engine.Next(ctx)
}

// noteSilence adds to the vendor's silence, unless the run is waiting for a tool, which may take any amount of time.
func (r *run) noteSilence(more time.Duration) error {
	agents, commands := r.running()
	if r.phase == betweenCalls && commands > 0 {
		return nil
	}
	r.silence.current += more
	switch {
	case r.phase == betweenCalls && agents > 0:
		return checkSilence(r.silence.current, subagentTimeout, "sent nothing to a sub-agent or a search")
	case r.phase == requesting && r.silence.current >= startTimeout:
		return checkSilence(r.silence.current, startTimeout, "did not begin its answer")
	default:
		return checkSilence(r.silence.earlier+r.silence.current, streamTimeout, "sent nothing more of its answer")
	}
}

func checkSilence(lasted, timeout time.Duration, what string) error {
	if lasted < timeout {
		return nil
	}
	return &agentstream.Error{
		Code: agentstream.CodeUpstream, Passing: true,
		Message: fmt.Sprintf("the vendor %s for %.0f minutes", what, timeout.Minutes()),
	}
}
