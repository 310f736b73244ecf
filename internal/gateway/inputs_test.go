package gateway_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

func TestMessagesInDSHsOwnTerms(t *testing.T) {
	t.Parallel()
	g := start(t)
	_, body := post(t, g, `{"builtinTools":false,"messages":[
		{"id":"m1","role":"user","source":{"kind":"user"},"content":[{"type":"text","text":"look"},{"type":"image","attachment":{"attachmentId":"sha256:00","mediaType":"image/png"}}]},
		{"role":"assistant","content":[{"type":"reasoning","text":"hm"},{"type":"tool-call","id":"c1","name":"bash","arguments":"{\"command\":\"ls\"}"}]},
		{"role":"user","content":[{"type":"tool-result","toolCallId":"c1","content":[{"type":"text","text":"a.txt"}]}]},
		{"role":"assistant","content":null},
		{"role":"assistant","content":[{"type":"tool-call","id":"c2","name":"bash","arguments":"cut sho"}]},
		{"role":"tool","toolCallId":"c2","isError":true,"content":[{"type":"text","text":"bad arguments"}]},
		{"role":"assistant","content":"done"},
		{"role":"user","content":"more"}]}`)
	contains(t, "the answer", body, `"type":"warning","message":"1 of DSH's attachments`, "re: more", `"type":"done"`)
	testbed.Equal(t, "what the model saw", transcript(g.Model.LastCall().History()), []string{
		"user: look", "user: [image left out: the host sent only a reference to it]",
		`assistant: [call c1 bash {"command":"ls"}]`, "user: [result c1 a.txt]",
		`assistant: [call c2 bash {"arguments":"cut sho"}]`, "user: [result c2 bad arguments]",
		"assistant: done", "user: more",
	})
}

// The scripted model fails the test if the vendor would refuse a request.
func TestNoPastMakesAConversationFailForEver(t *testing.T) {
	t.Parallel()
	g := startForBulk(t)
	say := func(role agentstream.Role, blocks ...block) message { return message{Role: role, Content: blocks} }
	call := func(id string) block { return block{Type: agentstream.BlockToolUse, ID: id, Name: "read.image"} }
	result := func(id string, parts ...block) block {
		return block{Type: agentstream.BlockToolResult, ToolUseID: id, Content: parts, IsError: len(parts) == 0}
	}
	broken := block{Type: agentstream.BlockImage, Source: &agentstream.Source{Type: "base64", MediaType: "image/png", Data: "AAAA"}}
	past := []message{
		say("user", broken, result("lost", text("x"))),
		say("assistant", call("a"), call("a")), user("wait"), say("user", result("a"), result("a", text(" "), pictureOfSide(t, 2100))),
	}
	small := picture(t)
	for i := range 110 {
		past = append(past, say("assistant", call(fmt.Sprint(i))), say("user", result(fmt.Sprint(i), small)))
	}
	past[len(past)-1] = say("user", result("109", pictureOfSide(t, 2100)))
	r := toolless(append(past, assistant("seen"), user("go on"))...)
	answer := ask(t, g, r)
	testbed.Equal(t, "the answer", answer.Text(), "re: go on")
	contains(t, "the warnings", warnings(answer), "its image is left out", "its tool_result is left out", "the 26 oldest images")
	testbed.Equal(t, "model calls", len(g.Model.Calls()), 1)

	next := ask(t, g, followUp(r, answer, "more"))
	testbed.Equal(t, "the follow-up's engine and warnings", []string{string(next.Done().Engine), warnings(next)}, []string{"live", ""})
}

func TestLargeBodiesAtOnceShareABudget(t *testing.T) {
	t.Parallel()
	g := startForBulk(t)
	const size = 33 << 20
	body := `{"messages":[{"role":"user","content":[` + strings.Repeat(`{"type":"text","text":"`+strings.Repeat("x", 1<<20)+`"},`, size>>20) + `{"type":"text"}]}]}`
	var posts sync.WaitGroup
	for range 10 {
		posts.Go(func() {
			// Under load a body may wait for longer than it is allowed to.
			if code, answer := post(t, g, body); code != http.StatusTooManyRequests {
				contains(t, "the answer", answer, `"code":"context_overflow"`, "the vendor takes 32000000")
			}
		})
	}
	testbed.Equal(t, "a small request meanwhile", ask(t, g, toolless(user("hi"))).Text(), "re: hi")
	posts.Wait()
	testbed.Equal(t, "model calls", len(g.Model.Calls()), 1)
	if peak := metric(t, g, "go_memstats_heap_sys_bytes"); peak > 10*size {
		t.Errorf("the heap grew to %.0f MiB, which is more than all the bodies together", peak/(1<<20))
	}
}

func TestARunThatWaitsForItsHostShutsNoOneOut(t *testing.T) {
	t.Parallel()
	g := start(t, "GATEWAY_MAX_RUNS=1")
	asked, answered := make(chan struct{}), make(chan struct{})
	host := newHost(t, func(ctx context.Context, call agentstream.Invocation) agentstream.Reply {
		close(asked)
		select {
		case <-answered:
		case <-ctx.Done():
		}
		return trial.EchoArgs(ctx, call)
	})
	g.Model.Play(scripted.Steps(scripted.Answer(scripted.Use("mcp__dsh__echo", object{})), scripted.Say("here")))
	waiting := toolless(user("ask me"))
	waiting.Bridge = host.Bridge("", echoTool)
	ended := make(chan error, 1)
	go func() {
		_, err := g.Client.Ask(t.Context(), waiting)
		ended <- err
	}()
	select {
	case <-asked:
	case err := <-ended:
		t.Fatalf("the run ended before it called its host: %v", err)
	}
	testbed.Equal(t, "another run's answer", ask(t, g, toolless(user("hi"))).Text(), "here")
	close(answered)
	must(t, <-ended)
}

func TestUnattendedRunsLeaveRoomForPeople(t *testing.T) {
	t.Parallel()
	g := start(t, "GATEWAY_MAX_RUNS=4")
	finish := holdRuns(t, g, 3)
	unattended := toolless(user("tick"))
	unattended.Unattended = true
	_, refusal := fail[*agentstream.Refusal](t, g, unattended)
	testbed.Equal(t, "the refusal", refusal.Type, agentstream.RefusedBusy)
	testbed.Eventually(t, "the refused run has gone", func() bool { return status(t, g).Runs.Active == 3 })
	testbed.Equal(t, "a person's answer", ask(t, g, toolless(user("hi"))).Text(), "re: hi")
	_, err := finish()
	must(t, err)
}

func TestHealthNamesAWorkFolderThatIsGone(t *testing.T) {
	t.Parallel()
	g := testbed.Prepare(t, trial.Options{})
	work := filepath.Join(g.Home, "work")
	must(t, os.Mkdir(work, 0o755))
	g.Env = append(g.Env, "GATEWAY_WORK_DIR="+work)
	must(t, g.Start(t.Context()))

	must(t, os.Remove(work))
	health, err := g.Client.Health(t.Context())
	must(t, err)
	testbed.Equal(t, "healthy", health.OK, false)
	contains(t, "the health", health.Problem, "GATEWAY_WORK_DIR")
	lacks(t, "the health, which anyone may read,", health.Problem, work)
	_, refusal := fail[*agentstream.Refusal](t, g, full(user("hi")))
	testbed.Equal(t, "the refusal", refusal.Type, agentstream.RefusedNoWorkDir)

	must(t, os.Mkdir(work, 0o755))
	wantHealth(t, g, 200, healthy)
}

func TestAGatewayWithNoBuiltinTools(t *testing.T) {
	t.Parallel()
	g := start(t, "GATEWAY_INSTRUMENTY_DVIZHKA=net")
	ask(t, g, full(user("hi")))
	testbed.Equal(t, "tools offered", len(g.Model.LastCall().Tools), 0)
	for _, r := range []*request{{BuiltinTools: new(true)}, {ToolUse: agentstream.ToolsSearch}} {
		r.Messages = []message{user("hi")}
		_, refusal := fail[*agentstream.Refusal](t, g, r)
		contains(t, "the refusal", refusal.Message, "GATEWAY_INSTRUMENTY_DVIZHKA")
	}
}

func TestARequestForNoToolsGetsNone(t *testing.T) {
	t.Parallel()
	g := start(t, `GATEWAY_MCP={"web":`+mcpServer(t)+`}`)
	r := full(user("a title, please"))
	r.ToolUse, r.OneShot, r.Bridge = agentstream.ToolsNone, true, newHost(t, trial.EchoArgs).Bridge("", echoTool)
	ask(t, g, r)
	testbed.Equal(t, "tools offered and engines kept", []int{len(g.Model.LastCall().Tools), status(t, g).Engines.Live}, []int{0, 0})
}

func TestTheEnginesOwnModelsAreListed(t *testing.T) {
	t.Parallel()
	g := start(t)
	models, err := g.Client.Models(t.Context())
	must(t, err)
	var ids []string
	for _, model := range models {
		r := toolless(user("hi"))
		r.Model = model.ID
		ask(t, g, r)
		testbed.Equal(t, "the model that answers for "+model.ID, g.Model.LastCall().Model, strings.TrimSuffix(model.Resolved, "[1m]"))
		ids = append(ids, model.ID+"="+model.Name)
	}
	contains(t, "the list", strings.Join(ids, " "), "opus=Opus", "sonnet=Sonnet", "haiku=Haiku")
}
