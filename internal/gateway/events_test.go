package gateway_test

import (
	"fmt"
	"net/http"
	"regexp"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

func TestTheWire(t *testing.T) {
	t.Parallel()
	g := start(t)
	use := scripted.Shell("true")
	first := scripted.Answer(scripted.Think("hm"), text("<a>"), use)
	first.Usage = agentstream.Usage{InputTokens: 1, OutputTokens: 2, CacheReadTokens: 3, CacheWriteTokens: 4}
	g.Model.Play(scripted.Plain(scripted.Steps(first, scripted.Say("b"))))
	must(t, g.AwaitSpares(t.Context(), 1))

	code, body := post(t, g, `{"messages":[{"role":"user","content":"hi"}]}`)
	testbed.Equal(t, "status", code, 200)
	testbed.Equal(t, "body", regexp.MustCompile(`"tookMs":\d+`).ReplaceAllString(body, `"tookMs":N`), `{"type":"thinking","text":"hm"}
{"type":"text","text":"<a>"}
{"type":"tool","callId":"`+use.ID+`","name":"Bash","brief":"true"}
{"type":"usage","inputTokens":1,"outputTokens":2,"cacheReadTokens":3,"cacheWriteTokens":4,"cacheSeconds":300}
{"type":"text","text":"b"}
{"type":"usage","inputTokens":10,"outputTokens":42,"cacheReadTokens":0,"cacheWriteTokens":0}
{"type":"done","model":"claude-opus-5","tookMs":N,"usage":{"inputTokens":11,"outputTokens":44,"cacheReadTokens":3,"cacheWriteTokens":4},"engine":"spare"}
`)

	g.Model.Play(scripted.Steps(scripted.Fail(400, "no")))
	_, body = post(t, g, `{"messages":[{"role":"user","content":"again"}]}`)
	testbed.Equal(t, "body", body, `{"type":"error","message":"API Error: 400 no","code":"invalid_request","retryable":false}`+"\n")
}

func TestDeltasOrWholeBlocks(t *testing.T) {
	t.Parallel()
	g := start(t)
	g.Model.Play(scripted.Steps(scripted.Reply{Blocks: content{scripted.Think("hmhm"), text("abcd")}, DeltaBytes: 2}))
	r := toolless(user("hi"))
	testbed.Equal(t, "whole blocks", ask(t, g, r).Events[:2], []agentstream.Event{agentstream.Thinking{Text: "hmhm"}, agentstream.Text{Text: "abcd"}})
	r.Stream = true
	testbed.Equal(t, "deltas", ask(t, g, r).Events[:4], []agentstream.Event{
		agentstream.Thinking{Text: "hm"}, agentstream.Thinking{Text: "hm"}, agentstream.Text{Text: "ab"}, agentstream.Text{Text: "cd"},
	})
}

func TestBlankTextBlocks(t *testing.T) {
	t.Parallel()
	g := start(t)
	for name, c := range map[string]struct {
		blocks content
		want   string
	}{
		"before thinking":   {content{text("\n\n"), scripted.Think("hm"), text("answer")}, "answer"},
		"before text":       {content{text(" "), text("\n answer ")}, "\n answer "},
		"between citations": {content{text("one"), text(" "), text("two"), text("\n"), text("\n"), text(" three")}, "one two\n\n three"},
		"at the end":        {content{text("answer"), text("\n")}, "answer"},
	} {
		for _, stream := range []bool{true, false} {
			t.Run(fmt.Sprint(name, " stream=", stream), func(t *testing.T) {
				g.Model.Play(scripted.Steps(scripted.Reply{Blocks: c.blocks, DeltaBytes: 1}))
				r := toolless(user(t.Name()))
				r.Stream = stream
				answer := ask(t, g, r)
				testbed.Equal(t, "the text", answer.Text(), c.want)
				testbed.Equal(t, "retractions", agentstream.EventsOf[agentstream.Retract](answer), nil)
				testbed.Equal(t, "warnings", warnings(answer), "")
				testbed.Equal(t, "the follow-up's engine", ask(t, g, followUp(r, answer, "more")).Done().Engine, agentstream.EngineLive)
			})
		}
	}
}

func TestACutStream(t *testing.T) {
	t.Parallel()
	g := start(t)
	for name, c := range map[string]struct {
		first     scripted.Reply
		retracted agentstream.Retract
		want      string
	}{
		"in text":           {scripted.Reply{Blocks: content{text("par")}, Fault: scripted.Cut}, agentstream.Retract{Text: "par"}, "end"},
		"in thinking":       {scripted.Reply{Blocks: content{scripted.Think("hm")}, Fault: scripted.Cut}, agentstream.Retract{Thinking: "hm"}, "end"},
		"after whole text":  {scripted.Reply{Blocks: content{text("whole "), text("par")}, Fault: scripted.Cut}, agentstream.Retract{Text: "par"}, "whole end"},
		"by an error event": {scripted.Reply{Blocks: content{text("par")}, Fault: scripted.ErrorEvent}, agentstream.Retract{Text: "par"}, "end"},
	} {
		for _, stream := range []bool{true, false} {
			t.Run(fmt.Sprint(name, " stream=", stream), func(t *testing.T) {
				g.Model.Play(scripted.Plain(scripted.Steps(c.first, scripted.Say("end"))))
				r := toolless(user(t.Name()))
				r.Stream = stream
				answer := ask(t, g, r)
				var want []agentstream.Retract
				if stream {
					want = append(want, c.retracted)
				}
				testbed.Equal(t, "retractions", agentstream.EventsOf[agentstream.Retract](answer), want)
				testbed.Equal(t, "text and thinking", answer.Text()+answer.Thinking(), c.want)
				usage := agentstream.EventsOf[agentstream.Usage](answer)
				testbed.Equal(t, "usage", usage[1:], []agentstream.Usage{scripted.FixedUsage})
				testbed.Equal(t, "the follow-up's engine", ask(t, g, followUp(r, answer, "more")).Done().Engine, agentstream.EngineLive)
			})
		}
	}
}

func TestUsageIsFinalAndCountedOnce(t *testing.T) {
	t.Parallel()
	g := start(t)
	r := bridged(newHost(t, trial.EchoArgs), echoTool)
	answer, _ := useTools(t, g, r, scripted.Use("mcp__dsh__echo", object{}), scripted.Use("mcp__dsh__echo", object{}))
	total, second := g.Model.Calls()[0].Usage(), g.Model.Calls()[1].Usage()
	testbed.Equal(t, "usage events", agentstream.EventsOf[agentstream.Usage](answer), []agentstream.Usage{total, second})
	total.Add(second)
	testbed.Equal(t, "total", answer.Done().Usage, total)
	total = ask(t, g, followUp(r, answer, "more")).Done().Usage
	testbed.Equal(t, "a follow-up's total", total, g.Model.LastCall().Usage())
}

func delegate() scripted.Reply {
	return scripted.Answer(scripted.Use("Agent", object{"description": "d", "prompt": "sub-task", "run_in_background": true}))
}

func TestASubagentIsCountedButNotHeard(t *testing.T) {
	t.Parallel()
	g := start(t)
	use := scripted.Use("mcp__dsh__echo", object{})
	g.Model.Play(scripted.Steps(delegate(), scripted.Answer(text("SUB ONE"), use), scripted.Say("SUB TWO"), scripted.Say("main")))
	r := full(user("go"))
	r.Stream, r.MaxTurns, r.Bridge = true, 2, newHost(t, trial.EchoArgs).Bridge("", echoTool)
	answer := ask(t, g, r)
	testbed.Equal(t, "text", answer.Text(), "main")
	testbed.Equal(t, "total output", answer.Done().Usage.OutputTokens, 4*scripted.OutputTokens)
	testbed.Equal(t, "the sub-agent's call", agentstream.EventsOf[agentstream.ToolCall](answer)[1:], []agentstream.ToolCall{
		{CallID: use.ID, Name: use.Name, Subagent: true, Bridged: true},
	})
}

func TestTheTurnLimit(t *testing.T) {
	t.Parallel()
	g := start(t, "GATEWAY_MAX_TURNS=3")
	endless := func(*scripted.Call) scripted.Reply { return scripted.Answer(scripted.Shell("true")) }
	for asked, want := range map[int]int{0: 3, 1000: 3, 2: 2, 1: 1} {
		g.Model.Play(endless)
		r := full(user(fmt.Sprint("go ", asked)))
		r.MaxTurns = asked
		_, failure := fail[*agentstream.Error](t, g, r)
		testbed.Equal(t, "code and passing", []any{failure.Code, failure.Passing}, []any{agentstream.CodeMaxTurns, false})
		contains(t, "the message", failure.Message, fmt.Sprintf("after %d model calls; the limit is %[1]d (GATEWAY_MAX_TURNS", want))
		testbed.Equal(t, "model calls", len(g.Model.Calls()), want)
	}

	t.Run("reached by an answer, and afresh for a follow-up", func(t *testing.T) {
		r := full(user("go"))
		r.MaxTurns = 2
		for range 2 {
			answer, _ := useTools(t, g, r, scripted.Shell("true"))
			r = followUp(r, answer, "again")
		}
	})

	t.Run("a sub-agent has one too", func(t *testing.T) {
		g.Model.Play(func(call *scripted.Call) scripted.Reply {
			switch {
			case call.LastText() == "sub-task":
				return endless(call)
			case len(call.Results()) > 0:
				return scripted.Say("main")
			default:
				return delegate()
			}
		})
		contains(t, "the warnings", warnings(ask(t, g, full(user("go")))), "sub-agent was stopped")
		testbed.Equal(t, "model calls", len(g.Model.Calls()), 2+3)
	})

	t.Run("answers that run out of tokens count", func(t *testing.T) {
		g.Model.Play(scripted.Steps(scripted.Reply{Blocks: content{text("on")}, StopReason: "max_tokens"}))
		r := toolless(user("go"))
		r.MaxTurns = 2
		answer, failure := fail[*agentstream.Error](t, g, r)
		testbed.Equal(t, "code and text", []any{failure.Code, answer.Text()}, []any{agentstream.CodeMaxTurns, "onon"})
	})
}

func TestStatusAndMetrics(t *testing.T) {
	t.Parallel()
	g := start(t)
	resets := time.Now().Add(time.Hour).Truncate(time.Second).UTC()
	g.Model.SetPlan(scripted.Plan{FiveHour: scripted.Window{Used: 0.95, Resets: resets}})
	reply := scripted.Say("hi")
	reply.Usage = agentstream.Usage{InputTokens: 10, OutputTokens: 5, CacheReadTokens: 75, CacheWriteTokens: 15}
	g.Model.Play(scripted.Steps(reply, scripted.Fail(400, "bad thing")))
	contains(t, "the warnings", warnings(ask(t, g, toolless(user("PROMPT")))), "five_hour limit is close")
	_, _ = fail[*agentstream.Error](t, g, toolless(user("PROMPT 2")))
	awaitEngines(t, g, agentstream.EngineCounts{Spares: 2, Parked: 1, Live: 1})

	got := status(t, g)
	testbed.Equal(t, "process", []int{got.Process.PID, got.Process.UID}, []int{g.PID(), g.UID})
	testbed.Equal(t, "engine", got.Versions.Engine, "2.1.358")
	testbed.Equal(t, "credential", got.Credential, agentstream.CredentialStatus{Kind: "token", State: agentstream.CredentialPresent})
	testbed.Equal(t, "runs", got.Runs, agentstream.RunCounts{Done: 1, Failed: 1})
	testbed.Equal(t, "tokens and cache share", []any{got.Tokens, got.CacheShare}, []any{reply.Usage, 0.75})
	testbed.Equal(t, "the window", []any{got.Windows[0].Name, got.Windows[0].Utilization, got.Windows[0].ResetsAt}, []any{"five_hour", 0.95, resets})
	testbed.Equal(t, "last error", got.LastErrors[0].Code, agentstream.CodeInvalidRequest)

	_, metrics := call(t, g, http.MethodGet, "/metrics", nil)
	contains(t, "the metrics", metrics, "subgate_healthy 1\n", `subgate_runs_failed_total{code="invalid_request"} 1`,
		`subgate_tokens_total{kind="cache_read"} 75`, `subgate_plan_utilization{window="five_hour"} 0.95`, "process_resident_memory_bytes")
	_, raw := call(t, g, http.MethodGet, "/v1/status", nil)
	lacks(t, "the status, the metrics and the log", raw+metrics+g.Log(), "PROMPT")
}
