package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/ops/instance"
)

func agendaCommands() []*cobra.Command {
	return []*cobra.Command{
		agendaCommand(), reportCommand(), parent("alert", "Say where alerts go, and try them", alertSetCommand(), alertTestCommand()), watchCommand(),
	}
}

// homeAgenda is one DSH home in the output of `subgate agenda --json`.
type homeAgenda struct {
	Agent string `json:"agent"`
	Home  string `json:"dshHome"`
	// Agenda is null if that home has none, or if Error says why it can't be read.
	Agenda *agenda.Agenda `json:"agenda"`
	Error  string         `json:"error,omitzero"`
}

func agendaCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "agenda [AGENT...]",
		Short: "Show what wakes next, and why a session is quiet",
		Long: "Show the reminders, goals, counts and holds of DSH's sessions. It calls no model, and works while DSH is down.\n" +
			"As root it covers every agent, and DSH_HOME if that is set.",
	}
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = func(cmd *cobra.Command, names []string) error {
		agents, err := selectDSHHomes(cmd, names)
		if err != nil {
			return err
		}
		var homes []homeAgenda
		var faults []error
		for _, agent := range agents {
			home := homeAgenda{Agent: agent.User, Home: agent.DSHHome}
			if home.Agenda, err = agenda.Read(agent.DSHHome); err != nil && !errors.Is(err, fs.ErrNotExist) {
				err = agent.Explain(err)
				home.Error, faults = err.Error(), append(faults, err)
			}
			homes = append(homes, home)
		}
		if *asJSON {
			return errors.Join(append(faults, printJSON(cmd, homes))...)
		}
		for i, home := range homes {
			if i > 0 {
				fmt.Fprintln(cmd.OutOrStdout())
			}
			switch name := cmp.Or(home.Agent, home.Home); {
			case home.Agenda != nil:
				faults = append(faults, home.Agenda.WriteText(cmd.OutOrStdout(), name, time.Now()))
			case home.Error != "":
				fmt.Fprintf(cmd.OutOrStdout(), "%s: the agenda can't be read.\n", name)
			default:
				fmt.Fprintf(cmd.OutOrStdout(), "%s: no DSH with subgate's plugin has run in %s.\n", name, home.Home)
			}
		}
		return errors.Join(faults...)
	}
	return command
}

// selectDSHHomes is [selectAgents] for the commands that look at DSH and need no gateway.
// With no names, a DSH_HOME that is set counts too, as the caller's own, and agents with no DSH give way to those with one.
func selectDSHHomes(cmd *cobra.Command, names []string) ([]*instance.Agent, error) {
	agents, err := selectAgents(cmd, names)
	if err != nil {
		return nil, err
	}
	agents = slices.DeleteFunc(agents, func(a *instance.Agent) bool { return a.DSHHome == "" })
	if len(names) == 0 && os.Getenv("DSH_HOME") != "" {
		home, err := config.Home()
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(agents, func(a *instance.Agent) bool { return a.DSHHome == home }) {
			agents = append(agents, &instance.Agent{DSHHome: home})
		}
	}
	if len(names) == 0 && slices.ContainsFunc(agents, hasDSH) {
		agents = slices.DeleteFunc(agents, func(a *instance.Agent) bool { return !hasDSH(a) })
	}
	if len(agents) == 0 {
		return nil, errors.New("there is no home folder to look for DSH in; set DSH_HOME")
	}
	return agents, nil
}

// hasDSH is false for a gateway that is only that, such as the guests'.
func hasDSH(agent *instance.Agent) bool {
	_, err := os.Lstat(agent.DSHHome)
	return err == nil || agent.Instance != nil && agent.Instance.DSH != nil
}
