//go:build slow

package work_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
)

// TestSlowWorkGoesOn sets each kind of unattended work against each cause that can stop it.
func TestSlowWorkGoesOn(t *testing.T) {
	for _, c := range causes {
		for _, hands := range []string{"platform", "engine"} {
			t.Run(c.name+", "+hands, func(t *testing.T) {
				t.Parallel()
				testCause(t, c, hands)
			})
		}
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			dshtest.On(t, dshtest.Core, func(t *testing.T) { testCause(t, c, "platform") })
		})
	}
}

func TestSlowEightySessionsDueAtOnce(t *testing.T) {
	t.Parallel()
	r := startDSH(t, onSubgate, "", nil)
	var ids []string
	for i := range 80 {
		ids = append(ids, r.NewSession(fmt.Sprint("due-", i)).ID)
	}
	person := r.NewSession("person")
	r.Eval(`const scheduledAt = new Date(Date.now() + 5000).toISOString()
		for (const agent of arg.map((id) => ctx.agents.get(id))) {
			agent.session.append('schedule/change', { version: 1, operation: 'create', schedule: { id: 'schedule-1', kind: 'at', prompt: 'tick', scheduledAt } })
			await ctx.get('tools').get('schedule_list', agent).execute({}, { agent, signal: new AbortController().signal })
		}`, ids, nil)
	testbed.Eventually(t, "the crowd has begun to wake", func() bool { return r.modelCalls.Load() >= 4 })

	began := time.Now()
	if turn := person.Prompt("Hello."); turn.Text() != "done" || r.modelCalls.Load() > 40 {
		t.Errorf("a human's turn ended as %+v, after %d model calls", turn.Ending(), r.modelCalls.Load())
	}
	t.Logf("The human was answered in %s, as call %d.", time.Since(began), r.modelCalls.Load())
	for calls := r.modelCalls.Load(); calls < 81; calls = r.modelCalls.Load() {
		testbed.Eventually(t, "another session wakes", func() bool { return r.modelCalls.Load() > calls })
	}
	for _, id := range ids {
		session := r.Session(id)
		if turn := nextAnswer(session); turn.Text() != "done" || wakeUpsIn(session.Events()) != 1 {
			t.Errorf("%s had %d wake-ups, and ended as %+v", id, wakeUpsIn(session.Events()), turn.Ending())
		}
	}
	t.Logf("All had woken after %s.", time.Since(began))
	if r.Stop(); r.modelCalls.Load() != 81 {
		t.Errorf("the model got %d calls, want 81", r.modelCalls.Load())
	}
}

func TestSlowANightCostsAQuarterWithCompactBeforeSleep(t *testing.T) {
	t.Parallel()
	without, with := priceOfNight(t, false), priceOfNight(t, true)
	t.Logf("The night costs %.0f input tokens, and %.0f with compactBeforeSleep: %.2f of that.", without, with, with/without)
	if with > without/4 {
		t.Error("that is more than a quarter")
	}
}

// priceOfNight returns what six wake-ups, two hours apart, cost a session of 150,000 tokens, with any summary.
func priceOfNight(t *testing.T, compacts bool) float64 {
	r := installDSH(t, onSubgate, fmt.Sprint("compactBeforeSleep: ", compacts), nil)
	r.Options.Config["contextWindow"] = 1_000_000 // In a smaller one DSH would compact by itself.
	r.Boot()
	defer r.Stop()
	model, session := r.gateway.Model, r.NewSession("night")
	model.SetPlan(scripted.Plan{FiveHour: scripted.Window{Used: 0.1}})
	words := func(tokens int) string {
		return strings.Repeat("The kettle is on now. ", tokens*scripted.BytesPerToken/22)
	}
	model.Play(func(call *scripted.Call) scripted.Reply {
		if strings.Contains(call.LastText(), "kettle") || strings.Contains(call.LastText(), "tick") {
			return scripted.Say(words(200))
		}
		return scripted.Say(words(2000)) // A summary.
	})
	for size := 0; size < 149_000; size = model.LastCall().Cost().Bytes / scripted.BytesPerToken {
		session.Prompt(words(min(35_000, 149_500-size)))
	}
	bypassLimits(session, "schedule_create", `{"prompt":"tick","every_seconds":7200}`, nil)
	// After a human's turn subgate would wait for most of an hour, by the real clock.
	evening := len(model.Calls()) + 1
	session.Eval(`agent.followup(message('The kettle has boiled.', { kind: 'plugin', plugin: 'tool-jobs' }))`, nil, nil)
	session.Wait("turn/end")
	if compacts {
		r.WaitOutput(`compacted before sleep`)
	}
	for range 6 {
		model.Advance(2 * time.Hour)
		if ending := wake(session, "tick").Ending(); ending.Kind != "completed" {
			t.Fatalf("a wake-up ended as %+v", ending)
		}
	}
	night := model.Calls()[evening:]
	if want := map[bool]int{false: 6, true: 7}[compacts]; len(night) != want {
		t.Errorf("the night had %d model calls, want %d", len(night), want)
	}
	t.Logf("compactBeforeSleep %t: %d calls, which missed the cache by %v bytes", compacts, len(night), scripted.MissedBytes(night))
	return scripted.TotalCost(night).Price
}
