package main

import (
	"github.com/spf13/cobra"

	"github.com/subgate/subgate/internal/dsh/ostrov"
)

func ostrovCommand() *cobra.Command {
	return parent("ostrov", "Prepare the optional ostrov_api tool", &cobra.Command{
		Use:   "init KEY_DIR WORKSPACE",
		Short: "Prepare the store of request keys, which writes need",
		Long: `Prepare the store of request keys, which writes need. Run this as DSH's user.

KEY_DIR is the profile's ostrovApi.requestKeyDir, and WORKSPACE is the agent's
folder. Each gets a marker. If only the one in WORKSPACE is missing, it is
restored from the other. Nothing is ever overwritten.`,
		Example: "  subgate ostrov init ~/.dsh/ostrov-keys ~/agent",
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return ostrov.Init(args[0], args[1], cmd.OutOrStdout())
		},
	})
}
