// Package status finds the gateways of a machine, asks each how it is, and shows the answers.
package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/loopback"
	"github.com/subgate/subgate/internal/ops/instance"
	"github.com/subgate/subgate/internal/textfile"
)

const (
	// patience covers a gateway that has just started, and is still trying its engine.
	patience     = 20 * time.Second
	callTimeout  = 8 * time.Second
	pollInterval = 50 * time.Millisecond
)

// Query says which gateways to look at. By default, those are every instance and
// the one at GATEWAY_PORT, or if that makes none, the one at the default port.
type Query struct {
	Machine instance.Machine
	// Own holds the settings of this process's environment.
	Own *settings.Settings
	// Users, if set, picks their instances and no others. Port picks the one gateway there.
	Users []string
	Port  int
	// Also adds to the default.
	Also []string
}

// Gateway is one gateway and what it said.
type Gateway struct {
	// Agent is the gateway's OS user, if known.
	Agent string `json:"agent"`
	URL   string `json:"url"`
	// Health is nil if the gateway gave no answer, and Status also if we may not call it. Problem then says why.
	Health  *agentstream.Health `json:"health,omitzero"`
	Status  *agentstream.Status `json:"status,omitzero"`
	Problem string              `json:"problem,omitzero"`

	// Forbidden means that we may not call it. WrongOwner means that another user holds an instance's port.
	Forbidden  bool `json:"-"`
	WrongOwner bool `json:"-"`
	// Instance is nil for a gateway that was started in some other way.
	Instance *instance.Instance `json:"-"`

	key string
}

// Survey asks the gateways, all at once.
func Survey(ctx context.Context, query Query) ([]*Gateway, error) {
	gateways, err := query.find(ctx)
	if err != nil {
		return nil, err
	}
	var asking sync.WaitGroup
	for _, g := range gateways {
		asking.Go(func() {
			if err := g.ask(ctx); err != nil {
				refusal, refused := errors.AsType[*agentstream.Refusal](err)
				g.Forbidden = refused && refusal.Type == agentstream.RefusedForbidden
				g.WrongOwner = errors.Is(err, agentstream.ErrWrongOwner)
				g.Problem = g.explain(err)
			}
		})
	}
	asking.Wait()
	return gateways, ctx.Err()
}

func (q Query) find(ctx context.Context) (gateways []*Gateway, err error) {
	instances, err := q.Machine.List(ctx)
	if err != nil && q.Port == 0 {
		return nil, err
	}
	for _, user := range q.Users {
		if !slices.ContainsFunc(instances, func(i *instance.Instance) bool { return i.User == user }) {
			return nil, fmt.Errorf("user %q has no instance; `subgate agent add` makes one", user)
		}
	}
	picks := len(q.Users) > 0 || q.Port != 0
	for _, i := range instances {
		if !picks || slices.Contains(q.Users, i.User) || i.URL() == loopback.URL(q.Port) {
			gateways = append(gateways, &Gateway{Agent: i.User, URL: i.URL(), Instance: i})
		}
	}

	var urls []string
	switch {
	case q.Port != 0:
		urls = []string{loopback.URL(q.Port)}
	case picks:
	case agentstream.FindSetting(q.Own.Report, "GATEWAY_PORT").Origin == agentstream.OriginConfigured || len(instances)+len(q.Also) == 0:
		urls = append([]string{loopback.URL(q.Own.Port)}, q.Also...)
	default:
		urls = q.Also
	}
	for _, address := range urls {
		if !slices.ContainsFunc(gateways, func(g *Gateway) bool { return portOf(g.URL) == portOf(address) }) {
			gateways = append(gateways, &Gateway{URL: address})
		}
	}
	// As for `ask`, the key is that of the gateway at our own GATEWAY_PORT.
	for _, g := range gateways {
		if q.Own.KeyFile != "" && g.URL == loopback.URL(cmp.Or(q.Port, q.Own.Port)) {
			if g.key, err = textfile.ReadSecret(q.Own.KeyFile); err != nil {
				return nil, fmt.Errorf("GATEWAY_KEY_FILE: %w", err)
			}
		}
	}
	return gateways, nil
}

func portOf(address string) string {
	parsed, err := url.Parse(address)
	if err != nil {
		return address
	}
	return parsed.Port()
}

// Client returns a client of the gateway, to be closed. For an instance, it talks to none but that user's process.
func (g *Gateway) Client() *agentstream.Client {
	client := &agentstream.Client{URL: g.URL, Key: g.key}
	if g.Instance != nil {
		client.Owner = g.Instance.User
	}
	return client
}

// Setting returns a value in force in the live process, or "" if we may not ask it.
func (g *Gateway) Setting(name string) string {
	if g.Status == nil {
		return ""
	}
	return agentstream.FindSetting(g.Status.Settings, name).Value
}

var errNoAddress = errors.New("its port is not known")

func (g *Gateway) ask(ctx context.Context) error {
	if g.URL == "" {
		return errNoAddress
	}
	client := g.Client()
	defer client.Close()
	for giveUp := time.Now().Add(patience); ; time.Sleep(pollInterval) {
		err := g.askOnce(ctx, client)
		if err != nil || !g.Status.Engines.Starting || time.Now().After(giveUp) {
			return err
		}
	}
}

func (g *Gateway) askOnce(ctx context.Context, client *agentstream.Client) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	g.Health, g.Status = nil, nil
	health, err := client.Health(ctx)
	if err != nil {
		return err
	}
	if health.Token == "" {
		return errors.New("what answers there is not a gateway")
	}
	g.Health = &health
	status, err := client.Status(ctx)
	if err != nil {
		return err
	}
	g.Agent, g.Status = cmp.Or(g.Agent, status.Process.User), &status
	return nil
}

func (g *Gateway) explain(err error) string {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err
	}
	isDown := errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, errNoAddress)
	switch {
	case g.Forbidden:
		return "you may not call it, so only its health is known"
	case g.Health != nil:
		return "it has no /v1/status, so it may be the Node gateway: " + err.Error()
	case isDown && g.Instance != nil && g.Instance.Unit.State != "" && g.Instance.Unit.State != "active":
		return instance.UnitName(g.Agent) + " is " + g.Instance.Unit.State
	case errors.Is(err, errNoAddress) && g.Instance.Err != nil:
		return fmt.Sprintf("%v: %v", err, g.Instance.Err)
	case errors.Is(err, syscall.ECONNREFUSED):
		return "nothing listens at " + g.URL
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Sprintf("%s gave no answer in %s", g.URL, callTimeout)
	default:
		return err.Error()
	}
}
