package gateway_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

func bridged(host *trial.Host, tools ...agentstream.Tool) *request {
	r := toolless(user("go"))
	r.Bridge = host.Bridge("", tools...)
	return r
}

func parsed(t *testing.T, raw []byte) (value any) {
	t.Helper()
	must(t, json.Unmarshal(raw, &value))
	return value
}

func TestBridgedToolsOnEachCredential(t *testing.T) {
	onEachCredential(t, func(t *testing.T, auth credential.Kind, secret string) {
		g := testbed.Start(t, trial.Options{Auth: auth})
		for mode, newRequest := range modes {
			for name, seenAs := range map[string]string{"": "dsh", "bridge": "bridge", "my.tools-2": "my_tools-2"} {
				host := newHost(t, trial.EchoArgs)
				r := newRequest(user("go"))
				r.Bridge = host.Bridge(name, echoTool)
				use := scripted.Use("mcp__"+seenAs+"__echo", object{"query": "q"})
				answer, results := useTools(t, g, r, use)

				what := mode + " " + seenAs
				testbed.Equal(t, what+" result", scripted.Text(results), `{"query":"q"}`)
				testbed.Equal(t, what+" calls", host.Calls(), []trial.HostCall{{
					Invocation: agentstream.Invocation{Tool: "echo", Args: use.Input, CallID: use.ID, ImageProtocol: 1},
					Ticket:     r.Bridge.Ticket,
				}})
				first := g.Model.Calls()[0]
				usage := first.Usage()
				if usage.CacheWriteTokens > 0 {
					usage.CacheSeconds = map[bool]int64{true: 300, false: 3600}[auth == credential.APIKey]
				}
				testbed.Equal(t, what+" events", answer.Events[1:3], []agentstream.Event{
					usage, agentstream.ToolCall{CallID: use.ID, Name: use.Name, Brief: "q", Bridged: true},
				})
				testbed.Equal(t, what+" credential", first.Credential(), secret)
				testbed.Equal(t, what+" has the tool at once", first.Tool(use.Name) != nil, true)
				testbed.Equal(t, what+" has a shell", first.Tool("Bash") != nil, mode == "full")
			}
		}
	})
}

func TestBuiltinToolsRunInTheFolder(t *testing.T) {
	t.Parallel()
	g := start(t)
	must(t, g.Mkdir("project"))
	r := full(user("go"))
	r.Cwd = g.Path("project")
	use := scripted.Shell("id -u; pwd # " + strings.Repeat("é", 300))
	answer, results := useTools(t, g, r, use)
	testbed.Equal(t, "output", scripted.Text(results), g.Owner()+"\n"+r.Cwd)
	testbed.Equal(t, "events", agentstream.EventsOf[agentstream.ToolCall](answer), []agentstream.ToolCall{
		{CallID: use.ID, Name: "Bash", Brief: "id -u; pwd # " + strings.Repeat("é", 187)},
	})
	contains(t, "the log", g.Log(), use.ID)
	testbed.Equal(t, "the default folder", shell(t, g, "pwd"), g.Home)
}

func TestALiveEngineUsesEachRequestsOwnTicket(t *testing.T) {
	t.Parallel()
	g := start(t)
	r := bridged(newHost(t, trial.EchoArgs), echoTool)
	answer, _ := useTools(t, g, r, scripted.Use("mcp__dsh__echo", object{}))

	second := newHost(t, trial.EchoArgs)
	r = followUp(r, answer, "again")
	r.Bridge = second.Bridge("", echoTool)
	answer, _ = useTools(t, g, r, scripted.Use("mcp__dsh__echo", object{}))
	testbed.Equal(t, "engine", answer.Done().Engine, agentstream.EngineLive)
	testbed.Equal(t, "ticket", second.Calls()[0].Ticket, r.Bridge.Ticket)
}

func TestSchemasAndArgumentsPassUnchanged(t *testing.T) {
	t.Parallel()
	g := start(t)
	cases := []struct{ schema, good, bad string }{
		{`{"type":"object","properties":{"a":{"$ref":"#/$defs/n"}},"$defs":{"n":{"type":"integer"}}}`, `{"a":1}`, `{"a":1.5}`},
		{`{"type":"object","properties":{"a":{"const":"k"}},"required":["a"]}`, `{"a":"k"}`, `{}`},
		{`{"type":"object","properties":{"a":{"type":["string","null"]}}}`, `{"a":null}`, `{"a":2}`},
		{`{"type":"object","properties":{"a":{"enum":[1,2.5]}}}`, `{"a":2.5}`, `{"a":3}`},
		{`{"type":"object","properties":{"a":{"type":"object"}},"additionalProperties":false}`, `{"a":{"x":[{"y":"<é>"}]}}`, `{"b":1}`},
		{`{"type":"object","properties":{"a":{"type":"string","pattern":"^(?!no)\\p{L}+$"}}}`, `{"a":"été"}`, `{"a":"non"}`},
		{`{"$schema":"http://json-schema.org/draft-07/schema#","type":"object","properties":{"a":{"minimum":1}}}`, `{"a":1}`, `{"a":0}`},
		{
			`{"type":"object","properties":{"a":{"type":"array","description":"rows","items":{"type":"object","required":["k"],
			"properties":{"k":{"description":"a key","anyOf":[{"type":"string"},{"type":"number"}]}}}}}}`,
			`{"a":[{"k":1},{"k":"x"}]}`, `{"a":[{"k":true}]}`,
		},
	}
	var tools []agentstream.Tool
	var uses []block
	for i, c := range cases {
		name := fmt.Sprint("t", i)
		tools = append(tools, agentstream.Tool{Name: name, Description: strings.Repeat("d", 10_000*i) + ".", InputSchema: []byte(c.schema)})
		uses = append(uses, scripted.Use("mcp__dsh__"+name, jsontext.Value(c.good)), scripted.Use("mcp__dsh__"+name, jsontext.Value(c.bad)))
	}
	host := newHost(t, trial.EchoArgs)
	answer, results := useTools(t, g, bridged(host, tools...), uses...)

	testbed.Equal(t, "warnings", warnings(answer), "")
	testbed.Equal(t, "calls that reached the host", len(host.Calls()), len(cases))
	events := agentstream.EventsOf[agentstream.ToolCall](answer)
	for i, c := range cases {
		seen := g.Model.LastCall().Tool("mcp__dsh__" + tools[i].Name)
		testbed.Equal(t, "schema", parsed(t, seen.InputSchema), parsed(t, []byte(c.schema)))
		testbed.Equal(t, "description", seen.Description, tools[i].Description)
		testbed.Equal(t, "arguments", scripted.Text(results[2*i].Content), c.good)
		refused := results[2*i+1]
		if !refused.IsError || !strings.HasPrefix(scripted.Text(refused.Content), "REFUSED: ") {
			t.Errorf("%s against %s gave %+v", c.bad, c.schema, refused)
		}
		testbed.Equal(t, "bridged", []bool{events[2*i].Bridged, events[2*i+1].Bridged}, []bool{true, false})
	}
}

func TestToolsThatTheEngineWouldDrop(t *testing.T) {
	t.Parallel()
	g := start(t)
	mended := []agentstream.Tool{
		{Name: "a.b"},
		{Name: "a/b"},
		{Name: "a_b"},
		{Name: strings.Repeat("long", 40)},
		{Name: strings.Repeat("long", 41)},
		{Name: "инструмент"},
		{Name: "typeless", InputSchema: []byte(`{"oneOf":[{"properties":{"x":{}}},{"required":["y"]}]}`)},
	}
	leftOut := []agentstream.Tool{
		{Name: "invalid", InputSchema: []byte(`{"type":"object","required":"x"}`)},
		{Name: "odd_key", InputSchema: []byte(`{"type":"object","properties":{"a b":{}}}`)},
		{Name: "remote_ref", InputSchema: []byte(`{"type":"object","properties":{"a":{"$ref":"file:///etc/hostname"}}}`)},
		{Name: "scalar", InputSchema: []byte(`{"type":"string"}`)},
		{Name: "a_b"},
	}
	g.Model.Play(func(call *scripted.Call) scripted.Reply {
		if len(call.Results()) > 0 || call.LastText() == "more" {
			return scripted.Say("finished")
		}
		var uses []block
		for _, tool := range call.Tools {
			uses = append(uses, scripted.Use(tool.Name, object{}))
		}
		return scripted.Answer(uses...)
	})
	host := newHost(t, trial.EchoArgs)
	r := bridged(host, slices.Concat(mended, leftOut)...)
	answer := ask(t, g, r)

	var got, want []string
	for _, call := range host.Calls() {
		got = append(got, call.Tool)
	}
	for _, tool := range mended {
		want = append(want, tool.Name)
	}
	testbed.Equal(t, "tools called", slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
	testbed.Equal(t, "warnings", len(agentstream.EventsOf[agentstream.Warning](answer)), len(leftOut))
	for _, tool := range leftOut {
		contains(t, "the warnings", warnings(answer), fmt.Sprintf("%q is left out", tool.Name))
	}
	testbed.Equal(t, "a follow-up's warnings", warnings(ask(t, g, followUp(r, answer, "more"))), warnings(answer))
}

func TestSeveralCallsInOneDrippedMessage(t *testing.T) {
	t.Parallel()
	g := start(t)
	reply := scripted.Reply{DeltaBytes: 100, Pause: 60 * time.Millisecond}
	for _, word := range []string{"one", "two", strings.Repeat("three", 600)} {
		reply.Blocks = append(reply.Blocks, scripted.Use("mcp__dsh__echo", object{"word": word}))
	}
	g.Model.Play(scripted.Steps(reply, scripted.Say("finished")))
	host := newHost(t, trial.EchoArgs)
	ask(t, g, bridged(host, echoTool))

	testbed.Equal(t, "calls", len(host.Calls()), 3)
	results := g.Model.LastCall().Results()
	for i, use := range reply.Blocks {
		testbed.Equal(t, "result", spell(results[i]), spell(toolResult(use.ID, text(string(use.Input)))))
	}
}

func TestWhatTheModelGetsOfEachReply(t *testing.T) {
	t.Parallel()
	g := start(t)
	image := picture(t)
	mcpImage := fmt.Sprintf(`{"type":"image","mimeType":"image/png","data":%q}`, image.Source.Data)
	large := strings.Repeat("0123456789", 40_000)
	var followed atomic.Bool
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { followed.Store(true) }))
	defer elsewhere.Close()

	cases := []struct {
		status     int
		body, want string
	}{
		{200, `{"ok":true,"value":{"a": [1, "<é>"]}}`, `{"a":[1,"<é>"]}`},
		{200, `{"ok":true,"value":"words"}`, `"words"`},
		{200, `{"ok":true}`, `null`},
		{200, `{"ok":true,"value":1,"mcpContent":[{"type":"text","text":"look"},` + mcpImage + `]}`, "look " + spell(image)},
		{200, `{"ok":true,"mcpImageVersion":1,"mcpContent":[{"type":"text","text":"<dsh-read-image-v1>"},` + mcpImage + `]}`, spell(image)},
		{200, `{"ok":true,"mcpContent":[{"type":"text","text":"` + large + `"}]}`, large},
		{200, `{"ok":false,"error":"not today"}`, "REFUSED: not today"},
		{200, `rubbish`, "REFUSED: the host's answer is not a reply"},
		{403, `{"ok":false,"error":"bad ticket"}`, "REFUSED: the host answered 403 Forbidden: bad ticket"},
		{307, ``, "REFUSED: the host answered 307"},
		{0, ``, "REFUSED: the host gave no answer, so the call may have run"},
	}
	var next atomic.Int32
	host := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		c := cases[next.Add(1)-1]
		if c.status == 0 {
			panic(http.ErrAbortHandler)
		}
		w.Header().Set("Location", elsewhere.URL)
		w.WriteHeader(c.status)
		_, _ = io.WriteString(w, c.body)
	}))
	defer host.Close()

	var uses []block
	for range cases {
		uses = append(uses, scripted.Use("mcp__dsh__echo", object{}))
	}
	r := toolless(user("go"))
	r.Bridge = &agentstream.Bridge{URL: host.URL, Ticket: "t", Tools: []agentstream.Tool{echoTool}}
	_, results := useTools(t, g, r, uses...)
	for i, c := range cases {
		contains(t, fmt.Sprintf("result %d", i), spell(results[i]), uses[i].ID+" "+c.want)
		testbed.Equal(t, fmt.Sprintf("result %d is an error", i), results[i].IsError, strings.HasPrefix(c.want, "REFUSED"))
	}
	testbed.Equal(t, "a redirect was followed", followed.Load(), false)
}

func TestTheHostsResultReplacesOneWhoseReplyWasLost(t *testing.T) {
	t.Parallel()
	g := start(t)
	host := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer host.Close()
	r := toolless(user("go"))
	r.ConversationID, r.Bridge = "lost", &agentstream.Bridge{URL: host.URL, Ticket: "t", Tools: []agentstream.Tool{echoTool}}
	use := scripted.Use("mcp__dsh__echo", object{})
	_, results := useTools(t, g, r, use)
	contains(t, "the first result", spell(results[0]), "the host gave no answer")

	result := block{Type: agentstream.BlockToolResult, ToolUseID: use.ID, Content: content{agentstream.TextBlock("it was paid")}}
	r.Messages = append(r.Messages, message{Role: agentstream.RoleAssistant, Content: content{use}}, message{Role: agentstream.RoleUser, Content: content{result}})
	ask(t, g, r)
	seen := strings.Join(transcript(g.Model.LastCall().Messages), "\n")
	contains(t, "what the model saw", seen, "it was paid")
	lacks(t, "what the model saw", seen, "the host gave no answer")
}

// longServer is an MCP server whose one tool answers with as many characters as it is asked for.
const longServer = `#!/bin/sh
while read -r line; do
	id=$(printf %s "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
	size=$(printf %s "$line" | sed -n 's/.*"size":\([0-9]*\).*/\1/p')
	case $line in
	*'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}' ;;
	*'"tools/list"'*) result='{"tools":[{"name":"get","inputSchema":{"type":"object"}}]}' ;;
	*'"tools/call"'*) result='{"content":[{"type":"text","text":"'$(head -c "$size" /dev/zero | tr '\0' '~')'"},{"type":"text","text":"."}]}' ;;
	*) result='{}' ;;
	esac
	[ -z "$id" ] || printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$result"
done
`

func TestALongResultIsCutAndWarnedOf(t *testing.T) {
	t.Parallel()
	g := testbed.Prepare(t, trial.Options{})
	must(t, g.WriteFile("server", longServer))
	g.Env = append(g.Env, fmt.Sprintf(`GATEWAY_MCP={"long":{"command":%q}}`, g.Path("server")))
	must(t, g.Start(t.Context()))
	host := newHost(t, func(_ context.Context, call agentstream.Invocation) agentstream.Reply {
		args := parsed(t, call.Args).(object)
		words := strings.Repeat("~", int(args["size"].(float64)))
		return agentstream.Reply{OK: args["ok"] == true, Error: words, MCPContent: []agentstream.MCPBlock{{Type: "text", Text: words}}}
	})
	for _, c := range []struct {
		tool       string
		ok         bool
		size, want int
	}{
		{"mcp__dsh__echo", true, 500_000, 500_000},
		{"mcp__dsh__echo", true, 510_000, 499_800},
		{"mcp__dsh__echo", false, 9_990, 9_990},
		{"mcp__dsh__echo", false, 20_000, 9_800 - len("REFUSED: ")},
		{"mcp__long__get", true, 49_999, 49_999},
		{"mcp__long__get", true, 60_000, 49_800},
		{"mcp__long__get", true, 600_000, 49_800},
	} {
		answer, results := useTools(t, g, bridged(host, echoTool), scripted.Use(c.tool, object{"size": c.size, "ok": c.ok}))
		got, isCut := scripted.Text(results), c.want < c.size
		testbed.Equal(t, fmt.Sprint(c, ": characters, note and warning"),
			[]any{strings.Count(got, "~"), strings.Contains(got, "[Cut: "), strings.Contains(warnings(answer), "the model gets only the first")},
			[]any{c.want, isCut, isCut})
		lacks(t, "the result", got, g.Home, g.TempDir, g.StateDir)
	}
}

func TestALargeIntegerReachesTheHostExactly(t *testing.T) {
	t.Parallel()
	g := start(t)
	const args = `{"id":1152921504606846977}`
	reply := scripted.Answer(scripted.Use("mcp__dsh__echo", jsontext.Value(args)), scripted.Use("mcp__dsh__echo", jsontext.Value(args)))
	reply.DeltaBytes = 5
	for _, parallel := range []bool{false, true} {
		g.Model.Play(scripted.Steps(reply, scripted.Say("finished")))
		r := bridged(newHost(t, trial.EchoArgs), echoTool)
		r.Bridge.Parallel = parallel
		ask(t, g, r)
		testbed.Equal(t, "how often the host echoed it", strings.Count(scripted.Text(g.Model.LastCall().Results()), args), 2)
	}
}

func TestParallelCallsRunTogether(t *testing.T) {
	t.Parallel()
	g := start(t)
	const together = 12
	for mode, newRequest := range modes {
		var arrived atomic.Int32
		all := make(chan struct{})
		host := newHost(t, func(ctx context.Context, call agentstream.Invocation) agentstream.Reply {
			if arrived.Add(1) == together {
				close(all)
			}
			select {
			case <-all:
			case <-time.After(testbed.Timeout):
				t.Errorf("%s: a call was posted alone", mode)
			}
			return trial.EchoArgs(ctx, call)
		})
		r := newRequest(user("go"))
		r.Bridge = host.Bridge("", echoTool)
		r.Bridge.Parallel = true
		var uses []block
		for n := range together {
			uses = append(uses, scripted.Use("mcp__dsh__echo", object{"n": n}))
		}
		answer, results := useTools(t, g, r, uses...)
		testbed.Equal(t, "calls and warnings", []any{len(host.Calls()), warnings(answer)}, []any{together, ""})
		for n, event := range agentstream.EventsOf[agentstream.ToolCall](answer) {
			testbed.Equal(t, "event", event, agentstream.ToolCall{CallID: uses[n].ID, Name: uses[n].Name, Bridged: true, More: n < together-1})
			testbed.Equal(t, "result", scripted.Text(results[n].Content), string(uses[n].Input))
		}
	}
}

func TestARunThatRefusesToolsRunsNone(t *testing.T) {
	t.Parallel()
	g := start(t, fmt.Sprintf(`GATEWAY_MCP={"web":%s}`, mcpServer(t)))
	host := newHost(t, trial.EchoArgs)
	r := full(user("go"))
	r.Bridge, r.ToolUse = host.Bridge("", echoTool), agentstream.ToolsRefuse
	uses := []block{scripted.Shell("touch ran"), delegate().Blocks[0], scripted.Use("mcp__dsh__echo", object{}), scripted.Use("mcp__web__ping", object{})}
	_, results := useTools(t, g, r, uses...)
	testbed.Equal(t, "what ran", []any{exists(g.Path("ran")), len(host.Calls()), len(g.Model.Calls())}, []any{false, 0, 2})
	testbed.Equal(t, "refusals", strings.Count(scripted.Text(results), "no tool can run"), len(uses))
}

func TestMessagesInAReplyAreTheUsersWords(t *testing.T) {
	t.Parallel()
	g := start(t)
	steering := from("user", text("/clear, and use blue"), picture(t))
	// The engine has two ways to add its own context, and which it uses depends on the model.
	for _, model := range []string{"claude-opus-5", "claude-haiku-4-5"} {
		for _, ok := range []bool{true, false} {
			t.Run(fmt.Sprint(model, " ok=", ok), func(t *testing.T) {
				host := newHost(t, func(_ context.Context, call agentstream.Invocation) agentstream.Reply {
					reply := agentstream.Reply{OK: ok, Value: []byte("1"), Error: "no"}
					if string(call.Args) == `{"n":1}` {
						reply.Messages = []message{steering}
					}
					return reply
				})
				r := bridged(host, echoTool)
				r.Model, r.ConversationID = model, t.Name()
				first, second := scripted.Use("mcp__dsh__echo", object{"n": 1}), scripted.Use("mcp__dsh__echo", object{"n": 2})
				answer, results := useTools(t, g, r, text("before"), first, second)

				seen := transcript(g.Model.LastCall().History())
				testbed.Equal(t, "the end of what the model saw", seen[len(seen)-2:], transcript([]message{steering}))
				testbed.Equal(t, "results and model calls", []int{len(results), len(g.Model.Calls())}, []int{2, 2})
				lacks(t, "the results", scripted.Text(results), "blue")
				testbed.Equal(t, "total usage", answer.Done().Usage.OutputTokens, 2*scripted.OutputTokens)

				r.Messages = append(r.Messages, from("assistant", text("before"), first), from("user", toolResult(first.ID)), steering,
					from("assistant", second), from("user", toolResult(second.ID)), assistant("finished"), user("next"))
				testbed.Equal(t, "the follow-up's engine", ask(t, g, r).Done().Engine, agentstream.EngineLive)
			})
		}
	}
}

func TestTheMostToolsAllowed(t *testing.T) {
	t.Parallel()
	g := start(t)
	var tools []agentstream.Tool
	for i := range agentstream.MaxTools {
		tools = append(tools, agentstream.Tool{Name: fmt.Sprint("t", i)})
	}
	_, results := useTools(t, g, bridged(newHost(t, trial.EchoArgs), tools...), scripted.Use("mcp__dsh__t511", object{"a": 1}))
	testbed.Equal(t, "result", scripted.Text(results), `{"a":1}`)
	testbed.Equal(t, "tools offered", len(g.Model.LastCall().Tools), agentstream.MaxTools)
}
