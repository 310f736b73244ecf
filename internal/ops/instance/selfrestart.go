package instance

import (
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"time"

	"github.com/prometheus/procfs"
)

// runsInside reports whether an agent's own tools started this process, in which case stopping the agent would kill it.
func (m Machine) runsInside(user string) bool {
	cgroups, _ := os.ReadFile(m.path("/proc/self/cgroup")) // Without cgroups there are no units either.
	units := regexp.QuoteMeta(UnitName(user)) + "|" + regexp.QuoteMeta(DSHUnitName(user))
	return regexp.MustCompile(`(?m)/(` + units + `)(/|$)`).Match(cgroups)
}

// checkNotInside refuses to let an agent stop itself, since the command would be killed halfway.
func (m Machine) checkNotInside(user string) error {
	if m.runsInside(user) {
		return fmt.Errorf("this command runs inside %s's own unit, and would be killed when that stops; run it from a login of your own", user)
	}
	return nil
}

// restartLater hands an agent's restart to a transient unit. That unit first waits for the privileged command that
// we are part of, such as `sudo apt upgrade`, and then for the agent's open turns, as any restart does.
func (m Machine) restartLater(ctx context.Context, user string, wait time.Duration, out io.Writer) error {
	unit := fmt.Sprintf("subgate-restart-%s-%d.service", user, os.Getpid())
	_, err := run(ctx, m.path("/usr/bin/systemd-run"), "--no-block", "--collect", "--service-type=oneshot", "--unit="+unit,
		fmt.Sprintf("--property=ExecStartPre=-timeout 1h tail --pid=%d --follow /dev/null", outermostRootProcess()),
		m.program(), "agent", "upgrade", "--wait="+wait.String(), user)
	if err == nil {
		fmt.Fprintf(out, "This command runs inside %s's own unit, so %[1]s will restart once it and the open turns have ended. See `journalctl -u %s`.\n", user, unit)
	}
	return err
}

// outermostRootProcess returns the last of this process's ancestors that runs as root, which is usually sudo.
func outermostRootProcess() int {
	pid := os.Getpid()
	for parentPID := os.Getppid(); parentPID > 1; {
		parent, _ := procfs.NewProc(parentPID) // If it has exited, the next call fails.
		status, err := parent.NewStatus()
		if err != nil || status.UIDs[1] != 0 {
			break
		}
		stat, _ := parent.Stat()
		pid, parentPID = parentPID, stat.PPID
	}
	return pid
}
