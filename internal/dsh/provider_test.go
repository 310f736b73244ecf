package dsh_test

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

func (r *rig) liveEngines() int {
	status, err := r.gateway.Client.Status(r.t.Context())
	testbed.Must(r.t, err)
	return status.Engines.Live
}

// compact runs DSH's /compact.
func (r *rig) compact(session *dshtest.Session) {
	r.t.Helper()
	var result struct {
		Kind string `json:"kind"`
		Text string `json:"text"`
	}
	session.Eval(`return (await ctx.get('commands').execute(agent, '/compact', [], new AbortController().signal)).result`, nil, &result)
	if result.Kind != "success" {
		r.t.Fatalf("/compact gave %+v", result)
	}
}

func TestTheCallsOfOneMessageRunTogether(t *testing.T) {
	t.Parallel()
	dshtest.EachVersion(t, testTheCallsOfOneMessageRunTogether)
}

func testTheCallsOfOneMessageRunTogether(t *testing.T) {
	r := startRig(t)
	var calls []agentstream.Block
	for i := range 3 {
		calls = append(calls, use("subagent", object{"description": "Help", "prompt": fmt.Sprint("You are helper ", i), "run_in_background": false}).Blocks...)
	}
	var started atomic.Int32
	together := make(chan struct{})
	r.gateway.Model.Play(func(call *scripted.Call) scripted.Reply {
		if len(call.Results()) > 0 {
			return scripted.Say("All done.")
		}
		name := find(`helper \d`, transcript(call))
		if name == "" {
			return scripted.Answer(calls...)
		}
		if started.Add(1) == 3 {
			close(together)
		}
		select {
		case <-together:
		case <-call.Done():
		}
		return scripted.Say("This is " + name)
	})
	turn := r.NewSession("manager").Prompt("Delegate.")
	expectAnswer(t, turn, "All done.")
	expectCalls(t, turn, "subagent", "subagent", "subagent")
	expectInOrder(t, scripted.Text(r.lastCall().Results()), "helper 0", "helper 1", "helper 2")
	if steps := len(turn.OfType("step/start")); steps != 2 {
		t.Errorf("the turn had %d steps, want 2", steps)
	}
	testbed.Eventually(t, "only the parent has an engine", func() bool { return r.liveEngines() == 1 })
}

func TestATurnsModelCallsAreBoundedAcrossRuns(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.Start(t, trial.Options{Env: []string{"GATEWAY_MAX_TURNS=6"}}), object{"contextWindow": 33_000})
	r.Boot()
	// In so small a context DSH soon prunes the results, and the turn is then posted again.
	r.gateway.Model.Play(func(*scripted.Call) scripted.Reply {
		return use("bash", object{"command": `head -c 16000 /dev/zero | tr '\0' x`, "description": "Fill"})
	})
	session := r.NewSession("looping")
	turn := session.Prompt("Go on and on.")
	expectFailure(t, turn, "MAX_TURNS", "GATEWAY_MAX_TURNS")
	expectInOrder(t, turn.Ending().Error.Message, "Send another message")
	if calls := len(r.gateway.Model.Calls()); calls != 6 || !strings.Contains(r.Output(), "changed in mid-turn") {
		t.Fatalf("the turn made %d model calls, want 6, in more than one run", calls)
	}
	r.play(use("echo", nil), scripted.Say("Done."))
	expectAnswer(t, session.Prompt("Go on."), "Done.")
}

var noisyPicture = sync.OnceValue(func() []byte {
	noise := image.NewGray(image.Rect(0, 0, 1730, 1730))
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise.Pix)
	var encoded bytes.Buffer
	_ = (&png.Encoder{CompressionLevel: png.NoCompression}).Encode(&encoded, noise)
	return encoded.Bytes()
})

func TestAPileOfPicturesDoesNotEndASession(t *testing.T) {
	t.Parallel()
	gateway := testbed.Start(t, trial.Options{})
	r := &rig{installFor(t, gateway, dshtest.Options{Binary: testbed.PlainBinary(t), Patch: noTitles}), t, gateway}
	r.Boot()
	testbed.Must(t, os.WriteFile(filepath.Join(r.Work, "scan.png"), noisyPicture(), 0o600))
	var replies []scripted.Reply
	for range 3 {
		var blocks []agentstream.Block
		for range 6 {
			blocks = append(blocks, use("read_image", object{"file_path": "scan.png"}).Blocks...)
		}
		replies = append(replies, scripted.Answer(blocks...))
	}
	r.play(append(replies, scripted.Say("Eighteen scans."))...)
	session := r.NewSession("scans")
	expectAnswer(t, session.Prompt("Read them all."), "Eighteen scans.")
	if results := r.lastCall().Results(); len(images(results)) == 0 || slices.ContainsFunc(results, func(b agentstream.Block) bool { return b.IsError }) {
		t.Errorf("the newest results have no image, or an error:\n%s", transcript(r.lastCall()))
	}
	expectInOrder(t, transcript(r.lastCall()), "[image left out: newer images have taken its place")

	r.Restart()
	session.Resume()
	r.play(scripted.Say(strings.Repeat("Still here. ", 3000)), scripted.Say("SUMMARY"), scripted.Say("Fresh."))
	session.Prompt("And now?")
	r.compact(session)
	expectAnswer(t, session.Prompt("And after that?"), "Fresh.")
	expectInOrder(t, transcript(r.lastCall()), "SUMMARY", "And after that?")
}

func TestThePicker(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.Start(t, trial.Options{Script: scripted.Echo}), nil)
	list := func() (names map[string]string) {
		r.Eval(`return Object.fromEntries((await ctx.llm.listModels('subgate')).map(({ id, name }) => [id, name]))`, nil, &names)
		return names
	}
	r.gateway.Kill()
	r.Boot()
	if names := list(); names["opus"] != "Opus" {
		t.Errorf("with no gateway the picker lists %v", names)
	}

	testbed.Must(t, r.gateway.Start(t.Context()))
	session := r.NewSession("picky")
	session.Prompt("Hello.")
	models, err := r.gateway.Client.Models(t.Context())
	testbed.Must(t, err)
	names := list()
	t.Log(names)
	if len(names) != len(models) || names["opus"] == "" {
		t.Errorf("the picker lists %v, want the engine's %v, with opus", names, models)
	}
	for _, model := range models {
		session.Eval(`selection.current = { provider: 'subgate', model: arg }`, model.ID, nil)
		session.Prompt("Who are you?")
		if got := r.lastCall().Model; names[model.ID] != model.Name || !strings.HasPrefix(model.Resolved, got) {
			t.Errorf("%+v is listed as %q, and reached the vendor as %s", model, names[model.ID], got)
		}
	}
	r.gateway.Kill()
	if after := list(); len(after) != len(names) {
		t.Errorf("with the gateway down again the picker lists %v", after)
	}
}

func TestWebSearch(t *testing.T) {
	t.Parallel()
	dshtest.EachVersion(t, testWebSearch)
}

func testWebSearch(t *testing.T) {
	r := startRig(t)
	const page = "https://example.org/wiki/Tea_(drink)"
	var offered atomic.Value
	r.gateway.Model.Play(func(call *scripted.Call) scripted.Reply {
		switch answered := len(call.Results()) > 0; {
		case call.Tool(scripted.SearchTool) != nil:
			return scripted.Found("tea", "Tea is a drink.", scripted.Page{Title: "Tea", URL: page})
		case call.Tool("WebSearch") != nil && answered:
			return scripted.Say("It is a drink.\n- [Tea](" + find(`https://[^"\s]+`, scripted.Text(call.Results())) + ")")
		case call.Tool("WebSearch") != nil:
			offered.Store(len(call.Tools))
			return scripted.Answer(scripted.Use("WebSearch", object{"query": "tea"}))
		case answered:
			return scripted.Say("Found.")
		default:
			return use("web_search", object{"queries": []string{"tea"}})
		}
	})
	session := r.NewSession("curious")
	result := expectCalls(t, session.Prompt("What is tea?"), "web_search")[0].Result
	expectInOrder(t, result, "It is a drink.", "Sources", page)
	if offered.Load() != 1 {
		t.Errorf("the search's run had %v tools, want one", offered.Load())
	}
	testbed.Eventually(t, "only the session has an engine", func() bool { return r.liveEngines() == 1 })

	testbed.Eventually(t, "the ledger has the search's three model calls", func() bool {
		report, err := r.gateway.Client.Usage(t.Context(), agentstream.UsageQuery{By: agentstream.ByCause})
		return err == nil && slices.ContainsFunc(report.Rows, func(row agentstream.UsageRow) bool {
			return row.Key == "search" && row.OutputTokens == 3*scripted.OutputTokens
		})
	})

	report, err := r.gateway.Client.Usage(t.Context(), agentstream.UsageQuery{By: agentstream.ByConversation})
	if err != nil || len(report.Rows) != 1 || report.Rows[0].Key != session.ID {
		t.Errorf("the ledger has %+v (%v), want all of it for the session", report.Rows, err)
	}

	t.Log("a search for which no human waits is held")
	paused := make(chan error, 1)
	r.gateway.Model.Play(func(*scripted.Call) scripted.Reply {
		_, err := r.gateway.Client.Pause(t.Context(), 0)
		paused <- err
		return use("web_search", object{"queries": []string{"tea"}})
	})
	unattended := r.NewSession("unattended")
	unattended.Eval(`agent.followup(message('A job has ended.', { kind: 'plugin', plugin: 'tool-jobs' }))`, nil, nil)
	expectInOrder(t, unattended.Wait("tool/result").Calls()[0].Result, "held")
	testbed.Must(t, <-paused)

	t.Log("with a key, DeepSeek's own search is used")
	r.play(use("web_search", object{"queries": []string{"tea"}}), scripted.Say("Found."))
	r.Eval(`ctx.get('web').searchProviders.get('deepseek-official').search = async () => ({ content: 'From DeepSeek.', sources: [], truncated: false })`, nil, nil)
	expectInOrder(t, expectCalls(t, session.Prompt("And again?"), "web_search")[0].Result, "From DeepSeek.")
	if calls := len(r.gateway.Model.Calls()); calls != 2 {
		t.Errorf("the turn made %d model calls, want only its own 2", calls)
	}
}
