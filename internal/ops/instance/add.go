package instance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/gateway/engine/install"
	"github.com/subgate/subgate/internal/ops/fileperm"
	"github.com/subgate/subgate/internal/version"
)

const (
	healthTimeout  = time.Minute
	healthInterval = 50 * time.Millisecond
)

// userName matches the names that need no escaping in the name of a unit or a file.
var userName = regexp.MustCompile(`^[A-Za-z_][\w.-]*$`)

// Options says what to add. A zero field keeps what the instance has, or takes the default.
type Options struct {
	User string
	// CreateUser makes the OS user, with a home, if there is none.
	CreateUser bool
	Port       int
	// Allow adds to GATEWAY_ALLOW_USERS.
	Allow           []string
	Auth, TokenFile string
}

// Add makes a user's instance exist, run and answer, and tells out what it does.
// It changes only what differs, and restarts a healthy gateway only if that is out of date.
func (m Machine) Add(ctx context.Context, options Options, out io.Writer) error {
	unlock, err := m.takeControl(options.User)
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
	program, err := m.installUnit(out)
	if err != nil {
		return err
	}
	if err := checkOutOfReach(account, program, engine); err != nil {
		return err
	}
	if err := m.save(i, out); err != nil {
		return err
	}
	status, err := m.start(ctx, i, program, out)
	if err != nil {
		return err
	}
	if err := m.closeToken(ctx, out); err != nil {
		return err
	}
	return report(i, status, out)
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

// checkOutOfReach refuses programs that the agent could swap for its own, since they are given the credential.
func checkOutOfReach(account *user.User, programs ...string) error {
	uid, err := strconv.Atoi(account.Uid)
	if err != nil {
		return err
	}
	for _, program := range programs {
		opening, err := fileperm.Of(uid).Opening(program)
		if err != nil {
			return err
		}
		if opening != "" {
			return fmt.Errorf("%s could replace %s and so take the credential; make %s writable by root alone", account.Username, program, opening)
		}
	}
	return nil
}

// start enables the unit, brings its process up to date, and waits until that knows its health.
func (m Machine) start(ctx context.Context, i *Instance, program string, out io.Writer) (status agentstream.Status, err error) {
	unit := UnitName(i.User)
	if _, err := m.systemctl(ctx, "daemon-reload"); err != nil {
		return status, err
	}
	if _, err := m.systemctl(ctx, "enable", "--no-reload", unit); err != nil {
		return status, err
	}
	if err := m.describe(ctx, i); err != nil {
		return status, err
	}
	if i.Unit.URL != "" {
		if status, err := awaitStatus(ctx, i); err == nil && isCurrent(i, status, program) {
			return status, nil
		}
	}
	fmt.Fprintf(out, "Starting %s.\n", unit)
	if err := errors.Join(m.restart(ctx, unit), m.describe(ctx, i)); err != nil {
		return status, err
	}
	return awaitStatus(ctx, i)
}

// isCurrent reports whether a restart would gain nothing. It would only hide a refused credential.
func isCurrent(i *Instance, status agentstream.Status, program string) bool {
	started := status.Process.StartedAt
	built, err := os.Stat(program)
	return err == nil && built.ModTime().Before(started) && i.ChangedSince(started) == "" &&
		status.Versions.Subgate == version.String() && status.Health.SDK && status.Health.Token != agentstream.CredentialMissing
}

func awaitStatus(ctx context.Context, i *Instance) (agentstream.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	client := &agentstream.Client{URL: i.URL(), Owner: i.User}
	defer client.Close()
	for {
		status, err := client.Status(ctx)
		if err != nil {
			return status, fmt.Errorf("%s does not answer: %w; see `journalctl -u %[1]s`", UnitName(i.User), err)
		}
		if !status.Engines.Starting {
			return status, nil
		}
		time.Sleep(healthInterval)
	}
}

// report says where a healthy gateway is, or what an unhealthy one lacks.
func report(i *Instance, status agentstream.Status, out io.Writer) error {
	unit := UnitName(i.User)
	switch {
	case status.Health.OK:
		fmt.Fprintf(out, "%s is healthy at %s. Its settings are in %s.\n", unit, i.URL(), i.SettingsFile)
		return nil
	case !status.Health.SDK:
		return fmt.Errorf("%s is running, but %s", unit, status.Engines.Problem)
	default:
		return fmt.Errorf("%s is running, but its credential is %s. To mend that, with no restart: %s",
			unit, status.Health.Token, i.CredentialRemedy(credential.Kind(status.Credential.Kind), i.Settings.TokenFile))
	}
}

// isSignedIn reports whether the account has the engine's own sign-in.
func isSignedIn(account *user.User) bool {
	info, err := os.Stat(filepath.Join(account.HomeDir, credential.EngineDir, credential.LoginFile))
	return err == nil && info.Size() > 0
}
