package agentstream

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/jsonx"
	"github.com/subgate/subgate/internal/loopback"
	"github.com/subgate/subgate/internal/peer"
)

// DefaultURL is where a gateway listens unless it is told otherwise.
const DefaultURL = "http://127.0.0.1:8788"

// These bound the memory that an answer takes, unless it is a stream. A usage report has up to [MaxUsageRows] rows.
const (
	maxAnswerBytes = 1 << 20
	maxUsageBytes  = 32 << 20
)

// ErrCutShort means that an answer ended with neither a [Done] nor an [Error].
var ErrCutShort = errors.New("the gateway's answer ended before its last event")

// ErrWrongOwner means that the gateway's port isn't held by [Client.Owner]. Nothing was sent.
var ErrWrongOwner = errors.New("the port has the wrong owner")

// Client calls one gateway. The zero value calls [DefaultURL].
// A Client is safe for concurrent use; don't change or copy it after its first call.
type Client struct {
	// URL is the gateway's address, which must be on loopback.
	URL string
	// Key is what the gateway's GATEWAY_KEY_FILE holds, for a caller that it doesn't admit by user.
	Key string
	// Owner, if set, is the OS user, by name or uid, who must hold the other end of
	// each connection. The kernel is asked before anything is sent. Only Linux can
	// tell, so on any other system every call with an Owner fails.
	Owner string

	once sync.Once
	http *http.Client
}

// Stream posts a request and yields its events, of which the last is a [Done].
//
// A failure is yielded as an error and ends the sequence. It is a [*Refusal] if
// the gateway started no run, and an [*Error] if the run failed. Leaving the loop
// early or cancelling ctx stops the run.
func (c *Client) Stream(ctx context.Context, request *Request) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		if err := c.stream(ctx, request, func(e Event) bool { return yield(e, nil) }); err != nil {
			yield(nil, err)
		}
	}
}

func (c *Client) stream(ctx context.Context, request *Request, yield func(Event) bool) error {
	response, err := c.send(ctx, http.MethodPost, "/v1/agent-stream", request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return readRefusal(response)
	}
	lines := bufio.NewReader(response.Body)
	for {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return cmp.Or(ctx.Err(), fmt.Errorf("%w: %w", ErrCutShort, err))
		}
		event, err := ParseEvent(line)
		if err != nil {
			return fmt.Errorf("read the gateway's answer: %w", err)
		}
		switch event := event.(type) {
		case nil:
		case *Error:
			return event
		case Done:
			// Only a body that was read to its end leaves the connection reusable.
			_, _ = io.Copy(io.Discard, lines)
			yield(event)
			return nil
		default:
			if !yield(event) {
				return nil
			}
		}
	}
}

// Health reports whether the gateway can work. An unhealthy gateway is not an error.
func (c *Client) Health(ctx context.Context) (Health, error) {
	return call[Health](ctx, c, http.MethodGet, "/health", nil, http.StatusServiceUnavailable)
}

// Status returns the gateway's account of itself.
func (c *Client) Status(ctx context.Context) (Status, error) {
	return call[Status](ctx, c, http.MethodGet, "/v1/status", nil)
}

// Close releases the client's idle connections.
func (c *Client) Close() {
	c.httpClient().CloseIdleConnections()
}

// call sends body, unless it is nil, and returns the JSON answer. target is a path, which may have a query.
func call[T any](ctx context.Context, c *Client, method, target string, body any, alsoGood ...int) (value T, err error) {
	response, err := c.send(ctx, method, target, body)
	if err != nil {
		return value, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK && !slices.Contains(alsoGood, response.StatusCode) {
		return value, readRefusal(response)
	}
	if err := readJSON(response, &value); err != nil {
		return value, fmt.Errorf("read %s: %w", response.Request.URL, err)
	}
	return value, nil
}

// readJSON decodes an answer. It bounds the answer's size, since the port may be held by someone whom the caller doesn't trust.
func readJSON(response *http.Response, value any) error {
	limit := maxAnswerBytes
	if _, isUsage := value.(*UsageReport); isUsage {
		limit = maxUsageBytes
	}
	err := json.UnmarshalRead(jsonx.LimitWeight(response.Body, limit), value, jsonx.Options)
	if errors.Is(err, jsonx.ErrTooHeavy) {
		return fmt.Errorf("the answer is over %d MiB, which no gateway's is", limit>>20)
	}
	return err
}

func (c *Client) send(ctx context.Context, method, target string, body any) (*http.Response, error) {
	base, err := loopback.ParseURL(cmp.Or(c.URL, DefaultURL))
	if err != nil {
		return nil, fmt.Errorf("the gateway's URL: %w", err)
	}
	var encoded []byte
	if body != nil {
		if encoded, err = json.Marshal(body, jsonx.Options); err != nil {
			return nil, fmt.Errorf("encode the request: %w", err)
		}
	}
	path, query, _ := strings.Cut(target, "?")
	address := base.JoinPath(path)
	address.RawQuery = query
	request, err := http.NewRequestWithContext(ctx, method, address.String(), bytes.NewReader(encoded))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if c.Key != "" {
		request.Header.Set("Authorization", "Bearer "+c.Key)
	}
	return c.httpClient().Do(request)
}

func (c *Client) httpClient() *http.Client {
	c.once.Do(func() { c.http = loopback.NewClient(c.checkOwner) })
	return c.http
}

func (c *Client) checkOwner(ctx context.Context, conn net.Conn) error {
	if c.Owner == "" {
		return nil
	}
	want, err := peer.ParseUser(c.Owner)
	if err != nil {
		return err
	}
	got, err := peer.Server(ctx, conn)
	if err != nil {
		return err
	}
	if got != want {
		return fmt.Errorf("%w: %s is held by %s, not by %s", ErrWrongOwner, conn.RemoteAddr(), got, want)
	}
	return nil
}

func readRefusal(response *http.Response) error {
	var body struct {
		Error *Refusal `json:"error"`
	}
	if readJSON(response, &body) != nil || body.Error == nil {
		return fmt.Errorf("%s answered %s, and not as a gateway would", response.Request.URL, response.Status)
	}
	body.Error.Status = response.StatusCode
	return body.Error
}
