package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/subgate/subgate/internal/dsh"
	"github.com/subgate/subgate/internal/ops/instance"
	"github.com/subgate/subgate/internal/printable"
)

// These bound what root waits for, and shows, of an agent's own alert command.
const (
	alertTestTimeout = 2 * time.Minute
	alertTestBytes   = 16 << 10
)

func alertTestCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "test [AGENT...]",
		Short: "Send an alert through the alert command, as the agent's user",
		RunE: func(cmd *cobra.Command, names []string) error {
			agents, err := selectDSHHomes(cmd, names)
			if err != nil {
				return err
			}
			var faults []error
			for _, agent := range agents {
				switch owner := instance.OwnerOf(agent.DSHHome); {
				case agent.Instance == nil && owner != nil:
					faults = append(faults, tryAlertsAs(cmd.Context(), owner, cmd.OutOrStdout()))
				case agent.Instance == nil || agent.IsCaller():
					faults = append(faults, dsh.TryAlerts(agent.DSHHome, cmd.OutOrStdout()))
				case os.Geteuid() != 0:
					faults = append(faults, fmt.Errorf("only root can try %s's alerts; use sudo", agent.User))
				default:
					faults = append(faults, tryAlertsAs(cmd.Context(), agent, cmd.OutOrStdout()))
				}
			}
			return errors.Join(faults...)
		},
	}
}

// tryAlertsAs has the agent's user do the test, since the agent may have chosen the command.
func tryAlertsAs(ctx context.Context, agent *instance.Agent, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, alertTestTimeout)
	defer cancel()
	child := agent.Command(ctx, "alert", "test")
	printed, writer := io.Pipe()
	child.Stdout, child.Stderr = writer, writer
	ended := make(chan error, 1)
	go func() {
		ended <- child.Run()
		writer.Close()
	}()
	for lines := bufio.NewScanner(io.LimitReader(printed, alertTestBytes)); lines.Scan(); {
		fmt.Fprintf(out, "%s: %s\n", agent.User, printable.Line(lines.Text()))
	}
	_, _ = io.Copy(io.Discard, printed) // A pipe that was closed without an error gives none.
	if err := <-ended; err != nil {
		return fmt.Errorf("%s's alerts don't work (%w)", agent.User, err)
	}
	return nil
}
