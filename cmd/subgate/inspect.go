package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/jsonx"
	"github.com/subgate/subgate/internal/ops/instance"
	"github.com/subgate/subgate/internal/ops/status"
)

func statusCommand() *cobra.Command {
	return inspectCommand(&cobra.Command{
		Use:   "status [USER...]",
		Short: "Show each gateway's health, runs, cache share and plan limits",
		Long:  "Show a row for each instance, and for the gateway at GATEWAY_PORT. The exit status is 1 if any is not healthy.",
	}, func(cmd *cobra.Command, query status.Query, asJSON bool) error {
		gateways, err := status.Survey(cmd.Context(), query)
		if err != nil {
			return err
		}
		if asJSON {
			return errors.Join(printJSON(cmd, gateways), status.Verdict(gateways))
		}
		return errors.Join(status.WriteTable(cmd.OutOrStdout(), gateways, time.Now()), status.Verdict(gateways))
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
