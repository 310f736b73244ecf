package dsh_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/scripted"
)

func TestSilenceSummariesAndForks(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	model := r.gateway.Model
	grow := func(session *dshtest.Session, turns, bytes int) {
		for i := range turns {
			r.play(scripted.Say(fmt.Sprintf("Story %d. %s", i, strings.Repeat("x", bytes))))
			session.Prompt("Tell me a story.")
		}
	}

	r.run("a wake-up may stay silent", func(t *testing.T, session *dshtest.Session) {
		r.play(scripted.Answer(scripted.Think("There is nothing to report.")))
		session.Eval(`agent.followup(message('Say nothing if all is well.', { kind: 'plugin', plugin: 'schedule' }))`, nil, nil)
		turn := session.Wait("turn/end")
		expectAnswer(t, turn, "")
		// The engine itself asks once more after an answer with no text.
		if calls := len(model.Calls()); calls > 2 || len(turn.OfType("llm/retry")) > 0 {
			t.Errorf("the turn made %d model calls, or DSH retried it", calls)
		}
		r.play(scripted.Say("Yes."))
		expectAnswer(t, session.Prompt("Is all well?"), "Yes.")
	})

	r.run("a session that is too long for its new model recovers", func(t *testing.T, session *dshtest.Session) {
		grow(session, 10, 15_000)
		model.Play(func(call *scripted.Call) scripted.Reply {
			stories := strings.Count(transcript(call), "Story ")
			switch {
			case len(call.Body) > 120_000:
				return scripted.Fail(http.StatusBadRequest, "prompt is too long: 45000 tokens > 30000 maximum")
			case strings.Contains(call.LastText(), "compaction engine"):
				return scripted.Say(strings.Repeat("Story ", stories))
			default:
				return scripted.Say(fmt.Sprintf("I told %d.", stories))
			}
		})
		session.Eval(`selection.current = { provider: 'subgate', model: 'haiku' }`, nil, nil)
		expectAnswer(t, session.Prompt("How many did you tell?"), "I told 10.")
	})

	r.run("a forked sub-agent reads its parent's cache", func(t *testing.T, session *dshtest.Session) {
		grow(session, 2, 50_000)
		grow(session, 1, 0) // An answer reaches the cache only with the next call.
		r.play(
			use("subagent_fork", object{"description": "Check", "prompt": "Check the stories."}),
			use("schedule_list", nil), scripted.Say("Checked."), scripted.Say("Done."))
		expectAnswer(t, session.Prompt("Have them checked."), "Done.")
		calls := model.Calls()
		if missed := scripted.MissedBytes(calls); slices.Max(missed) > mayMiss || calls[1].LastText() == calls[0].LastText() {
			t.Errorf("%v bytes missed the cache, or the second call was not the sub-agent's", missed)
		}
		if results := calls[2].Results(); len(results) != 1 || !strings.Contains(scripted.Text(results), "has no tool") {
			t.Errorf("the sub-agent's call of its parent's tool gave %+v, want a refusal", results)
		}
	})
}
