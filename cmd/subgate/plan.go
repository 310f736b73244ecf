package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/subgate/subgate/internal/ops/usage"
)

func planCommands() []*cobra.Command {
	return []*cobra.Command{usageCommand(), pauseCommand(), resumeCommand()}
}

func usageCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "usage [AGENT...]",
		Short:   "Show who spent the plan",
		Long:    "Show what your own agent's gateway has spent or, as root, every agent's. It calls no model.",
		Example: "  subgate usage\n  sudo subgate usage --since yesterday --by agent",
	}
	sinceText := command.Flags().String("since", "24h", "the start: a `time` such as 24h or 7d, today, yesterday, or a date")
	by := command.Flags().String("by", usage.BySession, "one row for each agent, session, cause, model, caller, hour or day")
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = func(cmd *cobra.Command, names []string) error {
		since, err := usage.ParseSince(*sinceText, time.Now())
		if err != nil {
			return fmt.Errorf("--since %w", err)
		}
		agents, err := selectAgents(cmd, names)
		if err != nil {
			return err
		}
		report, err := usage.Gather(cmd.Context(), agents, since, *by)
		switch {
		case report == nil:
			return err
		case *asJSON:
			return errors.Join(printJSON(cmd, report), err)
		default:
			return errors.Join(report.WriteTable(cmd.OutOrStdout()), err)
		}
	}
	return command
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
