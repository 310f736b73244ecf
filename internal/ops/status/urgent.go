package status

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/subgate/subgate/internal/alert"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/ops/instance"
	"github.com/subgate/subgate/internal/ops/watch"
	"github.com/subgate/subgate/internal/peer"
	"github.com/subgate/subgate/internal/printable"
)

const (
	// lostWorkTime is how long lost work counts as urgent if its alert can't be delivered.
	lostWorkTime = 24 * time.Hour
	// watcherTimeout is how long the watcher may go without a check.
	watcherTimeout = 2 * time.Minute
)

// urgentConditions returns a line for each kind of urgent condition that an agent is in, apart from those that [Row.Blocked] names.
// The gateway may be nil. watched is the memory of the machine's watcher.
func urgentConditions(ctx context.Context, agent *instance.Agent, g *Gateway, watched alert.Memory, now time.Time) (lines []string) {
	a, home := &alert.Agent{Name: agent.User, IsManaged: agent.Instance != nil, UID: agent.UID()}, agent.DSHHome
	// A bridge names its events by its own user, who need not be the user of a gateway that was started by hand.
	var info unix.Stat_t
	if agent.Instance == nil && unix.Stat(filepath.Join(home, alert.FileName), &info) == nil {
		a.Name = peer.User(info.Uid).String()
	}
	if errors.Is(unix.Access(filepath.Join(home, agenda.FileName), unix.R_OK), unix.EACCES) {
		home = ""
	}
	guests := agent.GuestsClient()
	if guests != nil {
		defer guests.Close()
	}
	if a.Observe(ctx, nil, guests, home); g != nil && !g.Forbidden {
		a.Gateway = &alert.Gateway{User: g.Agent, Status: g.Status, Problem: g.Problem}
	}
	var own alert.Memory
	if home != "" {
		own, _ = alert.ReadMemory(home, a.UID) // Without it, no alert counts as delivered.
	}

	var first []*alert.Finding
	counts := map[string]int{}
	for f := range alert.Find(a, now) {
		switch {
		case f.Severity != alert.Urgent || !f.IsDue(now):
		case slices.Contains([]string{alert.KindGatewayDown, alert.KindCredential, alert.KindFull}, f.Kind) && f.Detail == "", f.Kind == alert.KindDSHDown:
		case f.IsLost() && (now.Sub(f.Since) >= lostWorkTime || watched.HasDelivered(f) || own.HasDelivered(f)):
		default:
			if counts[f.Kind]++; counts[f.Kind] == 1 {
				first = append(first, f)
			}
		}
	}
	for _, f := range first {
		line := f.Summary()
		if more := counts[f.Kind] - 1; more > 0 {
			line += fmt.Sprintf(" (and %d more)", more)
		}
		lines = append(lines, line)
	}
	return lines
}

// watcherProblem says why the machine's alerts don't reach the owner, or returns "".
func watcherProblem(machine instance.Machine, watched alert.Memory, now time.Time) string {
	if coverage := alert.ReadCoverage(machine.WatchDir(), now); coverage.HasAlerts && now.Sub(coverage.Checked) > watcherTimeout {
		return fmt.Sprintf("no alerts go out, since the watcher's last check was %s ago; run `sudo systemctl restart %s`",
			printable.Span(now.Sub(coverage.Checked)), instance.WatchUnitName)
	}
	if _, err := watch.LoadSettings(machine); err != nil && !errors.Is(err, fs.ErrPermission) {
		return "the settings for alerts have a fault: " + err.Error()
	}
	if failures := slices.Sorted(watched.Failures()); len(failures) > 0 {
		return fmt.Sprintf("%s can't be delivered: %s; `sudo subgate alert test` tries again", printable.Count(len(failures), "alert"), failures[0])
	}
	return ""
}
