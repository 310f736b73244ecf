package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/ops/instance"
	"github.com/subgate/subgate/internal/ops/report"
	"github.com/subgate/subgate/internal/ops/usage"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/trial"
)

const (
	loopGoal = "Watch the clock, and never stop."
	askAwake = "Can I still use my plan?"
)

// loop plays an agent with a long history that never finishes.
func loop() scripted.Reply {
	reply := scripted.Answer(scripted.Use("mcp__host__clock", map[string]bool{"utc": true}))
	reply.Usage = agentstream.Usage{InputTokens: 4, CacheReadTokens: 140_000, CacheWriteTokens: 9000, OutputTokens: 1500}
	return reply
}

// showHold lets an agent loop until the reserve holds it, and then asks as a person.
func showHold(ctx context.Context, gateway *trial.Gateway, host *trial.Host, out io.Writer) error {
	gateway.Model.Play(script)
	gateway.Model.SetPlan(scripted.Plan{
		FiveHour: scripted.Window{Used: 0.7, PerCall: 0.01},
		SevenDay: scripted.Window{Used: 0.4, PerCall: 0.002, Resets: time.Now().Add(3 * 24 * time.Hour)},
	})
	fmt.Fprintf(out, "\nNow the plan's five-hour window is 70%% used, and an agent loops while no one watches.\n> %s\n", loopGoal)
	_, err := gateway.Client.Ask(ctx, &agentstream.Request{
		Messages: []agentstream.Message{agentstream.UserText(loopGoal)}, Bridge: host.Bridge("host", clock), BuiltinTools: new(false),
		Unattended: true, ConversationID: "looping agent", Cause: "goal",
	})
	held, failed := errors.AsType[*agentstream.Error](err)
	if !failed || held.Code != agentstream.CodeHeld {
		return errors.Join(errors.New("the looping agent wasn't held"), err)
	}
	fmt.Fprintf(out, "  [held after %d model calls: %s]\n", len(gateway.Model.Calls()), held.Message)

	fmt.Fprintf(out, "\n> %s\n", askAwake)
	question := &agentstream.Request{Messages: []agentstream.Message{agentstream.UserText(askAwake)}, ConversationID: "your questions", Cause: "human"}
	_, err = show(ctx, gateway.Client, question, out)
	return err
}

// showReport prints who has spent the plan, and the report that the owner would get in the morning.
func showReport(ctx context.Context, gateway *trial.Gateway, out io.Writer) error {
	agents, now := []*instance.Agent{{URL: gateway.URL}}, time.Now()
	since := now.Add(-24 * time.Hour)
	spent, err := usage.Gather(ctx, agents, usage.Query{Since: since, By: usage.BySession})
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "\n$ subgate usage")
	if err := spent.WriteTable(out); err != nil {
		return err
	}
	// The scratch folder stands for the machine, whose real alerts are not the demo's.
	text := report.Gather(ctx, agents, report.Query{Machine: instance.Machine{Root: gateway.Home}, Since: since, Now: now}).Text()
	_, err = fmt.Fprint(out, "\n$ subgate report\n", text)
	return err
}
