package instance

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/subgate/subgate/agentstream"
)

// stateRoot holds the state folder of each instance, unless its settings name another.
const stateRoot = "/var/lib/subgate"

func (m Machine) stateDir(i *Instance) string {
	if i.Settings != nil && agentstream.FindSetting(i.Settings.Report, "GATEWAY_STATE_DIR").Origin == agentstream.OriginConfigured {
		return m.path(i.Settings.StateDir)
	}
	return m.path(stateRoot, i.User)
}

// Removed returns the agents that [Machine.List] leaves out, but whose settings or state folder remain.
// They have no URL.
func (m Machine) Removed(ctx context.Context) (removed []*Agent, err error) {
	listed, err := m.List(ctx)
	if err != nil {
		return nil, err
	}
	configured, err := m.configured()
	if err != nil {
		return nil, err
	}
	folders, err := os.ReadDir(m.path(stateRoot))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	users := userNames(configured)
	for _, folder := range folders {
		if folder.IsDir() && userName.MatchString(folder.Name()) {
			users = append(users, folder.Name())
		}
	}
	slices.Sort(users)
	for _, user := range slices.Compact(users) {
		if !slices.Contains(userNames(listed), user) {
			i := m.read(user)
			removed = append(removed, &Agent{User: user, DSHHome: i.dshHome(), StateDir: i.stateDir})
		}
	}
	return removed, nil
}
