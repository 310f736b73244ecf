package instance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"os/user"
	"slices"
	"strings"
	"syscall"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/fileio"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/loopback"
	"github.com/subgate/subgate/internal/peer"
)

// Agent is an OS user with a gateway, and what a command needs in order to reach it.
type Agent struct {
	// User must hold the gateway's port. It is empty for a gateway that the caller named
	// by its port alone, which may be anyone's.
	User string
	// URL is empty for a stopped instance, unless the caller is root and can read its settings.
	URL string
	// Instance is nil for a gateway that `agent add` didn't make.
	Instance *Instance
	// DSHHome is where the user's DSH keeps its files, if they run one. The folder may not exist, and its content is untrusted:
	// see [Agent.Command].
	DSHHome string
	// StateDir is the gateway's state folder, or "" if it isn't known. The folder may not exist.
	StateDir string

	key string
}

// Find returns the agent of that name or, for "", the caller's own: the gateway at GATEWAY_PORT if
// that is set, or else the caller's instance, or else the caller's process at the default port.
// The settings are those of this process's environment.
func (m Machine) Find(ctx context.Context, own *settings.Settings, name string) (*Agent, error) {
	instances, err := m.List(ctx)
	if err != nil && (name != "" || hidesOwn(err, own)) {
		return nil, err
	}
	agent, err := pick(instances, own, name)
	switch {
	case err != nil:
		return nil, err
	case agent.URL == "":
		return nil, agent.Explain(ErrNoAddress)
	case agent.Instance == nil && agent.User == "root" && len(instances) > 0:
		return nil, fmt.Errorf("root has no gateway of its own; name an agent: %s", strings.Join(userNames(instances), ", "))
	}
	return agent, nil
}

// Select returns the agents of those names. With no names, root gets [Machine.All], and anyone
// else their own agent. The list is never empty.
func (m Machine) Select(ctx context.Context, own *settings.Settings, users []string) (agents []*Agent, err error) {
	if len(users) == 0 && os.Geteuid() == 0 {
		return m.All(ctx, own)
	}
	instances, err := m.List(ctx)
	if err != nil && (len(users) > 0 || hidesOwn(err, own)) {
		return nil, err
	}
	if len(users) == 0 {
		users = []string{""}
	}
	return pickEach(instances, own, users)
}

// hidesOwn reports whether a failure to list the instances leaves the caller's own gateway unknown. A folder that the caller can't
// read doesn't, since `agent add` would have made it readable.
func hidesOwn(err error, own *settings.Settings) bool {
	return !HasPort(own) && !errors.Is(err, fs.ErrPermission)
}

// All returns every instance, and the gateway at GATEWAY_PORT. With neither, it returns the one at the default port.
func (m Machine) All(ctx context.Context, own *settings.Settings) ([]*Agent, error) {
	instances, err := m.List(ctx)
	if err != nil {
		return nil, err
	}
	agents, err := pickEach(instances, own, userNames(instances))
	if err != nil || !HasPort(own) && len(instances) > 0 {
		return agents, err
	}
	agent, err := atPort(instances, own, own.Port)
	if err == nil && agent.Instance == nil {
		agents = append(agents, agent)
	}
	return agents, err
}

// At returns the agent whose gateway listens on a port.
func (m Machine) At(ctx context.Context, own *settings.Settings, port int) (*Agent, error) {
	instances, _ := m.List(ctx) // A gateway can be called without knowing whose it is.
	return atPort(instances, own, port)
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

func pick(instances []*Instance, own *settings.Settings, name string) (*Agent, error) {
	if name == "" && HasPort(own) {
		return atPort(instances, own, own.Port)
	}
	name = cmp.Or(name, caller())
	switch n := slices.IndexFunc(instances, func(i *Instance) bool { return i.User == name }); {
	case n >= 0:
		return instances[n].agent().forCaller(own, own.Port)
	case name == caller():
		return (&Agent{User: name, URL: loopback.URL(own.Port)}).forCaller(own, own.Port)
	default:
		return nil, noSuchAgent(name, instances)
	}
}

func atPort(instances []*Instance, own *settings.Settings, port int) (*Agent, error) {
	agent := &Agent{URL: loopback.URL(port)}
	if n := slices.IndexFunc(instances, func(i *Instance) bool { return i.URL() == agent.URL }); n >= 0 {
		agent = instances[n].agent()
	}
	return agent.forCaller(own, port)
}

// forCaller adds what the caller's environment supplies: the home of their DSH, and a key. The key is sent only to the gateway at
// keyPort.
func (a *Agent) forCaller(own *settings.Settings, keyPort int) (_ *Agent, err error) {
	if a.Instance == nil || a.IsCaller() && os.Getenv(settingHome) != "" {
		a.DSHHome, _ = config.Home() // With no home, there is no DSH.
	}
	if a.Instance == nil && a.URL == loopback.URL(own.Port) {
		a.StateDir = own.StateDir
	}
	if own.KeyFile != "" && a.URL == loopback.URL(keyPort) {
		if a.key, err = fileio.ReadSecret(own.KeyFile); err != nil {
			return nil, fmt.Errorf("GATEWAY_KEY_FILE: %w", err)
		}
	}
	return a, nil
}

func caller() string { return peer.User(os.Geteuid()).String() }

// HasPort reports whether the settings name a port, rather than take the default.
func HasPort(own *settings.Settings) bool {
	return agentstream.FindSetting(own.Report, settingPort).Origin == agentstream.OriginConfigured
}

func noSuchAgent(name string, instances []*Instance) error {
	if len(instances) == 0 {
		return fmt.Errorf("there is no agent %.100q; `sudo subgate agent add` makes one", name)
	}
	return fmt.Errorf("there is no agent %.100q; this machine has %s", name, strings.Join(userNames(instances), ", "))
}

func userNames(instances []*Instance) (users []string) {
	for _, i := range instances {
		users = append(users, i.User)
	}
	return users
}

func (i *Instance) agent() *Agent {
	return &Agent{User: i.User, URL: i.URL(), Instance: i, DSHHome: i.dshHome(), StateDir: i.stateDir}
}

// dshHome returns the DSH home of an instance's user, or "" if that user is gone.
func (i *Instance) dshHome() string {
	account, err := user.Lookup(i.User)
	if err != nil {
		return ""
	}
	variable := ""
	if i.DSH != nil && i.DSH.File != nil {
		variable = i.DSH.File.Get(settingHome)
	}
	return config.HomeOf(variable, account.HomeDir)
}

// IsCaller reports whether the agent is the user who runs this command.
func (a *Agent) IsCaller() bool { return a.User == caller() }

// Client returns a client of the agent's gateway, which the caller must close. It talks only to a process of that user.
func (a *Agent) Client() *agentstream.Client {
	return &agentstream.Client{URL: a.URL, Owner: a.User, Key: a.key}
}

// ErrNoAddress means that an agent's gateway can't be called, since its port is not known.
var ErrNoAddress = errors.New("its port is not known")

// Explain rewords a failure to reach the agent's gateway or to read its files, and says how to fix it.
// It returns any other error, and nil, as it is. The result wraps err.
func (a *Agent) Explain(err error) error {
	_, failedToSend := errors.AsType[*url.Error](err)
	wrongOwner := errors.Is(err, agentstream.ErrWrongOwner)
	isDown := errors.Is(err, syscall.ECONNREFUSED) && failedToSend || errors.Is(err, ErrNoAddress)
	switch i := a.Instance; {
	case errors.Is(err, fs.ErrPermission) && !failedToSend && a.User != "" && !a.IsCaller() && os.Geteuid() != 0:
		return explained{fmt.Sprintf("only %s and root can read its files; use sudo (%v)", a.User, err), err}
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

// explained wraps an error in a clearer message.
type explained struct {
	text  string
	cause error
}

func (e explained) Error() string { return e.text }
func (e explained) Unwrap() error { return e.cause }
