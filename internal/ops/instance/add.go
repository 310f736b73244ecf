package instance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/user"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/gateway/engine/install"
	"github.com/subgate/subgate/internal/ops/fileperm"
	"github.com/subgate/subgate/internal/ops/migrate"
	"github.com/subgate/subgate/internal/peer"
)

// Options says what to add. A zero field keeps the instance's current value, or takes the default.
type Options struct {
	User string
	// CreateUser creates the OS user, with a home, if it doesn't exist.
	CreateUser bool
	Port       int
	// Allow adds users to GATEWAY_ALLOW_USERS. They can also open DSH's page.
	Allow           []string
	Auth, TokenFile string
	// Set holds gateway settings and policy keys, each as NAME=VALUE.
	Set []string
	// Wait is how long a restart may wait for open turns.
	Wait time.Duration

	// WithDSH says whether systemd also runs the agent's DSH.
	WithDSH *bool
	// DSH says how that DSH runs.
	DSH DSHOptions
}

// change is a checked request to add or reconfigure an agent. Nothing of it has been written yet.
type change struct {
	// Instance has the new settings.
	*Instance
	options Options
	// account is nil if the OS user is yet to be created.
	account *user.User
	// withDSH is false if the agent is to have no DSH, even if it has one now.
	withDSH bool
	// oldGuests is the agent that has served this one's guests so far.
	oldGuests string
	// limits are the policy keys to set.
	limits []assignment
	// dependents are the agents whose guests this one serves.
	dependents []*Instance
	// wasMoved is true if the agent's files were copied from another machine.
	wasMoved bool
}

// Add makes sure that a user's instance exists, runs and answers, and reports its steps to out.
// It changes only what differs, and restarts a healthy gateway or DSH only if that is out of date.
func (m Machine) Add(ctx context.Context, options Options, out io.Writer) error {
	unlock, err := m.takeControl(ctx, out, options.User)
	if err != nil {
		return err
	}
	defer unlock()
	c, err := m.planChange(ctx, options)
	if err != nil {
		return err
	}
	if err := m.provision(ctx, c, out); err != nil {
		return err
	}
	if err := m.apply(ctx, c, out); err != nil {
		return err
	}
	r := restart{wait: options.Wait}
	return errors.Join(m.startWatcher(ctx, false, out), m.start(ctx, c.Instance, r, out), m.redirectDependents(ctx, c.Instance, c.dependents, r, out),
		m.closeToken(ctx, out), m.welcome(ctx, c.Instance, out))
}

// planChange checks everything that can be checked without writing.
func (m Machine) planChange(ctx context.Context, options Options) (c *change, err error) {
	c = &change{options: options}
	if c.account, err = findUser(options); err != nil {
		return nil, err
	}
	if err := migrate.CheckUnit(m.path(adminUnits, template)); err != nil {
		return nil, err
	}
	var assignments []assignment
	if assignments, c.limits, err = parseAssignments(options.Set); err != nil {
		return nil, err
	}
	if c.dependents, err = m.dependents(ctx, options.User); err != nil {
		return nil, err
	}
	options.Allow = slices.Concat(options.Allow, userNames(c.dependents))
	if c.Instance, err = m.plan(options, c.account, assignments...); err != nil {
		return nil, err
	}
	if err := cmp.Or(c.checkStillServesGuests(c.dependents), m.describe(ctx, c.Instance)); err != nil {
		return nil, err
	}
	c.withDSH, c.oldGuests, c.wasMoved = c.DSH != nil, c.DSH.guests(), m.wasMoved(c.Instance)
	if options.WithDSH != nil {
		c.withDSH = *options.WithDSH
	}
	switch {
	case c.withDSH:
		err = m.planDSH(ctx, c.Instance, options.DSH)
	case !reflect.ValueOf(options.DSH).IsZero():
		err = errors.New("the flags for DSH need --dsh")
	case c.DSH != nil:
		err = m.checkNotInside(c.User)
	}
	if err == nil && len(c.limits) > 0 {
		err = m.checkPolicyIsEditable(c.User, c.withDSH)
	}
	return c, err
}

// provision installs the engine and the units, and creates the OS user.
func (m Machine) provision(ctx context.Context, c *change, out io.Writer) error {
	engine, err := install.Resolve(ctx, c.Settings.Engine, out)
	if err != nil {
		return err
	}
	if c.account == nil {
		if c.account, err = createUser(ctx, c.User); err != nil {
			return err
		}
		fmt.Fprintf(out, "Created user %s, with home %s.\n", c.account.Username, c.account.HomeDir)
	}
	if c.wasMoved {
		if err := m.checkHomeOwner(c.account); err != nil {
			return err
		}
	}
	if err := m.installUnits(out); err != nil {
		return err
	}
	return checkOutOfReach(c.User, "take the credential", m.program(), engine)
}

// apply writes the agent's settings and policy, and enables its units.
func (m Machine) apply(ctx context.Context, c *change, out io.Writer) (err error) {
	if c.withDSH {
		err = m.addDSH(ctx, c, out)
	} else if c.DSH != nil {
		err = m.removeDSH(ctx, c.Instance, true, out)
		c.DSH = nil
	}
	if err == nil {
		err = m.save(c.Instance, out)
	}
	if err == nil && c.wasMoved {
		err = m.startPaused(ctx, c.Instance, out)
	}
	if err != nil {
		return err
	}
	return errors.Join(m.recordResidence(c.User), m.enable(ctx, c.Instance))
}

// addDSH writes everything that the instance's DSH needs in order to start.
func (m Machine) addDSH(ctx context.Context, c *change, out io.Writer) error {
	if err := c.checkDSHPrograms(ctx); err != nil {
		return err
	}
	if c.DSH.guests() != c.oldGuests {
		if err := m.admitToGuests(ctx, c.User, c.oldGuests, false, c.options.Wait, out); err != nil {
			return err
		}
	}
	if err := m.admitToGuests(ctx, c.User, c.DSH.guests(), true, c.options.Wait, out); err != nil {
		return err
	}
	if err := m.saveDSH(c.Instance, c.options.DSH, out); err != nil {
		return err
	}
	return m.setLimits(c.User, c.limits, out)
}

// enable reloads the units, and has systemd start the instance's at boot.
func (m Machine) enable(ctx context.Context, i *Instance) error {
	if _, err := m.systemctl(ctx, "daemon-reload"); err != nil {
		return err
	}
	args := []string{"enable", "--no-reload", UnitName(i.User)}
	if i.DSH != nil {
		args = append(args, DSHUnitName(i.User))
	}
	_, err := m.systemctl(ctx, args...)
	return err
}

// findUser returns the agent's account, or nil if it is yet to be created.
func findUser(options Options) (*user.User, error) {
	account, err := user.Lookup(options.User)
	_, unknown := errors.AsType[user.UnknownUserError](err)
	switch {
	case unknown && options.CreateUser:
		return nil, nil
	case unknown:
		return nil, fmt.Errorf("this machine has no user %q; add --create-user to make it", options.User)
	case err == nil && account.Uid == "0":
		return nil, errors.New("the engine won't run its tools as root; give the agent a user of its own")
	default:
		return account, err
	}
}

func createUser(ctx context.Context, name string) (*user.User, error) {
	// Debian's default leaves a home open to every other agent.
	if _, err := run(ctx, "/usr/sbin/useradd", "--create-home", "--key=HOME_MODE=0700", "--user-group", "--shell=/bin/bash", name); err != nil {
		return nil, err
	}
	return user.Lookup(name)
}

// checkOutOfReach refuses programs that the agent could replace with its own. The text harm says what it could then do.
func checkOutOfReach(agent, harm string, programs ...string) error {
	uid, err := peer.ParseUser(agent)
	if err != nil {
		return err
	}
	for _, program := range programs {
		opening, err := fileperm.Of(int(uid)).Opening(program)
		if err != nil {
			return err
		}
		if opening != "" {
			return fmt.Errorf("%s could replace %s and so %s; make %s writable by root alone", agent, program, harm, opening)
		}
	}
	return nil
}

// isSignedIn reports whether the account has signed in with the engine.
func isSignedIn(account *user.User) bool {
	info, err := os.Stat(filepath.Join(account.HomeDir, credential.EngineDir, credential.LoginFile))
	return err == nil && info.Size() > 0
}
