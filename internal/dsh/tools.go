package dsh

import (
	"context"

	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/dsh/ostrov"
	"github.com/subgate/subgate/internal/dsh/rpc"
)

// toolDefinition is a DSH tool whose body runs here. plugin/tools.js registers it.
type toolDefinition struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	Parameters  any    `json:"parameters"`
	// If no answer comes, the plugin adds the reason to one of these: Unsent until it has
	// answered the call's "tools/proceed", and Unanswered from then on.
	Unsent     *toolFailure `json:"unsent"`
	Unanswered *toolFailure `json:"unanswered"`
}

type toolCall struct {
	ID int64 `json:"id"`
	// Session is empty if no agent made the call.
	Session host.Session `json:"session"`
	// Args, like a result, is JSON in a string, where JavaScript can't round its numbers.
	Args string `json:"args"`
}

type toolAnswer struct {
	Result  string       `json:"result,omitzero"`
	Failure *toolFailure `json:"failure,omitzero"`
}

type toolFailure struct {
	Code    ostrov.Code `json:"code"`
	Message string      `json:"message"`
}

// startTools registers the methods behind the DSH tools that the bridge process implements.
func startTools(h *host.Host) {
	var tools []toolDefinition
	if client := ostrov.New(h.Config.OstrovAPI, h.Log); client != nil {
		tools = append(tools, serveOstrov(h, client))
	}
	rpc.Handle(h.Conn, "tools/list", func(context.Context, struct{}) ([]toolDefinition, error) { return tools, nil })
	if len(tools) > 0 {
		// This matters if no process could start at DSH's boot. If it can't be written, DSH is gone.
		_ = h.Conn.Notify("tools/available", nil)
	}
}

func serveOstrov(h *host.Host, client *ostrov.Client) toolDefinition {
	rpc.Handle(h.Conn, "tools/call/"+ostrov.ToolName, func(ctx context.Context, call toolCall) (toolAnswer, error) {
		session := call.Session
		caller := ostrov.Caller{
			ID:        session.ID,
			CreatedAt: session.CreatedAt,
			Ancestors: session.Ancestors,
			Folder:    session.Cwd,
			Root:      session.ID != "" && !session.IsSubagent(),
			Guest:     h.Guest(session) != nil,
		}
		result, failure := client.Call(ctx, caller, call.Args, func(ctx context.Context) error {
			_, err := rpc.Call[any](ctx, h.Conn, "tools/proceed", map[string]int64{"id": call.ID})
			return err
		})
		if failure != nil {
			return toolAnswer{Failure: newToolFailure(failure)}, nil
		}
		return toolAnswer{Result: string(result)}, nil
	})
	return toolDefinition{
		Name:        ostrov.ToolName,
		Description: ostrov.Description(),
		Parameters:  ostrov.Parameters(),
		Unsent:      newToolFailure(&ostrov.Failure{Code: ostrov.Refused}),
		Unanswered:  newToolFailure(&ostrov.Failure{Code: ostrov.Unknown}),
	}
}

func newToolFailure(failure *ostrov.Failure) *toolFailure {
	return &toolFailure{Code: failure.Code, Message: failure.Message()}
}
