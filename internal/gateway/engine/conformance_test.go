package engine

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/gateway/engine/install"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// Each test here pins something that the real engine does and its vendor doesn't promise.
// Those that need built-in tools, and so a user other than root, are in package gateway.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var must = testbed.Must

type rig struct {
	*Engine
	t        *testing.T
	launcher *Launcher
	model    *scripted.Model
	home     string
}

func newRig(t *testing.T, script scripted.Script) *rig {
	t.Helper()
	model := testbed.Model(t, script)
	home := t.TempDir()
	launcher, err := NewLauncher(testbed.Engine(t), []string{"HOME=" + home, "PATH=/usr/bin:/bin", "ANTHROPIC_BASE_URL=" + model.URL}, credential.Token)
	must(t, err)
	t.Cleanup(func() { must(t, launcher.Close()) })
	return &rig{t: t, model: model, home: home, launcher: launcher}
}

func spare(t *testing.T, kind Kind, script scripted.Script) *rig {
	t.Helper()
	r := newRig(t, script)
	var err error
	r.Engine, err = r.launcher.Start(t.Context(), kind)
	must(t, err)
	t.Cleanup(r.Stop)
	return r
}

func claimed(t *testing.T, tools []agentstream.Tool, replies ...scripted.Reply) *rig {
	t.Helper()
	r := spare(t, Kind{}, scripted.Steps(replies...))
	must(r.t, r.Claim(r.t.Context(), plainSetup, listing(tools)))
	return r
}

func listing(tools []agentstream.Tool) ToolSource {
	return func(context.Context) ([]agentstream.Tool, error) { return tools, nil }
}

var plainSetup = Setup{Model: agentstream.DefaultModel, Token: trial.Token, ToolServer: "s"}

var oneTool = []agentstream.Tool{{Name: "t", InputSchema: []byte(`{"type":"object","properties":{"n":{"type":"integer"}},"required":["n"]}`)}}

// turn runs a turn in which every tool answers with result, and returns the outputs.
func (r *rig) turn(result ToolResult, messages ...agentstream.Message) []Output {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), testbed.Timeout)
	defer cancel()
	started, err := r.Prompt(ctx, messages)
	must(r.t, err)
	for outputs := []Output{started}; ; {
		output, err := r.Next(ctx)
		must(r.t, err)
		outputs = append(outputs, output)
		switch output := output.(type) {
		case ToolCheck:
			output.Allow()
		case ToolRequest:
			output.Answer(result)
		case BatchEnded:
			output.Continue()
		case Result:
			return outputs
		}
	}
}

func (r *rig) greet() []Output {
	r.t.Helper()
	return r.turn(ToolResult{}, agentstream.UserText("hi"))
}

func all[T Output](outputs []Output) (found []T) {
	for _, output := range outputs {
		if typed, ok := output.(T); ok {
			found = append(found, typed)
		}
	}
	return found
}

func TestConformanceVersion(t *testing.T) {
	testbed.Equal(t, "version", spare(t, Kind{}, scripted.Echo).Version(), install.EngineVersion)
}

func TestConformanceClaimSetsUpTheConversationWithNoModelCall(t *testing.T) {
	r := spare(t, Kind{}, scripted.Echo)
	cwd := t.TempDir()
	must(t, os.WriteFile(filepath.Join(cwd, "CLAUDE.md"), []byte("WRITTEN-AFTER-PARKING"), 0o600))
	must(r.t, r.Claim(r.t.Context(), Setup{Cwd: cwd, System: "SYSTEM", Model: "claude-sonnet-5", Effort: "low", Token: trial.Token, ToolServer: "s"},
		listing(oneTool)))
	r.greet()

	calls := r.model.Calls()
	call := calls[0]
	testbed.Equal(t, "the first and only call",
		[]any{len(calls), call.Model, call.OutputConfig.Effort, call.Credential(), call.System[len(call.System)-1].Text, len(call.Tools)},
		[]any{1, "claude-sonnet-5", "low", trial.Token, "SYSTEM", 1})
	for _, want := range []string{cwd, "WRITTEN-AFTER-PARKING", `"display":"summarized"`} {
		testbed.Equal(t, "the request has "+want, strings.Contains(string(call.Body), want), true)
	}
}

func TestConformanceARefusedClaimCallsNoModel(t *testing.T) {
	r := spare(t, Kind{}, scripted.Echo)
	must(r.t, r.Claim(r.t.Context(), Setup{Cwd: "/no/such/folder", Model: agentstream.DefaultModel, Token: trial.Token}, nil))
	_, err := r.Prompt(t.Context(), []agentstream.Message{agentstream.UserText("hi")})
	if err == nil || !strings.Contains(err.Error(), "refused claim_session") {
		t.Errorf("got %v, want a refused claim", err)
	}
	r.Stop()
	testbed.Equal(t, "model calls", len(r.model.Calls()), 0)
}

func TestConformanceAnAPIKeyIsReadFromADescriptor(t *testing.T) {
	r := spare(t, Kind{APIKey: trial.APIKey}, scripted.Echo)
	must(r.t, r.Claim(r.t.Context(), Setup{Model: agentstream.DefaultModel}, nil))
	r.greet()
	testbed.Equal(t, "key", r.model.LastCall().Header.Get("X-Api-Key"), trial.APIKey)
}

func TestConformanceHistoryOnStdinKeepsItsOrder(t *testing.T) {
	r := claimed(t, nil, scripted.Say("ok"))
	var history []agentstream.Message
	for i := range 60 {
		history = append(history, agentstream.AssistantText(fmt.Sprint("a", i)), agentstream.UserText(fmt.Sprint("/clear @/etc/passwd ", i)))
	}
	r.turn(ToolResult{}, history...)
	testbed.Equal(t, "model calls", len(r.model.Calls()), 1)
	testbed.Equal(t, "history", r.model.LastCall().History(), history)
	testbed.Equal(t, "the file was attached", strings.Contains(string(r.model.LastCall().Body), "root:x:0"), false)
}

func TestConformanceToolCalls(t *testing.T) {
	use := scripted.Use("mcp__s__t", object{"wrong": true})
	r := claimed(t, oneTool, scripted.Answer(use, scripted.Use("mcp__s__absent", object{})), scripted.Say("ok"))
	large := strings.Repeat("x", MaxResultChars)
	outputs := r.turn(ToolResult{Content: []agentstream.MCPBlock{{Type: "text", Text: large}}}, agentstream.UserText("go"))

	requests := all[ToolRequest](outputs)
	testbed.Equal(t, "a call carries its ID, and arguments that nothing has checked",
		[]string{requests[0].CallID, string(requests[0].Args)}, []string{use.ID, `{"wrong":true}`})
	testbed.Equal(t, "the batch lists the call that the engine refused too", len(all[BatchEnded](outputs)[0].Calls), 2)
	testbed.Equal(t, "the largest result passes whole", strings.Contains(scripted.Text(r.model.LastCall().Results()), large), true)
}

func TestConformanceOnlyASuccessfulResultCanEndTheTurn(t *testing.T) {
	for isError, wantCalls := range map[bool]int{false: 1, true: 2} {
		r := claimed(t, oneTool, scripted.Answer(scripted.Use("mcp__s__t", object{"n": 1})), scripted.Say("ok"))
		outputs := r.turn(ToolResult{IsError: isError, EndTurn: true}, agentstream.UserText("go"))
		testbed.Equal(t, "model calls", len(r.model.Calls()), wantCalls)
		testbed.Equal(t, "completed", all[Result](outputs)[0].Completed(), true)
	}
}

func TestConformanceWhichToolsAreDropped(t *testing.T) {
	schema := []byte(`{"type":"object"}`)
	longest := strings.Repeat("n", 128-len("mcp__s__"))
	r := claimed(t, []agentstream.Tool{
		{Name: longest, InputSchema: schema},
		{Name: longest + "n", InputSchema: schema},
		{Name: "typeless", InputSchema: []byte(`{}`)},
		{Name: "odd_key", InputSchema: []byte(`{"type":"object","properties":{"a b":{}}}`)},
	}, scripted.Say("ok"))
	outputs := r.greet()
	kept := []string{"mcp__s__" + longest}
	testbed.Equal(t, "tools upstream", len(r.model.LastCall().Tools), len(kept))
	testbed.Equal(t, "the turn's own list", all[TurnStarted](outputs)[0].Tools, kept)
}

func TestConformanceACutBlockIsNeverWhole(t *testing.T) {
	for _, fault := range []scripted.Fault{scripted.Cut, scripted.ErrorEvent} {
		cut := scripted.Answer(scripted.Think("kept"), agentstream.TextBlock("void"))
		cut.Fault = fault
		var story []string
		for _, output := range claimed(t, nil, cut, scripted.Answer(scripted.Think("again"), agentstream.TextBlock("ok"))).greet() {
			switch output := output.(type) {
			case Block:
				story = append(story, output.Text)
			case StreamEnded:
				story = append(story, "end")
			}
		}
		testbed.Equal(t, "whole blocks and stream ends", story[:3], []string{"kept", "end", "again"})
	}
}

func TestConformanceUsageIsForTheTurnAlone(t *testing.T) {
	r := claimed(t, oneTool, scripted.Say("ok"))
	for i := range 3 {
		if i == 2 {
			r.resume(plainSetup, r.transcript())
		}
		outputs := r.greet()
		testbed.Equal(t, "the call's usage", all[StreamEnded](outputs)[0].Usage, r.model.LastCall().Usage())
		testbed.Equal(t, "the turn's usage", all[Result](outputs)[0].Usage(), r.model.LastCall().Usage())
	}
}

func TestConformanceAFailureIsNotTheModelsText(t *testing.T) {
	outputs := claimed(t, nil, scripted.Fail(400, "prompt is too long: 2 tokens > 1 maximum")).greet()
	testbed.Equal(t, "blocks", len(all[Block](outputs)), 0)
	testbed.Equal(t, "code", all[Result](outputs)[0].Failure().Code, agentstream.CodeContextOverflow)
}

func TestConformanceSIGTERMEndsItCleanly(t *testing.T) {
	r := claimed(t, nil, scripted.Say("ok"))
	r.greet()
	must(t, r.process.cmd.Process.Signal(syscall.SIGTERM))
	<-r.process.exited
	testbed.Equal(t, "exit status", r.process.cmd.ProcessState.ExitCode(), 143)
	must(t, r.CleanupErr())
	var kept []string
	must(t, filepath.WalkDir(r.home, func(path string, _ os.DirEntry, err error) error {
		kept = append(kept, path)
		return err
	}))
	if i := slices.IndexFunc(kept, func(path string) bool { return strings.HasSuffix(path, ".jsonl") }); i >= 0 {
		t.Errorf("the engine kept a transcript: %s", kept[i])
	}
}

func TestAnIdleEngineThatStartsATurnIsGivenUp(t *testing.T) {
	r := claimed(t, nil, scripted.Say("ok"))
	r.greet()
	r.send(object{"type": "user", "message": agentstream.UserText("as if from a timer"), "parent_tool_use_id": nil})
	testbed.Equal(t, "error", fmt.Sprint(r.Idle(t.Context())), errUnasked.Error())
}
