package gateway_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// inBackground starts a run, and returns a function that waits for its error.
func inBackground(ctx context.Context, g *trial.Gateway, r *request) (wait func() error) {
	ended := make(chan error, 1)
	client := &agentstream.Client{URL: g.URL}
	go func() {
		_, err := client.Ask(ctx, r)
		ended <- err
	}()
	return func() error { return <-ended }
}

// startLongTool starts a run whose shell command outlasts any test, and waits until that is running.
func startLongTool(ctx context.Context, t *testing.T, g *trial.Gateway) (wait func() error) {
	t.Helper()
	g.Model.Play(scripted.Steps(scripted.Answer(scripted.Shell("trap '' TERM; (sleep 301 &); sleep 302"))))
	wait = inBackground(ctx, g, full(user("go")))
	testbed.Eventually(t, "the tool runs", func() bool { return len(processes(t, g, "sleep 302")) >= 2 })
	return wait
}

func awaitGone(t *testing.T, g *trial.Gateway, word string) {
	t.Helper()
	testbed.Eventually(t, fmt.Sprintf("no process with %q is left", word), func() bool { return len(processes(t, g, word)) == 0 })
}

// awaitEngines waits until the gateway has exactly these engines, according to both its status and the process list.
func awaitEngines(t *testing.T, g *trial.Gateway, want agentstream.EngineCounts) {
	t.Helper()
	testbed.Eventually(t, fmt.Sprintf("the engines are %+v", want), func() bool {
		return status(t, g).Engines == want && len(engines(t, g)) == want.Spares+want.Parked+want.Live
	})
}

func signalAll(t *testing.T, pids []int, signal syscall.Signal) {
	t.Helper()
	for _, pid := range pids {
		if err := syscall.Kill(pid, signal); !errors.Is(err, syscall.ESRCH) {
			must(t, err)
		}
	}
}

func wantError(t *testing.T, err error, code agentstream.Code, retryable bool, mentions ...string) {
	t.Helper()
	failure, ok := errors.AsType[*agentstream.Error](err)
	if !ok || failure.Code != code || failure.Retryable != retryable {
		t.Fatalf("got %#v, want %s with retryable=%t", err, code, retryable)
	}
	contains(t, "the error", failure.Message, mentions...)
}

func awaitClosed(t *testing.T, what string, closed <-chan struct{}) {
	t.Helper()
	select {
	case <-closed:
	case <-time.After(testbed.Timeout):
		t.Fatalf("gave up waiting until %s", what)
	}
}

func TestAHangUpStopsEverything(t *testing.T) {
	t.Parallel()
	g := start(t)

	t.Run("the model call", func(t *testing.T) {
		g.Model.Play(scripted.Steps(scripted.Reply{Blocks: content{text("start")}, Fault: scripted.Stall}))
		r := toolless(user("hi"))
		r.Stream = true
		for _, err := range g.Client.Stream(t.Context(), r) {
			must(t, err)
			break
		}
		awaitClosed(t, "the upstream connection closes", g.Model.LastCall().Done())
	})

	t.Run("a built-in tool", func(t *testing.T) {
		ctx, hangUp := context.WithCancel(t.Context())
		wait := startLongTool(ctx, t, g)
		hangUp()
		_ = wait()
		awaitGone(t, g, "sleep 30")
		testbed.Equal(t, "model calls", len(g.Model.Calls()), 1)
	})

	t.Run("a bridged call", func(t *testing.T) {
		ctx, hangUp := context.WithCancel(t.Context())
		defer hangUp()
		cancelled := make(chan struct{})
		host := newHost(t, func(ctx context.Context, _ agentstream.Invocation) agentstream.Reply {
			hangUp()
			<-ctx.Done()
			close(cancelled)
			return agentstream.Reply{}
		})
		g.Model.Play(scripted.Steps(scripted.Answer(scripted.Use("mcp__dsh__echo", object{}))))
		_ = inBackground(ctx, g, bridged(host, echoTool))()
		awaitClosed(t, "the call is cancelled", cancelled)
	})

	awaitEngines(t, g, agentstream.EngineCounts{Spares: 2, Parked: 1})
	testbed.Eventually(t, "the runs have ended", func() bool { return status(t, g).Runs.Active == 0 })
	testbed.Equal(t, "runs", status(t, g).Runs, agentstream.RunCounts{Cancelled: 3})
	testbed.Equal(t, "model calls", len(g.Model.Calls()), 1)
}

func TestSIGTERMLetsRunsFinish(t *testing.T) {
	t.Parallel()
	g := start(t, "GATEWAY_STOP_GRACE=25s")
	finish := holdRun(t, g)
	must(t, syscall.Kill(g.PID(), syscall.SIGTERM))
	testbed.Eventually(t, "new work is refused", func() bool {
		_, err := g.Client.Health(t.Context())
		return errors.Is(err, syscall.ECONNREFUSED)
	})
	answer, err := finish()
	must(t, err)
	testbed.Equal(t, "answer", answer, "re: held")
}

func TestSIGTERMEndsLongRunsWithALastEvent(t *testing.T) {
	t.Parallel()
	g := start(t, "GATEWAY_STOP_GRACE=100ms")
	wait := startLongTool(t.Context(), t, g)
	must(t, g.Stop())
	wantError(t, wait(), agentstream.CodeShuttingDown, false)
	testbed.Equal(t, "engines left", engines(t, g), nil)
	awaitGone(t, g, "")
	left, err := os.ReadDir(g.TempDir)
	must(t, err)
	testbed.Equal(t, "temporary files left", len(left), 0)
}

func TestSIGKILLLeavesNothingRunning(t *testing.T) {
	t.Parallel()
	g := start(t)
	ask(t, g, toolless(user("a live engine")))
	wait := startLongTool(t.Context(), t, g)
	g.Kill()
	if err := wait(); !errors.Is(err, agentstream.ErrCutShort) {
		t.Errorf("got %v, want ErrCutShort", err)
	}
	awaitGone(t, g, "")

	must(t, g.Start(t.Context()))
	must(t, g.Stop())
	left, err := os.ReadDir(g.TempDir)
	must(t, err)
	testbed.Equal(t, "temporary files left after the next start", len(left), 0)
}

func TestAnEngineThatDiesCostsOnlyItsRequest(t *testing.T) {
	t.Parallel()
	g := start(t)
	wait := startLongTool(t.Context(), t, g)
	killEngines(t, g)
	wantError(t, wait(), agentstream.CodeEngineFailed, false, "signal: killed", "reason not established")
	awaitGone(t, g, "sleep 30")

	g.Model.Play(scripted.Echo)
	r := full(user("hi"))
	for range 3 {
		r = followUp(r, ask(t, g, r), "more")
		killEngines(t, g)
	}
	testbed.Equal(t, "model calls", len(g.Model.Calls()), 3)
	testbed.Eventually(t, "a spare is back", func() bool { return status(t, g).Engines.Spares == 1 })
}

func TestAServerStartedOnPurposeLivesOnAndHoldsNothing(t *testing.T) {
	t.Parallel()
	g := start(t, "GATEWAY_MAX_LIVE=0")
	t.Cleanup(func() { signalAll(t, processes(t, g, "sleep 303"), syscall.SIGKILL) })
	testbed.Equal(t, "output", shell(t, g, "nohup sleep 303 & setsid sleep 303 & echo started"), "started")
	must(t, g.Stop())
	testbed.Eventually(t, "both servers run", func() bool { return len(processes(t, g, "sleep 303")) == 2 })
}

// startWrapped starts a gateway whose engine is a shell script in front of the real one.
func startWrapped(t *testing.T, script string, env ...string) *trial.Gateway {
	t.Helper()
	g := testbed.Prepare(t, trial.Options{Env: env})
	must(t, g.WriteFile("engine.sh", fmt.Sprintf("#!/bin/sh\ncd\necho >>starts\n%s\ncd /\nexec %s \"$@\"\n", script, testbed.Engine(t))))
	g.Env = append(g.Env, "GATEWAY_ENGINE="+g.Path("engine.sh"))
	must(t, g.Start(t.Context()))
	return g
}

func TestAnEngineThatCannotStart(t *testing.T) {
	t.Parallel()
	g := startWrapped(t, `[ -e mended ] || { echo "no such library" >&2; exit 3; }`)
	wantHealth(t, g, 503, `{"ok":false,"token":"present","sdk":false}`)
	_, err := g.Client.Ask(t.Context(), toolless(user("hi")))
	wantError(t, err, agentstream.CodeEngineFailed, true, "exit status 3", "no such library")

	began := time.Now()
	time.Sleep(2 * time.Second)
	starts, err := os.ReadFile(g.Path("starts"))
	must(t, err)
	if len(starts) > 12+int(time.Since(began).Seconds()) {
		t.Errorf("%d engines were started: the gateway is spinning", len(starts))
	}

	must(t, g.WriteFile("mended", ""))
	testbed.Equal(t, "answer", ask(t, g, toolless(user("hi"))).Text(), "re: hi")
	testbed.Eventually(t, "the gateway is healthy", func() bool { return status(t, g).Health.OK })
}

func TestAnEngineThatPrintsRubbish(t *testing.T) {
	t.Parallel()
	g := startWrapped(t, `[ ! -e rubbish ] || { rm rubbish; echo 'Segmentation fault'; exec sleep 304; }`, "GATEWAY_SPARES=0")
	wantHealth(t, g, 200, healthy)
	must(t, g.WriteFile("rubbish", ""))
	_, err := g.Client.Ask(t.Context(), toolless(user("hi")))
	wantError(t, err, agentstream.CodeEngineFailed, true, "isn't its protocol")
	testbed.Equal(t, "the next answer", ask(t, g, toolless(user("hi"))).Text(), "re: hi")
	awaitGone(t, g, "sleep 304")
}

func TestAnEngineThatQuotesItsSecretsAsItDies(t *testing.T) {
	t.Parallel()
	g := startWrapped(t, `read -r line
		for id in initialize set_max_thinking_tokens; do
			echo '{"type":"control_response","response":{"subtype":"success","request_id":"'$id'","response":{}}}'
		done
		head -n 3 >&2; exit 1`, `GATEWAY_MCP={"web":`+mcpServer(t)+`}`)
	must(t, g.AwaitSpares(t.Context(), 1))
	_, err := g.Client.Ask(t.Context(), toolless(user("hi")))
	wantError(t, err, agentstream.CodeEngineFailed, true, "claim_session", "mcp_set_servers", "[secret]")
	lacks(t, "the error, the log and the status", fmt.Sprint(err, g.Log(), status(t, g)), trial.Token, mcpSecret)
}

func TestAnEngineThatHangs(t *testing.T) {
	t.Parallel()
	t.Run("at start", func(t *testing.T) {
		t.Parallel()
		g := startWrapped(t, `[ ! -e hang ] || { rm hang; trap '' TERM; exec sleep 305; }`, "GATEWAY_SPARES=0")
		wantHealth(t, g, 200, healthy)
		must(t, g.WriteFile("hang", ""))
		wait := inBackground(t.Context(), g, toolless(user("first")))
		testbed.Eventually(t, "an engine hangs", func() bool { return len(processes(t, g, "sleep 305")) > 0 })
		testbed.Equal(t, "another request's answer", ask(t, g, toolless(user("hi"))).Text(), "re: hi")
		wantError(t, wait(), agentstream.CodeEngineFailed, true, "did not respond within 15s")
		awaitGone(t, g, "sleep 305")
	})
	t.Run("as a spare", func(t *testing.T) {
		t.Parallel()
		g := start(t)
		must(t, g.AwaitSpares(t.Context(), 1))
		signalAll(t, engines(t, g), syscall.SIGSTOP)
		testbed.Equal(t, "answer", ask(t, g, full(user("hi"))).Text(), "re: hi")
	})
}

func TestASlowReaderSlowsTheEngine(t *testing.T) {
	t.Parallel()
	g := startForBulk(t)
	const answerBytes = 48 << 20
	reply := scripted.Reply{DeltaBytes: 32 << 10}
	for range answerBytes >> 20 {
		reply.Blocks = append(reply.Blocks, text(strings.Repeat("x", 1<<20)))
	}
	g.Model.Play(scripted.Steps(reply))
	must(t, g.AwaitSpares(t.Context(), 1))

	conn, err := net.Dial("tcp", strings.TrimPrefix(g.URL, "http://"))
	must(t, err)
	defer conn.Close()
	body := `{"stream":true,"builtinTools":false,"messages":[{"role":"user","content":"hi"}]}`
	_, err = fmt.Fprintf(conn, "POST /v1/agent-stream HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
	must(t, err)
	testbed.Eventually(t, "the model is called", func() bool { return g.Model.LastCall() != nil })
	select {
	case <-g.Model.LastCall().Done():
	case <-time.After(5 * time.Second): // The engine has stopped reading in its turn.
	}

	heap := heapBytes(t, g)
	if active := status(t, g).Runs.Active; active != 1 || heap > answerBytes/2 {
		t.Errorf("with %d runs waiting for their reader, the heap holds %.0f bytes", active, heap)
	}
	conn.Close()
	testbed.Eventually(t, "the run ends", func() bool { return status(t, g).Runs.Active == 0 })
}

func TestLeftoversOnDiskDoNotGrow(t *testing.T) {
	t.Parallel()
	g := testbed.Prepare(t, trial.Options{Env: []string{"GATEWAY_MAX_LIVE=0", "GATEWAY_KEEP=0", `GATEWAY_MCP={"web":` + mcpServer(t) + `}`}})
	host := newHost(t, func(_ context.Context, call agentstream.Invocation) agentstream.Reply {
		image := agentstream.MCPBlock{Type: "image", MimeType: "image/png", Data: picture(t).Source.Data}
		return agentstream.Reply{OK: call.Tool == "large", Error: "no", MCPContent: []agentstream.MCPBlock{image, {Type: "text", Text: strings.Repeat("x", 600_000)}}}
	})
	question := from("user", text("hi"), picture(t))
	round := func() []string {
		must(t, g.Start(t.Context()))
		for _, r := range []*request{full(question), toolless(question), long(full(question)), long(toolless(question))} {
			r.Bridge = host.Bridge("", echoTool, agentstream.Tool{Name: "large"})
			useTools(t, g, r, scripted.Shell("yes | head -c 200000; rm -f note"), scripted.Use("Write", object{"file_path": g.Path("note"), "content": "a"}),
				delegate().Blocks[0], scripted.Use("mcp__dsh__echo", object{}), scripted.Use("mcp__dsh__large", object{}), scripted.Use("mcp__web__ping", object{}))
		}
		testbed.Equal(t, "the tools' own cache folder", shell(t, g, "echo $XDG_CACHE_HOME"), g.Path(".cache"))
		ctx, hangUp := context.WithCancel(t.Context())
		wait := startLongTool(ctx, t, g)
		hangUp()
		_ = wait()
		must(t, g.AwaitSpares(t.Context(), 1))
		must(t, g.Stop())
		return lastingFiles(t, g)
	}
	first := round()
	testbed.Equal(t, "files", round(), first)
}

// lastingFiles leaves out the files that all engines share and write on a timer: the lock and the few backups
// of their settings, and the marker of their daily clean-up, which only an engine that lives for some seconds reaches.
func lastingFiles(t *testing.T, g *trial.Gateway) []string {
	return slices.DeleteFunc(files(t, g), func(path string) bool {
		return strings.Contains(path, ".claude.json.") || strings.HasSuffix(path, "/.claude/.last-cleanup")
	})
}

func killEngines(t *testing.T, g *trial.Gateway) {
	t.Helper()
	signalAll(t, engines(t, g), syscall.SIGKILL)
}
