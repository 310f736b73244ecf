package instance

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/loopback"
	"github.com/subgate/subgate/internal/peer"
	"github.com/subgate/subgate/internal/textfile"
)

// Agent is an OS user with a gateway, as a command reaches it.
type Agent struct {
	// User must hold the gateway's port. It is empty for a gateway that the caller named
	// by its port alone, which may be anyone's.
	User string
	// URL is empty for a stopped instance, unless root asks.
	URL string
	// Instance is nil for a gateway that `agent add` didn't make.
	Instance *Instance
	// DSHHome is where that user's DSH keeps its files, if they run one. The folder may
	// not exist, and what is in it is the agent's word: see [Agent.Command].
	DSHHome string

	key string
}

// Find returns the agent of that name or, for "", the caller's own: the gateway at GATEWAY_PORT if
// that is set, or else the caller's instance, or else the caller's process at the default port.
// The settings are those of this process's environment.
func (m Machine) Find(ctx context.Context, own *settings.Settings, name string) (*Agent, error) {
	instances, err := m.List(ctx)
	if err != nil && (name != "" || !hasPort(own)) {
		return nil, err
	}
	agent, err := pick(instances, own, name)
	switch {
	case err != nil:
		return nil, err
	case agent.URL == "":
		return nil, agent.Explain(ErrNoAddress)
	case agent.Instance == nil && agent.User == "root" && len(instances) > 0:
		return nil, fmt.Errorf("root has no gateway of its own; name an agent: %s", names(instances))
	}
	return agent, nil
}

// Select returns the agents of those names. With no names, root gets every instance and
// the gateway at its GATEWAY_PORT, and anyone else their own agent. The list is never empty.
func (m Machine) Select(ctx context.Context, own *settings.Settings, users []string) (agents []*Agent, err error) {
	if len(users) == 0 && os.Geteuid() == 0 {
		return m.All(ctx, own)
	}
	instances, err := m.List(ctx)
	if err != nil && (len(users) > 0 || !hasPort(own)) {
		return nil, err
	}
	if len(users) == 0 {
		users = []string{""}
	}
	return pickEach(instances, own, users)
}

// All is what [Machine.Select] gives root for no names, whoever asks.
func (m Machine) All(ctx context.Context, own *settings.Settings) ([]*Agent, error) {
	instances, err := m.List(ctx)
	if err != nil {
		return nil, err
	}
	var users []string
	for _, i := range instances {
		users = append(users, i.User)
	}
	if hasPort(own) || len(users) == 0 {
		users = append(users, "")
	}
	return pickEach(instances, own, users)
}

func pickEach(instances []*Instance, own *settings.Settings, users []string) (agents []*Agent, err error) {
	for _, name := range users {
		agent, err := pick(instances, own, name)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(agents, func(a *Agent) bool { return a.User == agent.User }) {
			agents = append(agents, agent)
		}
	}
	return agents, nil
}

func pick(instances []*Instance, own *settings.Settings, name string) (agent *Agent, err error) {
	caller, ownURL := peer.User(os.Geteuid()).String(), loopback.URL(own.Port)
	matches := func(i *Instance) bool { return i.User == name }
	switch {
	case name != "":
	case hasPort(own):
		matches = func(i *Instance) bool { return i.URL() == ownURL }
	default:
		name = caller
	}
	switch n := slices.IndexFunc(instances, matches); {
	case n >= 0:
		agent = instances[n].agent()
	case name == "" || name == caller:
		agent = &Agent{User: name, URL: ownURL}
	default:
		return nil, noSuchAgent(name, instances)
	}
	if agent.Instance == nil || agent.User == caller && os.Getenv("DSH_HOME") != "" {
		agent.DSHHome, _ = config.Home() // With no home, there is no DSH.
	}
	// The key is for the gateway at the caller's own GATEWAY_PORT, and is shown to no other.
	if own.KeyFile != "" && agent.URL == ownURL {
		if agent.key, err = textfile.ReadSecret(own.KeyFile); err != nil {
			return nil, fmt.Errorf("GATEWAY_KEY_FILE: %w", err)
		}
	}
	return agent, nil
}

func hasPort(own *settings.Settings) bool {
	return agentstream.FindSetting(own.Report, settingPort).Origin == agentstream.OriginConfigured
}

func noSuchAgent(name string, instances []*Instance) error {
	if len(instances) == 0 {
		return fmt.Errorf("there is no agent %.100q; `sudo subgate agent add` makes one", name)
	}
	return fmt.Errorf("there is no agent %.100q; this machine has %s", name, names(instances))
}

func names(instances []*Instance) string {
	var users []string
	for _, i := range instances {
		users = append(users, i.User)
	}
	return strings.Join(users, ", ")
}

func (i *Instance) agent() *Agent {
	return &Agent{User: i.User, URL: i.URL(), Instance: i, DSHHome: i.dshHome()}
}

// dshHome returns the DSH home of an instance's user, or "" if that user is gone.
func (i *Instance) dshHome() string {
	if i.DSH != nil && i.DSH.home != "" {
		return i.DSH.home
	}
	account, err := user.Lookup(i.User)
	if err != nil {
		return ""
	}
	return filepath.Join(account.HomeDir, ".dsh")
}

// IsCaller reports whether the agent is the user who runs this command.
func (a *Agent) IsCaller() bool { return a.User == peer.User(os.Geteuid()).String() }

// Client returns a client of the agent's gateway, to be closed. It talks to none but that user's process.
func (a *Agent) Client() *agentstream.Client {
	return &agentstream.Client{URL: a.URL, Owner: a.User, Key: a.key}
}

// ErrNoAddress means that an agent's gateway can't be called, since its port is not known.
var ErrNoAddress = errors.New("its port is not known")

// Explain rewords a failure to reach the agent's gateway, with the command that mends it.
// It returns any other error, and nil, as it is. The result wraps err.
func (a *Agent) Explain(err error) error {
	_, failedToSend := errors.AsType[*url.Error](err)
	wrongOwner := errors.Is(err, agentstream.ErrWrongOwner)
	isDown := errors.Is(err, syscall.ECONNREFUSED) && failedToSend || errors.Is(err, ErrNoAddress)
	switch i := a.Instance; {
	case !isDown && !wrongOwner:
		return err
	case i != nil && i.Unit.State != "" && !i.Unit.IsActive():
		return explained{fmt.Sprintf("%s is %s; start it with `sudo subgate agent add %s`", UnitName(i.User), i.Unit.State, i.User), err}
	case i != nil && a.URL == "" && i.Err != nil:
		return explained{fmt.Sprintf("the port of %s is not known: %v", UnitName(i.User), i.Err), err}
	case wrongOwner && i == nil:
		return explained{fmt.Sprintf("%s has no gateway, and the one at %s is another user's; `sudo subgate agent add %[1]s` makes one", a.User, a.URL), err}
	case isDown && i == nil:
		return explained{fmt.Sprintf("nothing listens at %s; start a gateway with `subgate serve`", a.URL), err}
	case isDown:
		return explained{fmt.Sprintf("nothing listens at %s; `sudo subgate agent add %s` starts it", a.URL, i.User), err}
	default:
		return err
	}
}

// explained is an error in better words than its cause has.
type explained struct {
	text  string
	cause error
}

func (e explained) Error() string { return e.text }
func (e explained) Unwrap() error { return e.cause }
