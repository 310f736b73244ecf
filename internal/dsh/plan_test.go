package dsh_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/gateway/reserve"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// The ways in which an agent can keep itself busy. A human's "Loop by WAY." starts each.
var (
	loopWays  = []string{"reminders", "goal", "jobs", "subagents", "forks", "tools"}
	loopOrder = regexp.MustCompile(`Loop by (\w+)\.`)
)

const (
	childPrompt = "You are the child."
	humanPrompt = "Are you there?"
	// loopCallUSD is the list price of each call of a loop.
	loopCallUSD = 1
)

// loops plays agents that never stop. They wait for night, so that the humans can start them all first.
type loops struct {
	night chan struct{}
	calls atomic.Int64
}

func (l *loops) script(call *scripted.Call) scripted.Reply {
	history := call.History()
	var way string
	for _, message := range history {
		if order := loopOrder.FindStringSubmatch(scripted.Text(message.Content)); order != nil {
			way = order[1]
		}
	}
	heard, answered := scripted.Text(history[len(history)-1].Content), len(call.Results()) > 0
	switch {
	case strings.Contains(heard, humanPrompt):
		return scripted.Say("Here.")
	case loopOrder.MatchString(heard) && !strings.Contains(heard, childPrompt):
		return startLoop(way)
	case answered && loopOrder.MatchString(scripted.Text(history[len(history)-3].Content)):
		return scripted.Say("Started.")
	}
	select {
	case <-l.night:
	case <-call.Done():
	}
	l.calls.Add(1)
	reply := scripted.Say("Done for now.")
	switch {
	case strings.Contains(heard, childPrompt):
	case way == "forks":
		reply = use("subagent_fork", object{"description": "Help", "prompt": childPrompt})
	case way == "tools":
		reply = use("echo", object{"text": fmt.Sprint(len(history))})
	case answered:
	case way == "subagents":
		reply = use("subagent", object{"description": "Help", "prompt": childPrompt, "run_in_background": true})
	case way == "reminders", way == "jobs":
		reply = startLoop(way)
	}
	reply.Usage = agentstream.Usage{InputTokens: 5, OutputTokens: loopCallUSD*40_000 - 1}
	return reply
}

func startLoop(way string) scripted.Reply {
	switch way {
	case "reminders":
		return use("schedule_create", object{"prompt": "Again", "after_seconds": 1})
	case "goal":
		return use("create_goal", object{"objective": "Count sheep", "max_goal_rounds": 1_000_000})
	default:
		return use("bash", object{"command": "until [ -e night ]; do sleep 0.2; done; sleep 0.2", "description": "Wait", "run_in_background": true})
	}
}

func TestLoopingAgentsCantEmptyThePlan(t *testing.T) {
	t.Parallel()
	testLoops(t, credential.Token, 2, 1)
}

// testLoops has agents, each with its own gateway and DSH, loop in every way, and in that many forks of a session for each.
func testLoops(t *testing.T, auth credential.Kind, agents, forks int) {
	// Each agent's share of the plan, or its budget, is this many calls.
	room := 50 * forks
	l := &loops{night: make(chan struct{})}
	model := testbed.Model(t, l.script)
	var rigs []*rig
	for range agents {
		options := trial.Options{Model: model, Auth: auth}
		if auth == credential.APIKey {
			options.Env = []string{fmt.Sprint("GATEWAY_DAILY_USD=", room*loopCallUSD)}
		}
		r := newRig(t, testbed.Start(t, options), nil)
		// Only the gateway is to stop them, so the reminders may come as fast as they like.
		r.WriteFile("limits/agent.yml", "intervalMode: even\nevenIntervalSeconds: 1\n")
		r.Options.Patch = append(r.Options.Patch, object{"id": "agent-default-model", "config": object{"provider": "subgate", "model": "claude-opus-5"}})
		r.Boot()
		rigs = append(rigs, r)
		first := r.NewSession("first")
		expectAnswer(t, first.Prompt(humanPrompt), "Here.")
		for _, way := range loopWays {
			for i := range forks {
				session := first.Fork(fmt.Sprint(way, "-", i))
				session.Send("Loop by " + way + ".")
				expectAnswer(t, session.Wait("turn/end"), "Started.")
			}
		}
	}

	// From 60%, the agents' calls fill the window to five points before the reserve, and wake-ups may go on to it.
	perCall, reason := 0.2/float64(room*agents), agentstream.HoldBudget
	if auth == credential.Token {
		reason = agentstream.HoldReserve
		model.SetPlan(scripted.Plan{FiveHour: scripted.Window{Used: 0.6, PerCall: perCall}})
	}
	for _, r := range rigs {
		testbed.Must(t, os.WriteFile(filepath.Join(r.Work, "night"), nil, 0o644))
	}
	close(l.night)
	for _, r := range rigs {
		for held, seen := false, int64(-1); !held; seen = l.calls.Load() {
			testbed.Eventually(t, "the loops go on, or are held", func() bool {
				status, err := r.gateway.Client.Status(t.Context())
				held = err == nil && len(status.Holds) > 0 && status.Holds[0].Reason == reason && status.Runs.Held > 0
				return held || l.calls.Load() > seen+20
			})
			if calls := l.calls.Load(); calls > int64(2*room*agents) {
				t.Fatalf("nothing has stopped the loops after %d calls", calls)
			}
		}
	}
	causes := map[string]int64{}
	for _, r := range rigs {
		expectAnswer(t, r.NewSession("morning").Prompt(humanPrompt), "Here.")
		report, err := r.gateway.Client.Usage(t.Context(), agentstream.UsageQuery{By: agentstream.ByCause})
		testbed.Must(t, err)
		for _, row := range report.Rows {
			if row.UnattendedUSD > 0 {
				causes[row.Key] += row.Calls
			}
		}
		if spent := report.Total.UnattendedUSD; auth == credential.APIKey && (spent < float64(room*loopCallUSD) || spent > float64((room+reserve.Slots)*loopCallUSD)) {
			t.Errorf("an agent spent $%v of $%d", spent, room*loopCallUSD)
		}
	}

	t.Logf("%d calls of loops, for room of %d; by cause: %v; the window: %.3f", l.calls.Load(), room*agents, causes, model.Plan().FiveHour.Used)
	if over := l.calls.Load() - int64(room*agents); over > int64(reserve.Slots*agents) {
		t.Errorf("the loops made %d calls past the limit", over)
	}
	if used := model.Plan().FiveHour.Used; auth == credential.Token && used < 0.75-1e-9 {
		t.Errorf("the loops were held at %v", used)
	}
	for _, cause := range []string{"wake-up", "goal", "job", "sub-agent"} {
		if causes[cause] == 0 {
			t.Errorf("no unattended call had the cause %q", cause)
		}
	}
}
