package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/subgate/subgate/agentstream"
)

// reply is the engine's response to one of our control requests.
type reply struct {
	Request  string `json:"request_id"`
	Subtype  string `json:"subtype"`
	Error    string `json:"error"`
	Response struct {
		Version      string            `json:"claude_code_version"`
		Rewound      bool              `json:"rewound"`
		ServerErrors map[string]string `json:"errors"`
		Models       []listedModel     `json:"models"`
	} `json:"response"`
}

// listedModel is an [agentstream.Model] with the engine's field names.
type listedModel struct {
	ID          string   `json:"value"`
	Resolved    string   `json:"resolvedModel"`
	Name        string   `json:"displayName"`
	Description string   `json:"description"`
	Efforts     []string `json:"supportedEffortLevels"`
}

// request sends a control request without waiting for the reply, since the engine handles requests in order. No
// two requests of one kind are awaited together, so the kind serves as the request's ID.
func (e *Engine) request(kind string, fields object) {
	fields["subtype"] = kind
	e.unanswered++
	e.send(object{"type": "control_request", "request_id": kind, "request": fields})
}

func (e *Engine) awaitReplies(ctx context.Context) error {
	for e.unanswered > 0 {
		if _, err := await[reply](ctx, e); err != nil {
			return err
		}
	}
	return nil
}

func (e *Engine) accept(r reply) error {
	e.unanswered--
	if r.Subtype != "success" {
		return fmt.Errorf("the engine refused %s: %s", r.Request, e.secrets.Hide(r.Error))
	}
	switch r.Request {
	case "initialize":
		e.version = r.Response.Version
		for _, model := range r.Response.Models {
			e.models = append(e.models, agentstream.Model(model))
		}
	case "rewind_conversation":
		if !r.Response.Rewound {
			return errors.New("the engine did not load the transcript as it was given")
		}
	case "mcp_set_servers":
		for _, name := range slices.Sorted(maps.Keys(r.Response.ServerErrors)) {
			e.backlog = append(e.backlog, Notice(fmt.Sprintf("MCP server %q failed: %s", name, r.Response.ServerErrors[name])))
		}
	}
	return nil
}
