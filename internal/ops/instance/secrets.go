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

	"github.com/subgate/subgate/internal/fileio"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/ops/migrate"
)

// sharedBits are the permissions in a mode that aren't the owner's.
const sharedBits fs.FileMode = 0o077

// CredentialRemedy returns the commands that give the instance a credential of that kind.
func (i *Instance) CredentialRemedy(kind credential.Kind, tokenFile string) string {
	switch {
	case kind == credential.Login:
		return fmt.Sprintf("sudo -iu %s subgate login", i.User)
	case tokenFile != settings.DefaultTokenFile:
		return "sudo subgate token set --file " + tokenFile
	default:
		return "sudo subgate token set"
	}
}

// save writes an instance's settings, and arranges for systemd to hand it its credential and no other.
func (m Machine) save(i *Instance, out io.Writer) error {
	// A gateway must be able to enter the folder, to see that its standard input is the token file.
	dir := m.path(settings.ConfigDir)
	if err := cmp.Or(fileio.MakeOpenFolder(dir), migrate.OpenConfigDir(dir, m.path(limitsDir))); err != nil {
		return err
	}
	// GATEWAY_MCP may hold secrets, and only systemd needs to read the file.
	if err := writeFile(i.SettingsFile, []byte(i.File.String()), 0o600, out); err != nil {
		return err
	}

	input := "null"
	// systemd opens the file as root, so it must lie in root's own folder. Anywhere else, the agent could replace it with a link.
	if path := i.Settings.TokenFile; i.Settings.Auth != credential.Login && filepath.Dir(path) == settings.ConfigDir {
		// The unit can't start without the file, and `token set` can fill it later.
		file, err := os.OpenFile(m.path(path), os.O_RDONLY|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		file.Close()
		input = "file:" + strings.ReplaceAll(path, "%", "%%")
	}
	const dropIn = "# Written by `subgate agent add`, from the instance's GATEWAY_AUTH and GATEWAY_TOKEN_FILE.\n[Service]\nStandardInput=%s\n"
	return writeFile(m.dropInFile(i.User), fmt.Appendf(nil, dropIn, input), 0o644, out)
}

func (m Machine) dropInFile(user string) string {
	return m.path(adminUnits, UnitName(user)+".d", "credential.conf")
}

// closeToken makes the shared token readable by root alone, once no running gateway depends on a group to read it.
func (m Machine) closeToken(ctx context.Context, out io.Writer) error {
	path := m.path(settings.DefaultTokenFile)
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Mode()&sharedBits == 0 {
		return nil
	}
	if err != nil {
		return err
	}
	instances, err := m.List(ctx)
	if err != nil {
		return err
	}
	for _, i := range instances {
		if i.Unit.IsActive() && i.Unit.URL == "" {
			fmt.Fprintf(out, "%s stays open to its group while %s runs under the old unit; run `subgate agent add %s` next.\n", path, UnitName(i.User), i.User)
			return nil
		}
	}
	if err := errors.Join(os.Chown(path, os.Geteuid(), os.Getegid()), os.Chmod(path, 0o600)); err != nil {
		return err
	}
	fmt.Fprintf(out, "Made %s readable by root alone.\n", path)
	return nil
}
