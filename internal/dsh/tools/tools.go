// Package tools offers DSH the optional tools that are implemented in the bridge process.
// Each registers itself when its package is linked in, and plugin/tools.js is the other end.
package tools

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/dsh/rpc"
	"github.com/subgate/subgate/internal/dsh/tickets"
)

var (
	methodList    = rpc.NewMethod[rpc.None, []Tool](rpc.Bridge, "tools/list")
	methodCall    = rpc.NewMethod[callParams, callResult](rpc.Bridge, "tools/call")
	noteAvailable = rpc.NewNotification[rpc.None](rpc.Plugin, "tools/available")
	// These two carry the id of a call in progress.
	methodProceed = rpc.NewMethod[int64, rpc.None](rpc.Plugin, "tools/proceed")
	methodChannel = rpc.NewMethod[int64, Channel](rpc.Plugin, "tools/channel")
)

// Tool is one of DSH's tools.
type Tool struct {
	Name        string         `json:"name"`
	Description string         `json:"description"`
	Parameters  map[string]any `json:"parameters"`
	// If the bridge process gives no answer, the plugin adds the reason to one of these:
	// Unsent until [Call.Proceed] has returned, and Unanswered from then on.
	Unsent     Failure `json:"unsent"`
	Unanswered Failure `json:"unanswered"`

	// Run returns a JSON object, or else a failure.
	Run func(context.Context, Call) (jsontext.Value, *Failure) `json:"-"`
}

// Failure is a call's error, as DSH logs it and the model reads it.
type Failure struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// Call is one use of a tool.
type Call struct {
	// Session is empty if no agent made the call. Its Cwd is the folder in which it began.
	Session host.Session
	// Guest is nil for the owner's session.
	Guest *tickets.Guest
	// Args is JSON as the model wrote it.
	Args string
	// Proceed must succeed before the tool has any side effect.
	Proceed func(context.Context) error
	// Channel reads what the Telegram channel now knows of the session.
	Channel func(context.Context) (Channel, error)
}

// Channel is a copy of what the Telegram channel's plugin holds for a session. Without that plugin it has only Turn.
type Channel struct {
	// Turn is the number of the session's open turn, or 0.
	Turn int64 `json:"turn"`
	// Ledger is the folder of the channel's ledger.
	Ledger string `json:"ledger,omitzero"`
	// Pin names the chat to which the session belongs.
	Pin string `json:"pin,omitzero"`
	// Inputs are the ledger's unfinished rows for the session's id.
	Inputs []ChannelInput `json:"inputs,omitzero"`
}

// ChannelInput is a message that the channel has received.
type ChannelInput struct {
	SessionCreated int64  `json:"sessionCreated"`
	Turn           int64  `json:"turn"`
	Blocked        bool   `json:"blocked"`
	Route          string `json:"route"`
	RouteKey       string `json:"routeKey"`
	// Raw is the Telegram update, in JSON.
	Raw string `json:"raw"`
}

// Opener returns a tool for the value of its profile key, or nil if that leaves it off.
type Opener func(setting jsontext.Value, log *slog.Logger) *Tool

var openers = map[string]Opener{}

// Register adds a tool, which a profile turns on by its own key. Call it from an init function.
func Register(key string, open Opener) {
	config.Declare(key)
	openers[key] = open
}

// callParams and callResult hold JSON in strings, where JavaScript can't round its numbers.
type callParams struct {
	ID      int64        `json:"id"`
	Tool    string       `json:"tool"`
	Session host.Session `json:"session,omitzero"`
	Args    string       `json:"args"`
}

type callResult struct {
	Result  string   `json:"result"`
	Failure *Failure `json:"failure,omitzero"`
}

// Start opens the tools that the profile turns on, and answers their calls.
func Start(h *host.Host) {
	var open []Tool
	for key, opener := range openers {
		if setting := h.Config.Declared[key]; setting != nil {
			if tool := opener(setting, h.Log); tool != nil {
				open = append(open, *tool)
			}
		}
	}
	methodList.Handle(h.Conn, func(context.Context, rpc.None) ([]Tool, error) { return open, nil })
	methodCall.Handle(h.Conn, func(ctx context.Context, params callParams) (callResult, error) {
		i := slices.IndexFunc(open, func(tool Tool) bool { return tool.Name == params.Tool })
		if i < 0 {
			return callResult{}, fmt.Errorf("the tool %s is off", params.Tool)
		}
		result, failure := open[i].Run(ctx, newCall(h, params))
		return callResult{string(result), failure}, nil
	})
	if len(open) > 0 {
		// The plugin needs this if no bridge process could start with DSH. A failure to send it means that DSH is gone.
		_ = noteAvailable.Send(h.Conn, rpc.None{})
	}
}

func newCall(h *host.Host, params callParams) Call {
	return Call{
		Session: params.Session,
		Guest:   h.Guest(params.Session),
		Args:    params.Args,
		Proceed: func(ctx context.Context) error {
			_, err := methodProceed.Call(ctx, h.Conn, params.ID)
			return err
		},
		Channel: func(ctx context.Context) (Channel, error) { return methodChannel.Call(ctx, h.Conn, params.ID) },
	}
}
