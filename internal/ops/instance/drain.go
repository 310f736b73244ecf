package instance

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/ops/poll"
)

// DefaultWait is how long a restart waits for an agent's open turns.
const DefaultWait = 2 * time.Minute

// stopTime is longer than the time that systemd gives DSH to stop.
const stopTime = 2 * time.Minute

// drain waits until the agent has no open turn, or until the timeout. It pauses unattended work meanwhile, since a goal's rounds
// would otherwise follow one another with no gap. It returns a function that ends that pause.
func (m Machine) drain(ctx context.Context, i *Instance, client *agentstream.Client, wait time.Duration, out io.Writer) (resume func()) {
	resume = func() {}
	asking, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	status, err := client.Status(asking)
	if err != nil {
		return resume
	}
	// A pause of the owner's is left alone. Ours expires by itself, in case this command is killed.
	if _, paused := pauseOf(status.Spending); !paused {
		if spending, err := client.PauseUnattended(asking, wait+stopTime); err == nil {
			ours, _ := pauseOf(spending)
			resume = func() { endPause(context.WithoutCancel(ctx), client, ours) }
		}
	}
	if status.Runs.Active > 0 || m.dshIsWorking(i) {
		fmt.Fprintf(out, "Waiting up to %s for the open turns of %s.\n", wait, i.User)
	}
	err = poll.Until(ctx, wait, func(context.Context) (bool, error) {
		asking, cancel := context.WithTimeout(ctx, CallTimeout)
		defer cancel()
		status, err := client.Status(asking)
		return (err != nil || status.Runs.Active == 0) && !m.dshIsWorking(i), nil // A gateway that is gone has no open run.
	})
	if err != nil && ctx.Err() == nil {
		fmt.Fprintf(out, "A turn of %s is still open, and will be interrupted.\n", i.User)
	}
	return resume
}

// dshIsWorking reports whether the instance's DSH has an open turn that isn't held. The gateway doesn't see every turn: a guest's
// runs on the guests' gateway, and a turn on another provider uses no gateway at all.
func (m Machine) dshIsWorking(i *Instance) bool {
	if i.DSH == nil {
		return false
	}
	published, err := agenda.Read(m.path(i.dshHome()))
	return err == nil && slices.ContainsFunc(published.Sessions, agenda.Session.IsWorking)
}

// endPause ends the pause only if it is the one that expires at until. If this fails, that pause still expires.
func endPause(ctx context.Context, client *agentstream.Client, until time.Time) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	if status, err := client.Status(ctx); err == nil {
		if end, paused := pauseOf(status.Spending); paused && end.Sub(until).Abs() < time.Second {
			_, _ = client.Resume(ctx)
		}
	}
}

func pauseOf(spending agentstream.Spending) (until time.Time, paused bool) {
	n := slices.IndexFunc(spending.Holds, func(hold agentstream.Hold) bool { return hold.Reason == agentstream.HoldPaused })
	if n < 0 {
		return time.Time{}, false
	}
	return spending.Holds[n].Until, true
}
