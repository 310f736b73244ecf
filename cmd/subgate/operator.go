package main

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/ops/signin"
)

func operatorCommands() []*cobra.Command {
	return []*cobra.Command{
		loginCommand(),
		parent("token", "Manage the token file", tokenSetCommand()),
		agentCommand(),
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
		Long:    "Put a token or an API key from stdin in the token file. A gateway that reads that file uses it from its next request.",
		Example: "  subgate token set        # for a gateway of your own\n  sudo subgate token set   # for the machine's agents\n  pass show claude | sudo subgate token set",
		// Cobra's own error would quote the argument.
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return errors.New("give the token on stdin; as an argument, other users and your shell's history see it")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			own, _ := settings.Load(os.Environ()) // An invalid value in another setting must not block a new token.
			path, err := filepath.Abs(cmp.Or(file, own.TokenFile))
			if err == nil {
				err = signin.SetToken(cmd.Context(), path, os.Stdin, cmd.ErrOrStderr())
			}
			if err == nil {
				signin.ExplainUse(cmd.Context(), own, path, cmd.ErrOrStderr())
			}
			return err
		},
	}
	command.Flags().StringVar(&file, "file", "", "the token file's `path` (default $GATEWAY_TOKEN_FILE, or "+settings.DefaultTokenFile+", or ~/.config/subgate/token on a machine without agents)")
	return command
}
