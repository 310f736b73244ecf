package instance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/subgate/subgate/internal/printable"
)

// These are the values of ActiveState that we distinguish.
const (
	stateActive   = "active"
	stateInactive = "inactive"
)

// logLines is enough lines of a log to include the reason for a failed start, and systemd's reaction.
const logLines = 12

// Unit is systemd's description of one of an instance's units. Any user can get it.
type Unit struct {
	// State is the unit's ActiveState, such as "active" or "failed".
	State   string
	Enabled bool
	// Started is when the unit last left the inactive state.
	Started time.Time
	// URL is where the gateway told systemd that it listens. Under the Node gateway's unit it is empty.
	URL string
	// Files are the unit file and its drop-ins.
	Files []string
	// Groups are the groups that the unit adds to the user's own.
	Groups []string

	// invocation identifies the unit's log entries since it last started.
	invocation string
}

// IsActive reports whether the unit has finished starting, and is still running.
func (u Unit) IsActive() bool { return u.State == stateActive }

func (u Unit) isOff() bool { return !u.Enabled && u.State == stateInactive }

// UnitName returns the name of the unit that runs a user's gateway.
func UnitName(user string) string { return "gateway@" + user + ".service" }

func (m Machine) hasSystemd() bool {
	_, err := os.Stat(m.path("/run/systemd/system"))
	return err == nil
}

// checkControl returns an error unless this process can manage the machine's units.
func (m Machine) checkControl() error {
	switch {
	case !m.hasSystemd():
		return errors.New("systemd is not running here; start `subgate serve` as the agent's user with this machine's own supervisor")
	case m.Root == "" && os.Geteuid() != 0:
		return errors.New("only root can add and remove agents; use sudo")
	default:
		return nil
	}
}

func (m Machine) systemctl(ctx context.Context, args ...string) (string, error) {
	if m.Systemctl != nil {
		return m.Systemctl(ctx, args...)
	}
	return run(ctx, "systemctl", args...)
}

// describe asks systemd about each instance's units.
func (m Machine) describe(ctx context.Context, instances ...*Instance) error {
	args := []string{"show", "--property=ActiveState,UnitFileState,InvocationID,InactiveExitTimestampMonotonic,StatusText,FragmentPath,DropInPaths,Group,SupplementaryGroups"}
	var units []*Unit
	for _, i := range instances {
		args, units = append(args, UnitName(i.User)), append(units, &i.Unit)
		if i.DSH != nil {
			args, units = append(args, DSHUnitName(i.User), GuardUnitName(i.User)), append(units, &i.DSH.Unit, &i.DSH.Guard)
		}
	}
	output, err := m.systemctl(ctx, args...)
	if err != nil {
		return err
	}
	blocks := strings.Split(strings.TrimSpace(output), "\n\n")
	if len(blocks) != len(units) {
		return fmt.Errorf("systemctl described %d units of %d", len(blocks), len(units))
	}
	for n, block := range blocks {
		*units[n] = parseUnit(block)
	}
	return nil
}

func parseUnit(block string) Unit {
	properties := map[string]string{}
	for line := range strings.Lines(block) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		properties[name] = value
	}
	unit := Unit{
		State:   properties["ActiveState"],
		Enabled: strings.HasPrefix(properties["UnitFileState"], "enabled"),
		Files:   strings.Fields(properties["FragmentPath"] + " " + properties["DropInPaths"]),
		Groups:  strings.Fields(properties["Group"] + " " + properties["SupplementaryGroups"]),

		invocation: properties["InvocationID"],
	}
	// Only the monotonic timestamp is more precise than a second.
	var now unix.Timespec
	if micros, err := strconv.ParseInt(properties["InactiveExitTimestampMonotonic"], 10, 64); err == nil && unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) == nil {
		unit.Started = time.Now().Add(time.Duration(micros)*time.Microsecond - time.Duration(now.Nano()))
	}
	if url, ok := strings.CutPrefix(properties["StatusText"], "listening on "); ok && unit.State == stateActive {
		unit.URL = url
	}
	return unit
}

// restartUnit restarts a unit and calls ready, which waits until the unit works. If either step fails, the error ends with the
// last lines that the unit and its helpers logged.
func (m Machine) restartUnit(ctx context.Context, out io.Writer, unit string, ready func() error, helpers ...string) error {
	fmt.Fprintf(out, "Starting %s.\n", unit)
	journal := []string{"--quiet", "--output=cat", fmt.Sprintf("--since=@%.6f", float64(time.Now().UnixMicro())/1e6)}
	for _, name := range append(helpers, unit) {
		// This resets systemd's start rate limit. It fails for a unit that was never loaded, which is harmless.
		_, _ = m.systemctl(ctx, "reset-failed", name)
		journal = append(journal, "--unit="+name)
	}
	_, err := m.systemctl(ctx, "restart", unit)
	if err == nil {
		if err = ready(); err == nil {
			return nil
		}
		err = fmt.Errorf("%s does not answer: %w; see `journalctl -u %[1]s`", unit, err)
	}
	_, _ = run(ctx, "journalctl", "--sync") // The error is reported even if the log can't be read.
	log, _ := run(ctx, "journalctl", journal...)
	var lines []string
	for line := range strings.Lines(log) {
		// Our structured log records and Node's stack traces would bury the reason, which is in plain text.
		if line = printable.Line(line); len(line) > 1 && !strings.HasPrefix(line, "msg=") && !strings.HasPrefix(line, "at ") {
			lines = append(lines, fmt.Sprintf("%.400s", line))
		}
	}
	return fmt.Errorf("%w\n%s", err, strings.Join(lines[max(0, len(lines)-logLines):], "\n"))
}

func run(ctx context.Context, program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	// In its own process group, the command gets no Ctrl-C from the terminal, so only ctx stops it.
	cmd.Stderr, cmd.SysProcAttr = &stderr, &unix.SysProcAttr{Setpgid: true}
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(output), nil
}
