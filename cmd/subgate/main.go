// Command subgate drives the official Claude Code engine for the agents of one machine.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/subgate/subgate/internal/version"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := rootCommand().ExecuteContext(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "subgate:", err)
		os.Exit(1)
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "subgate",
		Short: "A loopback gateway to the official Claude Code engine, for your own agents",
		Example: "  subgate demo                                     # see it work, with no account\n" +
			"  subgate login && subgate serve                   # a gateway of your own, for `subgate ask`\n" +
			"  sudo subgate agent add ada --create-user --dsh   # an agent on a server",
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	addGroup(root, "Gateway:", gatewayCommands()...)
	addGroup(root, "Unattended work:", append(planCommands(), agendaCommands()...)...)
	addGroup(root, "Operating:", operatorCommands()...)
	addGroup(root, "DeepSeek Harness:", dshCommands()...)
	explainMisuse(root)
	wrapFlags(root)
	return root
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, command := range commands {
		command.GroupID = title
		root.AddCommand(command)
	}
}

// parent returns a command that only holds others. Cobra would answer a
// mistyped subcommand with help and exit status 0; this one fails.
func parent(name, short string, children ...*cobra.Command) *cobra.Command {
	command := &cobra.Command{
		Use:   name,
		Short: short,
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	command.AddCommand(children...)
	return command
}
