package dsh_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"image"
	"image/png"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

func engines(calls []*scripted.Call) int {
	seen := map[string]bool{}
	for _, call := range calls {
		seen[call.SessionID()] = true
	}
	return len(seen)
}

func picture(t testing.TB, side int) []byte {
	var encoded bytes.Buffer
	testbed.Must(t, png.Encode(&encoded, image.NewGray(image.Rect(0, 0, side, side))))
	return encoded.Bytes()
}

// images returns, in base64, the images that the model was sent.
func images(content agentstream.Content) (all []string) {
	for _, block := range content {
		if block.Type == agentstream.BlockImage {
			all = append(all, block.Source.Data)
		}
		all = append(all, images(block.Content)...)
	}
	return all
}

func TestSession(t *testing.T) {
	t.Parallel()
	dshtest.EachVersion(t, testSession)
}

func testSession(t *testing.T) {
	r := startRig(t)
	model := r.gateway.Model

	r.run("ten turns use one engine and its cache", func(t *testing.T, session *dshtest.Session) {
		padding := strings.Repeat("x", 2000)
		model.Play(func(call *scripted.Call) scripted.Reply {
			if len(call.Results()) > 0 {
				return scripted.Say("Done.")
			}
			return scripted.Answer(agentstream.TextBlock("Looking. "), scripted.Use("mcp__bridge__echo", object{"text": padding}))
		})
		for turn := range 10 {
			expectAnswer(t, session.Prompt(fmt.Sprint("Turn ", turn)), "Looking. Done.")
		}
		uncached := scripted.MissedBytes(model.Calls())
		if len(uncached) != 20 || engines(model.Calls()) != 1 || slices.Max(uncached[1:]) > 3*len(padding) {
			t.Errorf("%d engines sent %v bytes past the cached prefix", engines(model.Calls()), uncached)
		}
	})

	r.run("the answer streams, and stop stops", func(t *testing.T, session *dshtest.Session) {
		r.play(scripted.Reply{Blocks: scripted.Say("Half an answer").Blocks, Fault: scripted.Stall}, scripted.Say("Back."))
		session.Send("Talk.")
		session.WaitStreamed("Half an answer")
		session.Eval(`agent.cancel({ kind: 'user' })`, nil, nil)
		if turn := session.Wait("turn/end"); turn.Ending().Kind != "aborted" || turn.Text() != "Half an answer" {
			t.Errorf("the turn ended as %+v with %q", turn.Ending(), turn.Text())
		}
		stalled := r.lastCall()
		r.awaitNoRuns()
		<-stalled.Done()
		expectAnswer(t, session.Prompt("Go on."), "Back.")
		expectInOrder(t, transcript(r.lastCall()), "Talk.", "assistant text: Half an answer", "Go on.")
	})

	r.run("stop during a call", func(t *testing.T, session *dshtest.Session) {
		r.startHolding(session, scripted.Say("Back."))
		session.Eval(`agent.cancel({ kind: 'user' })`, nil, nil)
		if ending := session.Wait("turn/end").Ending(); ending.Kind != "aborted" {
			t.Errorf("the turn ended as %+v", ending)
		}
		r.awaitNoRuns()
		if len(model.Calls()) != 1 {
			t.Errorf("the model was called %d times, want once", len(model.Calls()))
		}
		expectAnswer(t, session.Prompt("Go on."), "Back.")
	})

	r.run("a retraction, and usage", func(t *testing.T, session *dshtest.Session) {
		first, second := use("echo", nil), scripted.Say("The whole answer.")
		first.Usage = agentstream.Usage{InputTokens: 100, OutputTokens: 1}
		second.Usage = agentstream.Usage{InputTokens: 7, OutputTokens: 2, CacheReadTokens: 100}
		r.play(first, scripted.Reply{Blocks: scripted.Say("A false start — ü").Blocks, Fault: scripted.Cut}, second)
		turn := session.Prompt("Talk.")
		expectAnswer(t, turn, "The whole answer.")
		type logged struct {
			Usage agentstream.Usage `json:"usage"`
		}
		if got := dshtest.Data[logged](turn, "assistant/message"); !slices.Equal(got, []logged{{first.Usage}, {second.Usage}}) {
			t.Errorf("the steps' usage is %+v, want each one's own", got)
		}
	})

	r.run("steering", func(t *testing.T, session *dshtest.Session) {
		r.startHolding(session, scripted.Say("Turning."), scripted.Say("Next."))
		session.Eval(`agent.steer(message('Turn left instead.'))`, nil, nil)
		r.release()
		expectAnswer(t, session.Wait("turn/end"), "Turning.")
		if results := scripted.Text(r.lastCall().Results()); results != "released" || !bytes.Contains(r.lastCall().Body, []byte("Turn left instead.")) {
			t.Errorf("the model got the result %q, want the steering beside it:\n%s", results, transcript(r.lastCall()))
		}
		expectAnswer(t, session.Prompt("And then?"), "Next.")
		if engines(model.Calls()) != 1 {
			t.Error("steering cost the session its engine")
		}
	})

	r.run("plan mode and a model switch, in mid-turn", func(t *testing.T, session *dshtest.Session) {
		r.startHolding(session, scripted.Say("Planning."))
		session.Eval(`
			ctx.get('planMode').set(agent, true)
			selection.current = { provider: 'subgate', model: 'claude-opus-4-6', reasoningEffort: 'low' }`, nil, nil)
		r.release()
		expectAnswer(t, session.Wait("turn/end"), "Planning.")
		call := r.lastCall()
		expectInOrder(t, scripted.Text(call.System), "You are in plan mode")
		expectInOrder(t, transcript(call), "Hold on.", "tool_use: mcp__bridge__hold", "tool_result: released")
		if call.Model != "claude-opus-4-6" || call.OutputConfig.Effort != "low" || len(model.Calls()) != 2 {
			t.Errorf("call %d went to %s with effort %q", len(model.Calls()), call.Model, call.OutputConfig.Effort)
		}
	})

	r.run("an empty answer is tried once more", func(t *testing.T, session *dshtest.Session) {
		model.Play(func(*scripted.Call) scripted.Reply { return scripted.Answer() })
		turn := session.Prompt("Well?")
		expectFailure(t, turn, "EMPTY_RESPONSE_FINAL", "empty")
		if retries := turn.OfType("llm/retry"); len(retries) != 1 || len(turn.OfType("assistant/message")) > 0 {
			t.Errorf("DSH made %d retries, want one, or it logged an empty message", len(retries))
		}
	})

	r.run("compaction in mid-turn", func(t *testing.T, session *dshtest.Session) {
		r.play(scripted.Say(strings.Repeat("An old story. ", 16_000)))
		session.Prompt("Tell me a story.")
		full := use("echo", object{"text": "fresh"})
		full.Usage = agentstream.Usage{InputTokens: 190_000, OutputTokens: 1}
		r.play(scripted.Say(strings.Repeat("A newer story. ", 10_000)), full, scripted.Say("SUMMARY"), scripted.Say("Still here."))
		session.Prompt("And another.")
		expectAnswer(t, session.Prompt("Now echo."), "Still here.")

		turn, summary, after := model.Calls()[1], model.Calls()[2], model.Calls()[3]
		if len(summary.Tools) != len(turn.Tools) {
			t.Error("the summary's request had other tools than the session's")
		}
		expectInOrder(t, transcript(after), "SUMMARY", "tool_result: "+`{"text":"fresh"}`)
		if strings.Contains(transcript(after), "An old story.") {
			t.Error("the model still sees what was compacted")
		}
	})

	r.run("a fork", func(t *testing.T, session *dshtest.Session) {
		model.Play(scripted.Echo)
		session.Prompt("Shared past.")
		session.Fork("fork").Prompt("Only the fork.")
		expectInOrder(t, transcript(r.lastCall()), "Shared past.", "Only the fork.")
		session.Prompt("Only the trunk.")
		if seen := transcript(r.lastCall()); strings.Contains(seen, "the fork") || r.lastCall().SessionID() != model.Calls()[0].SessionID() {
			t.Errorf("the trunk lost its engine, or saw the fork:\n%s", seen)
		}
	})

	r.run("images", func(t *testing.T, session *dshtest.Session) {
		pasted, file := base64.StdEncoding.EncodeToString(picture(t, 20)), picture(t, 30)
		testbed.Must(t, os.WriteFile(filepath.Join(r.Work, "file.png"), file, 0o600))
		r.play(use("read_image", object{"file_path": "file.png"}), scripted.Say("Two squares."))
		session.Eval(`
			const attachment = await ctx.get('attachments').saveImage({ data: Buffer.from(arg.pasted, 'base64'), mediaType: 'image/png' })
			const forged = { ...attachment, attachmentId: 'sha256:' + '0'.repeat(64) }
			const old = arg.offloads ? [{ type: 'image', attachment, offloaded: true }] : []
			agent.followup(message([...old, { type: 'image', attachment }, { type: 'image', attachment: forged }]))`,
			object{"pasted": pasted, "offloads": r.Options.Version == dshtest.Core}, nil)
		expectAnswer(t, session.Wait("turn/end"), "Two squares.")
		var got []string
		for _, message := range r.lastCall().History() {
			got = append(got, images(message.Content)...)
		}
		if !slices.Equal(got, []string{pasted, base64.StdEncoding.EncodeToString(file)}) {
			t.Errorf("the model got the images %q", got)
		}
		expectInOrder(t, transcript(r.lastCall()), "[image left out: the attachment store can't read it")
	})
}

func TestATitleLeavesTheSessionsEngineAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.Start(t, trial.Options{Script: func(call *scripted.Call) scripted.Reply {
		if len(call.Tools) == 0 {
			return scripted.Say("A fine title, at " + call.OutputConfig.Effort)
		}
		return scripted.Say("An answer.")
	}}), object{"hands": "platform"})
	r.Options.Patch = nil
	r.Boot()
	session := r.NewSession("titled")
	expectAnswer(t, session.Prompt("Hello."), "An answer.")
	testbed.Eventually(t, "the session has the model's title", func() bool {
		return slices.ContainsFunc(session.Events().OfType("session/title"), func(e dshtest.Event) bool {
			return strings.Contains(string(e.Data), "A fine title, at low")
		})
	})
	expectAnswer(t, session.Prompt("Again."), "An answer.")
	if calls := r.gateway.Model.Calls(); len(calls) != 3 || engines(calls) != 2 || strings.Count(r.Output(), "ticket issued") != 2 {
		t.Errorf("%d calls used %d engines; want one engine and a ticket each for two turns, and neither for the title", len(calls), engines(calls))
	}
	testbed.Eventually(t, "only the session has an engine", func() bool { return r.liveEngines() == 1 })
}

func TestEngineHands(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.Start(t, trial.Options{}), object{"hands": "engine", "serverName": "dsh"})
	r.Work = r.gateway.Path("project") // The gateway's user must be able to enter it.
	testbed.Must(t, r.gateway.Mkdir(r.Work))
	r.Boot()
	r.play(
		scripted.Answer(scripted.Shell("id -u\npwd")),
		scripted.Answer(scripted.Use("mcp__dsh__echo", object{"text": "x"})),
		scripted.Say("Done."),
	)
	session := r.NewSession("hands")
	turn := session.Prompt("Who are you?")
	expectAnswer(t, turn, "Done.")
	expectCalls(t, turn, "echo")
	expectInOrder(t, turn.Reasoning(), "Bash: id -u pwd")
	session.Prompt("Still?")
	expectInOrder(t, transcript(r.lastCall()), "tool_result: "+r.gateway.Owner()+"\n"+r.Work, "Still?")
	for tool := range strings.FieldsSeq("bash read write edit glob grep web_search str_replace_editor") {
		if r.lastCall().Tool("mcp__dsh__"+tool) != nil {
			t.Errorf("the model was offered DSH's %s beside the engine's", tool)
		}
	}
}
