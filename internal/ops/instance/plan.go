package instance

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/loopback"
	"github.com/subgate/subgate/internal/ops/envfile"
	"github.com/subgate/subgate/internal/peer"
)

// These are the settings that Add writes.
const (
	settingPort       = settings.Prefix + "PORT"
	settingAuth       = settings.Prefix + "AUTH"
	settingTokenFile  = settings.Prefix + "TOKEN_FILE"
	settingAllowUsers = settings.Prefix + "ALLOW_USERS"
)

// plan returns the instance with the options and assignments applied to its settings, which it checks. It writes nothing.
func (m Machine) plan(options Options, account *user.User, assignments ...assignment) (*Instance, error) {
	i := m.read(options.User)
	isNew := errors.Is(i.Err, fs.ErrNotExist)
	if isNew {
		i.File, i.Err = envfile.Parse([]byte(settingsHeader(UnitName(i.User), i.User)))
	}
	if i.File == nil {
		return nil, i.Err
	}
	// An assignment may repair a bad value, so the file is checked as it will be afterwards.
	oldPort, culprit := i.port(), i.SettingsFile
	if i.Err == nil {
		culprit = "--set"
	}
	for _, a := range assignments {
		i.File.Set(a.name, a.value)
	}
	if _, i.Err = parseSettings([]byte(i.File.String()), i.load); i.Err != nil {
		return nil, fmt.Errorf("%s: %w", culprit, i.Err)
	}
	if slices.ContainsFunc(assignments, func(a assignment) bool { return a.name == settingPort }) {
		options.Port = cmp.Or(options.Port, i.port())
	}
	isAuthChosen := !isNew || i.File.Get(settingAuth) != ""

	// An existing GATEWAY_PORT=0, which picks a free port at each start, is kept.
	if isNew || i.Settings.Port != 0 || options.Port != 0 {
		port, err := m.choosePort(i.SettingsFile, oldPort, options.Port, settings.DefaultPort, "--port", i)
		if err != nil {
			return nil, err
		}
		i.File.Set(settingPort, strconv.Itoa(port))
	}
	switch {
	case options.Auth != "":
		i.File.Set(settingAuth, options.Auth)
	case isAuthChosen:
	case options.TokenFile == "" && i.File.Get(settingTokenFile) == "" && !m.hasToken() && account != nil && isSignedIn(account):
		i.File.Set(settingAuth, string(credential.Login))
	default:
		i.File.Set(settingAuth, string(credential.Token))
	}
	if options.TokenFile != "" {
		path, err := filepath.Abs(options.TokenFile)
		if err != nil {
			return nil, err
		}
		i.File.Set(settingTokenFile, path)
	}
	if err := i.allow(options.Allow); err != nil {
		return nil, err
	}
	return i, i.load(i.File)
}

func settingsHeader(unit, user string) string {
	return fmt.Sprintf("# Settings of %s. After an edit, run: subgate agent add %s\n", unit, user)
}

// port returns the port in the gateway's settings, or 0.
func (i *Instance) port() int {
	if i.Settings == nil {
		return 0
	}
	return i.Settings.Port
}

// choosePort returns the port for one of an instance's settings files. It prefers the port that a flag asked for, then the one
// that the file already has, and then the lowest free port starting at first.
func (m Machine) choosePort(file string, has, asked, first int, flag string, planned *Instance) (int, error) {
	instances, err := m.configured()
	if err != nil {
		return 0, err
	}
	// A stopped or removed instance keeps its ports, since its callers still name them.
	holders := map[int]string{}
	for _, i := range append(slices.DeleteFunc(instances, func(i *Instance) bool { return i.User == planned.User }), planned) {
		if i.SettingsFile != file {
			holders[i.port()] = i.SettingsFile
		}
		if i.DSH != nil && i.DSH.SettingsFile != file {
			holders[i.DSH.Port] = i.DSH.SettingsFile
		}
	}
	check := func(port int) error {
		if holder, taken := holders[port]; taken {
			return fmt.Errorf("port %d is taken by %s; choose another with %s", port, holder, flag)
		}
		if port == has {
			return nil
		}
		listener, err := loopback.Listen(port)
		if err != nil {
			return fmt.Errorf("%w; choose another port with %s", err, flag)
		}
		return listener.Close()
	}
	if port := cmp.Or(asked, has); port != 0 {
		return port, check(port)
	}
	for port := first; port <= math.MaxUint16; port++ {
		if err = check(port); err == nil {
			return port, nil
		}
	}
	return 0, err
}

func (i *Instance) allow(callers []string) error {
	if err := i.load(i.File); err != nil {
		return err
	}
	allowed := i.Settings.AllowUsers
	for _, name := range callers {
		caller, err := peer.ParseUser(strings.TrimSpace(name))
		if err != nil {
			return fmt.Errorf("--allow: %w", err)
		}
		if !slices.Contains(allowed, caller) {
			allowed = append(allowed, caller)
			i.File.Set(settingAllowUsers, strings.TrimPrefix(i.File.Get(settingAllowUsers)+","+caller.String(), ","))
		}
	}
	return nil
}

func (m Machine) hasToken() bool {
	info, err := os.Stat(m.path(settings.DefaultTokenFile))
	return err == nil && info.Size() > 0
}
