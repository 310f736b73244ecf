package main

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/ops/ask"
)

func askCommand() *cobra.Command {
	asking := ask.Command{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}
	var agentName, gatewayUser string
	var noTools bool
	command := &cobra.Command{
		Use:   "ask [TEXT]",
		Short: "Ask your gateway, and stream its answer",
		Long: "Ask your own gateway, which then works in this folder, and stream its answer. Piped input follows TEXT.\n" +
			"At a terminal and with no text, hold a conversation.\n" +
			"The run is unattended, and can be held, unless someone has typed on its terminal in the last ten minutes.",
		Example: "  subgate ask \"How full is the disk?\"\n  git diff | subgate ask --no-tools \"Review this\"\n" +
			"  subgate ask --continue --file screen.png \"And what is this?\"\n  sudo subgate ask --agent ada",
		RunE: func(cmd *cobra.Command, args []string) error {
			own, err := settings.Load(os.Environ())
			if err != nil {
				return err
			}
			asking.StoreDir, asking.Keep = filepath.Join(own.StateDir, "ask"), own.Keep
			if asking.Agent, err = findAgent(cmd, agentName); err != nil {
				return err
			}
			asking.Agent.User = cmp.Or(gatewayUser, asking.Agent.User)
			asking.Client = asking.Agent.Client()
			defer asking.Client.Close()
			if cmd.Flags().Changed("no-tools") {
				asking.Request.BuiltinTools = new(!noTools)
			}
			return asking.Run(cmd.Context(), strings.Join(args, " "))
		},
	}
	flags := command.Flags()
	flags.StringVar(&agentName, "agent", "", "ask the gateway of the agent with this `name`")
	flags.BoolVarP(&asking.Continue, "continue", "c", false, "continue the last conversation in this folder")
	flags.StringArrayVarP(&asking.Files, "file", "f", nil, "attach the text, image or PDF at this `path`; may be repeated")
	flags.BoolVar(&asking.JSON, "json", false, "print the events, one on each line")
	flags.BoolVarP(&asking.NoStdin, "no-stdin", "n", false, "leave standard input alone")
	flags.StringVar(&asking.Request.Model, "model", "", "the model's `name`, such as opus or sonnet (default "+agentstream.DefaultModel+")")
	flags.StringVar(&asking.Request.System, "system", "", "`text` for the system prompt")
	flags.StringVar(&asking.Request.Effort, "effort", "", "the `level` of the model's effort: low, medium, high, xhigh or max")
	flags.StringVar(&asking.Request.Cwd, "cwd", "", "the tools' `folder` (default: this one, or on another user's gateway, its own)")
	flags.IntVar(&asking.Request.MaxTurns, "max-turns", 0, "the greatest `number` of model calls for one answer (default: the gateway's)")
	flags.BoolVar(&asking.Attended, "attended", false, "a person is waiting for the whole run, so it may use the reserve")
	flags.BoolVar(&asking.Unattended, "unattended", false, "nobody is waiting, even if someone has just typed")
	command.MarkFlagsMutuallyExclusive("attended", "unattended")
	flags.BoolVar(&noTools, "no-tools", false, "no shell, files or web")
	flags.StringVar(&gatewayUser, "gateway-user", "", "send nothing unless this OS `user` holds the port")
	return command
}
