package watch

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/subgate/subgate/internal/alert"
	"github.com/subgate/subgate/internal/ops/instance"
)

// Try sends a test alert as the watcher would: through each agent's commands as that agent, and once to the URL.
// It also requests the heartbeat's URL. It returns the agents that have no destination.
func Try(ctx context.Context, m instance.Machine, agents []*instance.Agent, out io.Writer) (unreached []*instance.Agent, _ error) {
	s, err := LoadSettings(m)
	faults := []error{err}
	report := func(err error, success string) {
		if faults = append(faults, err); err == nil {
			fmt.Fprintln(out, success)
		}
	}
	commands := s
	commands.URL = ""
	for _, agent := range agents {
		if agent.Instance == nil || len(s.Destinations(agent)) == 0 {
			unreached = append(unreached, agent)
			continue
		}
		for _, command := range commands.Destinations(agent) {
			err := command.Send(ctx, alert.Test(agent.User))
			if err != nil {
				err = fmt.Errorf("%s: %w", agent.User, err)
			}
			report(err, fmt.Sprintf("%s: Sent an alert through %s.", agent.User, command.ID))
		}
	}
	if s.URL != "" {
		report(alert.URL(s.URL).Send(ctx, alert.Test()), "Posted an alert to "+hostOf(s.URL)+".")
	}
	if s.Heartbeat != "" {
		report(alert.Heartbeat(ctx, s.Heartbeat), "Sent a heartbeat to "+hostOf(s.Heartbeat)+".")
	}
	return unreached, errors.Join(faults...)
}
