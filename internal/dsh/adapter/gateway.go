package adapter

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/textfile"
)

var errNoKey = errors.New("the gateway's key can't be read")

// gateway calls one gateway, and only if user holds its port.
type gateway struct {
	url, user, keyFile string

	mu     sync.Mutex
	client *agentstream.Client
}

// stream posts a request and sends its events, of which the last is a Done unless it fails.
func (g *gateway) stream(ctx context.Context, request *agentstream.Request, events chan<- agentstream.Event) error {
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
		if key, err = textfile.ReadSecret(g.keyFile); err != nil {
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
	if g.client != nil {
		g.client.Close()
	}
}
