package hosttools

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/jsonx"
	"github.com/subgate/subgate/internal/loopback"
)

// Host is the destination of one request's tool calls.
type Host struct {
	client      *http.Client
	url, ticket string
}

// NewHost validates a bridge's address and ticket. An error starts with the name of the invalid field.
func NewHost(client *http.Client, bridge *agentstream.Bridge) (*Host, error) {
	if _, err := loopback.ParseURL(bridge.URL); err != nil {
		return nil, fmt.Errorf("url %w", err)
	}
	if bridge.Ticket == "" || strings.ContainsFunc(bridge.Ticket, unicode.IsControl) {
		return nil, errors.New("ticket is required, and must have no control characters")
	}
	return &Host{client: client, url: bridge.URL, ticket: bridge.Ticket}, nil
}

// Prepare validates a call of the tool that the engine knows as name, and returns the
// invocation to post. With an expensive schema, that can take seconds.
func (c *Catalog) Prepare(ctx context.Context, name, callID string, args jsontext.Value) (agentstream.Invocation, error) {
	tool := c.byName[name]
	if tool == nil {
		return agentstream.Invocation{}, fmt.Errorf("there is no tool %q", name)
	}
	if args == nil {
		args = jsontext.Value("{}")
	}
	invocation := agentstream.Invocation{Tool: tool.Name, Args: args, CallID: callID, ImageProtocol: agentstream.ImageProtocol}
	return invocation, checkArguments(ctx, tool.InputSchema, args)
}

// Outcome is the result of a call, as the model will see it.
type Outcome struct {
	Content []agentstream.MCPBlock
	Refused bool
	// Substitute means that no valid reply arrived, so that the host may know of a result that this is not.
	Substitute bool
	// Warning, if set, tells the caller about a part of the result that the model doesn't receive.
	Warning string
	// Messages are those that the user sent during the call.
	Messages []agentstream.Message
}

// Refusal returns the outcome of a call that failed for reason.
func Refusal(reason error) Outcome {
	return Outcome{Content: text("REFUSED: " + reason.Error()), Refused: true}
}

// Invoke posts a call to the host, and waits for the reply with no timeout.
func (h *Host) Invoke(ctx context.Context, invocation agentstream.Invocation) Outcome {
	reply, err := h.post(ctx, invocation)
	if err != nil {
		outcome := Refusal(err)
		outcome.Substitute = true
		return outcome
	}
	outcome := outcomeOf(reply, invocation.Tool)
	outcome.Messages = reply.Messages
	return outcome
}

func (h *Host) post(ctx context.Context, invocation agentstream.Invocation) (reply agentstream.Reply, err error) {
	body, err := json.Marshal(invocation, jsonx.Options)
	if err != nil {
		return reply, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, h.url, bytes.NewReader(body))
	if err != nil {
		return reply, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set(agentstream.TicketHeader, h.ticket)
	response, err := h.client.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return reply, fmt.Errorf("the host gave no answer, so the call may have run: %w", failure.Err)
	}
	defer response.Body.Close()

	err = json.UnmarshalRead(io.LimitReader(response.Body, agentstream.MaxBodyBytes), &reply, jsonx.Options)
	switch {
	case response.StatusCode != http.StatusOK:
		return agentstream.Reply{}, errors.New(strings.TrimSuffix(fmt.Sprintf("the host answered %s: %s", response.Status, reply.Error), ": "))
	case err != nil:
		return agentstream.Reply{}, fmt.Errorf("the host's answer is not a reply of at most %d MiB: %w", agentstream.MaxBodyBytes>>20, err)
	default:
		return reply, nil
	}
}
