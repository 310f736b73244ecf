package main

import (
	"os/signal"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"

	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/ops/instance"
)

func agentCommand() *cobra.Command {
	command := parent("agent", "Manage the agents' gateways and DSH under systemd",
		agentAddCommand(), agentRemoveCommand(), agentUpgradeCommand(), agentGuardCommand())
	// An ssh connection that drops in the middle of a restart must not leave an agent stopped.
	command.PersistentPreRun = func(*cobra.Command, []string) { signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE) }
	return command
}

func agentAddCommand() *cobra.Command {
	var options instance.Options
	command := &cobra.Command{
		Use:   "add USER",
		Short: "Run a gateway as USER, and with --dsh a DSH on it",
		Long: `Install the engine, write the agent's settings, start its units and wait until they work.
Run it again to change a setting or apply an edit. It restarts them only if something changed.`,
		Example: "  sudo subgate agent add ada --create-user --dsh --allow $USER\n" +
			"  sudo subgate agent add ada --set GATEWAY_RESERVE=30 --set maxPerDayCount=96\n" +
			"  sudo subgate agent add shop --create-user --dsh --public --guests guests",
		Args: cobra.ExactArgs(1),
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.BoolVar(&options.CreateUser, "create-user", false, "create the OS user, with a home, if it doesn't exist")
	flags.StringSliceVar(&options.Allow, "allow", nil, "another OS `user` who may call the gateway and open DSH's page, and so has the agent's shell; may be repeated")
	flags.IntVar(&options.Port, "port", 0, "the gateway's `port` (default: the first free one from 8788)")
	flags.StringVar(&options.Auth, "auth", "", "the `kind` of credential: token, login or api-key (default token, or login if USER is signed in and there is no token)")
	flags.StringVar(&options.TokenFile, "token-file", "", "the `path` of a token or key of this agent's own (default "+settings.DefaultTokenFile+")")
	flags.StringArrayVar(&options.Set, "set", nil, "change a gateway setting or a policy key, given as `NAME=VALUE`; may be repeated")
	withDSH := flags.Bool("dsh", false, "also run the agent's DeepSeek Harness; --dsh=false stops it, and deletes its settings")
	flags.StringVar(&options.DSH.Path, "dsh-path", "", "the `folders` of dsh and node, with a colon between, if they aren't on PATH")
	flags.IntVar(&options.DSH.PagePort, "page-port", 0, "the `port` of DSH's page (default: the first free one from 3080)")
	openPage := flags.Bool("open-page", false, "let every local user open DSH's page, and so have the agent's shell")
	flags.StringVar(&options.DSH.AlertCommand, "alert-command", "", "the `program` that is run with each alert; agents that are added later get it too")
	flags.StringVar(&options.DSH.Guests, "guests", "", "the `agent` whose gateway, with an API key, serves this one's guests")
	public := flags.Bool("public", false, "treat every session as a guest's, except those created in DSH's page or named with --owner-prefix")
	flags.StringArrayVar(&options.DSH.GuestPrefixes, "guest-prefix", nil, "treat sessions whose IDs start with this `prefix` as guests'; may be repeated")
	flags.StringArrayVar(&options.DSH.OwnerPrefixes, "owner-prefix", nil, "treat sessions whose IDs start with this `prefix` as your own; may be repeated")
	waitFlag(command, &options.Wait)

	command.RunE = func(cmd *cobra.Command, args []string) error {
		options.User = args[0]
		if flags.Changed("dsh") {
			options.WithDSH = withDSH
		}
		if flags.Changed("open-page") {
			options.DSH.OpenPage = openPage
		}
		if flags.Changed("public") {
			options.DSH.Public = public
		}
		return instance.Machine{}.Add(cmd.Context(), options, cmd.OutOrStdout())
	}
	return command
}

func agentRemoveCommand() *cobra.Command {
	var options instance.RemoveOptions
	command := &cobra.Command{
		Use:   "remove USER",
		Short: "Stop and disable USER's gateway and DSH",
		Long:  "Stop and disable USER's gateway and DSH. The OS user, their home and sessions, the policy, the ledger and the token stay.",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return instance.Machine{}.Remove(cmd.Context(), args[0], options, cmd.OutOrStdout())
		},
	}
	command.Flags().BoolVar(&options.Purge, "purge", false, "delete the agent's settings too")
	command.Flags().BoolVar(&options.Force, "force", false, "remove the agent even if it serves another agent's guests")
	return command
}

func agentUpgradeCommand() *cobra.Command {
	var wait time.Duration
	command := &cobra.Command{
		Use:   "upgrade [USER...]",
		Short: "Restart every agent, or those named, on this build of subgate",
		Long: `Restart each agent's gateway and DSH on this build of subgate, with its engine and its plugin.
Open turns may finish first. The package runs this by itself.`,
		RunE: func(cmd *cobra.Command, users []string) error {
			return instance.Machine{}.Upgrade(cmd.Context(), users, wait, cmd.OutOrStdout())
		},
	}
	waitFlag(command, &wait)
	return command
}

func agentGuardCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "guard USER",
		Short:  "Keep other users from the page of USER's DSH (systemd starts this)",
		Args:   cobra.ExactArgs(1),
		Hidden: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			// If this notification fails, systemd doesn't start DSH, which is the safe outcome.
			return instance.Machine{}.Guard(cmd.Context(), args[0], func() { _, _ = daemon.SdNotify(false, daemon.SdNotifyReady) })
		},
	}
}

func waitFlag(command *cobra.Command, wait *time.Duration) {
	command.Flags().DurationVar(wait, "wait", instance.DefaultWait, "the longest `time` for which a restart waits for open turns")
}
