package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// explainMisuse makes a command and its subcommands show their usage when a flag or an argument is wrong.
func explainMisuse(command *cobra.Command) {
	withUsage := func(cmd *cobra.Command, err error) error {
		if err == nil {
			return nil
		}
		return fmt.Errorf("%w\nUsage: %s; --help says more", err, cmd.UseLine())
	}
	command.SetFlagErrorFunc(withUsage)
	if check := command.Args; check != nil {
		command.Args = func(cmd *cobra.Command, args []string) error { return withUsage(cmd, check(cmd, args)) }
	}
	for _, child := range command.Commands() {
		explainMisuse(child)
	}
}

// wrapFlags fits the help's list of flags to the terminal.
func wrapFlags(root *cobra.Command) {
	if width, _, err := term.GetSize(int(os.Stdout.Fd())); err == nil {
		root.SetUsageTemplate(strings.ReplaceAll(root.UsageTemplate(), ".FlagUsages ", fmt.Sprintf(".FlagUsagesWrapped %d ", width)))
	}
}
