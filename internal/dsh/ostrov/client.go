// Package ostrov is the optional tool ostrov_api: a signed client for one resort's
// catalog and quoting service.
//
// A call sends at most one request. A write carries a key that follows from the write
// and its session alone, so the service can recognise it if it ever comes again.
package ostrov

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// sitePrefix starts the session ids of the web site's visitors.
const sitePrefix = "telegram-site-"

// Client calls the service. It is safe for concurrent use.
type Client struct {
	settings  settings
	transport *http.Transport
	timeout   time.Duration
	log       *slog.Logger
}

// Caller is the session that makes a call. The zero value may call nothing.
type Caller struct {
	ID string
	// CreatedAt is in Unix milliseconds.
	CreatedAt int64
	// Ancestors are the ids of the sessions from which this one was forked.
	Ancestors []string
	// Folder is the agent's. If it is empty, the process's working folder is.
	Folder string
	// Root is false for a sub-agent.
	Root  bool
	Guest bool
}

func (c Caller) isSiteGuest() bool {
	fromSite := func(id string) bool { return strings.HasPrefix(id, sitePrefix) }
	return fromSite(c.ID) || slices.ContainsFunc(c.Ancestors, fromSite)
}

// New returns a client for the value of the profile key ostrovApi. It returns nil if
// the tool is off or a setting is bad, and logs each reason.
func New(config jsontext.Value, log *slog.Logger) *Client {
	if config == nil {
		return nil
	}
	settings, unknown, problems := parseSettings(config)
	for _, key := range unknown {
		log.Warn("unknown profile key", "key", "ostrovApi."+key)
	}
	for _, problem := range problems {
		log.Error(ToolName+" is left out", "error", problem)
	}
	if len(problems) > 0 {
		return nil
	}
	if !settings.enabled {
		log.Info(ToolName + " is off, since ostrovApi.enabled is not true")
		return nil
	}

	log.Info(ToolName+" is on", "url", settings.baseURL)
	// Each call reads these files anew, so they can be put right with no restart.
	if _, err := readSigningKey(settings.keyFile); err != nil {
		log.Warn(ToolName+" refuses every call until ostrovApi.keyFile can be used", "error", err)
	}
	if _, err := likelyStore(settings.requestKeyDir).epoch(); err != nil {
		log.Warn(ToolName+" refuses writes until the store in ostrovApi.requestKeyDir is ready", "error", err)
	}
	return &Client{settings: settings, transport: newTransport(), timeout: callTimeout, log: log}
}

// Call performs the call that the model wrote as args, and returns the JSON that
// answers it or else a failure. Nothing is sent until mayProceed has returned nil.
func (c *Client) Call(ctx context.Context, caller Caller, args string, mayProceed func(context.Context) error) (jsontext.Value, *Failure) {
	log := c.log.With("session", caller.ID)
	var result jsontext.Value
	request, failure := c.prepare(caller, args)
	if failure == nil {
		log = log.With("operation", request.Operation, "requestKey", request.RequestKey)
		result, failure = c.send(ctx, request, mayProceed)
	}
	if failure != nil {
		log.Warn(ToolName+" call", "outcome", failure.Code, "reason", failure.reason, "cause", failure.cause)
		return nil, failure
	}
	log.Info(ToolName+" call", "outcome", "ok")
	return slices.Concat(jsontext.Value(`{"ok":true,"operation":"`+request.Operation+`","result":`), result, jsontext.Value("}")), nil
}

// prepare decides whether the caller may make a call, and returns its request.
func (c *Client) prepare(caller Caller, args string) (*request, *Failure) {
	if !caller.Root {
		return nil, refused("only a root agent may call this tool, not a sub-agent", nil)
	}
	op, params, err := parseCall(args)
	if err != nil {
		return nil, refused(err.Error(), nil)
	}
	if caller.isSiteGuest() && !op.public {
		return nil, refused(op.name+" is not open to a guest of the site", nil)
	}
	store := storeAt(c.settings.requestKeyDir, caller.Folder)
	if err := store.checkApart(); err != nil {
		return nil, refused("requestKeyDir is inside this agent's folder", err)
	}

	request := &request{SchemaVersion: schemaVersion, Operation: op.name, Params: params}
	if op.write {
		epoch, err := store.epoch()
		if err != nil {
			return nil, &Failure{Code: RecoveryRequired, reason: "the store of request keys is unprepared or damaged", cause: err}
		}
		if request.RequestKey, err = requestKey(epoch, c.settings.botID, caller, request); err != nil {
			return nil, refused(err.Error(), nil)
		}
	}
	return request, nil
}
