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
		Short: "Hold all work until you resume it",
		Long: "Hold the work of your own agent or, as root, of every agent, before its next model call.\n" +
			"That includes your running turns. Your new messages and your guests' are still answered. The pause outlives a restart.",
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
	command := &cobra.Command{
		Use:   "resume [AGENT...]",
		Short: "End a pause, or lift the pace",
		Long: "End the pause of your own agent or, as root, of every agent. If the plan's figures hold any work, ask the vendor for fresh ones.\n" +
			"The reserve and the budget still hold.",
		Example: "  subgate resume\n  sudo subgate resume ada --unpaced 12h",
	}
	span := command.Flags().String("unpaced", "", "lift the pace for a `time` such as 12h or 2d; 0 restores it")
	command.RunE = func(cmd *cobra.Command, names []string) (err error) {
		var unpaced *time.Duration
		if cmd.Flags().Changed("unpaced") {
			if unpaced = new(time.Duration); *span != "0" {
				if *unpaced, err = usage.ParseSpan(*span); err != nil {
					return fmt.Errorf("--unpaced %w", err)
				}
			}
		}
		agents, err := selectAgents(cmd, names)
		if err != nil {
			return err
		}
		return usage.Resume(cmd.Context(), cmd.OutOrStdout(), agents, unpaced)
	}
	return command
}
