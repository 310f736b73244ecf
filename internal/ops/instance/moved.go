package instance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/subgate/subgate/internal/fileio"
	"github.com/subgate/subgate/internal/ops/fileperm"
)

// residenceFile is an empty file that exists once an agent has been set up on this machine.
// Its path has the machine's ID, so a copy means nothing on another machine.
func (m Machine) residenceFile(user string) string {
	id, _ := os.ReadFile(m.path("/etc/machine-id")) // systemd doesn't run without one.
	return m.path(stateRoot, ".machine-"+strings.TrimSpace(string(id)), user)
}

func (m Machine) recordResidence(user string) error {
	path := m.residenceFile(user)
	return errors.Join(fileio.MakeOpenFolder(filepath.Dir(path)), os.WriteFile(path, nil, 0o644))
}

// wasMoved reports whether an agent has state, but has never been set up on this machine.
func (m Machine) wasMoved(i *Instance) bool {
	_, stateErr := os.Stat(m.path(stateRoot, i.User))
	_, residenceErr := os.Stat(m.residenceFile(i.User))
	// Earlier releases recorded no residence, but their agents have a unit that is running or enabled.
	return stateErr == nil && residenceErr != nil && i.Unit.isOff()
}

// checkHomeOwner catches an archive that was unpacked before its user existed, and so kept the old machine's user IDs.
func (m Machine) checkHomeOwner(account *user.User) error {
	info, err := os.Stat(m.path(account.HomeDir))
	if err != nil || fileperm.Owner(info) == 0 || strconv.Itoa(fileperm.Owner(info)) == account.Uid {
		return nil //nolint:nilerr // A gateway can run without a home.
	}
	return fmt.Errorf("%s belongs to user ID %d, and %s has the ID %s here; run `sudo chown -R %[3]s: %[1]s`, and then this command again",
		account.HomeDir, fileperm.Owner(info), account.Username, account.Uid)
}

// startPaused pauses an agent that came from another machine, where its jobs may still be running.
// It must succeed before the agent's units are enabled, or else a reboot would start them unpaused.
func (m Machine) startPaused(ctx context.Context, i *Instance, out io.Writer) error {
	ctx = context.WithoutCancel(ctx)
	_, err := m.systemctl(ctx, "daemon-reload")
	if err == nil {
		_, err = m.startGateway(ctx, i, out)
	}
	if err == nil {
		client := i.agent().Client()
		defer client.Close()
		pausing, cancel := context.WithTimeout(ctx, CallTimeout)
		defer cancel()
		_, err = client.Pause(pausing, 0)
	}
	if err != nil {
		return errors.Join(err, m.describe(ctx, i), m.disable(ctx, UnitName(i.User), i.Unit, out))
	}
	fmt.Fprintf(out, "%s comes from another machine, so it is paused. Once it has stopped there, run: sudo subgate resume %[1]s\n", i.User)
	return nil
}
