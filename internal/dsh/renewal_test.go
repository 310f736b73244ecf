package dsh_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

func TestASleepingSessionStaysWarm(t *testing.T) {
	t.Parallel()
	dshtest.On(t, dshtest.Whole, func(t *testing.T) { testASleepingSessionStaysWarm(t, "engine") })
	dshtest.On(t, dshtest.Core, func(t *testing.T) { testASleepingSessionStaysWarm(t, "platform") })
}

func testASleepingSessionStaysWarm(t *testing.T, hands string) {
	const question = "keeps the prompt cache alive"
	r := newRig(t, testbed.Start(t, trial.Options{}), object{"hands": hands})
	r.Work = r.gateway.Path("project") // The gateway's user must be able to enter it.
	testbed.Must(t, r.gateway.Mkdir(r.Work))
	r.Boot()
	model, session := r.gateway.Model, r.NewSession("sleeper")
	replies := []scripted.Reply{use("schedule_create", object{"prompt": "Look again.", "after_seconds": 3 * 3600}), scripted.Say("Good night.")}
	if hands == "engine" {
		replies = slices.Insert(replies, 1, scripted.Answer(scripted.Shell("yes | head -c 20000")))
	}
	r.play(replies...)
	expectAnswer(t, session.Prompt("Keep an eye on this: "+strings.Repeat("x", 100_000)), "Good night.")
	asleep := r.lastCall()

	// sleep lets 56 minutes pass while DSH and the gateway are down, and waits for the renewal that is then due.
	state := filepath.Join(r.Home, "subgate-warm.json")
	awaitSaved := func(text string) {
		testbed.Eventually(t, "the saved state has "+text, func() bool {
			saved, _ := os.ReadFile(state)
			return strings.Contains(string(saved), text)
		})
	}
	sleep := func(renewal int) {
		r.Stop()
		saved, err := os.ReadFile(state)
		testbed.Must(t, err)
		earlier := time.Now().Add(-56 * time.Minute).Format(`"usedAt":"` + time.RFC3339 + `"`)
		testbed.Must(t, os.WriteFile(state, regexp.MustCompile(`"usedAt":"[^"]*"`).ReplaceAll(saved, []byte(earlier)), 0o600))
		model.Advance(56 * time.Minute)
		testbed.Must(t, r.gateway.Restart(t.Context()))
		r.play(use("ask_first", object{"text": "harm"}))
		r.Boot()
		awaitSaved(fmt.Sprintf(`"renewals":%d`, renewal))
		if calls := model.Calls(); len(calls) != 1 || calls[0].Cost().MissedBytes > 2000 || !strings.Contains(calls[0].LastText(), question) {
			t.Fatalf("renewal %d made calls that missed %v bytes, want one that hits", renewal, scripted.MissedBytes(calls))
		}
		testbed.Equal(t, "the live engines", r.liveEngines(), 0)
	}
	awaitSaved(`"sleeper"`)
	sleep(1)
	sleep(2)

	model.Advance(50 * time.Minute)
	session.Resume()
	r.play(scripted.Say("Good morning."))
	expectAnswer(t, session.Prompt("Are you there?"), "Good morning.")
	awake := r.lastCall()
	if missed := awake.Cost().MissedBytes; missed > 2000 {
		t.Errorf("after the sleep, %d bytes missed the cache", missed)
	}
	testbed.Equal(t, "the history", transcript(awake), transcript(asleep)+"assistant text: Good night.\nuser text: Are you there?\n")
	hasQuestion := func(event dshtest.Event) bool { return strings.Contains(string(event.Data), question) }
	if slices.ContainsFunc(session.Events(), hasQuestion) || strings.Contains(r.Output(), "ask_first: ran") {
		t.Error("a renewal is in the session's log, or ran a tool")
	}

	report, err := r.gateway.Client.Usage(t.Context(), agentstream.UsageQuery{By: agentstream.ByCause})
	testbed.Must(t, err)
	isRenewals := func(row agentstream.UsageRow) bool {
		return row.Key == "warm" && row.OutputTokens == 2*scripted.OutputTokens
	}
	if !slices.ContainsFunc(report.Rows, isRenewals) || report.Plan.RenewalUSD == 0 {
		t.Errorf("the ledger has %+v, want two renewals", report)
	}
}
