package gateway_test

import (
	"context"
	"math"
	"sync/atomic"
	"testing"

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
