package instance

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/internal/peer"
)

// guests returns the agent whose gateway serves this DSH's guests, or "".
func (d *DSH) guests() string {
	if d == nil || d.File == nil {
		return ""
	}
	return d.File.Get(settingGuestUser)
}

// admitToGuests lets a user call the gateway of the agent named guests, or stops that, and restarts it if need be.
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

// disallow takes a user, who may be gone from the machine, out of GATEWAY_ALLOW_USERS.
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
