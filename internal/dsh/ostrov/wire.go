package ostrov

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"slices"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/jsonx"
)

const (
	callPath      = "/internal/v1/assistant/call"
	schemaVersion = 1

	callTimeout     = 15 * time.Second
	maxRequestBytes = 256 << 10
	maxReplyBytes   = 4 << 20
)

// refusalStatuses are the HTTP statuses with which the service says that it changed nothing.
var refusalStatuses = []int{
	http.StatusBadRequest, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed,
	http.StatusConflict, http.StatusRequestEntityTooLarge, http.StatusUnsupportedMediaType,
}

type request struct {
	SchemaVersion int             `json:"schemaVersion"`
	Operation     string          `json:"operation"`
	Params        members         `json:"params"`
	Context       *requestContext `json:"context,omitzero"`
	RequestKey    string          `json:"requestKey,omitzero"`
}

// requestContext tells the service who is speaking.
type requestContext struct {
	Route     string `json:"route"`
	BotID     string `json:"botId"`
	SenderID  string `json:"senderId"`
	ChatID    string `json:"chatId"`
	ChatType  string `json:"chatType"`
	UpdateID  string `json:"updateId"`
	MessageID string `json:"messageId"`
	IsBot     bool   `json:"isBot"`
}

// newTransport returns a transport that sends each request exactly once, directly to its address.
// It keeps no connections, because net/http retries only on a reused one. It sets no proxy, and it
// is used without the http.Client that would follow redirects.
func newTransport() *http.Transport {
	return &http.Transport{DisableKeepAlives: true, DisableCompression: true}
}

// send signs the request, sends it, and returns the service's result. Nothing is sent until mayProceed has returned nil.
func (c *Client) send(ctx context.Context, request *request, mayProceed func(context.Context) error) (jsontext.Value, *Failure) {
	request.SchemaVersion = schemaVersion
	body, err := canonical(request)
	if err != nil {
		return nil, refused(err.Error(), nil)
	}
	if len(body) > maxRequestBytes {
		return nil, refused(fmt.Sprintf("the request has %d bytes, and the limit is %d", len(body), maxRequestBytes), nil)
	}
	key, err := readSigningKey(c.settings.keyFile)
	if err != nil {
		return nil, refused("keyFile holds no usable key; the operator's log says why", err)
	}
	if err := mayProceed(ctx); err != nil {
		return nil, refused("the call was cancelled", err)
	}

	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	status, reply, err := c.post(httptrace.WithClientTrace(ctx, trace), body, key)
	switch {
	case err == nil && status == http.StatusOK && request.Operation == readClient && string(bytes.TrimSpace(reply)) == "null":
		return jsontext.Value("null"), nil // There is no such card.
	case err == nil:
		return interpret(status, reply)
	case !connected.Load():
		return nil, refused("no connection to the service was made", err)
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return nil, unknown(fmt.Sprintf("the service gave no whole reply in %v", c.timeout), err)
	case ctx.Err() != nil:
		return nil, unknown("the call was cancelled", err)
	default:
		return nil, unknown("the service's reply was cut off, or was not HTTP", err)
	}
}

// post sends a signed request. It reads only as much of the reply as it takes to detect that the reply is too long.
func (c *Client) post(ctx context.Context, body, key []byte) (status int, reply []byte, err error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, c.settings.baseURL+callPath, bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	r.Header.Set("Content-Type", "application/json")
	sign(r, body, key)
	response, err := c.transport.RoundTrip(r)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	reply, err = io.ReadAll(io.LimitReader(response.Body, maxReplyBytes+1))
	return response.StatusCode, reply, err
}

// interpret classifies a reply. It trusts the status only if the body is a JSON object or
// array, because otherwise the reply may come from an intermediary.
func interpret(status int, reply jsontext.Value) (jsontext.Value, *Failure) {
	answered := fmt.Sprintf("the service answered %d with ", status)
	if len(reply) > maxReplyBytes {
		return nil, unknown(fmt.Sprintf("%smore than %d bytes", answered, maxReplyBytes), nil)
	}
	if kind := reply.Kind(); kind != '{' && kind != '[' || !utf8.Valid(reply) || reply.Format(jsonx.Options) != nil {
		return nil, unknown(answered+"no JSON object or array", nil)
	}
	if status == http.StatusOK {
		return reply, nil
	}
	reason := fmt.Sprintf("%s%.4000s", answered, reply)
	if slices.Contains(refusalStatuses, status) {
		return nil, refused(reason, nil)
	}
	return nil, unknown(reason, nil)
}
