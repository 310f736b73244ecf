package engine

import (
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
)

// The hooks that we register.
const (
	hookAllowTool  = "allow-tool"
	hookBatchEnded = "batch-ended"
)

// callbackFrame is a control request from the engine.
type callbackFrame struct {
	ID      string `json:"request_id"`
	Request struct {
		Subtype string `json:"subtype"`
		// Message is raw since another subtype has a string by that name.
		Message jsontext.Value `json:"message"`
		Hook    string         `json:"callback_id"`
		Input   hookInput      `json:"input"`
	} `json:"request"`
}

type hookInput struct {
	Subagent string `json:"agent_id"`
	Tool     string `json:"tool_name"`
	Calls    []struct {
		ID    string         `json:"tool_use_id"`
		Name  string         `json:"tool_name"`
		Input jsontext.Value `json:"tool_input"`
	} `json:"tool_calls"`
}

func (d *decoder) controlRequest(line []byte, emit func(Output)) error {
	var frame callbackFrame
	if err := with(line, func(f callbackFrame) { frame = f }); err != nil {
		return err
	}
	id := frame.ID
	answer := func(response object) {
		d.send(object{"type": "control_response", "response": object{"subtype": "success", "request_id": id, "response": response}})
	}
	switch request := frame.Request; {
	case request.Subtype == "mcp_message":
		return with(request.Message, func(message mcpMessage) { d.tools.serve(message, answer, emit) })
	case request.Hook == hookAllowTool:
		decision := "deny"
		if strings.HasPrefix(request.Input.Tool, "mcp__") {
			decision = "allow"
		}
		answer(object{"hookSpecificOutput": object{"hookEventName": "PreToolUse", "permissionDecision": decision}})
	case request.Hook == hookBatchEnded:
		batch := BatchEnded{
			Subagent: request.Input.Subagent,
			Continue: func() { answer(object{}) },
			Stop:     func(reason string) { answer(object{"continue": false, "stopReason": reason}) },
		}
		for _, call := range request.Input.Calls {
			batch.Calls = append(batch.Calls, agentstream.Block{Type: agentstream.BlockToolUse, ID: call.ID, Name: call.Name, Input: call.Input})
		}
		emit(batch)
	default:
		d.send(object{"type": "control_response", "response": object{"subtype": "error", "request_id": id, "error": "subgate has no one to ask"}})
	}
	return nil
}
