package main

import (
	"cmp"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/ops/instance"
	"github.com/subgate/subgate/internal/ops/signin"
)

func operatorCommands() []*cobra.Command {
	return []*cobra.Command{
		loginCommand(),
		parent("token", "Manage the token file", tokenSetCommand()),
		parent("agent", "Manage the agents' gateways under systemd", agentAddCommand(), agentRemoveCommand()),
		statusCommand(),
		doctorCommand(),
	}
}

func loginCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "login [-- ENGINE FLAGS]",
		Short:   "Sign this OS user in with the engine's own sign-in",
		Example: "  subgate login\n  sudo -iu ada subgate login -- --email me@example.com",
		RunE: func(cmd *cobra.Command, args []string) error {
			return signin.Login(cmd.Context(), args, cmd.ErrOrStderr())
		},
	}
}

func tokenSetCommand() *cobra.Command {
	var file string
	command := &cobra.Command{
		Use:     "set",
		Short:   "Put a token or an API key from stdin in the token file",
		Long:    "Put a token or an API key from stdin in the token file. Running gateways use it from their next request.",
		Example: "  sudo subgate token set\n  pass show claude | sudo subgate token set",
		// Cobra's own error would quote the argument.
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return errors.New("give the token on stdin; as an argument, other users and your shell's history see it")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			own, _ := settings.Load(os.Environ()) // A bad value in another setting is no reason to keep an old token.
			return signin.SetToken(cmd.Context(), cmp.Or(file, own.TokenFile), os.Stdin, cmd.ErrOrStderr())
		},
	}
	command.Flags().StringVar(&file, "file", "", "the token file's `path` (default $GATEWAY_TOKEN_FILE, or "+settings.DefaultTokenFile+")")
	return command
}

func agentAddCommand() *cobra.Command {
	var options instance.Options
	command := &cobra.Command{
		Use:   "add USER",
		Short: "Run a gateway as USER, and wait until it is healthy",
		Long: `Install the engine, write the instance's settings, start gateway@USER and wait until it is healthy.
Run it again to change a setting or apply an edit. It restarts the gateway only if something changed.`,
		Example: "  sudo subgate agent add ada --create-user --allow dsh\n  sudo subgate agent add ada --auth login",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			options.User = args[0]
			return instance.Machine{}.Add(cmd.Context(), options, cmd.OutOrStdout())
		},
	}
	flags := command.Flags()
	flags.BoolVar(&options.CreateUser, "create-user", false, "make the OS user, with a home, if there is none")
	flags.StringSliceVar(&options.Allow, "allow", nil, "another OS `user` who may call, such as the platform's; may be repeated")
	flags.IntVar(&options.Port, "port", 0, "the `port` (default: the first free one from 8788)")
	flags.StringVar(&options.Auth, "auth", "", "the `kind` of credential: token, login or api-key (default token, or login if USER is signed in and there is no token)")
	flags.StringVar(&options.TokenFile, "token-file", "", "the `path` of a token or key of this agent's own (default "+settings.DefaultTokenFile+")")
	return command
}

func agentRemoveCommand() *cobra.Command {
	var purge bool
	command := &cobra.Command{
		Use:   "remove USER",
		Short: "Stop and disable USER's gateway",
		Long:  "Stop and disable gateway@USER. The OS user, their home and the token stay.",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return instance.Machine{}.Remove(cmd.Context(), args[0], purge, cmd.OutOrStdout())
		},
	}
	command.Flags().BoolVar(&purge, "purge", false, "delete the instance's settings too")
	return command
}
