package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/subgate/subgate/internal/ops/usage"
)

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
