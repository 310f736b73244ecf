package ledger_test

import (
	"cmp"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/ledger"
	"github.com/subgate/subgate/internal/rig/testbed"
)

// A history of this many tokens costs $1 to write for an hour, $0.625 for five minutes, and $0.05 to read.
const historyTokens = 100_000

var (
	miss = agentstream.Usage{CacheWriteTokens: historyTokens, CacheSeconds: 3600}
	hit  = agentstream.Usage{CacheReadTokens: historyTokens}
)

// step is a run of one call, which comes some time after the one before it.
type step struct {
	after  time.Duration
	usage  agentstream.Usage
	model  string
	change func(*ledger.Run)
}

func renew(run *ledger.Run) {
	run.Cause, run.Prompt.ConversationID, run.Prompt.ForkOf = ledger.RenewalCause, "", "s"
}

func TestRewritesAndWhatRenewalsSaved(t *testing.T) {
	type reasons = map[agentstream.RewriteReason]float64
	short := agentstream.Usage{CacheWriteTokens: historyTokens, CacheSeconds: 300}
	grown := agentstream.Usage{CacheReadTokens: 20_000, CacheWriteTokens: 130_000, CacheSeconds: 3600}
	for name, test := range map[string]struct {
		steps         []step
		rewrites      reasons
		spent, saving float64
	}{
		"a hit":                      {steps: []step{{after: time.Minute, usage: hit}}},
		"an hour's sleep":            {steps: []step{{after: time.Hour, usage: miss}}, rewrites: reasons{"expired": 1}},
		"three days' sleep":          {steps: []step{{after: 72 * time.Hour, usage: miss}}, rewrites: reasons{"expired": 1}},
		"new text is no rewrite":     {steps: []step{{after: time.Hour, usage: grown}}, rewrites: reasons{"expired": 0.8}},
		"a summary is no rewrite":    {steps: []step{{after: time.Hour, usage: agentstream.Usage{CacheWriteTokens: 20_000}}}},
		"a miss with no known cause": {steps: []step{{after: 10 * time.Minute, usage: miss}}, rewrites: reasons{"other": 1}},
		"a five-minute cache": {
			steps: []step{{after: time.Minute, usage: short}, {after: 6 * time.Minute, usage: short}}, rewrites: reasons{"other": 0.625, "expired": 0.625},
		},
		"another model": {steps: []step{{usage: miss, model: "claude-opus-4-8"}}, rewrites: reasons{"model": 1}},
		"another tool": {
			steps: []step{{usage: miss, change: func(r *ledger.Run) { r.Prompt.Tools = []agentstream.Tool{{Name: "new"}} }}}, rewrites: reasons{"tools": 1},
		},
		"another system prompt": {steps: []step{{usage: miss, change: func(r *ledger.Run) { r.Prompt.System = "new" }}}, rewrites: reasons{"prompt": 1}},
		"a new history":         {steps: []step{{usage: miss, change: func(r *ledger.Run) { r.Prompt.Continues = false }}}},
		"another caller":        {steps: []step{{usage: miss, change: func(r *ledger.Run) { r.Caller = "bob" }}}},
		"a fork with other tools leaves its parent as it was": {
			steps: []step{
				{usage: miss, change: func(r *ledger.Run) { r.Prompt = ledger.Prompt{ForkOf: "s", Continues: true, BuiltinTools: true} }},
				{usage: miss},
			},
			rewrites: reasons{"tools": 1, "other": 1},
		},
		"renewals that bridge a sleep": {
			steps: []step{{55 * time.Minute, hit, "", renew}, {55 * time.Minute, hit, "", renew}, {after: 30 * time.Minute, usage: hit}, {usage: hit}},
			spent: 0.1, saving: 0.95,
		},
		"a renewal that wasn't needed": {steps: []step{{55 * time.Minute, hit, "", renew}, {after: time.Minute, usage: hit}}, spent: 0.05},
		"a renewal that didn't last": {
			steps: []step{{55 * time.Minute, hit, "", renew}, {after: 30 * time.Minute, usage: miss}}, rewrites: reasons{"other": 1}, spent: 0.05,
		},
	} {
		for _, restarts := range []bool{false, true} {
			b := newBook(t)
			for _, step := range append([]step{{usage: miss}}, test.steps...) {
				if b.now = b.now.Add(step.after); restarts {
					b.Ledger = b.open(ledger.Plan)
				}
				run := ledger.Run{Conversation: "s", Prompt: ledger.Prompt{ConversationID: "s", Continues: true}}
				if step.change != nil {
					step.change(&run)
				}
				b.Begin(run).Call(cmp.Or(step.model, model), step.usage, ledger.Whole)
			}
			plan := b.report(agentstream.UsageQuery{}).Plan
			testbed.Equal(t, name+": the rewrites", plan.Rewrites, test.rewrites)
			testbed.Equal(t, name+": what renewals cost and saved", []float64{plan.RenewalUSD, plan.SavedUSD}, []float64{test.spent, test.saving})
		}
	}
}
