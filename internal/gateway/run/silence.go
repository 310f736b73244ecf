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

// silence is how long the vendor has sent nothing.
type silence struct {
	current time.Duration
	// earlier is what the failed tries of this model call ended in. The engine gives up a
	// stream that stalls and asks again, and each try may begin well and then stall.
	earlier time.Duration
}

// endWith ends the silence if output shows that the vendor is at work.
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
	r.silence.endWith(output)
	return output, err
}

func (r *run) nextWithin(ctx context.Context, wait time.Duration) (engine.Output, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, wait, errQuiet)
	defer cancel()
	return r.Engine.Next(ctx)
}

// noteSilence adds to the vendor's silence, unless the run is waiting for a tool, which may take any time.
func (r *run) noteSilence(more time.Duration) error {
	agents, commands := r.running()
	if r.phase == betweenCalls && commands > 0 {
		return nil
	}
	r.silence.current += more
	switch {
	case r.phase == betweenCalls && agents > 0:
		return checkSilence(r.silence.current, subagentPatience, "sent nothing to a sub-agent or a search")
	case r.phase == requesting && r.silence.current >= startPatience:
		return checkSilence(r.silence.current, startPatience, "did not begin its answer")
	default:
		return checkSilence(r.silence.earlier+r.silence.current, streamPatience, "sent nothing more of its answer")
	}
}

func checkSilence(lasted, patience time.Duration, what string) error {
	if lasted < patience {
		return nil
	}
	return &agentstream.Error{
		Code: agentstream.CodeUpstream, Passing: true,
		Message: fmt.Sprintf("the vendor %s for %.0f minutes", what, patience.Minutes()),
	}
}
