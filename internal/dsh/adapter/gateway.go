package adapter

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/fileio"
)

var errNoKey = errors.New("the gateway's key can't be read")

// Gateways leads to a profile's gateways: the owner's, and the guests'.
type Gateways struct{ owner, guests *gateway }

// NewGateways connects to nothing yet. Close it after use.
func NewGateways(c *config.Config) Gateways {
	return Gateways{
		owner:  &gateway{url: c.Gateway, user: c.GatewayUser, keyFile: c.KeyFile},
		guests: &gateway{url: c.GuestGateway, user: c.GuestGatewayUser, keyFile: c.GuestKeyFile},
	}
}

// Client returns a client for one request. It fails if the gateway's key can't be read.
func (g Gateways) Client(guest bool) (*agentstream.Client, error) { return g.of(guest).connect() }

// Close releases the idle connections.
func (g Gateways) Close() {
	g.owner.close()
	g.guests.close()
}

func (g Gateways) of(guest bool) *gateway {
	if guest {
		return g.guests
	}
	return g.owner
}

// gateway calls one gateway, and only if user holds its port.
type gateway struct {
	url, user, keyFile string

	mu     sync.Mutex // guards client
	client *agentstream.Client
}

// stream posts a request and sends its events, of which the last is a Done unless it fails.
// It calls onEvent ahead of each.
func (g *gateway) stream(ctx context.Context, request *agentstream.Request, onEvent func(), events chan<- agentstream.Event) error {
	client, err := g.connect()
	if err != nil {
		return err
	}
	for event, err := range client.Stream(ctx, request) {
		switch {
		case errors.Is(err, syscall.ECONNREFUSED):
			return fmt.Errorf("no gateway answers at %s; start `subgate serve`, or set the profile key gateway", g.url)
		case errors.Is(err, agentstream.ErrWrongOwner):
			return fmt.Errorf("%w; nothing was sent. If that user runs your gateway, name it in the profile key gatewayUser (for guests, guestGatewayUser)", errors.Unwrap(err))
		case err != nil:
			return err
		case event == agentstream.Ping{}:
			continue
		}
		onEvent()
		select {
		case events <- event:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// connect reads the key for each request, so that a new one needs no restart.
func (g *gateway) connect() (*agentstream.Client, error) {
	var key string
	if g.keyFile != "" {
		var err error
		if key, err = fileio.ReadSecret(g.keyFile); err != nil {
			return nil, fmt.Errorf("%w: %w", errNoKey, err)
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.client == nil || g.client.Key != key {
		g.client = &agentstream.Client{URL: g.url, Key: key, Owner: g.user}
	}
	return g.client, nil
}

func (g *gateway) close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.client != nil {
		g.client.Close()
	}
}
