package gateway_test

import (
	"context"
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

func report(t *testing.T, g *trial.Gateway, by agentstream.Grouping) agentstream.UsageReport {
	t.Helper()
	report, err := g.Client.Usage(t.Context(), agentstream.UsageQuery{By: by})
	must(t, err)
	return report
}

// A turn may have a hundred calls before the engine prices any, so a budget is only as good as the estimates.
func TestEveryModelsEstimateIsTheEnginesPrice(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{Auth: credential.APIKey, Env: []string{"GATEWAY_DAILY_USD=0"}})
	var estimate atomic.Value
	host := testbed.Host(t, func(ctx context.Context, call agentstream.Invocation) agentstream.Reply {
		report, err := g.Client.Usage(ctx, agentstream.UsageQuery{})
		if err != nil {
			t.Error(err)
		}
		estimate.Store(report.Billed.USD)
		return trial.EchoArgs(ctx, call)
	})
	// The prompts lie on both sides of 100,000 tokens, and above 200,000.
	var replies []scripted.Reply
	for _, usage := range []agentstream.Usage{
		{InputTokens: 1000, OutputTokens: 3000, CacheReadTokens: 92_000, CacheWriteTokens: 7000, CacheSeconds: 300},
		{InputTokens: 1001, OutputTokens: 3000, CacheReadTokens: 92_000, CacheWriteTokens: 7000, CacheSeconds: 3600},
		{InputTokens: 1000, OutputTokens: 3000, CacheReadTokens: 290_000, CacheWriteTokens: 7000, CacheSeconds: 3600},
	} {
		reply := scripted.Answer(scripted.Use("mcp__dsh__echo", object{}))
		reply.Usage = usage
		replies = append(replies, reply)
	}
	for _, model := range scripted.Models() {
		g.Model.Play(scripted.Plain(scripted.Steps(replies...)))
		r := toolless(user(model))
		r.Model, r.MaxTurns, r.Bridge = model, len(replies), host.Bridge("", echoTool)
		before := report(t, g, "").Billed.USD
		_, failure := fail[*agentstream.Error](t, g, r)
		testbed.Equal(t, "the code", failure.Code, agentstream.CodeMaxTurns)
		if guess, bill := estimate.Load().(float64), report(t, g, "").Billed; bill.EstimatedCalls != 0 || math.Abs(bill.USD-guess) > 1e-6 {
			t.Errorf("%s: the estimate was $%.6f, and the engine's bill $%.6f", model, guess-before, bill.USD-before)
		}
	}
}

func TestAnAnswerThatNamesAnotherModelIsCountedOnce(t *testing.T) {
	t.Parallel()
	reply := scripted.Say("hi")
	reply.Model, reply.Usage = "claude-sonnet-5", agentstream.Usage{InputTokens: 100_000, OutputTokens: 20_000}
	g := testbed.Start(t, trial.Options{Script: scripted.Steps(reply)})
	ask(t, g, toolless(user("hi")))
	testbed.Equal(t, "the rows", report(t, g, agentstream.ByModel).Rows, []agentstream.UsageRow{
		{Key: agentstream.DefaultModel, Spent: agentstream.Spent{Calls: 1, Usage: reply.Usage, USD: 1, Runs: 1}},
	})
}

func TestTheLedgerExplainsARewrite(t *testing.T) {
	t.Parallel()
	g := start(t)
	r := toolless(user(strings.Repeat("a long history ", 5000)))
	r.ConversationID = "a"
	first := ask(t, g, r)
	testbed.Equal(t, "the cache's lifetime on a plan", agentstream.EventsOf[agentstream.Usage](first)[0].CacheSeconds, 3600)
	r = followUp(r, first, "more")
	r = followUp(r, ask(t, g, r), "more")
	cached := g.Model.LastCall().Usage()
	testbed.Equal(t, "the cost of rewrites after a hit", report(t, g, "").Plan.RewriteUSD, 0)

	must(t, g.Restart(t.Context()))
	r.System = "Be brief."
	ask(t, g, r)
	plan := report(t, g, "").Plan
	if want := float64(cached.CacheReadTokens+cached.CacheWriteTokens) * 10 / 1e6; math.Abs(plan.Rewrites[agentstream.RewritePrompt]/want-1) > 0.01 || len(plan.Rewrites) != 1 {
		t.Errorf("the rewrites are %v, want about $%.2f for the prompt", plan.Rewrites, want)
	}
}

func TestExtraUsageIsBilledMoney(t *testing.T) {
	t.Parallel()
	reply := scripted.Say("hi")
	reply.Usage = agentstream.Usage{InputTokens: 100_000, OutputTokens: 20_000}
	g := testbed.Start(t, trial.Options{Script: scripted.Steps(reply)})
	r, resets := toolless(user("hi")), time.Now().Add(time.Hour)
	for _, step := range []struct{ used, weight, billed float64 }{{0.5, 1, 0}, {1, 1, 1}, {1, 1, 2}, {0.1, 2, 2}} {
		g.Model.SetPlan(scripted.Plan{FiveHour: scripted.Window{Used: step.used, Resets: resets}, ExtraUsage: true})
		r = followUp(r, ask(t, g, r), "more")
		got := report(t, g, "")
		testbed.Equal(t, fmt.Sprint("weight and money after a call at ", step.used), []float64{got.Plan.USD, got.Billed.USD}, []float64{step.weight, step.billed})
	}
}
