package instance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/user"
	"path/filepath"
	"time"

	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/gateway/engine/install"
	"github.com/subgate/subgate/internal/ops/fileperm"
	"github.com/subgate/subgate/internal/peer"
)

// Options says what to add. A zero field keeps what the instance has, or takes the default.
type Options struct {
	User string
	// CreateUser makes the OS user, with a home, if there is none.
	CreateUser bool
	Port       int
	// Allow adds to GATEWAY_ALLOW_USERS, who also reach DSH's page.
	Allow           []string
	Auth, TokenFile string
	// Wait bounds the wait for open turns before a restart.
	Wait time.Duration

	// WithDSH says whether systemd runs the agent's DSH too, and DSH says how.
	WithDSH *bool
	DSH     DSHOptions
}

// Add makes a user's instance exist, run and answer, and tells out what it does.
// It changes only what differs, and restarts a healthy gateway or DSH only if that is out of date.
func (m Machine) Add(ctx context.Context, options Options, out io.Writer) error {
	unlock, err := m.takeControl(ctx, out, options.User)
	if err != nil {
		return err
	}
	defer unlock()
	account, err := findUser(options)
	if err != nil {
		return err
	}
	if err := m.checkNoOldUnit(); err != nil {
		return err
	}
	i, err := m.plan(options, account)
	if err != nil {
		return err
	}
	withDSH, oldGuests := i.DSH != nil, i.DSH.guests()
	if options.WithDSH != nil {
		withDSH = *options.WithDSH
	}
	switch {
	case withDSH:
		err = m.planDSH(ctx, i, options.DSH)
	case options.DSH != DSHOptions{}:
		err = errors.New("the flags for DSH need --dsh")
	}
	if err != nil {
		return err
	}

	engine, err := install.Resolve(ctx, i.Settings.Engine, out)
	if err != nil {
		return err
	}
	if account == nil {
		if account, err = createUser(ctx, options.User); err != nil {
			return err
		}
		fmt.Fprintf(out, "Created user %s, with home %s.\n", account.Username, account.HomeDir)
	}
	program, err := m.installUnits(out)
	if err != nil {
		return err
	}
	if err := checkOutOfReach(i.User, "take the credential", program, engine); err != nil {
		return err
	}
	if withDSH {
		err = m.addDSH(ctx, i, options, oldGuests, out)
	} else if i.DSH != nil {
		err = errors.Join(m.describe(ctx, i), m.removeDSH(ctx, i, true, out))
		i.DSH = nil
	}
	if err != nil {
		return err
	}
	if err := m.save(i, out); err != nil {
		return err
	}
	if err := m.enable(ctx, i); err != nil {
		return err
	}
	err = m.start(ctx, i, restart{program: program, wait: options.Wait}, out)
	return errors.Join(err, m.closeToken(ctx, out), m.welcome(ctx, i, out))
}

// addDSH makes all that the instance's DSH needs in order to start.
func (m Machine) addDSH(ctx context.Context, i *Instance, options Options, oldGuests string, out io.Writer) error {
	if err := i.checkDSHPrograms(ctx); err != nil {
		return err
	}
	if guests := i.DSH.guests(); guests != oldGuests {
		if err := m.admitToGuests(ctx, i.User, oldGuests, false, options.Wait, out); err != nil {
			return err
		}
	}
	if err := m.admitToGuests(ctx, i.User, i.DSH.guests(), true, options.Wait, out); err != nil {
		return err
	}
	return m.saveDSH(i, options.DSH, out)
}

// enable has systemd read the instance's units again, and start them at boot.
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

// checkOutOfReach refuses programs that the agent could swap for its own. Harm says what it could then do.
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

// isSignedIn reports whether the account has the engine's own sign-in.
func isSignedIn(account *user.User) bool {
	info, err := os.Stat(filepath.Join(account.HomeDir, credential.EngineDir, credential.LoginFile))
	return err == nil && info.Size() > 0
}
