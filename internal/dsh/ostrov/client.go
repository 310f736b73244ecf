// Package ostrov implements the optional tool ostrov_api, a client that signs its requests to one
// resort's catalog, quoting and CRM service. Importing the package registers the tool.
//
// No request is ever retried. A write carries an idempotency key that is derived only from the
// write, its session and its sender, so that the service can recognise a repeat.
package ostrov

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/dsh/tools"
)

// Client calls the service. It is safe for concurrent use.
type Client struct {
	settings  settings
	transport *http.Transport
	timeout   time.Duration
	log       *slog.Logger
}

// New returns a client for the value of the profile key ostrovApi. If the tool is
// disabled or a setting is invalid, it logs each reason and returns nil.
func New(config jsontext.Value, log *slog.Logger) *Client {
	settings, unknown, problems := parseSettings(config)
	for _, key := range unknown {
		log.Warn("unknown profile key", "key", "ostrovApi."+key)
	}
	for _, problem := range problems {
		log.Error(toolName+" is left out", "error", problem)
	}
	if len(problems) > 0 {
		return nil
	}
	if !settings.enabled {
		log.Info(toolName + " is off, since ostrovApi.enabled is not true")
		return nil
	}

	log.Info(toolName+" is on", "url", settings.baseURL)
	// Each call reads these files again, so they can be fixed without a restart.
	if _, err := readSigningKey(settings.keyFile); err != nil {
		log.Warn(toolName+" refuses every call until ostrovApi.keyFile can be used", "error", err)
	}
	if _, err := likelyStore(settings.requestKeyDir).epoch(); err != nil {
		log.Warn(toolName+" refuses writes until the store in ostrovApi.requestKeyDir is ready", "error", err)
	}
	return &Client{settings: settings, transport: newTransport(), timeout: callTimeout, log: log}
}

// Call performs a tool call, and returns either its JSON result or a failure.
func (c *Client) Call(ctx context.Context, call tools.Call) (jsontext.Value, *Failure) {
	e := &exchange{Client: c, call: call}
	var result jsontext.Value
	failure := e.prepare(ctx)
	if failure == nil {
		result, failure = e.perform(ctx)
	}
	if failure == nil {
		failure = e.checkCaller(ctx)
	}
	log := c.log.With("session", call.Session.ID, "operation", e.op.name, "role", e.role, "requestKey", e.requestKey)
	if failure != nil {
		log.Warn(toolName+" call", "outcome", failure.Code, "reason", failure.reason, "cause", failure.cause)
		return nil, failure
	}
	log.Info(toolName+" call", "outcome", "ok")
	// The three strings come from this package's own lists, so they need no escaping.
	return fmt.Appendf(nil, `{"ok":true,"operation":"%s","result":%s,"route":"%s","role":"%s"}`, e.op.name, []byte(result), e.route, e.role), nil
}
