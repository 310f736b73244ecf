package dsh_test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/loopback"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
)

func TestRecovery(t *testing.T) {
	t.Parallel()
	dshtest.EachVersion(t, testRecovery)
}

func testRecovery(t *testing.T) {
	r := startRig(t)
	// wentOn checks that a turn whose call was cut went on by itself, and that the model was told.
	wentOn := func(t *testing.T, session *dshtest.Session) {
		t.Helper()
		turn := session.Wait("turn/end")
		expectAnswer(t, turn, "Back.")
		if calls, told := turn.Calls(), r.lastCall().Results(); len(calls) != 1 || !calls[0].IsError || len(told) != 1 || !told[0].IsError {
			t.Errorf("DSH logged %+v and the model was told %+v, want one call that was cancelled", calls, told)
		}
	}

	r.run("the gateway is killed during a call", func(t *testing.T, session *dshtest.Session) {
		r.startHolding(session, scripted.Say("Back."))
		testbed.Must(t, r.gateway.Crash(r.t.Context()))
		wentOn(t, session)
	})

	r.run("a passing failure after a tool", func(t *testing.T, session *dshtest.Session) {
		overloaded := scripted.Fail(529, "Overloaded")
		overloaded.Header = http.Header{"X-Should-Retry": {"false"}}
		var mended atomic.Bool
		r.gateway.Model.Play(func(call *scripted.Call) scripted.Reply {
			switch {
			case len(call.Results()) == 0:
				return use("echo", nil)
			case mended.Load():
				return scripted.Say("Back.")
			default:
				return overloaded
			}
		})
		session.Send("Echo.")
		turn := session.Wait("llm/retry")
		mended.Store(true)
		turn = append(turn, session.Wait("turn/end")...)
		expectAnswer(t, turn, "Back.")
		expectCalls(t, turn, "echo")
	})

	r.run("a wait that the vendor asks for, after a tool", func(t *testing.T, session *dshtest.Session) {
		limited := scripted.Fail(429, "Slow down")
		limited.Header = http.Header{"Retry-After": {"50"}}
		r.play(use("echo", nil), limited)
		session.Send("Echo.")
		type retry struct {
			DelayMs float64 `json:"delayMs"`
		}
		if wait := dshtest.Data[retry](session.Wait("llm/retry"), "llm/retry")[0].DelayMs; wait < 50_000 {
			t.Errorf("DSH waits %v ms, want the vendor's 50 s", wait)
		}
		session.Eval(`agent.cancel({ kind: 'user' })`, nil, nil)
		session.Wait("turn/end")
	})

	r.run("an answer that never fits is not tried again, and a message that came meanwhile gets its turn", func(t *testing.T, session *dshtest.Session) {
		r.startHolding(session)
		r.gateway.Model.Play(func(call *scripted.Call) scripted.Reply {
			if strings.Contains(transcript(call), "Never mind.") {
				return scripted.Say("Back.")
			}
			return scripted.Reply{Blocks: scripted.Say("And on").Blocks, StopReason: "max_tokens"}
		})
		session.Send("Never mind.")
		r.release()
		expectFailure(t, session.Wait("turn/end"), "SERVER_FINAL", "max_tokens")
		expectAnswer(t, session.Wait("turn/end"), "Back.")
		if calls := len(r.gateway.Model.Calls()); calls > 5 {
			t.Errorf("the two turns made %d model calls", calls)
		}
	})

	r.run("a full context is compacted", func(t *testing.T, session *dshtest.Session) {
		r.play(scripted.Say(strings.Repeat("An old story. ", 3000)))
		session.Prompt("Tell me a story.")
		r.gateway.Model.Play(func(call *scripted.Call) scripted.Reply {
			switch {
			case strings.Contains(call.LastText(), "compaction engine"):
				return scripted.Say("SUMMARY")
			case strings.Contains(transcript(call), "An old story."):
				return scripted.Reply{Blocks: scripted.Say("Too").Blocks, StopReason: "model_context_window_exceeded"}
			default:
				return scripted.Say("Back.")
			}
		})
		expectAnswer(t, session.Prompt("And another."), "Back.")
		expectInOrder(t, transcript(r.lastCall()), "SUMMARY", "And another.")
	})

	r.run("an approval that comes after the gateway is killed runs nothing", func(t *testing.T, session *dshtest.Session) {
		r.Eval(`globalThis.approval = new Promise((resolve) => { globalThis.approve = resolve })`, nil, nil)
		r.play(use("ask_first", object{"text": "it"}), scripted.Say("Back."))
		session.Send("Ask me.")
		session.Wait("approval/asked")
		r.gateway.Kill()
		testbed.Must(t, r.gateway.Start(r.t.Context()))
		r.WaitOutput(`tool=ask_first outcome=cancelled`)
		r.Eval(`globalThis.approve('allowed-once')`, nil, nil)
		expectAnswer(t, session.Wait("turn/end"), "Back.")
		if strings.Contains(r.Output(), "ask_first: ran") {
			t.Error("the tool ran")
		}
	})

	r.run("the gateway is down, and comes back", func(t *testing.T, session *dshtest.Session) {
		r.gateway.Kill()
		r.play(scripted.Say("Here."))
		session.Send("Anyone?")
		expectInOrder(t, string(session.Wait("llm/retry").OfType("llm/retry")[0].Data), "no gateway answers at "+r.gateway.URL)
		testbed.Must(t, r.gateway.Start(r.t.Context()))
		expectAnswer(t, session.Wait("turn/end"), "Here.")
	})

	r.run("the bridge process is killed during a call", func(t *testing.T, session *dshtest.Session) {
		r.startHolding(session, scripted.Say("Back."))
		r.KillBridge()
		wentOn(t, session)
	})

	r.run("the model refuses", func(t *testing.T, session *dshtest.Session) {
		r.gateway.Model.Allow(scripted.RuleSignature) // After a 400 the engine tries again with a changed prompt.
		r.play(use("echo", nil), scripted.Fail(400, "no such thing"))
		expectFailure(t, session.Prompt("Try."), "INVALID_REQUEST", "no such thing")
	})

	r.run("DSH is killed during a call", func(t *testing.T, session *dshtest.Session) {
		r.startHolding(session)
		program := fmt.Sprintf("/proc/%d/exe", r.BridgePID())
		r.Kill()
		testbed.Eventually(t, "the bridge process has ended", func() bool {
			_, err := os.Readlink(program)
			return err != nil
		})
		r.awaitNoRuns()
		r.play(scripted.Say("Back."))
		r.Boot()
		testbed.Eventually(t, "the turn is resumed by itself", func() bool { return session.IsLive() && session.Events().Text() == "Back." })
		expectInOrder(t, transcript(r.lastCall()), "Hold on.", "tool_use: mcp__bridge__hold", "tool_result", "This was cut short")
	})
}

func TestABridgeThatCannotStartFailsOnlyOurProvider(t *testing.T) {
	t.Parallel()
	d := dshtest.Start(t, dshtest.Options{
		Config: object{"hands": "both"},
		Model:  func(dshtest.Request) dshtest.Answer { return dshtest.Answer{Text: "Fine."} },
	})
	expectAnswer(t, d.NewSession("elsewhere").Prompt("Hello."), "Fine.")
	ours := d.NewSessionOn("ours", "subgate", "claude-opus-5")
	expectInOrder(t, ours.Prompt("Hello.").Ending().Error.Message, "can't start", `profile key hands is "both"`)

	d.WriteFile("profiles/test/subgate/installed.json", `{"binary": "/nowhere/subgate"}`)
	expectInOrder(t, ours.Prompt("Hello.").Ending().Error.Message, "/nowhere/subgate", "subgate dsh install")
}

func TestAnEditedProfileTakesEffectOnTheSamePort(t *testing.T) {
	t.Parallel()
	d := dshtest.Install(t, dshtest.Options{})
	listener, err := loopback.Listen(0)
	testbed.Must(t, err)
	port := listener.Addr().(*net.TCPAddr).Port
	listener.Close()
	setName := func(name string) {
		d.WriteFile("profiles/test/cordis.patch.yml", fmt.Sprintf("- {id: subgate, config: {port: %d, serverName: %s}}\n", port, name))
	}
	setName("first")
	d.Boot()
	// DSH starts to watch the file a moment after its boot.
	testbed.Eventually(t, "DSH has reloaded the profile", func() bool {
		setName("second")
		time.Sleep(500 * time.Millisecond)
		return strings.Contains(d.Output(), "value=second")
	})
	d.WaitOutput(fmt.Sprintf(`(?s)value=second.*bridge listening.*:%d/invoke`, port))
	if strings.Contains(d.Output(), "can't start") {
		t.Error("the new bridge process found its port taken")
	}
}
