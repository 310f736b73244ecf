package dsh

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"

	"github.com/subgate/subgate/internal/alert"
	"github.com/subgate/subgate/internal/dsh/profile"
	"github.com/subgate/subgate/internal/peer"
)

// TryAlerts sends one alert through each alert command that the profiles of a DSH home name.
// It fails if a profile with the plugin has none, since that profile's alerts reach nobody.
func TryAlerts(ctx context.Context, home string, out io.Writer) error {
	var tried []string
	var faults []error
	for _, name := range profile.List(home) {
		command, mounted, err := alertCommandOf(home, name)
		if err == nil && mounted && !slices.Contains(tried, command) {
			tried = append(tried, command)
			if err = alert.Command(command, exec.CommandContext).Send(ctx, alert.Test(peer.User(os.Geteuid()).String())); err == nil {
				fmt.Fprintf(out, "Sent an alert through %s.\n", command)
			}
		}
		if err != nil {
			faults = append(faults, fmt.Errorf("profile %s: %w", name, err))
		}
	}
	if len(tried) == 0 && len(faults) == 0 {
		return fmt.Errorf("no profile in %s has subgate's plugin; `subgate dsh install` adds it", home)
	}
	return errors.Join(faults...)
}

func alertCommandOf(home, name string) (command string, mounted bool, err error) {
	switch state, err := profile.Inspect(home, name); {
	case err != nil || !state.Mounted:
		return "", false, err
	case slices.Contains(state.Expressions, "alertCommand"):
		return "", true, errors.New("its alertCommand is an expression that only DSH can work out; write the program's path there")
	case state.Config.AlertCommand == "":
		return "", true, errors.Join(errors.New("it has no alert command; run `sudo subgate alert set` or, for a DSH that you run yourself, `subgate dsh install --alert-command PROGRAM`"), state.ConfigErr)
	default:
		return state.Config.AlertCommand, true, nil
	}
}
