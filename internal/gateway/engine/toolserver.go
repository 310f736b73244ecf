package engine

import (
	"context"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/version"
)

const rpcMethodNotFound = -32601

// toolServer is the MCP server for the host's tools. The engine wraps each MCP message, even a notification, in a control
// request that expects one response, so there is no transport or session for an MCP library to manage.
type toolServer struct {
	mu      sync.Mutex // guards the rest
	tools   []agentstream.Tool
	running map[string]context.CancelFunc // by JSON-RPC ID
}

type mcpMessage struct {
	ID     jsontext.Value `json:"id"`
	Method string         `json:"method"`
	Params struct {
		ProtocolVersion string         `json:"protocolVersion"`
		RequestID       jsontext.Value `json:"requestId"`
		Name            string         `json:"name"`
		Arguments       jsontext.Value `json:"arguments"`
		Meta            struct {
			CallID string `json:"claudecode/toolUseId"`
		} `json:"_meta"`
	} `json:"params"`
}

func (s *toolServer) offer(tools []agentstream.Tool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tools = tools
}

func (s *toolServer) serve(message mcpMessage, answer func(object), emit func(Output)) {
	id := message.ID
	if id == nil {
		id = jsontext.Value("0")
	}
	respond := func(member string, value object) {
		answer(object{"mcp_response": object{"jsonrpc": "2.0", "id": id, member: value}})
	}
	switch params := message.Params; {
	case message.Method == "initialize":
		respond("result", object{
			"protocolVersion": params.ProtocolVersion,
			"capabilities":    object{"tools": object{}},
			"serverInfo":      object{"name": "subgate", "version": version.String()},
		})
	case message.Method == "tools/list":
		respond("result", object{"tools": s.listing()})
	case message.Method == "tools/call":
		emit(ToolRequest{
			CallID: params.Meta.CallID, Tool: params.Name, Args: params.Arguments, Withdrawn: s.begin(string(id)),
			Answer: func(result ToolResult) {
				s.end(string(id))
				respond("result", result.wire())
			},
		})
	case message.Method == "notifications/cancelled":
		s.end(string(params.RequestID))
		respond("result", object{})
	case message.Method == "ping", message.ID == nil:
		respond("result", object{})
	default:
		respond("error", object{"code": rpcMethodNotFound, "message": "no such method"})
	}
}

func (s *toolServer) listing() []object {
	s.mu.Lock()
	defer s.mu.Unlock()
	meta := object{"anthropic/alwaysLoad": true, "anthropic/maxResultSizeChars": MaxResultChars}
	var listing []object
	for _, tool := range s.tools {
		listing = append(listing, object{"name": tool.Name, "description": tool.Description, "inputSchema": tool.InputSchema, "_meta": meta})
	}
	return listing
}

func (s *toolServer) begin(id string) context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running == nil {
		s.running = map[string]context.CancelFunc{}
	}
	ctx, cancel := context.WithCancel(context.Background())
	s.running[id] = cancel
	return ctx
}

func (s *toolServer) end(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cancel := s.running[id]; cancel != nil {
		cancel()
		delete(s.running, id)
	}
}

func (r ToolResult) wire() object {
	content := make([]object, len(r.Content))
	for i, block := range r.Content {
		content[i] = object{"type": block.Type, "text": block.Text}
		if block.Type == agentstream.BlockImage {
			content[i] = object{"type": block.Type, "data": block.Data, "mimeType": block.MimeType}
		}
	}
	return object{"content": content, "isError": r.IsError, "_meta": object{"claude/endTurn": r.EndTurn}}
}
