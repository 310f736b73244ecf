package instance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/fileio"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/loopback"
	"github.com/subgate/subgate/internal/ops/envfile"
	"github.com/subgate/subgate/internal/printable"
)

const (
	// limitsDir holds the agents' policies, where only root can change them. DSH's unit names it too.
	limitsDir = settings.ConfigDir + "/limits"
	// defaultsFile holds the variables with which each new DSH's settings begin.
	defaultsFile = settings.ConfigDir + "/dsh.env"

	firstPagePort = 3080 // DSH's own default

	// getDSH names versions that work together.
	getDSH = "install Node 22.19 or later and run `sudo npm install -g @deepseek-ai/dsh@0.1.0-rc.8`, or name the folders of dsh and node with --dsh-path"
)

// DSHOptions says how an agent's DSH runs. A zero field keeps the current value, or takes the default.
type DSHOptions struct {
	// Path lists the folders of the programs dsh and node, as PATH does.
	Path     string
	PagePort int
	// OpenPage lets every local user reach the page.
	OpenPage *bool
	// AlertCommand also becomes the default for later agents.
	AlertCommand string
	// Guests names the agent whose gateway serves guests.
	Guests string
	// GuestPrefixes and OwnerPrefixes are added to the prefixes of session IDs that belong to each side.
	GuestPrefixes, OwnerPrefixes []string
	// Public makes every session a guest's unless it is known to be the owner's.
	Public *bool
}

// planDSH applies options to the settings of the instance's DSH, and checks them. It writes nothing.
func (m Machine) planDSH(ctx context.Context, i *Instance, options DSHOptions) (err error) {
	if i.DSH == nil {
		i.DSH = &DSH{SettingsFile: m.dshFile(i.User)}
		if i.DSH.File, i.DSH.Err = m.readDefaults(settingsHeader(DSHUnitName(i.User), i.User)); i.DSH.Err == nil {
			i.DSH.File.Set(envfile.FormatVariable, dshFormat)
		}
	}
	d := i.DSH
	if d.Err != nil {
		return d.Err
	}
	// We read names in any letter case, but DSH doesn't, so they are rewritten in the right one.
	for _, name := range append([]string{settingHome, settingAlertCommand}, config.AudienceVariables...) {
		if value := d.File.Get(name); value != "" {
			d.File.Set(name, value)
		}
	}
	port, err := m.choosePort(d.SettingsFile, d.Port, options.PagePort, firstPagePort, "--page-port", i)
	if err != nil {
		return err
	}
	d.File.Set(settingPagePort, strconv.Itoa(port))
	if options.OpenPage != nil {
		d.File.Set(settingPageOpen, strconv.FormatBool(*options.OpenPage))
	}
	if i.Settings.Port == 0 {
		return errors.New("DSH needs a gateway with a fixed port; give one with --port")
	}
	d.File.Set(settingGateway, loopback.URL(i.Settings.Port))
	if err := errors.Join(d.setPath(options.Path), d.setAlertCommand(options.AlertCommand), m.setGuests(i, options.Guests),
		d.setAudience(options), d.load(d.File)); err != nil {
		return err
	}
	if err := cmp.Or(m.checkNoOtherPolicy(i), m.checkNoOtherDSH(ctx, i)); err != nil || d.Open {
		return err
	}
	return m.checkFirewall()
}

// readDefaults returns a file that holds header and then the variables of [defaultsFile].
func (m Machine) readDefaults(header string) (*envfile.File, error) {
	file, _ := envfile.Parse([]byte(header)) // A comment always parses.
	_, err := readSettings(m.path(defaultsFile), func(defaults *envfile.File) error {
		for _, entry := range defaults.Environ() {
			name, value, _ := strings.Cut(entry, "=")
			file.Set(name, value)
		}
		return checkFormat(defaults)
	})
	if errors.Is(err, fs.ErrNotExist) {
		return file, nil
	}
	return file, err
}

// setPath makes sure that DSH's PATH leads to dsh and node. It looks in the given folders, then on DSH's current PATH, and then on
// the PATH of this command.
func (d *DSH) setPath(given string) error {
	search := filepath.SplitList(strings.Join([]string{given, d.File.Get(settingPath), os.Getenv("PATH"), systemPath}, ":"))
	path := filepath.SplitList(cmp.Or(d.File.Get(settingPath), systemPath))
	for _, program := range []string{"node", "dsh"} {
		dir := folderWith(program, search)
		if dir == "" {
			return fmt.Errorf("this machine has no %s; %s", program, getDSH)
		}
		if folderWith(program, path) != dir {
			path = append([]string{dir}, slices.DeleteFunc(path, func(other string) bool { return other == dir })...)
		}
	}
	d.File.Set(settingPath, strings.Join(path, ":"))
	return nil
}

// folderWith returns the first of some folders that holds a program, or "".
func folderWith(program string, folders []string) string {
	for _, dir := range folders {
		if _, err := exec.LookPath(filepath.Join(dir, program)); err == nil && filepath.IsAbs(dir) {
			return dir
		}
	}
	return ""
}

func (d *DSH) setAlertCommand(command string) error {
	if command == "" {
		return nil
	}
	path, err := FindAlertCommand(command)
	if err != nil {
		return fmt.Errorf("--alert-command %w", err)
	}
	d.File.Set(settingAlertCommand, path)
	return nil
}

// setGuests points the instance's DSH at the gateway of the named agent. With no name, it refreshes the address of the current
// one.
func (m Machine) setGuests(i *Instance, name string) error {
	if name = cmp.Or(name, i.DSH.File.Get(settingGuestUser)); name == "" {
		if i.DSH.File.Get(settingGuestGateway) != "" {
			return fmt.Errorf("%s has %s without %s; name the guests' agent with --guests", i.DSH.SettingsFile, settingGuestGateway, settingGuestUser)
		}
		return nil
	}
	if err := checkName(name); err != nil {
		return err
	}
	guests := i
	if name != i.User {
		guests = m.read(name)
	}
	if errors.Is(guests.Err, fs.ErrNotExist) || guests.Err == nil && guests.Settings.Auth != credential.APIKey {
		key := settings.ConfigDir + "/" + name + ".key"
		return fmt.Errorf("guests need a gateway with an API key, and %s has none. To make it:\n"+
			"  sudo subgate token set --file %s\n  sudo subgate agent add %[1]s --create-user --auth api-key --token-file %s", name, key)
	}
	if guests.Err != nil {
		return guests.Err
	}
	i.DSH.File.Set(settingGuestUser, name)
	i.DSH.File.Set(settingGuestGateway, loopback.URL(guests.Settings.Port))
	return nil
}

// checkNoOtherPolicy refuses to replace an agent's existing limits with the defaults. Root doesn't copy those limits itself, since
// the agent could have written anything in that file.
func (m Machine) checkNoOtherPolicy(i *Instance) error {
	if _, err := policy.Load(m.path(limitsDir), i.User); !errors.Is(err, policy.ErrNoFile) || i.dshHome() == "" {
		return nil
	}
	for _, used := range []string{"limits", "profiles/" + DSHProfile} {
		if _, err := os.Lstat(m.path(i.dshHome(), used)); err == nil {
			return fmt.Errorf("%s has used DSH before, and the default limits may be looser than its own, which `sudo -iu %[1]s subgate policy explain` shows. "+
				"Write those that it should have to %s/%[1]s.yml, where an empty file means the defaults; stop its DSH; and run this again", i.User, limitsDir)
		}
	}
	return nil
}

// checkNoOtherDSH refuses to start a DSH beside one that was started in some other way, whose page would stay open.
func (m Machine) checkNoOtherDSH(ctx context.Context, i *Instance) error {
	if !m.hasBridge(i) {
		return nil
	}
	if err := m.describe(ctx, i); err != nil || i.DSH.Unit.State != stateInactive {
		return err
	}
	return fmt.Errorf("a DSH that isn't %s already runs in %s, and two must not share their sessions; stop it, and run this again", DSHUnitName(i.User), i.dshHome())
}

// checkDSHPrograms returns an error unless the agent's user can run DSH and the alert command.
func (i *Instance) checkDSHPrograms(ctx context.Context) error {
	agent := i.agent()
	var versions []string
	for _, program := range []string{"node", "dsh"} {
		printed, err := agent.output(ctx, "/usr/bin/env", program, "--version")
		if err != nil {
			return fmt.Errorf("%s can't run %s: %s; %s", i.User, program, cmp.Or(printable.Cut(printable.Line(printed), 300), err.Error()), getDSH)
		}
		// Node is checked on its own first, since DSH's error wouldn't say that it is too old.
		versions = append(versions, printed)
		if err := checkNodeVersion(versions[0], strings.Join(versions[1:], "")); err != nil {
			return err
		}
	}
	if command := agent.AlertCommand(); command != "" {
		return agent.CheckAlertCommand(ctx, command)
	}
	return nil
}

// checkNodeVersion compares what `node --version` printed with the needs of the DSH that printed dsh, which may be "".
func checkNodeVersion(node, dsh string) error {
	parse := func(printed string) []int {
		v := make([]int, 3)
		_, _ = fmt.Sscanf(versionNumber.FindString(printed), "%d.%d.%d", &v[0], &v[1], &v[2]) // An unknown version is 0.0.0.
		return v
	}
	needed := []int{22, 19}
	if slices.Compare(parse(dsh), []int{0, 2, 0}) > 0 {
		needed = []int{24, 9}
	}
	if slices.Compare(parse(node), needed) < 0 {
		return fmt.Errorf("this DSH needs Node %d.%d or later, and found %s; install that, and name its folder with --dsh-path",
			needed[0], needed[1], versionNumber.FindString(node))
	}
	return nil
}

var versionNumber = regexp.MustCompile(`\d+\.\d+\.\d+`)

// saveDSH writes the settings of the instance's DSH, and a policy if it has none.
func (m Machine) saveDSH(i *Instance, options DSHOptions, out io.Writer) error {
	if err := fileio.MakeOpenFolder(m.path(limitsDir)); err != nil {
		return err
	}
	path, created, err := policy.WriteDefault(m.path(limitsDir), i.User)
	if created {
		fmt.Fprintf(out, "Wrote the default limits on wake-ups and goals to %s.\n", path)
		err = os.Chmod(path, 0o644) // DSH must be able to read it, whatever root's umask is.
	}
	if err != nil {
		return err
	}
	if options.AlertCommand != "" {
		if err := m.saveDefault(settingAlertCommand, i.DSH.File.Get(settingAlertCommand), out); err != nil {
			return err
		}
	}
	return i.DSH.save(out)
}

// save writes the file for root alone. It may hold keys for DSH's other providers, and only systemd needs to read it.
func (d *DSH) save(out io.Writer) error {
	return writeFile(d.SettingsFile, []byte(d.File.String()), 0o600, out)
}

func (m Machine) saveDefault(name, value string, out io.Writer) error {
	defaults, err := readSettings(m.path(defaultsFile), checkFormat)
	if errors.Is(err, fs.ErrNotExist) {
		defaults, err = envfile.Parse([]byte("# `subgate agent add --dsh` copies these variables to each new agent.\n" + envfile.FormatVariable + "=" + dshFormat + "\n"))
	}
	if err != nil {
		return err
	}
	defaults.Set(name, value)
	return writeFile(m.path(defaultsFile), []byte(defaults.String()), 0o600, out)
}
