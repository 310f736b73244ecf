package main

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/subgate/subgate/internal/dsh"
	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/ops/instance"
)

func policyCommand() *cobra.Command {
	var where dsh.PolicyLocation
	explain := &cobra.Command{
		Use:   "explain [AGENT...]",
		Short: "Print the limits in force, and where each comes from",
		Long: `Print the merged policy, the origin of each value and the delays that follow from it.
As root, it does so for each agent that has a DSH, unless DSH_HOME or --dir is given.
The exit status is 1 if a file is missing or faulty, so that the strict policy would apply.`,
		Example: "  sudo subgate policy explain ada\n  subgate policy explain --profile web\n  subgate policy explain --dir /srv/limits --agent night",
		RunE: func(cmd *cobra.Command, names []string) error {
			agents, err := agentsToExplain(cmd, names, where)
			if err != nil {
				return err
			}
			if len(agents) > 0 {
				return explainAs(cmd, agents, where)
			}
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

// agentsToExplain returns the agents into whose profiles root must look, or none if the policy is the caller's to find.
func agentsToExplain(cmd *cobra.Command, names []string, where dsh.PolicyLocation) ([]*instance.Agent, error) {
	isRoot := os.Geteuid() == 0
	switch {
	case len(names) > 0 && where.Dir != "":
		return nil, errors.New("name agents or give --dir, not both")
	case len(names) == 0 && (!isRoot || where.Dir != "" || os.Getenv("DSH_HOME") != "" || os.Getenv("AGENT_LIMITS_DIR") != ""):
		return nil, nil
	}
	agents, err := selectAgents(cmd, names)
	if err != nil {
		return nil, err
	}
	agents = slices.DeleteFunc(agents, func(a *instance.Agent) bool {
		_, absent := os.Lstat(a.DSHHome)
		return a.Instance == nil || a.IsCaller() || len(names) == 0 && absent != nil
	})
	if len(agents) > 0 && !isRoot {
		return nil, fmt.Errorf("only root can look into the profiles of %s; use sudo", agents[0].User)
	}
	return agents, nil
}

// explainAs runs this command as each agent, whose profile may name any file as its policy.
func explainAs(cmd *cobra.Command, agents []*instance.Agent, where dsh.PolicyLocation) error {
	var failures []error
	for n, agent := range agents {
		if n > 0 {
			fmt.Fprintln(cmd.OutOrStdout())
		}
		text, err := agent.Output(cmd.Context(), "policy", "explain", "--profile="+where.Profile, "--agent="+where.Agent)
		fmt.Fprintf(cmd.OutOrStdout(), "== %s ==\n%s", agent.User, text)
		if err != nil {
			failures = append(failures, fmt.Errorf("the policy of %s: %w", agent.User, err))
		}
	}
	return errors.Join(failures...)
}
