package instance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/alert"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/peer"
)

// WatchUnitName is the unit that runs `subgate watch`.
const WatchUnitName = "subgate-watch.service"

// wantedUnits holds a link for each of our units that is enabled.
const wantedUnits = adminUnits + "/multi-user.target.wants"

// Enabled is like [Machine.List], for a service that asks often and may run no program as root. It reads
// which units are enabled from systemd's links, and of a unit's other fields it fills in none.
func (m Machine) Enabled(ctx context.Context) (agents []*Agent, err error) {
	instances, err := m.configured()
	isEnabled := func(unit string) bool {
		_, err := os.Lstat(m.path(wantedUnits, unit))
		return err == nil || !m.hasSystemd()
	}
	for _, i := range instances {
		if i.Unit.Enabled = isEnabled(UnitName(i.User)); !i.Unit.Enabled {
			continue
		}
		if i.DSH != nil {
			i.DSH.Unit.Enabled = isEnabled(DSHUnitName(i.User))
		}
		// Only systemd knows the port of a gateway that takes a free one, or whose settings have been broken since it started.
		if i.URL() == "" && m.hasSystemd() {
			nobody := Machine{Root: m.Root, Systemctl: func(ctx context.Context, args ...string) (string, error) {
				return (&Agent{User: "nobody"}).output(ctx, "/bin/systemctl", args...)
			}}
			_ = nobody.describe(ctx, i) // Without a port, the gateway is reported as down.
		}
		agents = append(agents, i.agent())
	}
	return agents, err
}

// IsBeingChanged reports whether a `subgate agent` command is running, during which units stop and start.
func (m Machine) IsBeingChanged() bool {
	lock := flock.New(m.path(lockFile), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	isFree, err := lock.TryRLock()
	return err == nil && !isFree
}

// AlertCommand returns the alert command that root has set for this agent alone, or "".
func (a *Agent) AlertCommand() string { return a.dshSetting(settingAlertCommand) }

// GuestsClient returns a client of the gateway that serves the agent's guests, or nil if that is the agent's own.
func (a *Agent) GuestsClient() *agentstream.Client {
	guests, address := a.dshSetting(settingGuestUser), a.dshSetting(settingGuestGateway)
	if guests == "" || guests == a.User || address == "" {
		return nil
	}
	return &agentstream.Client{URL: address, Owner: guests}
}

func (a *Agent) dshSetting(name string) string {
	if a.Instance == nil || a.Instance.DSH == nil || a.Instance.DSH.File == nil {
		return ""
	}
	return a.Instance.DSH.File.Get(name)
}

// UID returns the uid of an instance's user, who must own the files that root reads from the agent's home. It is nil for any other agent.
func (a *Agent) UID() *int {
	if a.Instance == nil {
		return nil
	}
	uid, err := peer.ParseUser(a.User)
	if err != nil {
		return new(-1)
	}
	return new(int(uid))
}

// AlertDestination returns a destination that runs a program as the agent's user, in the folder
// and with the variables that the agent's DSH has. It refuses to run one as root.
func (a *Agent) AlertDestination(program string) alert.Destination {
	return alert.Command(program, func(ctx context.Context, name string, args ...string) *exec.Cmd {
		cmd := a.program(ctx, name, args...)
		account, err := user.Lookup(a.User)
		if err != nil || account.Uid == "0" {
			cmd.Err = errors.Join(err, errors.New("an alert command never runs as root"))
			return cmd
		}
		if d := a.Instance.DSH; d != nil && d.File != nil {
			cmd.Env = append(d.File.Environ(), cmd.Env...)
			if info, err := os.Lstat(filepath.Join(account.HomeDir, "work")); err == nil && info.IsDir() {
				cmd.Dir = filepath.Join(account.HomeDir, "work")
			}
		}
		return cmd
	})
}

// FindAlertCommand returns the absolute path of an alert command. Its error is worded to follow the name of a flag.
func FindAlertCommand(command string) (string, error) {
	path, err := exec.LookPath(command)
	if err != nil {
		return "", fmt.Errorf("must name one program, with no arguments: %w", err)
	}
	return filepath.Abs(path)
}

// CheckAlertCommand returns an error unless the agent can run a program that other agents run too, and can't replace it.
func (a *Agent) CheckAlertCommand(ctx context.Context, program string) error {
	if _, err := a.output(ctx, "/bin/sh", "-c", `test -r "$0" && test -x "$0"`, program); err != nil {
		return fmt.Errorf("%s can't run the alert command %s; put it in /usr/local/bin, with mode 755", a.User, program)
	}
	return checkOutOfReach(a.User, "have other agents run what it likes", program)
}

// startWatcher makes sure that the watcher is enabled and runs this build. If always is set, it restarts one that seems up to date.
func (m Machine) startWatcher(ctx context.Context, always bool, out io.Writer) error {
	unit, err := m.describeWatcher(ctx)
	// The watcher would find a new agent by itself, but the next command should find the agent covered.
	inputs := append([]string{m.program(), m.path(settings.ConfigDir)}, unit.Files...)
	if err != nil || !always && unit.Enabled && unit.IsActive() && changedSince(unit.Started, inputs) == "" {
		return err
	}
	if _, err := m.systemctl(ctx, "enable", "--no-reload", WatchUnitName); err != nil {
		return err
	}
	return m.restartUnit(ctx, out, WatchUnitName, func() error { return nil }) // The unit notifies systemd when it is ready.
}

// RestartWatcher returns once a running watcher has made a check with the present settings.
func (m Machine) RestartWatcher(ctx context.Context) (err error) {
	if m.hasSystemd() {
		_, err = m.systemctl(ctx, "try-restart", WatchUnitName)
	}
	return err
}

// stopIdleWatcher stops the watcher once the last agent has been removed, and leaves alerts to any bridge that is run by hand.
func (m Machine) stopIdleWatcher(ctx context.Context, out io.Writer) error {
	instances, err := m.List(ctx)
	if err != nil || len(instances) > 0 {
		return err
	}
	unit, err := m.describeWatcher(ctx)
	if err != nil || unit.isOff() {
		return err
	}
	return errors.Join(m.disable(ctx, WatchUnitName, unit, out), alert.WithdrawCoverage(m.WatchDir()))
}

func (m Machine) describeWatcher(ctx context.Context) (Unit, error) {
	block, err := m.systemctl(ctx, "show", "--property=ActiveState,UnitFileState,InactiveExitTimestampMonotonic,FragmentPath,DropInPaths", WatchUnitName)
	return parseUnit(strings.TrimSpace(block)), err
}

// WatchDir returns the folder of the machine's watcher.
func (m Machine) WatchDir() string { return m.path(alert.StateDir) }
