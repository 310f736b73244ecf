package instance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Remove stops a user's instance and disables it. The user, their home and the token stay,
// and unless purge is set so do the settings, with which [Machine.Add] brings it back as it was.
func (m Machine) Remove(ctx context.Context, user string, purge bool, out io.Writer) error {
	unlock, err := m.takeControl(user)
	if err != nil {
		return err
	}
	defer unlock()
	i, unit := m.read(user), UnitName(user)
	if err := m.describe(ctx, i); err != nil {
		return err
	}
	if i.Unit.Enabled || i.Unit.State != stateInactive {
		if _, err := m.systemctl(ctx, "disable", "--now", unit); err != nil {
			return err
		}
		_, _ = m.systemctl(ctx, "reset-failed", unit) // It fails for a unit that stopped cleanly.
		fmt.Fprintf(out, "Stopped and disabled %s.\n", unit)
	} else {
		fmt.Fprintf(out, "%s is neither running nor enabled.\n", unit)
	}

	if !purge {
		if !errors.Is(i.Err, fs.ErrNotExist) {
			fmt.Fprintf(out, "Kept %s; --purge deletes it.\n", i.SettingsFile)
		}
		return nil
	}
	dropIn := m.dropInFile(user)
	err = errors.Join(removeFile(i.SettingsFile, out), removeFile(dropIn, out))
	_ = os.Remove(filepath.Dir(dropIn)) // It stays if it holds the operator's own drop-ins.
	return err
}
