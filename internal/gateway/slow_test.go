//go:build slow

package gateway_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
)

func TestSlowToolsKeepTheStreamAlive(t *testing.T) {
	t.Parallel()
	const took = 310 * time.Second
	slowHost := func(ctx context.Context, _ agentstream.Invocation) agentstream.Reply {
		select {
		case <-time.After(took):
		case <-ctx.Done():
		}
		return agentstream.Reply{OK: true, MCPContent: []agentstream.MCPBlock{{Type: "text", Text: "at last"}}}
	}
	for name, use := range map[string]block{
		"bridged":  scripted.Use("mcp__dsh__echo", object{}),
		"built-in": scripted.Use("Bash", object{"command": "timeout 310 tail -f /dev/null; echo at last", "timeout": 400_000}),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := full(user("go"))
			r.Bridge = newHost(t, slowHost).Bridge("", echoTool)
			answer, results := useTools(t, start(t), r, use)
			testbed.Equal(t, "result", scripted.Text(results), "at last")
			testbed.Equal(t, "pings", len(agentstream.EventsOf[agentstream.Ping](answer)), int(took/(15*time.Second)))
		})
	}
}

func TestSlowModelStillReachesTheHost(t *testing.T) {
	t.Parallel()
	g := start(t)
	late := scripted.Answer(text("fifteen pieces."), scripted.Use("mcp__dsh__echo", object{}))
	late.DeltaBytes, late.Pause = 1, 5*time.Second
	g.Model.Play(scripted.Steps(late, scripted.Say("finished")))
	host := newHost(t, func(context.Context, agentstream.Invocation) agentstream.Reply { return agentstream.Reply{OK: true} })
	answer := ask(t, g, bridged(host, echoTool))
	testbed.Equal(t, "the call came over 75 s in, and reached the host", []any{answer.Done().TookMs > 75_000, len(host.Calls())}, []any{true, 1})
}

func TestSlowRetriesEndInATypedError(t *testing.T) {
	t.Parallel()
	g := start(t)
	g.Model.Play(scripted.Steps(withHeader(scripted.Fail(429, "slow down"), "Retry-After", "20")))
	answer, failure := fail[*agentstream.Error](t, g, toolless(user("hi")))
	// The engine waits up to a quarter longer than it is told to.
	testbed.Equal(t, "code, and the wait is known", []any{failure.Code, failure.RetryAfterSeconds >= 20}, []any{agentstream.CodeRateLimit, true})
	testbed.Equal(t, "a warning for each retry", len(agentstream.EventsOf[agentstream.Warning](answer)), len(g.Model.Calls())-1)
	testbed.Equal(t, "it gave up before the engine would have", len(g.Model.Calls()) <= 3, true)
}

func TestSlowSilenceEndsInAnError(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fault scripted.Fault
		bound time.Duration
	}{
		"no headers":    {scripted.NoHeaders, 5 * time.Minute},
		"in mid-stream": {scripted.Stall, 10 * time.Minute},
		"only pings":    {scripted.OnlyPings, 10 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := start(t)
			g.Model.Play(scripted.Steps(scripted.Reply{Blocks: content{text("par")}, Fault: c.fault}))
			ctx, cancel := context.WithTimeout(t.Context(), c.bound+testbed.Timeout)
			defer cancel()
			answer, err := g.Client.Ask(ctx, toolless(user("hi")))
			t.Logf("%d model calls, and the warnings: %s", len(g.Model.Calls()), warnings(answer))
			contains(t, "the error", fmt.Sprint(err), "upstream: the vendor ", fmt.Sprintf("for %.0f minutes", c.bound.Minutes()))
		})
	}
}

func TestSlowAFrozenEngineFails(t *testing.T) {
	t.Parallel()
	g := start(t)
	g.Model.Play(scripted.Steps(scripted.Answer(scripted.Shell("kill -STOP $PPID"))))
	_, failure := fail[*agentstream.Error](t, g, full(user("go")))
	testbed.Equal(t, "code and passing", []any{failure.Code, failure.Passing}, []any{agentstream.CodeEngineFailed, true})
	contains(t, "the message", failure.Message, "no sign of life")
}
