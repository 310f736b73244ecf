package instance

import (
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

// The settings that Add writes.
const (
	settingPort       = settings.Prefix + "PORT"
	settingAuth       = settings.Prefix + "AUTH"
	settingTokenFile  = settings.Prefix + "TOKEN_FILE"
	settingAllowUsers = settings.Prefix + "ALLOW_USERS"
)

// plan returns the instance with options applied to its settings, which it checks. It writes nothing.
func (m Machine) plan(options Options, account *user.User) (*Instance, error) {
	i := m.read(options.User)
	isNew := errors.Is(i.Err, fs.ErrNotExist)
	if isNew {
		header := fmt.Sprintf("# Settings of %s. After an edit, run: subgate agent add %s\n", UnitName(i.User), i.User)
		i.File, i.Err = envfile.Parse([]byte(header))
	}
	if i.Err != nil {
		return nil, i.Err
	}

	port, err := m.choosePort(i, options.Port, isNew)
	if err != nil {
		return nil, err
	}
	i.File.Set(settingPort, strconv.Itoa(port))
	switch {
	case options.Auth != "":
		i.File.Set(settingAuth, options.Auth)
	case isNew && options.TokenFile == "" && !m.hasToken() && account != nil && isSignedIn(account):
		i.File.Set(settingAuth, string(credential.Login))
	case isNew:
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

// choosePort returns the port that was asked for, or the one that the instance has, or the first free one.
func (m Machine) choosePort(i *Instance, asked int, isNew bool) (int, error) {
	others, err := m.configured()
	if err != nil {
		return 0, err
	}
	// A stopped or removed instance keeps its port, since its callers still name it.
	holders := map[int]string{}
	for _, other := range others {
		if other.User != i.User && other.Settings != nil && other.Settings.Port != 0 {
			holders[other.Settings.Port] = other.SettingsFile
		}
	}
	switch {
	case !isNew && (asked == 0 || asked == i.Settings.Port):
		return i.Settings.Port, checkUnclaimed(i.Settings.Port, holders)
	case asked != 0:
		return asked, checkFree(asked, holders)
	}
	for port := settings.DefaultPort; port <= math.MaxUint16; port++ {
		if err = checkFree(port, holders); err == nil {
			return port, nil
		}
	}
	return 0, err
}

func checkUnclaimed(port int, holders map[int]string) error {
	if file, taken := holders[port]; taken {
		return fmt.Errorf("port %d is taken by %s; choose another with --port", port, file)
	}
	return nil
}

func checkFree(port int, holders map[int]string) error {
	if err := checkUnclaimed(port, holders); err != nil {
		return err
	}
	listener, err := loopback.Listen(port)
	if err != nil {
		return fmt.Errorf("%w; choose another port with --port", err)
	}
	return listener.Close()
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
