package usage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/ops/instance"
	"github.com/subgate/subgate/internal/printable"
)

// gatewayTimeout is how long a gateway has to answer. It reads a million records in under a second.
const gatewayTimeout = time.Minute

// answer is one agent's result.
type answer[T any] struct {
	agent *instance.Agent
	name  string
	value T
}

// askEach calls every agent's gateway at once. It returns the answers in order, and the errors of the rest.
func askEach[T any](ctx context.Context, agents []*instance.Agent, ask func(context.Context, *agentstream.Client) (T, error)) ([]answer[T], error) {
	return forEach(ctx, agents, func(ctx context.Context, agent *instance.Agent) (T, error) { return callGateway(ctx, agent, ask) })
}

// forEach runs get for every agent at once. It returns the results in order, and the errors of the rest.
func forEach[T any](ctx context.Context, agents []*instance.Agent, get func(context.Context, *instance.Agent) (T, error)) (answers []answer[T], _ error) {
	all, failures := make([]answer[T], len(agents)), make([]error, len(agents))
	var workers sync.WaitGroup
	for i, agent := range agents {
		workers.Go(func() {
			if all[i].value, failures[i] = get(ctx, agent); failures[i] == nil {
				all[i].agent, all[i].name = agent, nameOf(ctx, agent)
			}
		})
	}
	workers.Wait()
	for i, agent := range agents {
		if failures[i] == nil {
			answers = append(answers, all[i])
		} else {
			failures[i] = fmt.Errorf("%s: %s", cmp.Or(agent.User, agent.URL), printable.Line(agent.Explain(failures[i]).Error()))
		}
	}
	return answers, errors.Join(failures...)
}

func callGateway[T any](ctx context.Context, agent *instance.Agent, call func(context.Context, *agentstream.Client) (T, error)) (value T, _ error) {
	if agent.URL == "" { // A client would take that for the default address.
		return value, instance.ErrNoAddress
	}
	ctx, cancel := context.WithTimeout(ctx, gatewayTimeout)
	defer cancel()
	client := agent.Client()
	defer client.Close()
	return call(ctx, client)
}

// nameOf returns an agent's user. A gateway that is known only by its port is asked for it.
func nameOf(ctx context.Context, agent *instance.Agent) string {
	if agent.User != "" {
		return agent.User
	}
	// If the gateway doesn't say, its address serves as its name.
	status, _ := callGateway(ctx, agent, func(ctx context.Context, client *agentstream.Client) (agentstream.Status, error) {
		return client.Status(ctx)
	})
	return cmp.Or(printable.Line(status.Process.User), agent.URL)
}
