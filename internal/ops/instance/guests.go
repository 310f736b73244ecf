package instance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/loopback"
	"github.com/subgate/subgate/internal/peer"
)

// guests returns the agent whose gateway serves this DSH's guests, or "".
func (d *DSH) guests() string {
	if d == nil || d.File == nil {
		return ""
	}
	return d.File.Get(settingGuestUser)
}

// dependents returns the other agents whose guests this user's gateway serves.
func (m Machine) dependents(ctx context.Context, user string) ([]*Instance, error) {
	instances, err := m.List(ctx)
	return slices.DeleteFunc(instances, func(i *Instance) bool { return i.User == user || i.DSH.guests() != user }), err
}

// checkStillServesGuests refuses settings under which the gateway could no longer serve its dependents' guests.
func (i *Instance) checkStillServesGuests(dependents []*Instance) error {
	if len(dependents) == 0 || i.Settings.Auth == credential.APIKey && i.Settings.Port != 0 {
		return nil
	}
	return fmt.Errorf("%s serves the guests of %s, which needs an API key and a fixed port; first give them another gateway with --guests",
		i.User, strings.Join(userNames(dependents), ", "))
}

// redirectDependents points the dependents' DSH at the gateway's port, if that has changed.
func (m Machine) redirectDependents(ctx context.Context, i *Instance, dependents []*Instance, r restart, out io.Writer) (err error) {
	for _, dependent := range dependents {
		dsh, url := dependent.DSH, loopback.URL(i.Settings.Port)
		if dependent.settingsErr() != nil || dsh.File.Get(settingGuestGateway) == url {
			continue
		}
		dsh.File.Set(settingGuestGateway, url)
		if err = errors.Join(err, dsh.save(out)); !dsh.Unit.isOff() {
			err = errors.Join(err, m.start(ctx, dependent, r, out))
		}
	}
	return err
}

// admitToGuests lets a user call the gateway of the agent named guests, or revokes that. It restarts the gateway if need be.
func (m Machine) admitToGuests(ctx context.Context, user, guests string, admit bool, wait time.Duration, out io.Writer) error {
	if guests == user || checkName(guests) != nil {
		return nil //nolint:nilerr // There is no other gateway.
	}
	g := m.read(guests)
	if g.File == nil {
		if errors.Is(g.Err, fs.ErrNotExist) {
			return nil
		}
		return g.Err
	}
	before := g.File.String()
	if admit {
		if err := g.allow([]string{user}); err != nil {
			return err
		}
	} else {
		g.disallow(user)
	}
	if g.File.String() == before {
		return nil
	}
	if g.Err = g.load(g.File); g.Err != nil {
		return g.Err
	}
	if err := errors.Join(m.save(g, out), m.describe(ctx, g)); err != nil || !g.Unit.IsActive() {
		return err
	}
	return m.start(ctx, g, restart{always: true, wait: wait}, out)
}

// disallow removes a user from GATEWAY_ALLOW_USERS, even if the user no longer exists.
func (i *Instance) disallow(user string) {
	uid, err := peer.ParseUser(user)
	listed := strings.Fields(strings.ReplaceAll(i.File.Get(settingAllowUsers), ",", " "))
	kept := slices.DeleteFunc(slices.Clone(listed), func(name string) bool {
		other, otherErr := peer.ParseUser(name)
		return name == user || err == nil && otherErr == nil && other == uid
	})
	if len(kept) < len(listed) {
		i.File.Set(settingAllowUsers, strings.Join(kept, ","))
	}
}
