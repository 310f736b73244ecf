package engine

import (
	"cmp"
	"context"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/redact"
)

// serverTimeout covers the 30 s that the engine allows an external MCP server to connect.
const serverTimeout = 30 * time.Second

// Setup holds the settings that are fixed for the rest of an engine's life.
type Setup struct {
	// Cwd is the tools' working folder, whose CLAUDE.md is loaded. If it is empty, no instructions are loaded.
	Cwd    string
	System string
	Model  string
	Effort string
	// Token is the plan token, unless the engine has a credential of its own.
	Token string
	// Servers configures the external MCP servers, by name.
	Servers map[string]jsontext.Value
	// ToolServer names the MCP server through which the gateway offers the host's tools. It is empty if there is none.
	ToolServer string
	// ServerSecrets are redacted, like the credential, if the engine quotes them in an error.
	ServerSecrets redact.Secrets
}

// ToolSource lists a host's tools, which may take time. If it fails, only Stop may be called on the engine.
type ToolSource func(context.Context) ([]agentstream.Tool, error)

func (s Setup) folder() string { return cmp.Or(s.Cwd, "/") }

// Claim gives an engine from [Launcher.Start] a new conversation. It calls tools after sending the
// claim, so that listing the tools overlaps with the engine's own work. The only error that it returns
// is that of tools; if the engine rejects the claim, Prompt reports it.
func (e *Engine) Claim(ctx context.Context, setup Setup, tools ToolSource) error {
	e.process.leftovers.divertTranscript(setup.folder())
	claim := object{"cwd": setup.folder()}
	if setup.Cwd != "" {
		claim["additional_directories"] = []string{setup.Cwd}
	}
	switch {
	case setup.System == "":
	case e.kind.BuiltinTools:
		claim["append_system_prompt"] = setup.System
	default:
		// An appended prompt would be preceded by a line that tells the model that it is the vendor's CLI.
		claim["system_prompt"] = []string{setup.System}
	}
	if setup.Token != "" {
		claim["env"] = object{tokenVariable: setup.Token}
	}
	e.request("claim_session", claim)

	// Between the claim and the first turn, changing the model costs no model call.
	if setup.Model != agentstream.DefaultModel {
		e.request("set_model", object{"model": setup.Model})
	}
	return e.equip(ctx, setup, tools)
}

// equip applies the parts of the setup that an engine accepts at any time.
func (e *Engine) equip(ctx context.Context, setup Setup, tools ToolSource) (err error) {
	e.secrets = append(append(e.secrets, setup.Token), setup.ServerSecrets...)
	e.process.leftovers.blockImageCopies(setup.folder())
	e.instructions.watchFolder(setup.Cwd)
	if e.kind.BuiltinTools {
		e.instructions.watchFolder(e.process.leftovers.configDir)
	}
	if setup.Effort != "" {
		e.request("apply_flag_settings", object{"settings": object{"effortLevel": setup.Effort}})
	}
	var hosts []agentstream.Tool
	if setup.ToolServer != "" {
		if hosts, err = tools(ctx); err != nil {
			return err
		}
	}
	e.mount(setup, hosts)
	return nil
}

// Prompt adds messages to the conversation and starts a turn on the last one. That must be a user message,
// and may be empty if the conversation ends in a tool result. The earlier messages cause no model calls.
// Prompt returns once the turn has begun. If it fails, no tool has run.
func (e *Engine) Prompt(ctx context.Context, messages []agentstream.Message) (TurnStarted, error) {
	// Without this wait, the turn would start without the external servers that are still connecting.
	if e.externalServers {
		if err := e.awaitReplies(ctx); err != nil {
			return TurnStarted{}, err
		}
	}
	for i, message := range messages {
		frame := object{"type": message.Role, "message": withID(message), "parent_tool_use_id": nil}
		if message.Role == agentstream.RoleAssistant {
			e.send(frame)
			continue
		}
		// Without this flag, the engine would attach the file for "@/path" and execute "/clear".
		frame["client_composed"] = true
		if i == len(messages)-1 {
			e.process.leftovers.setTurn(true)
			e.send(frame)
			break
		}
		// The engine queues a user frame but applies an assistant frame at once, so
		// without this wait the history would be reordered.
		frame["shouldQuery"] = false
		e.send(frame)
		result, err := await[Result](ctx, e)
		if err != nil {
			return TurnStarted{}, err
		}
		if failure := result.Failure(); failure != nil {
			return TurnStarted{}, failure
		}
	}
	started, err := await[TurnStarted](ctx, e)
	e.dropResumedTranscript()
	return started, err
}
