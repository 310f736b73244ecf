package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"

	"github.com/subgate/subgate/internal/dsh"
	"github.com/subgate/subgate/internal/fileio"
	"github.com/subgate/subgate/internal/logging"
	"github.com/subgate/subgate/internal/ops/instance"
	"github.com/subgate/subgate/internal/ops/watch"
	"github.com/subgate/subgate/internal/printable"
)

// These bound what root waits for, and shows, of an agent's own alert command.
const (
	alertTestTimeout = 2 * time.Minute
	alertTestBytes   = 16 << 10
)

func watchCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "watch",
		Short: "Send the alerts and the daily report for every agent (systemd starts this)",
		Long: "Read every agent's status and agenda four times a minute, and send alerts, the daily report and the heartbeat.\n" +
			"`subgate agent add` runs this as subgate-watch.service. It takes no connections.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if os.Geteuid() != 0 {
				return errors.New("only root can watch the machine's agents; use sudo. A DSH that you run yourself sends its own alerts")
			}
			service, err := watch.Open(instance.Machine{}, logging.New())
			if err != nil {
				return err
			}
			defer service.Close()
			service.Run(cmd.Context(), func() { _, _ = daemon.SdNotify(false, daemon.SdNotifyReady+"\n"+daemon.SdNotifyWatchdog) })
			return nil
		},
	}
}

func alertSetCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "set",
		Short: "Say where the machine's alerts, daily report and heartbeat go",
		Long: "Say where the machine's alerts go. A setting that isn't given stays as it is, and the value off turns one off.\n" +
			"A URL is a secret. Give - to read it from stdin, since other users and sudo's log see a command line.",
		Example: "  sudo subgate alert set --url https://ntfy.sh/YOUR-TOPIC\n  sudo subgate alert set --command /usr/local/bin/notify --report-at 07:30",
		// Cobra's own error would quote the argument.
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return errors.New("it takes only flags, such as --url")
			}
			return nil
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.String("url", "", "post each alert's text to this `URL`, with the headers Title and Priority, as ntfy takes them")
	flags.String("command", "", "run this `program` with each alert's text, as the user of the agent that it is about")
	flags.String("heartbeat", "", "request this `URL` every five minutes, so that an outside monitor notices a dead server")
	flags.String("report-at", "", "the local `time` of the daily report (default 08:00)")
	command.RunE = func(cmd *cobra.Command, _ []string) error {
		if os.Geteuid() != 0 {
			return errors.New("only root can set the machine's alerts; use sudo. For a DSH that you run yourself, use `subgate dsh install --alert-command`")
		}
		values, stdin := map[string]string{}, bufio.NewScanner(fileio.NewTextReader(cmd.InOrStdin()))
		for _, flag := range []struct{ name, setting string }{
			{"url", watch.SettingURL}, {"command", watch.SettingCommand}, {"heartbeat", watch.SettingHeartbeat}, {"report-at", watch.SettingReportAt},
		} {
			if !flags.Changed(flag.name) {
				continue
			}
			value := strings.TrimSpace(flags.Lookup(flag.name).Value.String())
			if value == "-" {
				for value = ""; value == "" && stdin.Scan(); {
					value = strings.TrimSpace(stdin.Text())
				}
			}
			if values[flag.setting] = value; value == "" {
				return fmt.Errorf("--%s is empty; to turn it off, give off", flag.name)
			}
		}
		return watch.Set(cmd.Context(), instance.Machine{}, values, cmd.OutOrStdout())
	}
	return command
}

func alertTestCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "test [AGENT...]",
		Short: "Send a test alert to each place where alerts go",
		RunE: func(cmd *cobra.Command, names []string) error {
			agents, err := selectDSHHomes(cmd, names)
			if err != nil {
				return err
			}
			ctx, out := cmd.Context(), cmd.OutOrStdout()
			var faults []error
			// What the machine's watcher doesn't reach is left to the agent's own bridge.
			if os.Geteuid() == 0 && slices.ContainsFunc(agents, func(a *instance.Agent) bool { return a.Instance != nil }) {
				agents, err = watch.Try(ctx, instance.Machine{}, agents, out)
				faults = append(faults, err)
			}
			for _, agent := range agents {
				switch owner := instance.OwnerOf(agent.DSHHome); {
				case agent.Instance == nil && owner != nil:
					faults = append(faults, tryAlertsAs(ctx, owner, out))
				case agent.Instance == nil || agent.IsCaller():
					faults = append(faults, dsh.TryAlerts(ctx, agent.DSHHome, out))
				case os.Geteuid() != 0:
					faults = append(faults, fmt.Errorf("only root can try %s's alerts; use sudo", agent.User))
				case !hasDSH(agent):
					faults = append(faults, fmt.Errorf("%s's alerts go nowhere; `sudo subgate alert set --url URL` sends them", agent.User))
				default:
					faults = append(faults, tryAlertsAs(ctx, agent, out))
				}
			}
			return errors.Join(faults...)
		},
	}
}

// tryAlertsAs has the agent's user do the test, since the agent may have chosen the command.
func tryAlertsAs(ctx context.Context, agent *instance.Agent, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, alertTestTimeout)
	defer cancel()
	child := agent.Command(ctx, "alert", "test")
	printed, writer := io.Pipe()
	child.Stdout, child.Stderr = writer, writer
	ended := make(chan error, 1)
	go func() {
		ended <- child.Run()
		writer.Close()
	}()
	for lines := bufio.NewScanner(io.LimitReader(printed, alertTestBytes)); lines.Scan(); {
		fmt.Fprintf(out, "%s: %s\n", agent.User, printable.Line(lines.Text()))
	}
	_, _ = io.Copy(io.Discard, printed) // A pipe that was closed without an error gives none.
	if err := <-ended; err != nil {
		return fmt.Errorf("%s's alerts don't work (%w)", agent.User, err)
	}
	return nil
}
