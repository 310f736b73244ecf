package instance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// The values of ActiveState that we tell apart.
const (
	stateActive   = "active"
	stateInactive = "inactive"
)

// logLines holds a failed start's reason, and what systemd made of it.
const logLines = 6

// Unit is what systemd says of one of an instance's units. Any user may ask.
type Unit struct {
	// State is systemd's word, such as "active" or "failed".
	State   string
	Enabled bool
	// URL is where the gateway told systemd that it listens. Under the Node gateway's unit it is empty.
	URL string
	// Files are the unit's own and its drop-ins.
	Files []string
	// Groups are those that the unit gives on top of the user's own.
	Groups []string
}

// IsActive reports whether the unit has started, and runs.
func (u Unit) IsActive() bool { return u.State == stateActive }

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
	args := []string{"show", "--property=ActiveState,UnitFileState,StatusText,FragmentPath,DropInPaths,Group,SupplementaryGroups"}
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
	}
	if url, ok := strings.CutPrefix(properties["StatusText"], "listening on "); ok && unit.State == stateActive {
		unit.URL = url
	}
	return unit
}

// restart returns once the gateway listens, or else with the end of its log.
func (m Machine) restart(ctx context.Context, unit string) error {
	since := fmt.Sprintf("--since=@%d", time.Now().Unix())
	// This lifts the limit on starts. It fails for a unit that was never loaded, which has none.
	_, _ = m.systemctl(ctx, "reset-failed", unit)
	_, err := m.systemctl(ctx, "restart", unit)
	if err == nil {
		return nil
	}
	_, _ = run(ctx, "journalctl", "--sync") // The log is a courtesy; err stands without it.
	log, _ := run(ctx, "journalctl", "--quiet", "--output=cat", since, "--unit="+unit)
	// The gateway's own records are routine; its last words are plain text.
	lines := slices.DeleteFunc(strings.Split(strings.TrimSpace(log), "\n"), func(line string) bool { return strings.HasPrefix(line, "msg=") })
	return fmt.Errorf("%w\n%s", err, strings.Join(lines[max(0, len(lines)-logLines):], "\n"))
}

func run(ctx context.Context, program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(output), nil
}
