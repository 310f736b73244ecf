package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/subgate/subgate/internal/dsh"
	"github.com/subgate/subgate/internal/dsh/policy"
)

func policyCommand() *cobra.Command {
	var where dsh.PolicyLocation
	explain := &cobra.Command{
		Use:   "explain",
		Short: "Print the limits in force, and where each comes from",
		Long: `Print the merged policy, the origin of each value and the delays that follow from it.
The exit status is 1 if a file is missing or faulty, so that the strict policy would apply.`,
		Example: "  subgate policy explain --profile web\n  subgate policy explain --dir /srv/limits --agent night",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			dir, agent, err := where.Find()
			if err != nil {
				return err
			}
			loaded, fault := policy.Load(dir, agent)
			return errors.Join(loaded.Explain(cmd.OutOrStdout()), fault)
		},
	}
	flags := explain.Flags()
	flags.StringVar(&where.Profile, "profile", "", "the `name` of the DSH profile whose policy to explain (default: those that have the plugin)")
	flags.StringVar(&where.Dir, "dir", "", "the policy `folder` (default: the profile's limitsDir)")
	flags.StringVar(&where.Agent, "agent", "", "the `name` of the agent's own file, without .yml (default: the profile's limitsAgent)")
	return parent("policy", "Look at the limits on an agent's wake-ups and goals", explain)
}
