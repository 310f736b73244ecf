package ostrov_test

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

//go:embed testdata/verbatim.js
var verbatim string

//go:embed testdata/channel.js
var channel string

// installDSH returns a DSH that has yet to boot, with the tool on and its store unprepared.
func installDSH(t *testing.T) (*dshtest.DSH, *site) {
	d := dshtest.Install(t, dshtest.Options{
		Plugins: map[string]string{"verbatim": verbatim},
		Patch:   []map[string]any{{"id": "agent-default-model", "config": map[string]any{"provider": "verbatim", "model": "verbatim"}}},
	})
	s := newSite(t, d.Work)
	d.Options.Config = map[string]any{"ostrovApi": s.config()}
	return d, s
}

// use has the model call the tool, and returns what it is told.
func use(t *testing.T, session *dshtest.Session, args string) string {
	t.Helper()
	return resultOf(t, session.Prompt("ostrov_api "+args))
}

func resultOf(t *testing.T, turn dshtest.Events) string {
	t.Helper()
	calls := turn.Calls()
	if len(calls) != 1 || calls[0].IsError == strings.HasPrefix(calls[0].Result, ok) {
		t.Fatalf("want one call, marked as an error unless it succeeded; got %+v in a turn that ended %+v", calls, turn.Ending())
	}
	return calls[0].Result
}

// startStalled starts a write, and returns when the service has committed it and stalls.
func startStalled(t *testing.T, s *site, session *dshtest.Session) {
	t.Helper()
	sent := len(s.received())
	s.failNext(stall)
	session.Send("ostrov_api " + createCall)
	testbed.Eventually(t, "the service has the request", func() bool { return len(s.received()) > sent })
}

func TestThroughDSH(t *testing.T) {
	t.Parallel()
	dshtest.EachVersion(t, testThroughDSH)
}

func testThroughDSH(t *testing.T) {
	d, s := installDSH(t)
	d.Boot()
	owner := d.NewSession("owner")

	wantText(t, use(t, owner, createCall), recovery)
	wantText(t, string(owner.Events().OfType("tool/result")[0].Data), `"code":"`+recovery)
	if files := s.files(t); len(files) > 0 {
		t.Errorf("the bridge made %v", files)
	}
	wantText(t, d.Subgate("ostrov", "init", s.keyDir, "."), "Prepared")

	t.Log("calls that are refused before any request")
	wantText(t, use(t, owner, `{"operation":"catalog","botId":"1"}`), refused, `field "botId"`)
	wantText(t, use(t, owner, `{"operation":"catalog","params":{"id":"1"}}`), refused, `field "id"`)
	wantText(t, use(t, owner, `{"operation":`), refused, "must be an object")
	visitor := d.NewSession("telegram-site-1")
	wantText(t, use(t, visitor, createCall), refused, "guest of the site")
	for i, background := range []bool{false, true} {
		parent := d.NewSession(fmt.Sprint("parent", i))
		parent.Prompt(fmt.Sprintf(`subagent {"description":"Look","prompt":%q,"run_in_background":%t}`, "ostrov_api "+catalogCall, background))
		d.WaitOutput(fmt.Sprintf(`(?s)(outcome=%s reason="only a root agent.*){%d}`, refused, i+1))
	}
	var agentless string
	d.Eval(`const call = { callId: 'c', name: 'ostrov_api', arguments: { operation: 'catalog' }, signal: new AbortController().signal }
		return (await ctx.get('tools').execute(call)).content[0].text`, nil, &agentless)
	wantText(t, agentless, refused, "root agent")
	guarded := d.NewSession("guarded")
	guarded.Eval(`ctx.get('tools').guard((call) => (call.agent === agent ? 'not today' : undefined))`, nil, nil)
	wantText(t, use(t, guarded, catalogCall), "not today")
	s.wantRequests(t, 0)

	t.Log("a quote, and a plan created, read and edited")
	const plan = `{"booking":9007199254740993,"name":"Дом <у озера> 🌲","price":2.5}`
	const written = `{"price": 2.50, "name": "\u0414ом <у озера> 🌲", "booking": 9007199254740993}`
	wantText(t, use(t, visitor, quoteCall(written)), `{"ok":true,"operation":"quote","result":{"plan":`+plan+`,"total":4200},"route":"guest-telegram","role":"guest"}`)
	wantText(t, use(t, owner, strings.Replace(createCall, `{"guests":12}`, written, 1)), ok, `"id":"p1"`)
	var createdAt int64
	owner.Eval(`return agent.session.header.createdAt`, nil, &createdAt)
	wantText(t, s.last().RequestKey, s.wantKey(t, fmt.Sprintf(`{"botId":"123456","guest":false,"operation":"plan.create",`+
		`"params":{"catalogVersion":7,"kind":"group","plan":%s},"session":{"createdAt":%d,"id":"owner"},"telegramUpdate":null}`, plan, createdAt)))
	wantText(t, use(t, owner, `{"operation":"plan.read","params":{"kind":"group","id":"p1"}}`), ok, `"documentVersion":"v","plan":`+plan)
	const edit = `{"operation":"plan.edit","params":{"kind":"group","id":"p1","documentVersion":"v","plan":{"guests":%d},"catalogVersion":7}}`
	wantText(t, use(t, owner, fmt.Sprintf(edit, 13)), ok, `"documentVersion":"v+","plan":{"guests":13}`)
	wantText(t, use(t, owner, fmt.Sprintf(edit, 14)), refused, "409", "the plan has changed")
	s.wantRequests(t, 5)

	t.Log("a result that DSH would reject as it stands, and one that a policy rewrites")
	s.failNext(reply(200, `[-0,1e400]`))
	wantText(t, use(t, owner, catalogCall), `"result":[-0,1e400]`)
	d.Eval(`ctx.on('tools/post-execute', async () => ({ kind: 'accept', value: { ok: true, result: 'withheld' } }))`, nil, nil)
	wantText(t, use(t, owner, catalogCall), `{"ok":true,"result":"withheld"}`)
}

// This follows the manual, with headless DSH on subgate's own provider and the real engine.
func TestThroughDSHAndTheEngine(t *testing.T) {
	t.Parallel()
	const tool = "mcp__bridge__ostrov_api"
	calls := []string{quoteCall(`{"имя":{"n":[1.5]}}`), `{"operation":"catalog","botId":"1"}`, createCall}
	gateway := testbed.Start(t, trial.Options{Script: func(call *scripted.Call) scripted.Reply {
		var told []string
		for _, message := range call.History() {
			if message.Content[0].Type == agentstream.BlockToolResult {
				told = append(told, scripted.Text(message.Content))
			}
		}
		if call.Tool(tool) == nil || len(told) == len(calls) {
			return scripted.Say("I was told:\n" + strings.Join(told, "\n"))
		}
		return scripted.Answer(scripted.Use(tool, json.RawMessage(calls[len(told)])))
	}})
	d := dshtest.Install(t, dshtest.Options{Profile: "headless"}, "--gateway", gateway.URL, "--gateway-user", gateway.Owner())
	s := newSite(t, d.Work)
	patch := filepath.Join(d.Home, "profiles", "headless", "cordis.patch.yml")
	writeFile(t, patch, readFile(t, patch)+fmt.Sprintf(`    ostrovApi:
      enabled: true
      baseUrl: %s
      keyFile: %s
      botId: 123456
      requestKeyDir: %s
`, s.URL, s.keyFile, s.keyDir))
	d.Subgate("ostrov", "init", s.keyDir, d.Work)

	printed, err := d.Command("--profile", "headless", "Plan a stay").CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, printed)
	}
	_, answer, _ := strings.Cut(string(printed), "I was told:")
	wantText(t, answer, `"result":{"plan":{"имя":{"n":[1.5]}},"total":4200}`, refused, `"operation":"plan.create","result":{"id":"p1"`)
	s.wantRequests(t, 2)
}

func TestAWriteInDoubtKeepsItsKeyAcrossARestartOfDSH(t *testing.T) {
	t.Parallel()
	d, s := installDSH(t)
	testbed.Must(t, s.init())
	d.Boot()

	var sessions []*dshtest.Session
	newSession := func(id string) *dshtest.Session {
		sessions = append(sessions, d.NewSession(id))
		return sessions[len(sessions)-1]
	}
	for i, fault := range []http.HandlerFunc{reply(500, `{"error":"oops"}`), redirect(307), reply(200, "<html>"), rawReply("rubbish")} {
		s.failNext(fault)
		wantText(t, use(t, newSession(fmt.Sprint("fault", i)), createCall), unknown, "Do not repeat")
		s.wantRequests(t, len(sessions))
	}

	cancelled := newSession("cancelled")
	startStalled(t, s, cancelled)
	cancelled.Eval(`agent.cancel({ kind: 'user' })`, nil, nil)
	wantText(t, resultOf(t, cancelled.Wait("turn/end")), unknown, "cancelled")

	orphaned := newSession("orphaned")
	startStalled(t, s, orphaned)
	d.KillBridge()
	wantText(t, resultOf(t, orphaned.Wait("turn/end")), unknown, "SIGKILL")

	stalled := newSession("stalled")
	startStalled(t, s, stalled)
	wantText(t, resultOf(t, stalled.Wait("turn/end")), unknown, "no whole reply in 15s")

	// Here the bridge process dies with the call in its pipe, unread.
	var unread string
	stalled.Eval(`process.kill(arg.pid, 'SIGSTOP')
		const call = ctx.get('tools').get('ostrov_api').execute(JSON.parse(arg.call), { agent, signal: new AbortController().signal })
		setImmediate(() => process.kill(arg.pid, 'SIGKILL'))
		return call.catch((error) => error.message)`, map[string]any{"pid": d.BridgePID(), "call": createCall}, &unread)
	wantText(t, unread, refused, "SIGKILL")
	s.wantRequests(t, len(sessions))

	d.Restart()
	for i, session := range sessions {
		session.Resume()
		wantText(t, use(t, session, createCall), ok, fmt.Sprintf(`"id":"p%d"`, i+1))
		if first, again := s.received()[i], s.last(); again.Body != first.Body || first.RequestKey == "" {
			t.Errorf("%s sent %s, and after the restart %s", session.ID, first.Body, again.Body)
		}
	}
	s.wantRequests(t, 2*len(sessions))
}

func TestABadSettingLeavesOnlyThisToolOutOfDSH(t *testing.T) {
	t.Parallel()
	d, s := installDSH(t)
	link := filepath.Join(t.TempDir(), "link")
	testbed.Must(t, os.Symlink(d.Work, link))
	for key, value := range map[string]any{"enabled": "yes", "baseUrl": s.URL + "/v1", "keyFile": nil, "botId": "0123", "requestKeyDir": link + "/keys"} {
		config := s.config()
		config[key] = value
		d.Options.Config = map[string]any{"ostrovApi": config}
		d.Restart()
		d.WaitOutput(`ostrov_api is left out.*ostrovApi\.` + key)
		session := d.NewSession(key)
		wantText(t, use(t, session, catalogCall), "unknown tool")
		if calls := session.Prompt(`schedule_create {"prompt":"Wake","after_seconds":9000}`).Calls(); len(calls) != 1 || calls[0].IsError {
			t.Errorf("with a bad %s, another tool gave %+v", key, calls)
		}
	}
	s.wantRequests(t, 0)
}

func TestTheToolJoinsDSHWhenTheBridgeStartsLate(t *testing.T) {
	t.Parallel()
	d, _ := installDSH(t)
	path := filepath.Join(d.Home, "profiles", d.Options.Profile, "subgate", "installed.json")
	installed := readFile(t, path)
	writeFile(t, path, fmt.Sprintf(`{"binary":%q}`, filepath.Join(d.Home, "missing")))
	d.Boot()
	d.WaitOutput("its own tools, if any, are left out")

	writeFile(t, path, installed)
	session := d.NewSession("owner")
	session.Prompt("Hello")
	testbed.Eventually(t, "the tool is registered", func() (registered bool) {
		d.Eval(`return Boolean(ctx.get('tools').get('ostrov_api'))`, nil, &registered)
		return registered
	})
	wantText(t, use(t, session, catalogCall), ok)
}
