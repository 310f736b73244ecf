package instance

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/ops/envfile"
)

// DSHProfile is the profile that an agent's DSH runs under systemd.
const DSHProfile = "web"

// These are the variables of a DSH's settings file that subgate reads or writes. DSH receives all of the file's variables.
const (
	settingPagePort     = "SUBGATE_PAGE_PORT"
	settingPageOpen     = "SUBGATE_PAGE_OPEN"
	settingGateway      = "SUBGATE_GATEWAY"
	settingGuestUser    = "SUBGATE_GUEST_USER"
	settingGuestGateway = "SUBGATE_GUEST_GATEWAY"
	settingAlertCommand = "DSH_ALERT_CMD"
	settingHome         = "DSH_HOME"
	settingPath         = "PATH"

	dshFormat = "1"
)

// DSH is an agent's DeepSeek Harness under systemd.
type DSH struct {
	// SettingsFile is the path of its environment file.
	SettingsFile string
	// File is nil if the file can't be read, which is normal for anyone but root.
	File *envfile.File
	// Err says why the file can't be read, or what is wrong in it.
	Err error
	// Port is the port of its page. It is unknown if File is nil.
	Port int
	// Open is true if every local user may reach the page.
	Open bool
	// Unit runs DSH.
	Unit Unit
	// Guard keeps other users from the page. DSH runs only while it does.
	Guard Unit
}

// DSHUnitName returns the name of the unit that runs a user's DSH.
func DSHUnitName(user string) string { return "subgate-dsh@" + user + ".service" }

// GuardUnitName returns the name of the unit that guards the page of a user's DSH.
func GuardUnitName(user string) string { return "subgate-guard@" + user + ".service" }

func (m Machine) dshFile(user string) string {
	return m.path(settings.ConfigDir, "dsh-"+user+settingsSuffix)
}

// readDSH returns nil if the user has no DSH under systemd.
func (m Machine) readDSH(user string) *DSH {
	d := &DSH{SettingsFile: m.dshFile(user)}
	d.File, d.Err = readSettings(d.SettingsFile, d.load)
	if errors.Is(d.Err, fs.ErrNotExist) {
		return nil
	}
	return d
}

func checkFormat(file *envfile.File) error { return file.CheckFormat(dshFormat) }

func (d *DSH) load(file *envfile.File) error {
	if err := checkFormat(file); err != nil {
		return err
	}
	var faults []error
	port, err := strconv.ParseUint(file.Get(settingPagePort), 10, 16)
	if d.Port = int(port); err != nil || port == 0 {
		faults = append(faults, fmt.Errorf("%s must be a whole number from 1 to 65535, not %.20q", settingPagePort, file.Get(settingPagePort)))
	}
	d.Open, err = readBool(file, settingPageOpen)
	_, publicErr := readBool(file, config.PublicVariable)
	faults = append(faults, err, publicErr)
	if home := file.Get(settingHome); home != "" && !filepath.IsAbs(home) {
		faults = append(faults, fmt.Errorf("%s must start with /, not %.100q", settingHome, home))
	}
	return errors.Join(faults...)
}

func readBool(file *envfile.File, name string) (bool, error) {
	value, err := strconv.ParseBool(strings.ToLower(cmp.Or(file.Get(name), "false")))
	if err != nil {
		return false, fmt.Errorf("%s must be true or false, not %.20q", name, file.Get(name))
	}
	return value, nil
}
