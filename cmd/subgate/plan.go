package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/subgate/subgate/internal/ops/usage"
)

func planCommands() []*cobra.Command {
	return []*cobra.Command{usageCommand(), pauseCommand(), resumeCommand()}
}

func pauseCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "pause [AGENT...]",
		Short: "Hold the work that no human waits for",
		Long: "Hold your own agent's unattended work or, as root, every agent's, before its next model call.\n" +
			"People are still answered. The pause outlives a restart.",
		Example: "  subgate pause --for 2h\n  sudo subgate pause ada bob",
	}
	span := command.Flags().String("for", "", "end the pause after a `time` such as 90m, 2h or 3d (default: at subgate resume)")
	command.RunE = func(cmd *cobra.Command, names []string) (err error) {
		var duration time.Duration
		if cmd.Flags().Changed("for") {
			if duration, err = usage.ParseSpan(*span); err != nil {
				return fmt.Errorf("--for %w", err)
			}
		}
		agents, err := selectAgents(cmd, names)
		if err != nil {
			return err
		}
		return usage.Pause(cmd.Context(), cmd.OutOrStdout(), agents, duration)
	}
	return command
}

func resumeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "resume [AGENT...]",
		Short: "End a pause",
		Long:  "End the pause of your own agent or, as root, of every agent. The reserve and the budget still hold.",
		RunE: func(cmd *cobra.Command, names []string) error {
			agents, err := selectAgents(cmd, names)
			if err != nil {
				return err
			}
			return usage.Resume(cmd.Context(), cmd.OutOrStdout(), agents)
		},
	}
}
