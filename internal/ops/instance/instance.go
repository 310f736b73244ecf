// Package instance adds, finds and removes what systemd runs for each agent's OS user: a gateway, and perhaps a DSH.
package instance

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/loopback"
	"github.com/subgate/subgate/internal/ops/envfile"
)

const (
	settingsPrefix = "instance-"
	settingsSuffix = ".env"
)

// Machine is where instances live. The zero value is this machine.
type Machine struct {
	// Root, if set, replaces "/" in the paths of the machine's files.
	Root string
	// Systemctl, if set, replaces that program.
	Systemctl func(ctx context.Context, args ...string) (output string, err error)
	// CheckFirewall, if set, replaces [firewall.Check].
	CheckFirewall func() error
}

// Instance is one agent's gateway, as its files and systemd describe it.
type Instance struct {
	User string
	// SettingsFile is the path of its environment file.
	SettingsFile string
	// File and Settings are nil if the file can't be read, which is normal for anyone but root.
	File     *envfile.File
	Settings *settings.Settings
	// Err says why the file can't be read, or what is wrong in it.
	Err error
	// Unit is the zero value on a machine without systemd.
	Unit Unit
	// DSH is nil unless systemd runs the agent's DSH too.
	DSH *DSH

	stateDir string
}

// URL returns the instance's address, or "" if neither systemd nor its settings give one.
func (i *Instance) URL() string {
	if i.Unit.URL != "" || i.Settings == nil || i.Settings.Port == 0 {
		return i.Unit.URL
	}
	return loopback.URL(i.Settings.Port)
}

// ChangedSince returns one of the gateway's files that was written after its process started, or "".
func (i *Instance) ChangedSince(started time.Time) string {
	return changedSince(started, append([]string{i.SettingsFile}, i.Unit.Files...))
}

// settingsErr returns what is wrong in the settings of the gateway and of DSH.
func (i *Instance) settingsErr() error {
	if i.DSH == nil {
		return i.Err
	}
	return errors.Join(i.Err, i.DSH.Err)
}

func changedSince(started time.Time, paths []string) string {
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && info.ModTime().After(started) {
			return path
		}
	}
	return ""
}

// List returns the instances, sorted by name. It leaves out those that were removed and have only their settings left.
func (m Machine) List(ctx context.Context) ([]*Instance, error) {
	instances, err := m.configured()
	if err != nil || len(instances) == 0 || !m.hasSystemd() {
		return instances, err
	}
	if err := m.describe(ctx, instances...); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(instances, func(i *Instance) bool { return i.Unit.isOff() }), nil
}

// configured returns an instance for each settings file.
func (m Machine) configured() (instances []*Instance, err error) {
	entries, err := os.ReadDir(m.path(settings.ConfigDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("list the instances: %w; use sudo, or name one gateway with --port", err)
	}
	for _, entry := range entries {
		user := strings.TrimSuffix(strings.TrimPrefix(entry.Name(), settingsPrefix), settingsSuffix)
		if entry.Name() == settingsPrefix+user+settingsSuffix && userName.MatchString(user) {
			instances = append(instances, m.read(user))
		}
	}
	return instances, nil
}

func (m Machine) read(user string) *Instance {
	i := &Instance{User: user, SettingsFile: m.path(settings.ConfigDir, settingsPrefix+user+settingsSuffix), DSH: m.readDSH(user)}
	i.File, i.Err = readSettings(i.SettingsFile, i.load)
	i.stateDir = m.stateDir(i)
	return i
}

// readSettings reads an environment file, and has load check it. If the file has errors, it is returned along with them.
func readSettings(path string, load func(*envfile.File) error) (*envfile.File, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	file, err := parseSettings(data, load)
	if err != nil {
		return file, fmt.Errorf("%s: %w", path, err)
	}
	return file, nil
}

func parseSettings(data []byte, load func(*envfile.File) error) (*envfile.File, error) {
	file, err := envfile.Parse(data)
	if file != nil {
		err = errors.Join(err, load(file))
	}
	return file, err
}

// load reads Settings from the instance's file.
func (i *Instance) load(file *envfile.File) (err error) {
	// The settings folder may not exist yet, but will when the gateway starts, and that makes the shared token the default.
	defaults := []string{settingAuth + "=" + string(credential.Token), settingTokenFile + "=" + settings.DefaultTokenFile}
	given := slices.DeleteFunc(file.Environ(), func(entry string) bool { return entry == settingAuth+"=" || entry == settingTokenFile+"=" })
	i.Settings, err = settings.Load(append(defaults, given...))
	return err
}

func (m Machine) path(elements ...string) string {
	return filepath.Join(m.Root, filepath.Join(elements...))
}
