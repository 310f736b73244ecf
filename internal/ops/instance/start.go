package instance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/ops/poll"
	"github.com/subgate/subgate/internal/printable"
	"github.com/subgate/subgate/internal/version"
)

// CallTimeout is how long a command waits for a gateway to answer a question that needs no model.
const CallTimeout = 8 * time.Second

const startTimeout = time.Minute

// restart says how [Machine.start] treats what is running.
type restart struct {
	// always restarts the processes even if they seem up to date.
	always bool
	// wait is how long to wait for open turns.
	wait time.Duration
}

// start brings the processes of an instance up to date, and returns an error unless they can work.
func (m Machine) start(ctx context.Context, i *Instance, r restart, out io.Writer) error {
	if err := m.describe(ctx, i); err != nil {
		return err
	}
	client := i.agent().Client()
	defer client.Close()
	status, down := agentstream.Status{}, ErrNoAddress
	if i.Unit.IsActive() {
		status, down = AwaitStatus(ctx, client)
	}
	// A gateway that runs under the Node gateway's unit has not reported an address to systemd.
	staleGateway := r.always || down != nil || i.Unit.URL == "" || !i.isCurrent(status, m.program())
	staleDSH := i.DSH != nil && (staleGateway || !m.dshIsCurrent(i))
	if (staleGateway || staleDSH) && m.runsInside(i.User) {
		return m.restartLater(ctx, i.User, r.wait, out)
	}
	resume := func() {}
	if down == nil && (staleGateway || staleDSH) {
		resume = m.drain(ctx, i, client, r.wait, out)
	}
	if err := ctx.Err(); err != nil {
		resume()
		return err
	}
	// From here on, an interrupt would leave the agent stopped.
	ctx = context.WithoutCancel(ctx)
	var err error
	if staleDSH {
		// DSH stops first, so that no turn finds its gateway down, or running another build.
		err = m.stopDSH(ctx, i.User)
	}
	// The pause ends before the restart, since it would survive one, and a gateway that fails to start couldn't be told to end it.
	resume()
	if err != nil {
		return err
	}
	if staleGateway {
		status, err = m.startGateway(ctx, i, out)
	}
	if err == nil {
		err = i.report(status, out)
	}
	// DSH starts even if the gateway failed. It then holds its work until the gateway is fixed.
	if staleDSH {
		err = errors.Join(err, m.startDSH(ctx, i, out))
	}
	return err
}

// isCurrent reports whether restarting the gateway would achieve nothing. A refused credential is no reason to restart, since that
// would only hide the refusal.
func (i *Instance) isCurrent(status agentstream.Status, program string) bool {
	started := status.Process.StartedAt
	built, err := os.Stat(program)
	return err == nil && built.ModTime().Before(started) && i.ChangedSince(started) == "" &&
		status.Versions.Subgate == version.String() && status.Health.SDK && status.Health.Token != agentstream.CredentialMissing
}

// dshIsCurrent reports whether DSH, its bridge and its guard are running, and were started after their files last changed.
func (m Machine) dshIsCurrent(i *Instance) bool {
	d := i.DSH
	return d.Unit.IsActive() && d.Guard.IsActive() && m.hasBridge(i) &&
		changedSince(d.Unit.Started, append(d.Unit.Files, d.SettingsFile)) == "" &&
		changedSince(d.Guard.Started, append(d.Guard.Files, d.SettingsFile, i.SettingsFile)) == ""
}

// hasBridge reports whether a DSH runs subgate's bridge in the instance's DSH home.
func (m Machine) hasBridge(i *Instance) bool {
	published, err := agenda.Read(m.path(i.dshHome()))
	return err == nil && published.Running
}

func (m Machine) startGateway(ctx context.Context, i *Instance, out io.Writer) (status agentstream.Status, err error) {
	unit := UnitName(i.User)
	err = m.restartUnit(ctx, out, unit, func() error {
		if err := m.describe(ctx, i); err != nil {
			return err
		}
		client := i.agent().Client()
		defer client.Close()
		// Under the Node gateway's unit, systemd doesn't wait until the gateway listens.
		return poll.Until(ctx, startTimeout, func(ctx context.Context) (bool, error) {
			status, err = AwaitStatus(ctx, client)
			return err == nil || i.Unit.URL != "", err
		})
	})
	return status, err
}

func (m Machine) stopDSH(ctx context.Context, user string) error {
	_, err := m.systemctl(ctx, "stop", DSHUnitName(user), GuardUnitName(user))
	return err
}

// startDSH returns once the bridge runs, and the page is up and has refused a stranger.
func (m Machine) startDSH(ctx context.Context, i *Instance, out io.Writer) error {
	err := m.restartUnit(ctx, out, DSHUnitName(i.User), func() error {
		// The page starts to listen before the plugins are loaded, and DSH logs its address afterwards. A profile can turn that
		// log line off, so after the timeout it is enough that the page is up.
		err := poll.Until(ctx, startTimeout, func(context.Context) (bool, error) {
			if err := m.describe(ctx, i); err != nil || !i.DSH.Unit.IsActive() {
				return true, cmp.Or(err, errors.New("it has exited"))
			}
			return m.hasBridge(i) && i.DSH.loggedAddress(ctx) != "", nil
		})
		if err != nil && !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		if !m.hasBridge(i) {
			return errors.New("subgate's bridge isn't running in it")
		}
		return i.reachPage(ctx)
	}, GuardUnitName(i.User))
	if err != nil {
		return err
	}
	if !i.DSH.Open {
		if err := i.TryPage(ctx); err != nil {
			return errors.Join(fmt.Errorf("stopped %s, since its page isn't known to be guarded: %w", DSHUnitName(i.User), err), m.stopDSH(ctx, i.User))
		}
	}
	fmt.Fprintf(out, "%s is running.\n", DSHUnitName(i.User))
	return nil
}

// report says where a healthy gateway is, or what an unhealthy one lacks.
func (i *Instance) report(status agentstream.Status, out io.Writer) error {
	unit := UnitName(i.User)
	switch {
	case status.Health.OK:
		fmt.Fprintf(out, "%s is healthy at %s. Its settings are in %s.\n", unit, i.URL(), i.SettingsFile)
		return nil
	case !status.Health.SDK:
		return fmt.Errorf("%s is running, but %s", unit, printable.Line(status.Engines.Problem))
	case status.Health.Problem != "":
		return fmt.Errorf("%s is running, but %s", unit, printable.Line(status.Health.Problem))
	default:
		return fmt.Errorf("%s is running, but its credential is %s. To fix that without a restart, run: %s",
			unit, status.Health.Token, i.CredentialRemedy(credential.Kind(status.Credential.Kind), i.Settings.TokenFile))
	}
}

// AwaitStatus returns a gateway's status once the gateway has tried its engine, and so knows whether it is healthy.
func AwaitStatus(ctx context.Context, client *agentstream.Client) (status agentstream.Status, err error) {
	err = poll.Until(ctx, startTimeout, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, CallTimeout)
		defer cancel()
		status, err = client.Status(ctx)
		return err != nil || !status.Engines.Starting, err
	})
	return status, err
}
