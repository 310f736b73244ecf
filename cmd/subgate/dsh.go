package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/subgate/subgate/internal/dsh"
	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/profile"
	"github.com/subgate/subgate/internal/logging"
	"github.com/subgate/subgate/internal/ops/migrate"
)

func dshCommands() []*cobra.Command {
	return []*cobra.Command{
		parent("dsh", "Install or remove the plugin for DeepSeek Harness", dshInstallCommand(), dshRemoveCommand()),
		policyCommand(),
		bridgeCommand(),
		ostrovCommand(),
	}
}

func dshInstallCommand() *cobra.Command {
	options := profile.Options{Takeover: migrate.Takeover}
	command := profileCommand("install", "Put the plugin in a DSH profile, or upgrade it", func(cmd *cobra.Command, home, name string) (err error) {
		if options.Binary, err = os.Executable(); err != nil {
			return err
		}
		options.OwnGateway = func() (url, user string) {
			agent, err := findAgent(cmd, "")
			if err != nil {
				return "", "" // The defaults stay, and nothing is sent to a port that isn't the caller's.
			}
			return agent.URL, agent.User
		}
		return profile.Install(home, name, options, cmd.OutOrStdout())
	})
	command.Example = "  subgate dsh install --profile web\n  subgate dsh install --profile web --gateway http://127.0.0.1:8789 --gateway-user ada --hands engine"
	flags := command.Flags()
	flags.StringVar(&options.Gateway, "gateway", "", "the gateway's `URL` (default: your own gateway's)")
	flags.StringVar(&options.GatewayUser, "gateway-user", "", "the OS `user` who must own the gateway's port (default: DSH's own)")
	flags.StringVar(&options.Hands, "hands", "", "whose shell, file and web tools the agent uses: platform (DSH's, the default) or engine")
	flags.StringVar(&options.GuestGateway, "guest-gateway", "", "the `URL` of the gateway for guests")
	flags.StringVar(&options.GuestGatewayUser, "guest-gateway-user", "", "the OS `user` who must own that gateway's port")
	flags.StringVar(&options.AlertCommand, "alert-command", "", "a `program` that is run with each alert as its argument")
	flags.StringVar(&options.LimitsDir, "limits-dir", "", "the `folder` of the policy files (default $DSH_HOME/limits)")
	flags.StringVar(&options.LimitsAgent, "limits-agent", "", "the `name` of this profile's policy file (default agent)")
	return command
}

func dshRemoveCommand() *cobra.Command {
	return profileCommand("remove", "Take the plugin out of a DSH profile", func(cmd *cobra.Command, home, name string) error {
		return profile.Remove(home, name, cmd.OutOrStdout())
	})
}

// profileCommand returns a command that works on one profile under $DSH_HOME.
func profileCommand(use, short string, run func(cmd *cobra.Command, home, name string) error) *cobra.Command {
	command := &cobra.Command{Use: use + " --profile NAME", Short: short, Args: cobra.NoArgs}
	name := command.Flags().String("profile", "", "the `name` of a profile under $DSH_HOME, such as web or headless")
	cobra.CheckErr(command.MarkFlagRequired("profile"))
	command.RunE = func(cmd *cobra.Command, _ []string) error {
		home, err := config.Home()
		if err != nil {
			return err
		}
		if err := profile.BecomeOwner(home); err != nil {
			return err
		}
		return run(cmd, home, *name)
	}
	return command
}

func bridgeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "bridge",
		Short: "Serve the DSH plugin on stdin and stdout (the plugin starts this)",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			log := logging.New().With("plugin", "subgate")
			return dsh.Serve(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout(), log)
		},
	}
}
