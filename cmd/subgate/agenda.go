package main

import "github.com/spf13/cobra"

func agendaCommands() []*cobra.Command { return nil }
