package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/ops/instance"
	"github.com/subgate/subgate/internal/ops/usage"
)

func usageCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "usage [AGENT...]",
		Short: "Show who spent the plan",
		Long: "Show what your own agent has spent or, as root, what every agent has, including those that are stopped or removed.\n" +
			"The plan's weight and billed money are shown apart. It calls no model.",
		Example: "  subgate usage\n  sudo subgate usage --since 7d --by agent\n  sudo subgate usage --since yesterday --until today",
	}
	since := command.Flags().String("since", "", "the start: a `time` ago such as 24h or 7d, today, yesterday, or a date (default: 24 hours before the end)")
	until := command.Flags().String("until", "", "the end, which is not included: a `time` as for --since (default: now)")
	by := command.Flags().String("by", usage.BySession, "one row for each agent, session, cause, model, caller, hour or day")
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = func(cmd *cobra.Command, names []string) (err error) {
		now, query := time.Now(), usage.Query{By: *by}
		if cmd.Flags().Changed("until") {
			if query.Until, err = usage.ParseSince(*until, now); err != nil {
				return fmt.Errorf("--until %w", err)
			}
		}
		query.Since = cmp.Or(query.Until, now).Add(-24 * time.Hour)
		if cmd.Flags().Changed("since") {
			if query.Since, err = usage.ParseSince(*since, now); err != nil {
				return fmt.Errorf("--since %w", err)
			}
		}
		if !query.Until.IsZero() && !query.Until.After(query.Since) {
			return errors.New("--until must be later than --since")
		}
		own, err := settings.Load(os.Environ())
		if err != nil {
			return err
		}
		agents, err := usage.Select(cmd.Context(), instance.Machine{}, own, names)
		if err != nil {
			return err
		}
		report, err := usage.Gather(cmd.Context(), agents, query)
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
