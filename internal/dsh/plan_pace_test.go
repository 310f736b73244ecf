package dsh_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// countOrWater plays an agent whose goal never ends, and one that answers its reminders. All calls cost the same.
func countOrWater(call *scripted.Call) (reply scripted.Reply) {
	history := call.History()
	switch {
	case !strings.Contains(transcript(call), "Count sheep"):
		reply = scripted.Say("Watered.")
	case len(history) == 1:
		reply = use("create_goal", object{"objective": "Count them all", "max_goal_rounds": 1000})
	case len(history) == 3:
		reply = scripted.Say("Started.")
	default:
		reply = use("echo", object{"text": fmt.Sprint(len(history))})
	}
	reply.Usage = agentstream.Usage{InputTokens: 5, OutputTokens: 4000}
	return reply
}

func TestTwoAgentsShareTheWeek(t *testing.T) {
	t.Parallel()
	model := testbed.Model(t, countOrWater)
	// With 95 hours left the line is at 49%, shares apply up to 63%, and a goal stops at 75%.
	model.SetPlan(scripted.Plan{SevenDay: scripted.Window{Used: 0.5, PerCall: 0.01, Resets: time.Now().Add(95 * time.Hour)}})
	boot := func() *rig {
		r := newRig(t, testbed.Start(t, trial.Options{Model: model}), nil)
		r.Boot()
		return r
	}
	looper, keeper := boot(), boot()
	counting := looper.NewSession("counting")
	awaitHold := func(runs int64, reason agentstream.HoldReason) (percent string) {
		testbed.Eventually(t, "the loop is held for "+string(reason), func() bool {
			status, err := looper.gateway.Client.Status(t.Context())
			return err == nil && status.Runs.Held >= runs && status.Runs.Active == 0 && len(status.Holds) > 0 && status.Holds[0].Reason == reason
		})
		return fmt.Sprintf("%.0f%%", 100*model.Plan().SevenDay.Used)
	}
	remind := func(id string) {
		session := keeper.NewSession(id)
		session.Remind("Water the plants", time.Second, 0)
		expectAnswer(t, session.Wait("turn/end"), "Watered.")
	}

	counting.Send("Count sheep.")
	testbed.Equal(t, "the week after the owner's two calls and the goal's share", awaitHold(1, agentstream.HoldPace), "55%")
	remind("monday")
	expectInOrder(t, slash(counting, "/subgate"), "Held (pace)", "Pace line 49%", "At this rate", "This agent has used about", "--unpaced 12h")

	expectInOrder(t, slash(counting, "/subgate resume --unpaced 1h"), "Resumed. Held work continues.")
	testbed.Equal(t, "the week after the pace was lifted", awaitHold(2, agentstream.HoldReserve), "75%")
	remind("tuesday")
	remind("wednesday") // By now this agent's gateway knows that the week is past a goal's stop.
	status, err := keeper.gateway.Client.Status(t.Context())
	testbed.Must(t, err)
	testbed.Equal(t, "the other agent's held runs", status.Runs.Held, 0)
}
