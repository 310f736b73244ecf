package gateway_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// npmServer returns the command line of one of the protocol's reference servers.
func npmServer(name string, args ...string) []string {
	script := filepath.Join(dshtest.Dir(), "node_modules/@modelcontextprotocol", name, "dist/index.js")
	return append([]string{filepath.Join(dshtest.Dir(), "bin/node"), script}, args...)
}

// mcpClient is the least that a host needs to pass an MCP server's tools on.
type mcpClient struct {
	mu      sync.Mutex // guards the pipes
	input   io.Writer
	replies *bufio.Scanner
}

func startMCPClient(t *testing.T, command []string) *mcpClient {
	t.Helper()
	server := exec.CommandContext(t.Context(), command[0], command[1:]...)
	server.Env = []string{"HOME=" + t.TempDir()}
	input, err := server.StdinPipe()
	must(t, err)
	output, err := server.StdoutPipe()
	must(t, err)
	must(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // The test's end has killed it.
	c := &mcpClient{input: input, replies: bufio.NewScanner(output)}
	c.replies.Buffer(nil, 1<<20)
	must(t, c.call("initialize", object{"protocolVersion": "2025-06-18", "capabilities": object{}, "clientInfo": object{"name": "test", "version": "1"}}, new(any)))
	fmt.Fprintln(input, `{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	return c
}

func (c *mcpClient) call(method string, params object, result any) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	line, err := json.Marshal(object{"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
	if err != nil {
		return err
	}
	fmt.Fprintf(c.input, "%s\n", line)
	for c.replies.Scan() {
		var reply struct {
			Method string         `json:"method"`
			Result jsontext.Value `json:"result"`
		}
		if json.Unmarshal(c.replies.Bytes(), &reply) == nil && reply.Method == "" {
			return json.Unmarshal(reply.Result, result)
		}
	}
	return io.ErrUnexpectedEOF
}

// bridgeTo offers a server's tools as a host's.
func bridgeTo(t *testing.T, name string, command []string) *agentstream.Bridge {
	t.Helper()
	client := startMCPClient(t, command)
	var list struct {
		Tools []agentstream.Tool `json:"tools"`
	}
	must(t, client.call("tools/list", object{}, &list))
	return newHost(t, func(_ context.Context, call agentstream.Invocation) agentstream.Reply {
		var result struct {
			Content []agentstream.MCPBlock `json:"content"`
		}
		if err := client.call("tools/call", object{"name": call.Tool, "arguments": call.Args}, &result); err != nil {
			return agentstream.Reply{Error: err.Error()}
		}
		return agentstream.Reply{OK: true, MCPContent: result.Content}
	}).Bridge(name, list.Tools...)
}

func TestRealMCPServers(t *testing.T) {
	t.Parallel()
	// The servers are in the home of whoever runs the tests.
	g := testbed.Prepare(t, trial.Options{KeepRoot: true})
	must(t, g.WriteFile("docs/note.txt", "a note"))
	commands := map[string][]string{"all": npmServer("server-everything"), "files": npmServer("server-filesystem", g.Path("docs"))}
	servers := object{}
	for name, command := range commands {
		servers[name] = object{"command": command[0], "args": command[1:]}
	}
	config, err := json.Marshal(servers)
	must(t, err)
	g.Env = append(g.Env, "GATEWAY_MCP="+string(config))
	must(t, g.Start(t.Context()))
	plain := start(t)

	for server, calls := range map[string][]struct {
		tool string
		args object
		want string
	}{
		"all": {
			{"echo", object{"message": "hi"}, "Echo: hi"},
			{"get-tiny-image", object{}, "[image image/png iVBOR"},
			{"get-resource-reference", object{"resourceType": "Text", "resourceId": 1}, "This is a plaintext resource"},
			{"get-resource-links", object{"count": 1}, "demo://resource/"},
			{"get-structured-content", object{"location": "Chicago"}, "temperature"},
		},
		"files": {{"read_text_file", object{"path": g.Path("docs/note.txt")}, "a note"}},
	} {
		bridge := bridgeTo(t, server, commands[server])
		for route, g := range map[string]*trial.Gateway{"GATEWAY_MCP": g, "bridged": plain} {
			r := toolless(user("go"))
			if g == plain {
				r.Bridge = bridge
			}
			var blocks []block
			for _, c := range calls {
				blocks = append(blocks, scripted.Use("mcp__"+server+"__"+c.tool, c.args))
			}
			answer, results := useTools(t, g, r, blocks...)
			testbed.Equal(t, route+": the warnings", warnings(answer), "")
			for i, c := range calls {
				// Tools that only read run together, and end in any order.
				result := results[slices.IndexFunc(results, func(b block) bool { return b.ToolUseID == blocks[i].ID })]
				contains(t, route+": the result of "+c.tool, spell(result), c.want)
			}
			for _, tool := range bridge.Tools {
				if g.Model.LastCall().Tool("mcp__"+server+"__"+tool.Name) == nil {
					t.Errorf("%s: the model isn't offered %s", route, tool.Name)
				}
			}
		}
	}

	// The manual states this rule: a server that takes roots serves the request's folder, whatever its arguments.
	r := toolless(user("which?"))
	r.Cwd = g.Path("docs")
	_, results := useTools(t, g, r, scripted.Use("mcp__files__list_allowed_directories", object{}))
	contains(t, "the folders served", scripted.Text(results), g.Path("docs"))
	_, results = useTools(t, g, toolless(user("which?")), scripted.Use("mcp__files__list_allowed_directories", object{}))
	lacks(t, "the folders served", scripted.Text(results), g.Path("docs"))
}
