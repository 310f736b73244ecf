package gateway_test

import (
	"errors"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

func withHeader(reply scripted.Reply, name, value string) scripted.Reply {
	reply.Header = http.Header{name: {value}}
	return reply
}

func stopsWith(reason string, blocks ...block) scripted.Reply {
	return scripted.Reply{Blocks: blocks, StopReason: reason}
}

// The answers that show a dead credential are in TestARejectedCredential.
func TestTheVendorsFailures(t *testing.T) {
	t.Parallel()
	g := start(t, "CLAUDE_CODE_MAX_RETRIES=1")
	const (
		passing = true
		final   = false
	)
	for name, c := range map[string]struct {
		reply    scripted.Reply
		code     agentstream.Code
		passing  bool
		says     string
		waitsFor int64
		// calls is the most model calls that it may take.
		calls int
	}{
		"429":        {scripted.Fail(429, "slow down"), agentstream.CodeRateLimit, passing, "retry 1 of", 0, 2},
		"429, 50 s":  {withHeader(scripted.Fail(429, "slow down"), "Retry-After", "50"), agentstream.CodeRateLimit, passing, "the next try is", 50, 1},
		"529":        {scripted.Fail(scripted.StatusOverloaded, "Overloaded"), agentstream.CodeOverloaded, passing, "retry 1 of", 0, 2},
		"500":        {scripted.Fail(500, "oops"), agentstream.CodeUpstream, passing, "oops", 0, 2},
		"always cut": {scripted.Reply{Blocks: content{scripted.Think("hm")}, Fault: scripted.Cut}, agentstream.CodeUpstream, passing, "retry 1 of", 0, 4},

		"too long":       {scripted.Fail(400, "prompt is too long: 1200000 tokens > 1000000 maximum"), agentstream.CodeContextOverflow, final, "compact", 0, 1},
		"too large":      {scripted.Fail(413, "Request exceeds the maximum size"), agentstream.CodeContextOverflow, final, "32 MB", 0, 1},
		"context filled": {stopsWith("model_context_window_exceeded", text("a")), agentstream.CodeContextOverflow, final, "compact", 0, 2},
		"max_tokens":     {stopsWith("max_tokens", text("a")), agentstream.CodeMaxTokens, final, "ask for less", 0, 4},
		"refusal":        {stopsWith("refusal", text("a")), agentstream.CodeRefusal, final, "safeguards", 0, 1},
		"filtered":       {scripted.Fail(400, "Output blocked by content filtering policy"), agentstream.CodeRefusal, final, "safeguards", 0, 1},
		"another 400":    {scripted.Fail(400, "bad thing"), agentstream.CodeInvalidRequest, final, "bad thing", 0, 4},
		"no such model":  {scripted.Fail(404, "model: x"), agentstream.CodeInvalidRequest, final, "/v1/models", 0, 2},
		"third party": {
			scripted.Fail(400, "Third-party apps now draw from your extra usage, not your plan limits."),
			agentstream.CodeCreditsRequired, final, "GATEWAY_AUTH=api-key", 0, 4,
		},
		"long context": {scripted.Fail(429, "Extra usage is required for long context requests."), agentstream.CodeCreditsRequired, final, "credits", 0, 1},
		"credits": {
			scripted.Reply{Status: 429, Error: "This model needs more.", ErrorCode: "credits_required"},
			agentstream.CodeCreditsRequired, final, "choose another model", 0, 1,
		},
		"old engine": {
			scripted.Reply{Status: 400, Error: "Version 9 is required.", ErrorCode: "claude_code_version_too_old"},
			agentstream.CodeEngineOutdated, final, "subgate engine install", 0, 1,
		},
	} {
		t.Run(name, func(t *testing.T) {
			// The last case's engine may still get a call through, so only this one's are counted.
			isOurs := func(call *scripted.Call) bool { return strings.Contains(string(call.Body), t.Name()+".") }
			r := toolless(user("earlier"), assistant("ok"), user(t.Name()+"."))
			g.Model.Play(func(call *scripted.Call) scripted.Reply {
				if c.reply.Fault != 0 && !call.Stream {
					return scripted.Fail(500, "oops")
				}
				// The engine continues by itself after a full context. Without a
				// delay, it could do so again before it is stopped.
				if c.reply.StopReason == "model_context_window_exceeded" && len(call.History()) > len(r.Messages) {
					return scripted.Reply{Blocks: c.reply.Blocks, Fault: scripted.Stall}
				}
				return c.reply
			})
			answer, failure := fail[*agentstream.Error](t, g, r)
			testbed.Equal(t, "code, passing and retryable", []any{failure.Code, failure.Passing, failure.Retryable}, []any{c.code, c.passing, c.passing})
			contains(t, "the warnings and the message", warnings(answer)+failure.Message, c.says)
			lacks(t, "the text", answer.Text(), "API Error")
			if failure.RetryAfterSeconds < c.waitsFor || (c.waitsFor == 0) != (failure.RetryAfterSeconds == 0) {
				t.Errorf("got %+v, want a wait of %d s", failure, c.waitsFor)
			}
			if calls := len(slices.DeleteFunc(g.Model.Calls(), func(call *scripted.Call) bool { return !isOurs(call) })); calls > c.calls {
				t.Errorf("it took %d model calls, want at most %d", calls, c.calls)
			}
			testbed.Equal(t, "health", status(t, g).Health.OK, true)
		})
	}

	t.Run("after a tool it is passing and not retryable", func(t *testing.T) {
		// A list of steps could lose its first to a late call of the last case's engine.
		g.Model.Play(func(call *scripted.Call) scripted.Reply {
			if len(call.Results()) == 0 {
				return scripted.Answer(scripted.Shell("true"))
			}
			return scripted.Fail(500, "oops")
		})
		_, failure := fail[*agentstream.Error](t, g, full(user("go")))
		testbed.Equal(t, "code, passing and retryable", []any{failure.Code, failure.Passing, failure.Retryable}, []any{agentstream.CodeUpstream, true, false})
	})

	t.Run("a refused message's call doesn't reach the host", func(t *testing.T) {
		refused := stopsWith("refusal", scripted.Use("mcp__dsh__echo", object{}), text("slowly on"))
		refused.DeltaBytes, refused.Pause = 2, 30*time.Millisecond
		g.Model.Play(scripted.Steps(refused))
		host := newHost(t, trial.EchoArgs)
		_, failure := fail[*agentstream.Error](t, g, bridged(host, echoTool))
		testbed.Equal(t, "code and calls", []any{failure.Code, len(host.Calls())}, []any{agentstream.CodeRefusal, 0})
	})
}

func TestAModelsOwnLimit(t *testing.T) {
	t.Parallel()
	g := start(t)
	resets := time.Now().Add(time.Hour)
	g.Model.SetPlan(scripted.Plan{FiveHour: scripted.Window{Used: 0.1}, SevenDay: scripted.Window{Used: 0.4}, SevenDayOpus: scripted.Window{Used: 1, Resets: resets}})
	_, failure := fail[*agentstream.Error](t, g, toolless(user("hi")))
	testbed.Equal(t, "code, passing, and the wait is known", []any{failure.Code, failure.Passing, failure.RetryAfterSeconds > 3000}, []any{agentstream.CodeRateLimit, true, true})
	used := map[string]float64{}
	for _, window := range status(t, g).Windows {
		used[window.Name] = window.Utilization
	}
	testbed.Equal(t, "windows", used, map[string]float64{"five_hour": 0.1, "seven_day": 0.4, "seven_day_opus": 1})
}

func TestWhatEndsWellWithAWarning(t *testing.T) {
	t.Parallel()
	g := start(t)
	tool := agentstream.Tool{Name: "set", InputSchema: []byte(`{"type":"object","properties":{"a":{}}}`)}
	for want, first := range map[string]scripted.Reply{
		"HTTP 529":                        scripted.Fail(scripted.StatusOverloaded, "Overloaded"),
		"refused an attachment (image":    scripted.Fail(400, "messages.0.content.1.image.source.base64.data: Could not process image"),
		`the schema of the tool "set" of`: scripted.Fail(400, "tools.0.custom.input_schema: JSON schema is invalid. It must match JSON Schema draft 2020-12"),
		"with the reason pause_turn":      stopsWith("pause_turn", text("a")),
	} {
		g.Model.Play(scripted.Steps(first, scripted.Say("a")))
		r := bridged(newHost(t, trial.EchoArgs), tool)
		r.Messages[0].Content = content{text(want), picture(t)}
		answer := ask(t, g, r)
		testbed.Equal(t, "text", answer.Text(), "a")
		contains(t, "the warnings", warnings(answer), want)
	}
	g.Model.Play(scripted.Steps(scripted.Answer()))
	contains(t, "the warnings", warnings(ask(t, g, toolless(user("hi")))), "empty answer")
}

func TestAHoldAdmitsNoCallAndCutsNoCommand(t *testing.T) {
	t.Parallel()
	g := start(t)
	finishes := func() scripted.Reply { return scripted.Answer(scripted.Shell("sleep 0.2; touch finished")) }
	for name, c := range map[string]struct {
		replies    []scripted.Reply // The pause comes with the last.
		hasCommand bool
	}{
		"after a command":             {[]scripted.Reply{finishes()}, true},
		"after a sub-agent's command": {[]scripted.Reply{delegate(), finishes()}, true},
		"before a sub-agent":          {[]scripted.Reply{delegate()}, false},
		"before a search":             {[]scripted.Reply{scripted.Answer(scripted.Use("WebSearch", object{"query": "cats"}))}, false},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := g.Client.Resume(t.Context())
			must(t, errors.Join(err, os.RemoveAll(g.Path("finished"))))
			g.Model.Play(pausingAtTheLast(t, g, c.replies...))
			r := full(user(name))
			r.Unattended = true
			_, failure := fail[*agentstream.Error](t, g, r)
			testbed.Equal(t, "reason, model calls, and the command finished",
				[]any{failure.Reason, len(g.Model.Calls()), exists(g.Path("finished"))}, []any{agentstream.HoldPaused, len(c.replies), c.hasCommand})
		})
	}
}
