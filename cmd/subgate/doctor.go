package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/ops/doctor"
	"github.com/subgate/subgate/internal/ops/status"
)

func doctorCommand() *cobra.Command {
	var options doctor.Options
	command := inspectCommand(&cobra.Command{
		Use:   "doctor [AGENT...]",
		Short: "Check the gateways, the engine and the DSH profiles from end to end",
		Long: `Check each gateway, the engine and each DSH profile that has the plugin, and say how to fix what fails.
With sudo, the profiles are each agent's. Your own DSH is tried out in a scratch home, on a scripted model.
It changes nothing, and without --live it spends nothing of the plan. The exit status is 1 if any check fails.`,
		Example: "  sudo subgate doctor\n  subgate doctor --profile web --live",
	}, func(cmd *cobra.Command, query status.Query, asJSON bool) (err error) {
		options.Query = query
		if options.DSHHome, err = config.Home(); err != nil && len(options.Profiles) > 0 {
			return err
		}
		if options.Binary, err = os.Executable(); err != nil {
			return err
		}
		report, err := doctor.Run(cmd.Context(), options)
		if err != nil {
			return err
		}
		if asJSON {
			return errors.Join(printJSON(cmd, report), report.Verdict())
		}
		return errors.Join(report.WriteText(cmd.OutOrStdout()), report.Verdict())
	})
	command.Flags().StringSliceVar(&options.Profiles, "profile", nil, "the `name` of a DSH profile to check (default: those under $DSH_HOME that have the plugin)")
	command.Flags().BoolVar(&options.Live, "live", false, "also ask the real model a short question for each gateway and profile, which the plan pays for")
	// Root passes this to the doctor that it runs as each agent.
	command.Flags().BoolVar(&options.ProfilesOnly, doctor.ProfilesOnlyFlag, false, "check only the caller's DSH profiles")
	command.Flags().Lookup(doctor.ProfilesOnlyFlag).Hidden = true
	return command
}
