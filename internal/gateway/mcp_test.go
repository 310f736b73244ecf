package gateway_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

const mcpSecret = "made-up-mcp-secret"

// mcpServer starts an MCP server over HTTP that wants mcpSecret, and returns its configuration.
func mcpServer(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var message struct {
			ID     any    `json:"id"`
			Method string `json:"method"`
		}
		switch {
		case r.Header.Get("Authorization") != "Bearer "+mcpSecret:
			w.WriteHeader(http.StatusForbidden)
		case r.Method != http.MethodPost, json.UnmarshalRead(r.Body, &message) != nil:
			w.WriteHeader(http.StatusMethodNotAllowed)
		case message.ID == nil:
			w.WriteHeader(http.StatusAccepted)
		default:
			answer := object{"jsonrpc": "2.0", "id": message.ID, "error": object{"code": -32601, "message": "no such method"}}
			if result, ok := mcpResults[message.Method]; ok {
				answer = object{"jsonrpc": "2.0", "id": message.ID, "result": result}
			}
			w.Header().Set("Content-Type", "application/json")
			_ = json.MarshalWrite(w, answer)
		}
	}))
	t.Cleanup(server.Close)
	return fmt.Sprintf(`{"type":"http","url":%q,"headers":{"Authorization":"Bearer %s"}}`, server.URL, mcpSecret)
}

var mcpResults = map[string]object{
	"initialize": {"protocolVersion": "2025-06-18", "capabilities": object{"tools": object{}}, "serverInfo": object{"name": "ext", "version": "1"}},
	"tools/list": {"tools": []object{{"name": "ping", "inputSchema": object{"type": "object"}}}},
	"tools/call": {"content": []object{{"type": "text", "text": "pong"}}},
}

const stdioServer = `#!/bin/sh
while read -r line; do
	id=$(printf %s "$line" | sed -n 's/.*"id":\([0-9]*\)}*$/\1/p; s/.*"id":\([0-9]*\),.*/\1/p' | head -n 1)
	case $line in
	*'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}' ;;
	*'"tools/list"'*) result='{"tools":[{"name":"greet","inputSchema":{"type":"object"}}]}' ;;
	*'"tools/call"'*) result='{"content":[{"type":"text","text":"'$GREETING'"}]}' ;;
	*) result='{}' ;;
	esac
	[ -z "$id" ] || printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$result"
done
`

func TestExternalServers(t *testing.T) {
	t.Parallel()
	g := testbed.Prepare(t, trial.Options{})
	must(t, g.WriteFile("server.sh", stdioServer))
	g.Env = append(g.Env, fmt.Sprintf(`GATEWAY_MCP={"web":%s,"local":{"command":%q,"env":{"GREETING":"hello"}},"broken":{"command":"/no/such/program"}}`,
		mcpServer(t), g.Path("server.sh")))
	must(t, g.Start(t.Context()))
	host := newHost(t, trial.EchoArgs)

	// Each kind's second conversation gets a spare that has loaded the host's tools already.
	for _, mode := range []string{"full", "full", "toolless", "toolless"} {
		must(t, g.AwaitSpares(t.Context(), 1))
		r := modes[mode](user("go"))
		r.Bridge = host.Bridge("", echoTool)
		answer, results := useTools(t, g, r,
			scripted.Use("mcp__web__ping", object{}), scripted.Use("mcp__local__greet", object{}), scripted.Use("mcp__dsh__echo", object{}))
		testbed.Equal(t, mode+" results", scripted.Text(results), "ponghello{}")
		contains(t, mode+" warnings", warnings(answer), `"broken" failed`)
		contains(t, mode+" follow-up's warnings", warnings(ask(t, g, followUp(r, answer, "more"))), `"broken"`)
	}

	clash := toolless(user("go"))
	clash.Bridge = host.Bridge("web", echoTool)
	contains(t, "the warnings", warnings(ask(t, g, clash)), `bridge is not mounted`, `"web"`)
	offered := g.Model.LastCall()
	testbed.Equal(t, "tools offered", []bool{offered.Tool("mcp__web__ping") != nil, offered.Tool("mcp__web__echo") != nil}, []bool{true, false})

	must(t, g.Stop())
	testbed.Equal(t, "servers left running", processes(t, g, "server.sh"), nil)
}
