package instance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/gateway/engine/install"
)

// Upgrade moves the named agents, or all of them, to this build. It restarts each one's gateway and DSH, which rewrites the
// plugin, after waiting up to wait for open turns. It changes no setting.
func (m Machine) Upgrade(ctx context.Context, users []string, wait time.Duration, out io.Writer) error {
	unlock, err := m.takeControl(ctx, out, users...)
	if err != nil {
		return err
	}
	defer unlock()
	instances, err := m.List(ctx)
	if err != nil {
		return err
	}
	for _, user := range users {
		if !slices.ContainsFunc(instances, func(i *Instance) bool { return i.User == user }) {
			return noSuchAgent(user, instances)
		}
	}
	instances = slices.DeleteFunc(instances, func(i *Instance) bool { return len(users) > 0 && !slices.Contains(users, i.User) })
	if len(instances) == 0 {
		return errors.New("there is no agent; `sudo subgate agent add` makes one")
	}
	// This build may pin a new engine. If that can't be installed, the running gateways are left alone.
	for _, i := range instances {
		if i.Err == nil {
			if _, err := install.Resolve(ctx, i.Settings.Engine, out); err != nil {
				return fmt.Errorf("no agent was restarted: %w", err)
			}
		}
	}
	if err := m.installUnits(out); err != nil {
		return err
	}
	if _, err := m.systemctl(ctx, "daemon-reload"); err != nil {
		return err
	}
	watcherErr := m.startWatcher(ctx, true, out)

	// The agents are upgraded concurrently, so that the total wait doesn't grow with their number.
	out = &sharedWriter{to: out}
	failures := make([]error, len(instances))
	var upgrading sync.WaitGroup
	for n, i := range instances {
		if i.DSH != nil && i.DSH.Unit.isOff() {
			i.DSH = nil // Its owner has stopped and disabled it. Its next start brings the plugin up to date.
		}
		upgrading.Go(func() {
			if err := i.settingsErr(); err != nil {
				failures[n] = fmt.Errorf("%s was not restarted, since it couldn't start again: %w", i.User, err)
				return
			}
			failures[n] = errors.Join(m.recordResidence(i.User), m.upgradePolicy(i), m.start(ctx, i, restart{always: true, wait: wait}, out))
		})
	}
	upgrading.Wait()
	return errors.Join(append(failures, watcherErr)...)
}

// upgradePolicy updates a policy file that an earlier release generated. It doesn't create one, since the defaults may be looser than a deleted policy.
func (m Machine) upgradePolicy(i *Instance) error {
	if _, err := policy.Load(m.path(limitsDir), i.User); errors.Is(err, policy.ErrNoFile) {
		return nil
	}
	_, _, err := policy.WriteDefault(m.path(limitsDir), i.User)
	return err
}

// sharedWriter lets goroutines write to one writer.
type sharedWriter struct {
	mu sync.Mutex // guards to
	to io.Writer
}

func (w *sharedWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.to.Write(p)
}
