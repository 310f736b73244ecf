package main

import "github.com/spf13/cobra"

func dshCommands() []*cobra.Command {
	return nil
}
