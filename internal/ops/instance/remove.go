package instance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// RemoveOptions says how to remove an agent.
type RemoveOptions struct {
	// Purge also deletes the settings, with which [Machine.Add] would restore the agent as it was.
	Purge bool
	// Force removes the agent even if it serves another agent's guests.
	Force bool
}

// Remove stops a user's gateway and DSH, and disables them. It keeps the user, their home and sessions, the policy, the ledger and the token.
func (m Machine) Remove(ctx context.Context, user string, options RemoveOptions, out io.Writer) error {
	unlock, err := m.takeControl(ctx, out, user)
	if err != nil {
		return err
	}
	defer unlock()
	i := m.read(user)
	if err := m.describe(ctx, i); err != nil {
		return err
	}
	if errors.Is(i.Err, fs.ErrNotExist) && i.DSH == nil && i.Unit.isOff() {
		instances, err := m.configured()
		return cmp.Or(err, noSuchAgent(user, instances))
	}
	dependents, err := m.dependents(ctx, user)
	if err := cmp.Or(err, m.checkNotInside(user)); err != nil {
		return err
	}
	if names := strings.Join(userNames(dependents), ", "); names != "" && !options.Force {
		return fmt.Errorf("%s serves the guests of %s; give them another gateway with `subgate agent add --guests`, or add --force to leave them unanswered", user, names)
	} else if names != "" {
		fmt.Fprintf(out, "The guests of %s will not be answered until %s is back.\n", names, user)
	}
	// An agent from an earlier release must not be taken for a moved one when it is added again.
	if !i.Unit.isOff() {
		err = m.recordResidence(user)
	}
	if err := errors.Join(err, m.removeDSH(ctx, i, options.Purge, out), m.disable(ctx, UnitName(user), i.Unit, out)); err != nil {
		return err
	}
	err = m.stopIdleWatcher(ctx, out)
	if !options.Purge {
		if !errors.Is(i.Err, fs.ErrNotExist) {
			fmt.Fprintf(out, "Kept %s; --purge deletes it.\n", i.SettingsFile)
		}
		return err
	}
	dropIn := m.dropInFile(user)
	err = errors.Join(err, removeFile(i.SettingsFile, out), removeFile(dropIn, out))
	_ = os.Remove(filepath.Dir(dropIn)) // It stays if it holds the operator's own drop-ins.
	return err
}

// removeDSH stops the instance's DSH, if it has one, removes the plugin from its profile, and revokes its right to call the
// guests' gateway.
func (m Machine) removeDSH(ctx context.Context, i *Instance, purge bool, out io.Writer) error {
	d := i.DSH
	if d == nil {
		return nil
	}
	if err := errors.Join(m.stopDSH(ctx, i.User), m.disable(ctx, DSHUnitName(i.User), d.Unit, out)); err != nil {
		return err
	}
	// The user may have been deleted, or may have broken the profile. Neither must prevent the removal.
	if printed, err := i.agent().Output(ctx, "dsh", "remove", "--profile", DSHProfile); err != nil {
		fmt.Fprintf(out, "The plugin may still be in the profile: %v\n%s", err, printed)
	} else {
		fmt.Fprintf(out, "Removed the plugin from the profile. The sessions stay in %s, and the policy in %s.\n", i.dshHome(), limitsDir)
	}
	if err := m.admitToGuests(ctx, i.User, d.guests(), false, DefaultWait, out); err != nil || !purge {
		return err
	}
	return removeFile(d.SettingsFile, out)
}

func (m Machine) disable(ctx context.Context, name string, unit Unit, out io.Writer) error {
	if unit.isOff() {
		fmt.Fprintf(out, "%s is neither running nor enabled.\n", name)
		return nil
	}
	if _, err := m.systemctl(ctx, "disable", "--now", name); err != nil {
		return err
	}
	_, _ = m.systemctl(ctx, "reset-failed", name) // It fails for a unit that stopped cleanly.
	fmt.Fprintf(out, "Stopped and disabled %s.\n", name)
	return nil
}
