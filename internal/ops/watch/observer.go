package watch

import (
	"context"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/alert"
	"github.com/subgate/subgate/internal/ops/instance"
)

// observeTimeout is longer than a gateway has to answer, so only a file system that hangs reaches it.
const observeTimeout = 10 * time.Second

// observer takes one agent's snapshots in the background, so that a home that hangs delays no other agent's alerts.
type observer struct {
	// done is not nil while a goroutine observes. That goroutine owns the next four fields, and then closes done.
	done            chan struct{}
	agent           alert.Agent
	legacy          alert.Legacy
	gateway, guests *agentstream.Client

	home string
}

// start begins an observation, unless the last one is still running.
func (o *observer) start(ctx context.Context, agent *instance.Agent) {
	if o.done != nil {
		return
	}
	o.done, o.home = make(chan struct{}), agent.DSHHome
	go func(done chan<- struct{}) {
		defer close(done)
		var gateway *agentstream.Client
		if agent.URL != "" {
			gateway = agent.Client()
		}
		o.gateway, o.guests = reuse(o.gateway, gateway), reuse(o.guests, agent.GuestsClient())
		a, dsh := &o.agent, agent.Instance.DSH
		a.IsManaged, a.MustRun, a.UID = true, dsh != nil && dsh.Unit.Enabled, agent.UID()
		a.Observe(ctx, o.gateway, o.guests, agent.DSHHome)
		if gateway == nil {
			a.Gateway = &alert.Gateway{User: agent.User, Problem: instance.ErrNoAddress.Error()}
		}
		if agent.DSHHome != "" {
			o.legacy.Refresh(agent.DSHHome, a.UID)
		}
	}(o.done)
}

// wait returns the observation, or says that the home can't be read if ctx ends first.
func (o *observer) wait(ctx context.Context) (alert.Agent, alert.Legacy) {
	select {
	case <-o.done:
	case <-ctx.Done():
	}
	select {
	case <-o.done:
		o.done = nil
		return o.agent, o.legacy
	default:
		dsh := &alert.DSH{Home: o.home, Unreadable: "its file system doesn't respond"}
		return alert.Agent{IsManaged: true, Gateway: &alert.Gateway{}, DSH: dsh}, alert.Legacy{}
	}
}

func (o *observer) close() {
	if o.done == nil {
		reuse(o.gateway, nil)
		reuse(o.guests, nil)
	}
}

// reuse returns the old client, with its open connection, if it leads to the same gateway as the new one. Either may be nil.
func reuse(old, client *agentstream.Client) *agentstream.Client {
	if old != nil && client != nil && old.URL == client.URL && old.Owner == client.Owner {
		return old
	}
	if old != nil {
		old.Close()
	}
	return client
}
