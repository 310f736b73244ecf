package instance

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"github.com/subgate/subgate/internal/folder"
	"github.com/subgate/subgate/packaging"
)

const (
	template = "gateway@.service"

	// The folders in which systemd finds the template. The first wins.
	adminUnits   = "/etc/systemd/system"
	localUnits   = "/usr/local/lib/systemd/system"
	packageUnits = "/lib/systemd/system"

	localProgram = "/usr/local/bin/subgate"
	lockFile     = "/run/subgate.lock"
)

// takeControl checks that user's instance can be managed, and waits for any other command that manages one.
func (m Machine) takeControl(user string) (release func(), err error) {
	if !userName.MatchString(user) {
		return nil, fmt.Errorf("%.100q is not a user's name: it may hold letters, digits and _.-, and starts with a letter or _", user)
	}
	if err := m.checkControl(); err != nil {
		return nil, err
	}
	lock := flock.New(m.path(lockFile))
	return func() { lock.Close() }, lock.Lock()
}

// checkNoOldUnit refuses a template that would hide ours. It may hold rights that only its owner can carry over.
func (m Machine) checkNoOldUnit() error {
	path := m.path(adminUnits, template)
	text, err := os.ReadFile(path)
	if err != nil || bytes.Contains(text, []byte("\nStandardInput=file:")) {
		return nil //nolint:nilerr // A file that root can't read hides nothing.
	}
	return fmt.Errorf("%s would hide subgate's unit. Move any rights that you added there to a drop-in, "+
		"then run `mv %[1]s %[1]s.old` and this command again; running gateways go on meanwhile", path)
}

// installUnit makes sure that systemd has the template, and returns the program that this starts.
// Without the package, that is a copy of this one, since `go install` leaves it in somebody's home.
func (m Machine) installUnit(out io.Writer) (program string, err error) {
	localUnit := m.path(localUnits, template)
	if packaged, err := os.ReadFile(m.path(packageUnits, template)); err == nil && bytes.Contains(packaged, []byte(packaging.Program)) {
		return m.path(packaging.Program), removeFile(localUnit, out)
	}
	self, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return "", err
	}
	if err := writeFile(m.path(localProgram), self, 0o755, out); err != nil {
		return "", err
	}
	return m.path(localProgram), writeFile(localUnit, []byte(packaging.Unit(localProgram)), 0o644, out)
}

// writeFile replaces a file in one step. One that is already right keeps its time, which tells if a restart is due.
func writeFile(path string, data []byte, mode fs.FileMode, out io.Writer) error {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return os.Chmod(path, mode)
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if err := folder.MakeOpen(filepath.Dir(path)); err != nil {
		return err
	}
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(mode))
	if err != nil {
		return err
	}
	defer pending.Cleanup() //nolint:errcheck // It matters only after another error.
	if _, err := pending.Write(data); err != nil {
		return err
	}
	if err := pending.CloseAtomicallyReplace(); err != nil {
		return err
	}
	fmt.Fprintf(out, "Wrote %s.\n", path)
	return nil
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
