package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/loopback"
	"github.com/subgate/subgate/internal/ops/ask"
	"github.com/subgate/subgate/internal/textfile"
)

func askCommand() *cobra.Command {
	session := ask.Session{Client: &agentstream.Client{}, In: os.Stdin, Out: os.Stdout, Err: os.Stderr}
	var noTools bool
	command := &cobra.Command{
		Use:   "ask [TEXT]",
		Short: "Ask the gateway on GATEWAY_PORT, and stream its answer",
		Long: "Ask the gateway on GATEWAY_PORT, and stream its answer. Piped input follows TEXT.\n" +
			"At a terminal and with no text, hold a conversation.\n" +
			"If GATEWAY_KEY_FILE is set, its key is sent.",
		Example: "  subgate ask \"How full is the disk?\"\n  git diff | subgate ask --no-tools \"Review this\"",
		RunE: func(cmd *cobra.Command, args []string) error {
			config, err := settings.Load(os.Environ())
			if err != nil {
				return err
			}
			session.Client.URL = loopback.URL(config.Port)
			if config.KeyFile != "" {
				if session.Client.Key, err = textfile.ReadSecret(config.KeyFile); err != nil {
					return fmt.Errorf("GATEWAY_KEY_FILE: %w", err)
				}
			}
			session.Request.BuiltinTools = new(!noTools)
			return session.Run(cmd.Context(), strings.Join(args, " "))
		},
	}
	flags := command.Flags()
	flags.StringVar(&session.Request.Model, "model", "", "the model (default: the gateway's)")
	flags.StringVar(&session.Request.System, "system", "", "text for the system prompt")
	flags.StringVar(&session.Request.Effort, "effort", "", "low, medium, high, xhigh or max")
	flags.StringVar(&session.Request.Cwd, "cwd", "", "the tools' folder (default: the gateway's; a relative path starts there)")
	flags.IntVar(&session.Request.MaxTurns, "max-turns", 0, "the most model calls for one answer (default: the gateway's)")
	flags.BoolVar(&noTools, "no-tools", false, "no shell, files or web")
	flags.StringVar(&session.Client.Owner, "gateway-user", "", "send nothing unless this OS user holds the port")
	return command
}
