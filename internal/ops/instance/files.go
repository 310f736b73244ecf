package instance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/gofrs/flock"

	"github.com/subgate/subgate/internal/fileio"
	"github.com/subgate/subgate/internal/ops/poll"
	"github.com/subgate/subgate/packaging"
)

const (
	template = "gateway@.service"

	// systemd looks for the template in these folders, and the first one wins.
	adminUnits   = "/etc/systemd/system"
	localUnits   = "/usr/local/lib/systemd/system"
	packageUnits = "/usr/lib/systemd/system"

	localProgram = "/usr/local/bin/subgate"
	lockFile     = "/run/subgate.lock"
)

// userName matches the names that need no escaping in the name of a unit or a file.
var userName = regexp.MustCompile(`^[A-Za-z_][\w.-]*$`)

func checkName(user string) error {
	if !userName.MatchString(user) {
		return fmt.Errorf("%.100q is not a user's name: it may hold letters, digits and _.-, and starts with a letter or _", user)
	}
	return nil
}

// takeControl checks that the users' instances can be managed, and takes the lock that serializes `subgate agent` commands.
func (m Machine) takeControl(ctx context.Context, out io.Writer, users ...string) (release func(), err error) {
	for _, user := range users {
		if err := checkName(user); err != nil {
			return nil, err
		}
	}
	if err := m.checkControl(); err != nil {
		return nil, err
	}
	lock := flock.New(m.path(lockFile))
	locked, err := lock.TryLock()
	if err == nil && !locked {
		fmt.Fprintln(out, "Waiting for another `subgate agent` command to end.")
		_, err = lock.TryLockContext(ctx, poll.Interval)
	}
	return func() { lock.Close() }, err
}

// program returns the subgate that the units start. Without the package that is a copy, since `go install` leaves the original in somebody's home.
func (m Machine) program() string {
	if packaged, err := os.ReadFile(m.path(packageUnits, template)); err == nil && bytes.Contains(packaged, []byte(packaging.Program)) {
		return m.path(packaging.Program)
	}
	return m.path(localProgram)
}

// installUnits makes sure that systemd has the units, and that [Machine.program] is in place.
func (m Machine) installUnits(out io.Writer) (err error) {
	units := packaging.Units(localProgram)
	names := slices.Sorted(maps.Keys(units))
	if m.program() != m.path(localProgram) {
		for _, name := range names {
			err = errors.Join(err, removeFile(m.path(localUnits, name), out))
		}
		return err
	}
	binary, err := os.ReadFile(self)
	if err != nil {
		return err
	}
	err = writeFile(m.path(localProgram), binary, 0o755, out)
	for _, name := range names {
		err = errors.Join(err, writeFile(m.path(localUnits, name), []byte(units[name]), 0o644, out))
	}
	return err
}

// writeFile sets the content and mode of a file that belongs to root, and reports to out if the content changed.
func writeFile(path string, data []byte, mode fs.FileMode, out io.Writer) error {
	if err := fileio.MakeOpenFolder(filepath.Dir(path)); err != nil {
		return err
	}
	// The mode is set first, since the new file inherits the old one's.
	if err := os.Chmod(path, mode); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	changed, err := fileio.WriteIfChanged(path, data, mode)
	if changed {
		fmt.Fprintf(out, "Wrote %s.\n", path)
	}
	return err
}

func removeFile(path string, out io.Writer) error {
	err := os.Remove(path)
	if err == nil {
		fmt.Fprintf(out, "Removed %s.\n", path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
