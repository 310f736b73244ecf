package usage_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/ledger"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/ops/instance"
	"github.com/subgate/subgate/internal/ops/usage"
	"github.com/subgate/subgate/internal/rig/testbed"
)

// The expected table is the manual's example.
func TestRemovedAgentsWithAPlanAndABill(t *testing.T) {
	t.Parallel()
	const model = "claude-opus-5"
	machine := instance.Machine{Root: t.TempDir(), Systemctl: func(context.Context, ...string) (string, error) { return "", nil }}
	start := time.Date(2027, 1, 4, 8, 0, 0, 0, time.UTC)
	now := start
	open := func(agent string, payer ledger.Payer) *ledger.Ledger {
		return ledger.Open(filepath.Join(machine.Root, "var/lib/subgate", agent, ledger.Folder), payer, func() time.Time { return now })
	}
	call := func(l *ledger.Ledger, after time.Duration, audience ledger.Audience, cause string, tokens agentstream.Usage) {
		now = now.Add(after)
		tab := l.Begin(ledger.Run{Conversation: "s", Cause: cause, Audience: audience, Prompt: ledger.Prompt{ConversationID: "s", Continues: true}})
		tab.Call(model, tokens, ledger.Whole)
		tab.Close(model, ledger.Done)
	}
	miss, hit := agentstream.Usage{CacheWriteTokens: 150_000, CacheSeconds: 3600, OutputTokens: 2000}, agentstream.Usage{CacheReadTokens: 150_000, OutputTokens: 2000}

	coder, keeper, guests := open("coder", ledger.Plan), open("keeper", ledger.Plan), open("guests", ledger.APIKey)
	coder.SetWeekUSD(400)
	call(coder, 0, ledger.Attended, "human", miss)
	for range 80 {
		call(coder, time.Minute, ledger.Paced, "goal", hit)
	}
	call(coder, 3*time.Hour, ledger.Attended, "human", miss)
	call(keeper, 0, ledger.Scheduled, "wake-up", miss)
	for range 3 {
		call(keeper, 55*time.Minute, ledger.Scheduled, ledger.RenewalCause, agentstream.Usage{CacheReadTokens: 150_000})
		call(keeper, 30*time.Minute, ledger.Scheduled, "wake-up", hit)
	}
	for range 56 {
		call(guests, time.Minute, ledger.Guest, "guest", agentstream.Usage{InputTokens: 190_000, OutputTokens: 2000})
	}
	testbed.Must(t, os.MkdirAll(filepath.Join(machine.Root, "var/lib/subgate/no-ledger"), 0o700))

	own, err := settings.Load(nil)
	testbed.Must(t, err)
	agents, err := usage.Select(t.Context(), machine, own, []string{"guests", "keeper", "coder"})
	testbed.Must(t, err)
	removed, err := usage.Removed(t.Context(), machine)
	testbed.Must(t, err)
	testbed.Equal(t, "the removed agents", len(removed), 3)
	report, err := usage.Gather(t.Context(), agents, usage.Query{Since: start, By: usage.ByAgent})
	testbed.Must(t, err)
	var table strings.Builder
	testbed.Must(t, report.WriteTable(&table))
	manual, err := os.ReadFile("../../../docs/usage.md")
	testbed.Must(t, err)
	_, example, _ := strings.Cut(string(manual), "--by agent\n")
	example, _, _ = strings.Cut(example, "```")
	testbed.Equal(t, "the table", table.String(), example+"Read from disk, because no gateway answered: coder, guests, keeper.\n")
}

func TestRootSeesOnlyRemovedAgentsWhenNoneIsLeft(t *testing.T) {
	t.Parallel()
	testbed.NeedRoot(t)
	machine := instance.Machine{Root: t.TempDir(), Systemctl: func(context.Context, ...string) (string, error) { return "", nil }}
	testbed.Must(t, os.MkdirAll(filepath.Join(machine.Root, "var/lib/subgate/coder", ledger.Folder), 0o700))
	own, err := settings.Load([]string{"GATEWAY_STATE_DIR=" + t.TempDir()})
	testbed.Must(t, err)
	agents, err := usage.Select(t.Context(), machine, own, nil)
	testbed.Must(t, err)
	if len(agents) != 1 || agents[0].User != "coder" {
		t.Errorf("root got the agents %+v, want only coder", agents)
	}
}
