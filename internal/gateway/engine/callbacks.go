package engine

import (
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
)

// These are the IDs of the hooks that the gateway registers with the engine.
const (
	// hookAllowTool approves or denies each call, for an engine that has no permission of its own to run tools.
	hookAllowTool = "allow-tool"
	// hookCheckTool can deny a call, but it can't override a denial by the user's own rules.
	hookCheckTool  = "check-tool"
	hookToolEnded  = "tool-ended"
	hookAgentEnded = "agent-ended"
	hookBatchEnded = "batch-ended"
)

// hookSeconds is close to the longest timeout that the engine can set. When a hook
// times out, the engine continues as if the hook had allowed it.
const hookSeconds = 2_000_000

// mcpPrefix starts the name of every MCP tool, whether it is bridged or external.
const mcpPrefix = "mcp__"

// hooks returns the hooks that an engine must be initialized with.
func hooks(builtinTools bool) object {
	hook := func(id string) []object { return []object{{"hookCallbackIds": []string{id}, "timeout": hookSeconds}} }
	if builtinTools {
		agentEnded := hook(hookAgentEnded)
		agentEnded[0]["matcher"] = "Agent|Skill"
		return object{"PreToolUse": hook(hookCheckTool), "PostToolUse": agentEnded, "PostToolBatch": hook(hookBatchEnded)}
	}
	// A hook approves the MCP servers' tools, because an allow rule can't express every possible server name.
	return object{"PreToolUse": hook(hookAllowTool), "PostToolUse": hook(hookToolEnded), "PostToolBatch": hook(hookBatchEnded)}
}

// Probe sends the engine a liveness check. [Engine.Next] returns the reply as an output that has no other use.
func (e *Engine) Probe() { e.request("get_binary_version", object{}) }

// callbackFrame is a control request from the engine.
type callbackFrame struct {
	ID      string `json:"request_id"`
	Request struct {
		Subtype string `json:"subtype"`
		// Message is left undecoded, because another subtype has a string field with the same name.
		Message jsontext.Value `json:"message"`
		Hook    string         `json:"callback_id"`
		Input   hookInput      `json:"input"`
	} `json:"request"`
}

type hookInput struct {
	Subagent string `json:"agent_id"`
	Model    string `json:"model"`
	hookCall
	Result jsontext.Value `json:"tool_response"`
	Server struct {
		Source string `json:"source"`
	} `json:"mcp_server"`
	Calls []hookCall `json:"tool_calls"`
}

type hookCall struct {
	ID    string         `json:"tool_use_id"`
	Name  string         `json:"tool_name"`
	Input jsontext.Value `json:"tool_input"`
}

func (c hookCall) block() agentstream.Block {
	return agentstream.Block{Type: agentstream.BlockToolUse, ID: c.ID, Name: c.Name, Input: c.Input}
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
	case request.Hook == hookAllowTool, request.Hook == hookCheckTool:
		d.delegations.noteCheck(request.Input.hookCall)
		emit(toolCheck(request.Hook, d.delegations.originOf(request.Input), request.Input, answer))
	case request.Hook == hookToolEnded:
		answer(toolEnded(request.Input, emit))
	case request.Hook == hookAgentEnded:
		answer(d.reports.amend(request.Input.Result))
	case request.Hook == hookBatchEnded:
		emit(d.reports.watch(batchEnded(d.delegations.originOf(request.Input), request.Input, answer)))
	default:
		d.send(object{"type": "control_response", "response": object{"subtype": "error", "request_id": id, "error": "subgate has no one to ask"}})
	}
	return nil
}

func toolCheck(hook string, origin Origin, input hookInput, answer func(object)) ToolCheck {
	decide := func(decision, reason string) {
		answer(object{"hookSpecificOutput": object{"hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": reason}})
	}
	allow := func() {
		if hook == hookAllowTool && strings.HasPrefix(input.Name, mcpPrefix) {
			decide("allow", "")
		} else {
			answer(object{})
		}
	}
	return ToolCheck{Origin: origin, Call: input.block(), Allow: allow, Deny: func(reason string) { decide("deny", reason) }}
}

// toolEnded truncates the result of an external server's tool to the size that the engine accepts. Otherwise the
// engine would save the result to a file, and give the model a path that it has no tool to read.
func toolEnded(input hookInput, emit func(Output)) object {
	if input.Server.Source == "sdk" {
		return object{}
	}
	result, warning := fitExternal(input.Name, input.Result)
	if warning == "" {
		return object{}
	}
	emit(Notice(warning))
	return updatedOutput(result)
}

// updatedOutput returns the hook response that replaces a tool's result.
func updatedOutput(result any) object {
	return object{"hookSpecificOutput": object{"hookEventName": "PostToolUse", "updatedToolOutput": result}}
}

func batchEnded(origin Origin, input hookInput, answer func(object)) BatchEnded {
	batch := BatchEnded{
		Origin:   origin,
		Continue: func() { answer(object{}) },
		Stop:     func(reason string) { answer(object{"continue": false, "stopReason": reason}) },
	}
	for _, call := range input.Calls {
		batch.Calls = append(batch.Calls, call.block())
	}
	return batch
}
