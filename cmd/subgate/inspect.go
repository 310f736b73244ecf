package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/jsonx"
	"github.com/subgate/subgate/internal/ops/instance"
	"github.com/subgate/subgate/internal/ops/status"
)

func statusCommand() *cobra.Command {
	return inspectCommand(&cobra.Command{
		Use:   "status [AGENT...]",
		Short: "Show the plan, and each agent's health, spending and holds",
		Long: `Show the plan's windows, and a row for each agent and for a gateway that you started yourself.
The exit status is 1 if one can't work, as with a full window, a dead credential or a stopped DSH that has work due.
It is also 1 while anything else is urgent, such as overdue work, and while alerts can't be delivered.`,
	}, func(cmd *cobra.Command, query status.Query, asJSON bool) error {
		home, _ := config.Home() // With no home, there is no DSH.
		report, err := status.Take(cmd.Context(), query, home)
		if err != nil {
			return err
		}
		if asJSON {
			return errors.Join(printJSON(cmd, report.Rows), report.Verdict())
		}
		return errors.Join(report.WriteText(cmd.OutOrStdout()), report.Verdict())
	})
}

// inspectCommand gives a command the arguments and flags that pick gateways, and --json.
func inspectCommand(command *cobra.Command, run func(cmd *cobra.Command, query status.Query, asJSON bool) error) *cobra.Command {
	port := command.Flags().Uint16("port", 0, "look only at the gateway on this `port`")
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = func(cmd *cobra.Command, users []string) error {
		own, err := settings.Load(os.Environ())
		if err != nil {
			return err
		}
		return run(cmd, status.Query{Own: own, Users: users, Port: int(*port)}, *asJSON)
	}
	return command
}

// findAgent returns the agent of that name, or the caller's own for "".
func findAgent(cmd *cobra.Command, name string) (*instance.Agent, error) {
	own, err := settings.Load(os.Environ())
	if err != nil {
		return nil, err
	}
	return instance.Machine{}.Find(cmd.Context(), own, name)
}

// selectAgents returns the agents of those names. With none, root gets all, and anyone else their own.
func selectAgents(cmd *cobra.Command, names []string) ([]*instance.Agent, error) {
	own, err := settings.Load(os.Environ())
	if err != nil {
		return nil, err
	}
	return instance.Machine{}.Select(cmd.Context(), own, names)
}

func printJSON(cmd *cobra.Command, value any) error {
	text, err := json.Marshal(value, jsonx.Options, jsontext.WithIndent("  "))
	if err == nil {
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\n", text)
	}
	return err
}
