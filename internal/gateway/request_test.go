package gateway_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// holdRun starts a run whose model waits. finish lets it answer, and returns how it ended.
func holdRun(t *testing.T, g *trial.Gateway) (finish func() (string, error)) {
	t.Helper()
	return holdRuns(t, g, 1)
}

func holdRuns(t *testing.T, g *trial.Gateway, count int) (finish func() (string, error)) {
	t.Helper()
	called, release, ended := make(chan struct{}, count), make(chan struct{}), make(chan error, count)
	g.Model.Play(func(call *scripted.Call) scripted.Reply {
		if call.LastText() == "held" {
			called <- struct{}{}
			select {
			case <-release:
			case <-call.Done():
			}
		}
		return scripted.Echo(call)
	})
	answers := make([]*agentstream.Answer, count)
	for i := range count {
		go func() {
			client := &agentstream.Client{URL: g.URL}
			defer client.Close()
			var err error
			answers[i], err = client.Ask(t.Context(), toolless(user("held")))
			ended <- err
		}()
		select {
		case <-called:
		case err := <-ended:
			t.Fatalf("the run ended before it called the model: %v", err)
		}
	}
	return func() (text string, err error) {
		close(release)
		for range count {
			err = errors.Join(err, <-ended)
		}
		return answers[0].Text(), err
	}
}

func wantRefusal(t *testing.T, code int, body string, wantCode int, wantType agentstream.RefusalType, mentions ...string) {
	t.Helper()
	var refusal struct {
		Error agentstream.Refusal `json:"error"`
	}
	if err := json.Unmarshal([]byte(body), &refusal); err != nil || code != wantCode || refusal.Error.Type != wantType {
		t.Errorf("got %d %.300s, want %d %s", code, body, wantCode, wantType)
	}
	contains(t, "the refusal", refusal.Error.Message, mentions...)
}

func TestABadRequestNamesItsFieldAndHarmsNoOtherRun(t *testing.T) {
	t.Parallel()
	g := start(t)
	finish := holdRun(t, g)

	const hi = `{"role":"user","content":"hi"}`
	with := func(fields string) string { return `{"messages":[` + hi + `],` + fields + `}` }
	blocks := func(list string) string { return `{"messages":[{"role":"user","content":[` + list + `]}]}` }
	bridge := func(fields string) string {
		return with(`"bridge":{"url":"http://127.0.0.1:1/","ticket":"t",` + fields + `}`)
	}
	for body, field := range map[string]string{
		`null`:                "the body",
		`5`:                   "the body",
		`[]`:                  "the body",
		`{}`:                  "messages",
		`{"messages":"hi"}`:   "messages must be a list",
		`{"messages":[null]}`: "messages[0].role",
		`{"messages":[7]}`:    "messages[0] must be a JSON object",
		`{"messages":[{"role":"robot","content":"hi"}]}`:               "messages[0].role",
		`{"messages":[{"role":"user"}]}`:                               "messages[0].content",
		`{"messages":[` + hi + `,{"role":"user","content":5}]}`:        "messages[1].content must be a string or a list",
		`{"messages":[{"role":"user","content":" "}]}`:                 "messages must end with a user message",
		`{"messages":[` + hi + `,{"role":"assistant","content":"a"}]}`: "messages must end with a user message",
		blocks(`null`):                     "messages[0].content[0].type",
		blocks(`{"type":"video"}`):         "messages[0].content[0].type",
		blocks(`{"type":"text","text":5}`): "messages[0].content[0].text must be a string",
		blocks(`{"type":"image"}`):         "messages[0].content[0].source",
		blocks(`{"type":"image","source":{"type":"base64","media_type":"image/bmp","data":"AA=="}}`):                             "source.data is not a PNG",
		blocks(`{"type":"document","source":{"type":"base64","media_type":"application/zip","data":"AA=="}}`):                    "neither a PDF nor text",
		blocks(strings.Repeat(`{"type":"tool_result","content":[`, 60) + strings.Repeat(`]}`, 60)):                               "nested at most 100 deep",
		bridge(`"tools":[{"name":"a","inputSchema":{"default":` + strings.Repeat("[", 9993) + strings.Repeat("]", 9993) + `}}]`): "tools[0].inputSchema may be nested at most 100 deep",
		with(`"toolUse":"some"`):                                         "toolUse",
		with(`"modelCalls":-1`):                                          "modelCalls",
		with(`"cause":"a\nb"`):                                           "cause must be a name",
		blocks(`{"type":"tool_use","id":"a","name":"f"}`):                "messages[0].content[0].type",
		blocks(`{"type":"tool_result","tool_use_id":"a"}`):               "messages[0].content[0].tool_use_id",
		with(`"model":"a\u0000b"`):                                       "model must be a name",
		with(`"model":5`):                                                "model must be a string",
		with(`"system":{}`):                                              "system must be a string",
		with(`"stream":"yes"`):                                           "stream must be true or false",
		with(`"builtinTools":"false"`):                                   "builtinTools must be true or false",
		with(`"maxTurns":0`):                                             "maxTurns",
		with(`"maxTurns":1.5`):                                           "maxTurns must be a whole number",
		with(`"effort":"huge"`):                                          "effort",
		with(`"cwd":"/no/such"`):                                         "cwd",
		with(`"cwd":"/etc/passwd"`):                                      "cwd",
		with(`"bridge":5`):                                               "bridge must be a JSON object",
		with(`"bridge":{"url":"http://host.invalid/","ticket":"t"}`):     "bridge.url",
		with(`"bridge":{"url":"http://127.0.0.1:1/","ticket":"a\r\nb"}`): "bridge.ticket",
		bridge(`"tools":[{}]`):                                           "bridge.tools[0].name",
		bridge(`"tools":[{"name":5}]`):                                   "bridge.tools[0].name",
	} {
		code, answer := post(t, g, body)
		wantRefusal(t, code, answer, 400, agentstream.RefusedBadRequest, field)
	}
	for _, body := range []string{``, `{`, `{"messages":[` + hi + `]} x`, strings.Repeat(`{"x":`, 20_000)} {
		code, answer := post(t, g, body)
		wantRefusal(t, code, answer, 400, agentstream.RefusedBadJSON)
	}
	for _, route := range [][2]string{{"GET", "/nothing"}, {"GET", "/v1/agent-stream"}, {"POST", "/v1/messages"}} {
		code, answer := call(t, g, route[0], route[1], nil)
		wantRefusal(t, code, answer, 404, agentstream.RefusedNotFound)
	}

	answer, err := finish()
	must(t, err)
	testbed.Equal(t, "the other run's answer", answer, "re: held")
	testbed.Equal(t, "model calls", len(g.Model.Calls()), 1)

	_, body := post(t, g, "\ufeff"+with("\r\n"+`"model":null`)+"\r\n")
	contains(t, "the answer to a body with a BOM", body, "re: hi")
}

// postHead sends the start of a request, and returns the answer that comes without the rest.
func postHead(t *testing.T, g *trial.Gateway, length int, start string) (int, string) {
	t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(g.URL, "http://"))
	must(t, err)
	defer conn.Close()
	go fmt.Fprintf(conn, "POST /v1/agent-stream HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", length, start)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, string(body)
}

func TestLimitsAreRefusedUnread(t *testing.T) {
	t.Parallel()
	g := startForBulk(t, "GATEWAY_MAX_RUNS=1")
	const rest = 50 << 20
	for _, c := range []struct {
		length      int
		start, name string
	}{
		{100 << 20, "", "64 MiB"},
		{rest, `{"messages":[` + strings.Repeat(`{},`, agentstream.MaxMessages+5000), "20000 messages"},
		{rest, `{"messages":[{"content":[` + strings.Repeat(`{},`, agentstream.MaxBlocks+5000), "100000 content blocks"},
		{rest, `{"bridge":{"tools":[` + strings.Repeat(`{},`, agentstream.MaxTools+5000), "512 tools"},
	} {
		code, body := postHead(t, g, c.length, c.start)
		wantRefusal(t, code, body, 413, agentstream.RefusedTooLarge, c.name)
	}

	// Hiding the reader's type hides the length, so the body is sent in chunks.
	unsized := struct{ io.Reader }{strings.NewReader(`{"x":[` + strings.Repeat(`"`+strings.Repeat("x", 1<<10)+`",`, 64<<10))}
	code, body := call(t, g, http.MethodPost, "/v1/agent-stream", unsized)
	wantRefusal(t, code, body, 413, agentstream.RefusedTooLarge, "64 MiB")

	finish := holdRun(t, g)
	code, body = postHead(t, g, rest, "")
	wantRefusal(t, code, body, 429, agentstream.RefusedBusy, "GATEWAY_MAX_RUNS")
	_, err := finish()
	must(t, err)
	testbed.Equal(t, "the next answer", ask(t, g, toolless(user("hi"))).Text(), "re: hi")
}

func TestACallerThatSendsAllBeforeItReadsGetsItsRefusal(t *testing.T) {
	t.Parallel()
	g := startForBulk(t)
	for want, body := range map[int]string{
		http.StatusBadRequest:            "not JSON" + strings.Repeat(" ", 20<<20),
		http.StatusRequestEntityTooLarge: strings.Repeat(" ", agentstream.MaxBodyBytes+1),
	} {
		conn, err := net.Dial("tcp", strings.TrimPrefix(g.URL, "http://"))
		must(t, err)
		defer conn.Close()
		_, err = fmt.Fprintf(conn, "POST /v1/agent-stream HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
		must(t, err)
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		must(t, err)
		defer response.Body.Close()
		testbed.Equal(t, "the status", response.StatusCode, want)
	}
}

func TestAFolderThatOnlyThePlatformCanOpen(t *testing.T) {
	t.Parallel()
	g := start(t)
	r := toolless(user("hi"))
	r.Cwd = "/no/such/folder"
	testbed.Equal(t, "answer", ask(t, g, r).Text(), "re: hi")
}

func TestRootGetsNoBuiltinTools(t *testing.T) {
	t.Parallel()
	testbed.NeedRoot(t)
	g := testbed.Start(t, trial.Options{KeepRoot: true})
	wantHealth(t, g, 200, healthy)
	_, refusal := fail[*agentstream.Refusal](t, g, full(user("hi")))
	contains(t, "the refusal", refusal.Message, "root", "subgate agent add", `"builtinTools":false`)
	_, results := useTools(t, g, bridged(newHost(t, trial.EchoArgs), echoTool), scripted.Use("mcp__dsh__echo", object{}))
	testbed.Equal(t, "a bridged tool's result", scripted.Text(results), "{}")
}

func TestStartUp(t *testing.T) {
	t.Parallel()
	g := start(t, "GATEWAY_MAX_TURNS= 7\r", "GATEWAY_MAXTURNS=9", "ANTHROPIC_API_KEY=sk-other")
	contains(t, "the log", g.Log(), "GATEWAY_MAX_TURNS=7 (configured)", "GATEWAY_MAX_RUNS=64 (default)", " is starting at "+g.URL,
		`"unknown setting, ignored" name=GATEWAY_MAXTURNS`, "withheld=ANTHROPIC_API_KEY,")

	for setting, want := range map[string]string{
		`GATEWAY_MCP={"a":{"command":"x","env":{"K":"hush-hush-hush"},}}`: "GATEWAY_MCP: bad JSON at line 1, column 49",
		"GATEWAY_WORK_DIR=/no/such":                                       "GATEWAY_WORK_DIR",
		"GATEWAY_KEY_FILE=/no/such":                                       "GATEWAY_KEY_FILE",
		"GATEWAY_PORT=" + g.URL[strings.LastIndex(g.URL, ":")+1:]:         "GATEWAY_PORT",
	} {
		err := testbed.Prepare(t, trial.Options{Env: []string{setting}}).Start(t.Context())
		if err == nil {
			t.Fatalf("the gateway started with %s", setting)
		}
		_, last, _ := strings.Cut(err.Error(), "subgate: ")
		contains(t, "the error", last, want)
		lacks(t, "the log", err.Error(), "hush")
	}
}

func TestARunHasMadeRoomByItsLastEvent(t *testing.T) {
	t.Parallel()
	g := start(t, "GATEWAY_MAX_RUNS=1")
	_, err := g.Client.Pause(t.Context(), 0)
	must(t, err)
	for range 300 {
		wantHeld(t, g, unattended("at once"), agentstream.HoldPaused)
	}
}
