package ostrov

import (
	"context"
	"net"
	"time"
)

func (c *Client) SetTimeout(timeout time.Duration) { c.timeout = timeout }

func (c *Client) SetDial(dial func(ctx context.Context, network, address string) (net.Conn, error)) {
	c.transport.DialContext = dial
}

func (c *Client) MayUseProxy() bool { return c.transport.Proxy != nil }
