package adapter_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"go.uber.org/goleak"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/adapter"
	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/dsh/rpc"
	"github.com/subgate/subgate/internal/dsh/warm"
	"github.com/subgate/subgate/internal/rig/testbed"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type object = map[string]any

// plugin stands in for DSH on one side of an adapter, with a scripted gateway on the other.
type plugin struct {
	t        testing.TB
	conn     *rpc.Conn
	keeper   *warm.Keeper
	revision int
	chunks   []jsontext.Value
	// demand is what the limits say of every session.
	demand atomic.Pointer[host.Demand]
	// humanLeft, once closed, ends each wait for a session to be unattended.
	humanLeft chan struct{}
}

// Rewrite gives the call with the id "noted" a note.
func (p *plugin) Rewrite(_ context.Context, _ host.Session, _ string, args jsontext.Value) host.Rewrite {
	if string(args) == `{"id":"noted"}` {
		return host.Rewrite{Note: "A note."}
	}
	return host.Rewrite{}
}

func (p *plugin) Demand(_ context.Context, _ host.Session, purpose string) host.Demand {
	demand := *cmp.Or(p.demand.Load(), &host.Demand{})
	demand.Cause = cmp.Or(purpose, demand.Cause, "goal")
	return demand
}

func (p *plugin) AwaitUnattended(ctx context.Context, _ host.Session) error {
	select {
	case <-p.humanLeft:
	case <-ctx.Done():
	}
	return ctx.Err()
}

type progress struct {
	Chunks []jsontext.Value `json:"value"`
}

// exchange is one request as the scripted gateway serves it.
type exchange struct {
	t testing.TB
	w http.ResponseWriter
	*http.Request
}

func start(t testing.TB, keys object, gateway func(exchange)) *plugin {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { gateway(exchange{t, w, r}) }))
	t.Cleanup(server.Close)
	row := map[string]jsontext.Value{"gateway": encode(server.URL)}
	for key, value := range keys {
		row[key] = encode(value)
	}
	settings, err := config.Parse(row, config.Environment{})
	testbed.Must(t, err)

	near, far := net.Pipe()
	p := &plugin{t: t, conn: rpc.New(near, near), humanLeft: make(chan struct{})}
	rpc.Listen(p.conn, "$/progress", func(next progress) { p.chunks = append(p.chunks, next.Chunks...) })
	h := &host.Host{Conn: rpc.New(far, far), Config: settings, Log: slog.New(slog.DiscardHandler)}
	var serving sync.WaitGroup
	for _, conn := range []*rpc.Conn{p.conn, h.Conn} {
		serving.Go(func() { _ = conn.Serve(t.Context()) })
	}
	p.keeper = warm.Open(t.TempDir(), func(string) {}, h.Log)
	a, err := adapter.Start(h, p, p.keeper)
	testbed.Must(t, err)
	t.Cleanup(func() {
		serving.Wait()
		a.Close()
		p.keeper.Close()
		http.DefaultClient.CloseIdleConnections()
	})
	return p
}

func encode(value any) jsontext.Value {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return encoded
}

func message(role string, blocks ...object) object { return object{"role": role, "content": blocks} }
func text(words string) object                     { return object{"type": "text", "text": words} }

// called returns what DSH adds to a history when it has run a call.
func called(id string, result ...object) []object {
	return []object{
		message("assistant", object{"type": "tool-call", "id": id, "name": "echo", "arguments": "{}"}),
		message("user", object{"type": "tool-result", "toolCallId": id, "content": result}),
	}
}

var echoTool = []object{{"name": "echo", "description": "Echo.", "parameters": object{"type": "object"}}}

// first sends a whole request, and next one that keeps the start of the last.
func (p *plugin) first(tools []object, messages ...object) {
	p.step(object{"tools": tools, "system": "Be brief.", "messages": messages})
}

func (p *plugin) next(keep int, messages ...object) {
	p.step(object{"base": p.revision, "keep": keep, "messages": messages})
}

func (p *plugin) step(params object) (result object) {
	p.t.Helper()
	p.revision++
	p.chunks = nil
	params["model"], params["revision"] = "m", p.revision
	if params["session"] == nil {
		params["session"] = object{"id": "s", "cwd": "/work"}
	}
	result, err := rpc.Call[object](p.t.Context(), p.conn, "provider/step", params)
	testbed.Must(p.t, err)
	return result
}

// expect checks that the step's chunks hold each of wants, in order.
func (p *plugin) expect(wants ...string) {
	p.t.Helper()
	all := string(encode(p.chunks))
	rest := all
	for _, want := range wants {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			p.t.Errorf("the chunks lack %s, in order:\n%s", want, all)
			return
		}
	}
}

func (e exchange) request() (request agentstream.Request) {
	if err := json.UnmarshalRead(e.Body, &request); err != nil {
		e.t.Error(err)
	}
	return request
}

func (e exchange) send(events ...agentstream.Event) {
	_, _ = io.Copy(io.Discard, e.Body)
	for _, event := range events {
		line, _ := agentstream.AppendEvent(nil, event)
		_, _ = e.w.Write(line)
	}
	_ = http.NewResponseController(e.w).Flush()
}

func (e exchange) invoke(bridge *agentstream.Bridge, id string) string {
	request, _ := http.NewRequestWithContext(e.Context(), http.MethodPost, bridge.URL, strings.NewReader(`{"tool":"echo","callId":"`+id+`","args":{"id":"`+id+`"}}`))
	request.Header.Set(agentstream.TicketHeader, bridge.Ticket)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	reply, _ := io.ReadAll(response.Body)
	return string(reply)
}

func announce(id string) agentstream.ToolCall {
	return agentstream.ToolCall{CallID: id, Name: "mcp__bridge__echo", Bridged: true}
}

func TestACallMayArriveAheadOfItsText(t *testing.T) {
	replies := make(chan string, 1)
	p := start(t, nil, func(e exchange) {
		bridge := e.request().Bridge
		var calling sync.WaitGroup
		calling.Go(func() { replies <- e.invoke(bridge, "c1") })
		for range 200 {
			e.send(agentstream.Text{Text: "."})
		}
		e.send(agentstream.Usage{InputTokens: 1}, agentstream.Usage{InputTokens: 5}, announce("c1"))
		calling.Wait()
		e.send(agentstream.Done{})
	})
	p.first(echoTool, message("user", text("Go.")))
	p.expect(`{"type":"tool-call","id":"c1","name":"echo","arguments":"{\"id\":\"c1\"}"}`, `"text":"`+strings.Repeat(".", 200)+`"}}`, `"inputTokens":5`, `"tool-calls"`)
	p.next(1, append(called("c1", text("a"), text("b")), message("user", text("Also this.")))...)
	p.expect(`{"kind":"stop"}`)

	const want = `{"ok":true,"value":"a\nb","mcpContent":[{"type":"text","text":"a"},{"type":"text","text":"b"}],` +
		`"messages":[{"role":"user","content":[{"type":"text","text":"Also this."}]}]}`
	if got := <-replies; got != want {
		t.Errorf("the reply is\n%s, want\n%s", got, want)
	}
}

func TestOnlyAHistoryThatGrewContinuesARun(t *testing.T) {
	for name, change := range map[string]object{
		"the start":    {"keep": 0, "messages": append([]object{message("user", text("Summary."))}, called("c1")...)},
		"the prompt":   {"keep": 1, "messages": called("c1"), "system": ""},
		"the tools":    {"keep": 1, "messages": called("c1"), "tools": echoTool},
		"the effort":   {"keep": 1, "messages": called("c1"), "effort": "low"},
		"another call": {"keep": 1, "messages": called("c2")},
	} {
		hungUp := make(chan struct{})
		p := start(t, nil, func(e exchange) {
			request := e.request()
			if len(request.Messages) > 1 {
				e.send(agentstream.Text{Text: "afresh"}, agentstream.Done{})
				return
			}
			e.send(announce("c1"))
			if reply := e.invoke(request.Bridge, "c1"); !strings.Contains(reply, context.Canceled.Error()) {
				t.Errorf("with a change in %s, the old run got %s", name, reply)
			}
			close(hungUp)
		})
		p.first(echoTool, message("user", text("Go.")))
		change["base"] = p.revision
		p.step(change)
		p.expect("afresh", `"stop"`)
		<-hungUp
	}
}

func TestAnUnknownBaseIsAskedForAgain(t *testing.T) {
	p := start(t, nil, func(exchange) { t.Error("a part of a history was posted") })
	if got := p.step(object{"base": 41, "keep": 3, "messages": []object{}}); got["resend"] != true || len(p.chunks) > 0 {
		t.Errorf("got %v and the chunks %s", got, p.chunks)
	}
}

func TestAnotherProvidersHistory(t *testing.T) {
	posted := make(chan agentstream.Request, 1)
	p := start(t, nil, func(e exchange) {
		posted <- e.request()
		instant(e)
	})
	p.first(echoTool,
		message("user", text("Go."), object{"type": "video", "url": "file:///film"}),
		message("assistant", object{"type": "reasoning", "text": "Hm."}, text("")),
		message("assistant", object{"type": "tool-call", "id": "a", "name": "echo", "arguments": `{"cut`}, object{"type": "tool-call", "id": "b", "name": "echo"}),
	)
	const want = `[{"role":"user","content":[{"type":"text","text":"Go."},{"type":"text","text":"[video left out: subgate knows no block of type \"video\"]"}]},` +
		`{"role":"assistant","content":[{"type":"tool_use","id":"a","name":"mcp__bridge__echo","input":{"arguments":"{\"cut"}},` +
		`{"type":"tool_use","id":"b","name":"mcp__bridge__echo","input":{}}]}]`
	if request := <-posted; string(encode(request.Messages)) != want || request.Cwd != "/work" || request.ConversationID != "s" {
		t.Errorf("posted %s", encode(request))
	}
}

func TestAToolCallThatAUsersMessageQuotesIsText(t *testing.T) {
	t.Parallel()
	posted := make(chan agentstream.Request, 1)
	p := start(t, nil, func(e exchange) {
		posted <- e.request()
		instant(e)
	})
	p.first(echoTool, message("user", text("A sub-agent failed."), toolCall("c1")))
	testbed.Equal(t, "the message", (<-posted).Messages[0].Content,
		agentstream.Content{agentstream.TextBlock("A sub-agent failed."), agentstream.TextBlock("[a call of mcp__bridge__echo with {}]")})
}

func TestFailuresInDSHsTerms(t *testing.T) {
	failing := func(code agentstream.Code, passing bool, before ...agentstream.Event) func(exchange) {
		return func(e exchange) {
			e.send(append(before, &agentstream.Error{Code: code, Message: "why", Passing: passing})...)
		}
	}
	refusing := func(status int, kind agentstream.RefusalType) func(exchange) {
		return func(e exchange) {
			e.w.WriteHeader(status)
			fmt.Fprintf(e.w, `{"error":{"type":%q,"message":"why"}}`, kind)
		}
	}
	shell := agentstream.ToolCall{CallID: "c", Name: "Bash"}
	for _, test := range []struct {
		gateway func(exchange)
		want    string
	}{
		{failing(agentstream.CodeAuth, false), `"AUTH","message":"auth: why"`},
		{failing(agentstream.CodeOverloaded, true), `"SERVER"`},
		{failing(agentstream.CodeEngineFailed, true), `"ENGINE_DOWN"`},
		{failing(agentstream.CodeEngineFailed, false), `"ENGINE_DOWN_FINAL"`},
		{failing("from_a_later_gateway", false), `"SERVER_FINAL"`},
		{failing(agentstream.CodeUpstream, true, shell), `"SERVER_CUT"`},
		{failing(agentstream.CodeUpstream, true, agentstream.ToolCall{CallID: "c", Name: "mcp__bridge__echo"}), `"SERVER"`},
		{func(e exchange) {
			e.send(shell, &agentstream.Error{Code: agentstream.CodeUpstream, Passing: true, Kept: true})
		}, `"SERVER_KEPT"`},
		{func(e exchange) {
			e.send(&agentstream.Error{Code: agentstream.CodeUpstream, Passing: true, Kept: true})
		}, `"SERVER"`},
		{func(e exchange) {
			e.send(&agentstream.Error{Code: agentstream.CodeHeld, Message: "why", Reason: agentstream.HoldExtraUsage, Passing: true, RetryAfterSeconds: 9})
		}, `"HELD_EXTRA_USAGE","message":"held: why","providerRetryAfterMs":9000`},
		{failing(agentstream.CodeContextOverflow, false), `"CONTEXT_WINDOW_EXCEEDED"`},
		{failing(agentstream.CodeContextOverflow, false, shell), `"CONTEXT_WINDOW_EXCEEDED_FINAL"`},
		{failing(agentstream.CodeInvalidRequest, false), `"INVALID_REQUEST"`},
		{failing(agentstream.CodeMaxTurns, false), `"MAX_TURNS"`},
		{func(e exchange) {
			e.send(&agentstream.Error{Code: agentstream.CodeRateLimit, Message: "why", Passing: true, RetryAfterSeconds: 3})
		}, `"RATE_LIMIT","message":"rate_limit: why","providerRetryAfterMs":3000`},
		{func(e exchange) { e.send(agentstream.Text{Text: "Half"}) }, `"TRANSPORT"`},
		{func(e exchange) { e.send(shell) }, `"TRANSPORT_CUT"`},
		{refusing(403, agentstream.RefusedForbidden), `"AUTH","message":"forbidden: why"`},
		{refusing(429, agentstream.RefusedBusy), `"RATE_LIMIT"`},
		{refusing(400, agentstream.RefusedBadRequest), `"INVALID_REQUEST"`},
	} {
		p := start(t, nil, test.gateway)
		p.first(echoTool, message("user", text("Go.")))
		p.expect(`{"kind":"error","failure":{"code":` + test.want)
	}
}

func TestTheKeyIsReadForEachRequest(t *testing.T) {
	keyFile := filepath.Join(t.TempDir(), "key")
	p := start(t, object{"keyFile": keyFile}, func(e exchange) {
		e.send(agentstream.Text{Text: e.Header.Get("Authorization")}, agentstream.Done{})
	})
	p.first(echoTool, message("user", text("Go.")))
	p.expect(`"AUTH"`, keyFile)
	for _, key := range []string{"first", "second"} {
		testbed.Must(t, os.WriteFile(keyFile, []byte("\ufeff"+key+"\r\n"), 0o600))
		p.first(echoTool, message("user", text("Go.")))
		p.expect(`"Bearer ` + key + `"`)
	}
}
