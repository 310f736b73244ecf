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

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/ops/instance"
)

// Query says which gateways to look at. By default, those are every instance and the caller's own.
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

func (q Query) picks() bool { return len(q.Users) > 0 || q.Port != 0 }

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
	// Found is nil for a gateway that only [Query.Also] named.
	Found *instance.Agent `json:"-"`

	// isOptional means that it is listed only if it answers.
	isOptional bool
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
	return slices.DeleteFunc(gateways, func(g *Gateway) bool { return g.isOptional && g.Health == nil }), ctx.Err()
}

func (q Query) find(ctx context.Context) (gateways []*Gateway, err error) {
	var agents []*instance.Agent
	if len(q.Users) > 0 {
		agents, err = q.Machine.Select(ctx, q.Own, q.Users)
	} else if q.Port == 0 {
		agents, err = q.Machine.All(ctx, q.Own)
	}
	if err != nil {
		return nil, err
	}
	if q.Port != 0 {
		agent, err := q.Machine.At(ctx, q.Own, q.Port)
		if err != nil {
			return nil, err
		}
		agents = append(agents, agent)
	}
	add := func(g *Gateway) {
		if g.URL == "" || !slices.ContainsFunc(gateways, func(other *Gateway) bool {
			return portOf(other.URL) == portOf(g.URL) && other.Agent == cmp.Or(g.Agent, other.Agent)
		}) {
			gateways = append(gateways, g)
		}
	}
	for _, agent := range agents {
		// The default port is only a guess, which gives way to what the profiles name.
		if isGuess := isByHand(agent) && !q.picks() && !instance.HasPort(q.Own); !isGuess || len(q.Also) == 0 || slices.Contains(q.Also, agent.URL) {
			add(&Gateway{Agent: agent.User, URL: agent.URL, Instance: agent.Instance, Found: agent})
		}
	}
	if q.picks() {
		return gateways, nil
	}
	// Beside the instances, the caller may have started a gateway by hand.
	if own, err := q.Machine.Find(ctx, q.Own, ""); err == nil && isByHand(own) && !slices.ContainsFunc(agents, isByHand) {
		add(&Gateway{Agent: own.User, URL: own.URL, Found: own, isOptional: true})
	}
	for _, address := range q.Also {
		add(&Gateway{URL: address})
	}
	return gateways, nil
}

func isByHand(agent *instance.Agent) bool { return agent.Instance == nil }

func portOf(address string) string {
	parsed, err := url.Parse(address)
	if err != nil {
		return address
	}
	return parsed.Port()
}

// Client returns a client of the gateway, to be closed. For an instance, it talks to none but that user's process.
func (g *Gateway) Client() *agentstream.Client { return g.agent().Client() }

func (g *Gateway) agent() *instance.Agent { return cmp.Or(g.Found, &instance.Agent{URL: g.URL}) }

// Setting returns a value in force in the live process, or "" if we may not ask it.
func (g *Gateway) Setting(name string) string {
	if g.Status == nil {
		return ""
	}
	return agentstream.FindSetting(g.Status.Settings, name).Value
}

func (g *Gateway) ask(ctx context.Context) error {
	if g.URL == "" {
		return instance.ErrNoAddress
	}
	client := g.Client()
	defer client.Close()
	status, err := instance.AwaitStatus(ctx, client)
	if err == nil && status.Health.Token != "" {
		g.Agent, g.Health, g.Status = cmp.Or(g.Agent, status.Process.User), &status.Health, &status
		return nil
	}
	if _, noAnswer := errors.AsType[*url.Error](err); noAnswer {
		return err
	}
	// Anyone may ask for the health, and the Node gateway has nothing else.
	ctx, cancel := context.WithTimeout(ctx, instance.CallTimeout)
	defer cancel()
	health, healthErr := client.Health(ctx)
	if healthErr != nil || health.Token == "" {
		return cmp.Or(healthErr, errors.New("what answers there is not a gateway"))
	}
	g.Health = &health
	return cmp.Or(err, errors.New("its answer has no health"))
}

func (g *Gateway) explain(err error) string {
	switch {
	case g.Forbidden:
		return "you may not call it, so only its health is known"
	case g.Health != nil:
		return "it has no /v1/status, so it may be the Node gateway: " + err.Error()
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Sprintf("%s gave no answer in %s", g.URL, instance.CallTimeout)
	}
	explained := g.agent().Explain(err)
	if failed, ok := explained.(*url.Error); ok { //nolint:errorlint // A wrapped one has been reworded.
		return failed.Err.Error()
	}
	return explained.Error()
}
