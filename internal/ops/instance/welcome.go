package instance

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/internal/alert"
	"github.com/subgate/subgate/internal/loopback"
)

// welcome tells the operator how to reach the agent.
func (m Machine) welcome(ctx context.Context, i *Instance, out io.Writer) error {
	switch err := m.describe(ctx, i); {
	case err != nil:
		return err
	case i.DSH == nil && i.Unit.IsActive():
		fmt.Fprintf(out, "\nTo try it: sudo subgate ask --agent %s Hello\n", i.User)
	case i.DSH != nil && i.DSH.Unit.IsActive():
		fmt.Fprintln(out)
		i.explainAudience(out)
		if i.DSH.File.Get(settingAlertCommand) == "" && !alert.ReadCoverage(m.WatchDir(), time.Now()).HasAlerts {
			fmt.Fprintln(out, "To be told when work is late, stuck or lost, run: sudo subgate alert set --url URL")
		}
		return i.explainPage(ctx, out)
	}
	return nil
}

// loggedAddress returns the page's address as the running DSH logged it, or "".
func (d *DSH) loggedAddress(ctx context.Context) string {
	log, _ := run(ctx, "journalctl", "--quiet", "--output=cat", "--grep=^dsh web: ", "--lines=10", "_SYSTEMD_INVOCATION_ID="+d.Unit.invocation)
	return addressIn(log, d.Port)
}

// addressIn finds the address of the page at port in DSH's log. Later versions of DSH add a sign-in token to it. The agent can
// write to that log, so nothing else is taken from it.
func addressIn(log string, port int) string {
	return regexp.MustCompile(regexp.QuoteMeta(loopback.URL(port)) + `\b(/?\?[\w=&%.~-]+)?`).FindString(log)
}

// explainPage says how to open the page.
func (i *Instance) explainPage(ctx context.Context, out io.Writer) error {
	users, err := i.pageUsers()
	if err != nil {
		return err
	}
	var allowed []string
	for _, user := range users {
		allowed = append(allowed, user.String())
	}
	who := "Only " + strings.Join(allowed, ", ")
	if i.DSH.Open {
		who = "EVERY local user"
	}
	host, _ := os.Hostname() // The example is useful even without a host name.
	login := cmp.Or(os.Getenv("SUDO_USER"), "root")
	fmt.Fprintf(out, "%s can open the page of %s's DSH: %s\n", who, i.User, cmp.Or(i.DSH.loggedAddress(ctx), loopback.URL(i.DSH.Port)))
	fmt.Fprintf(out, "To open it from another computer: ssh -L %d:127.0.0.1:%[1]d %s@%s\n", i.DSH.Port, login, host)
	if !i.DSH.Open && !slices.Contains(allowed, login) {
		fmt.Fprintf(out, "First let %s in: sudo subgate agent add %s --allow %[1]s\n", login, i.User)
	}
	return nil
}
