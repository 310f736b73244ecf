package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/subgate/subgate/internal/gateway"
	"github.com/subgate/subgate/internal/gateway/engine/install"
	"github.com/subgate/subgate/internal/logging"
	"github.com/subgate/subgate/internal/ops/demo"
)

func gatewayCommands() []*cobra.Command {
	return []*cobra.Command{
		demoCommand(), serveCommand(), askCommand(),
		parent("engine", "Manage the pinned engine", engineInstallCommand()),
	}
}

func demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "See it work with no account: the real engine on a scripted model",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			path, err := install.Resolve(cmd.Context(), os.Getenv("GATEWAY_ENGINE"), cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			return demo.Run(cmd.Context(), path, cmd.OutOrStdout())
		},
	}
}

func serveCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "serve",
		Short: "Run the gateway on 127.0.0.1",
		Long:  "Run the gateway on 127.0.0.1. Its settings are GATEWAY_* variables, which it lists as it starts.",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return gateway.Serve(cmd.Context(), logging.New()) },
	}
}

func engineInstallCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "install",
		Short: "Install the pinned engine with npm, and print its path",
		Long:  "Install the pinned engine with npm, and print its path. Root installs it for every user.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			path, err := install.Ensure(cmd.Context(), cmd.ErrOrStderr())
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), path)
			}
			return err
		},
	}
}
