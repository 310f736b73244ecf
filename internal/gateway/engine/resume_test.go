package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

var (
	user      = agentstream.UserText
	assistant = agentstream.AssistantText
	fine      = ToolResult{Content: []agentstream.MCPBlock{{Type: "text", Text: strings.Repeat("fine ", 1000)}}}
)

// transcript returns the entries that have come since it was last called.
func (r *rig) transcript() (entries []Entry) {
	r.Record(func(more []Entry) { entries = append(entries, more...) })
	r.Record(nil)
	return entries
}

// resume replaces the rig's engine with one that has resumed past.
func (r *rig) resume(setup Setup, past []Entry) {
	r.t.Helper()
	var err error
	r.Engine, err = r.launcher.Park(Kind{}, setup.Place())
	must(r.t, err)
	r.t.Cleanup(r.Stop)
	must(r.t, r.Resume(r.t.Context(), setup, listing(oneTool), past))
}

// worked returns an engine in a folder, after a turn with two calls in one message.
func worked(t *testing.T) (*rig, Setup) {
	setup := plainSetup
	setup.Cwd, setup.System = t.TempDir(), "SYSTEM"
	must(t, os.WriteFile(filepath.Join(setup.Cwd, "CLAUDE.md"), []byte("OLD-NOTES"), 0o600))
	use := func() agentstream.Block { return scripted.Use("mcp__s__t", object{"n": 1}) }
	r := spare(t, Kind{}, scripted.Steps(scripted.Answer(use(), use()), scripted.Say("ok")))
	must(r.t, r.Claim(r.t.Context(), setup, listing(oneTool)))
	r.turn(fine, user("replayed"), assistant("yes"), user("again"), assistant("no"), user("SECRET-WORDS"))
	return r, setup
}

func kinds(entries []Entry) (list []EntryKind) {
	for _, entry := range entries {
		if entry.Kind != EntryContext {
			list = append(list, entry.Kind)
		}
	}
	return list
}

func TestConformanceAResumedEngineMakesTheSameRequest(t *testing.T) {
	r, setup := worked(t)
	past := r.transcript()
	testbed.Equal(t, "the entries by the turn's end", kinds(past), []EntryKind{
		EntryBreak, EntryModel, EntryBreak, EntryModel, EntryBreak,
		EntryModel, EntryModel, EntryModel, EntryModel, EntryResults, EntryResults, // A blank text, a thought, two calls and their results.
		EntryModel, EntryModel, EntryModel,
	})
	r.greet()
	live := r.model.LastCall()

	r.resume(setup, past)
	r.greet()
	resumed := r.model.LastCall()
	testbed.Equal(t, "the messages", resumed.Messages, live.Messages)
	testbed.Equal(t, "missed bytes, the token and the features",
		[]any{resumed.Cost().MissedBytes, resumed.Credential(), resumed.Header.Get("Anthropic-Beta")}, []any{0, trial.Token, live.Header.Get("Anthropic-Beta")})
	testbed.Equal(t, "the resumed engine's own entries", kinds(r.transcript()), []EntryKind{EntryBreak, EntryModel, EntryModel, EntryModel})
}

func TestConformanceAnEmptyPromptGoesOnFromAResult(t *testing.T) {
	r, setup := worked(t)
	live, past := r.model.LastCall(), r.transcript()
	r.resume(setup, past[:len(past)-3])
	r.turn(fine, agentstream.Message{Role: agentstream.RoleUser})
	testbed.Equal(t, "the messages", r.model.LastCall().Messages, live.Messages)
}

func TestConformanceAResumedEngineTakesNewInstructionsAndANewPrompt(t *testing.T) {
	r, setup := worked(t)
	testbed.Equal(t, "outdated", r.Outdated(), false)
	must(t, os.WriteFile(filepath.Join(setup.Cwd, "CLAUDE.md"), []byte("NEW-NOTES @more.md"), 0o600))
	must(t, os.WriteFile(filepath.Join(setup.Cwd, "more.md"), []byte("IMPORTED"), 0o600))
	testbed.Equal(t, "outdated after an edit", r.Outdated(), true)

	past, err := WithoutThinking(r.transcript())
	must(t, err)
	setup.System = "ANOTHER"
	r.resume(setup, past)
	r.greet()
	call := r.model.LastCall()
	testbed.Equal(t, "the prompt, thoughts, and the new notes",
		[]any{call.System[len(call.System)-1].Text, len(call.Thoughts()), strings.Contains(string(call.Body), "IMPORTED")}, []any{"ANOTHER", 0, true})
	must(t, os.Remove(filepath.Join(setup.Cwd, "more.md")))
	testbed.Equal(t, "outdated after a change in an import", r.Outdated(), true)
}

func TestOurSettingsCannotBeChangedThroughTheEngine(t *testing.T) {
	r := spare(t, Kind{}, scripted.Echo)
	path := fmt.Sprintf("/proc/%d/fd/5", r.process.cmd.Process.Pid)
	testbed.Equal(t, "a write is refused", errors.Is(os.WriteFile(path, []byte("{}"), 0), fs.ErrPermission), true)
	data, err := os.ReadFile(path)
	must(t, err)
	testbed.Equal(t, "they pin the model's address", strings.Contains(string(data), r.model.URL), true)
}

func TestConformanceEntriesOfOurOwnAreResumed(t *testing.T) {
	r := newRig(t, scripted.Echo)
	for _, messages := range [][]agentstream.Message{nil, {user("/clear"), assistant("b")}} {
		var past []Entry
		for _, message := range messages {
			past = append(past, NewEntry(message))
		}
		r.model.Play(scripted.Echo)
		r.resume(Setup{Model: "claude-sonnet-5", Token: trial.Token}, past)
		r.greet()
		call := r.model.LastCall()
		testbed.Equal(t, "history", call.History(), append(messages, user("hi")))
		testbed.Equal(t, "calls, and the model", []any{len(r.model.Calls()), call.Model}, []any{1, "claude-sonnet-5"})
	}
}

func TestConformanceAStoppedEngineHandsOverItsLastEntries(t *testing.T) {
	r := claimed(t, oneTool, scripted.Answer(scripted.Use("mcp__s__t", object{"n": 1})))
	_, err := r.Prompt(t.Context(), []agentstream.Message{user("go")})
	for output := Output(nil); err == nil && len(all[ToolCheck]([]Output{output})) == 0; {
		output, err = r.Next(t.Context())
	}
	must(t, err)
	r.Stop()
	testbed.Equal(t, "the first entries", kinds(r.transcript())[:4], []EntryKind{EntryBreak, EntryModel, EntryModel, EntryModel})
}

func (r *rig) wantNoWordInAFile() {
	t := r.t
	t.Helper()
	for _, root := range []string{r.home, r.launcher.scratch.lock.Path(), fmt.Sprintf("/proc/%d/fd/4", r.process.cmd.Process.Pid)} {
		must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if target, _ := os.Readlink(path); err == nil && (entry.Type().IsRegular() || strings.HasPrefix(target, "/memfd:transcript")) {
				data, _ := os.ReadFile(path)
				testbed.Equal(t, path+" has the prompt", strings.Contains(string(data), "SECRET-WORDS"), false)
			}
			return nil // The engines' own files come and go.
		}))
	}
}

func TestConformanceTheEngineSavesNothingOfAPromptInAFolderOfAnyName(t *testing.T) {
	const dot = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
	prompt := user("SECRET-WORDS")
	prompt.Content = append(prompt.Content, agentstream.Block{Type: agentstream.BlockImage, Source: &agentstream.Source{Type: "base64", MediaType: "image/png", Data: dot}})
	for _, name := range []string{"a b.c_e\u0301й🙂", strings.Repeat("й", 100) + strings.Repeat("n", 50)} {
		setup, folder := plainSetup, filepath.Join(t.TempDir(), name)
		setup.Cwd = filepath.Join(t.TempDir(), "link")
		must(t, errors.Join(os.Mkdir(folder, 0o700), os.Symlink(folder, setup.Cwd)))
		r := spare(t, Kind{}, scripted.Echo)
		must(r.t, r.Claim(r.t.Context(), setup, listing(oneTool)))
		for range 2 {
			r.turn(fine, prompt)
			history := r.model.LastCall().History()
			testbed.Equal(t, "the prompt", history[len(history)-1], prompt)
			r.wantNoWordInAFile()
			r.resume(setup, r.transcript())
		}
	}
}

// Only the vendor's own server can refresh a sign-in, so a test can pin only the lock's name.
func TestConformanceTheEngineNamesTheLockOfASignIn(t *testing.T) {
	if err := exec.Command("grep", "-qF", signInLock, testbed.Engine(t)).Run(); err != nil {
		t.Errorf("the engine doesn't hold the name %s: %v", signInLock, err)
	}
}

func TestConformanceAProbeIsAnsweredInMidCall(t *testing.T) {
	r := claimed(t, nil, scripted.Reply{Blocks: agentstream.Content{agentstream.TextBlock("half")}, Fault: scripted.Stall})
	_, err := r.Prompt(t.Context(), []agentstream.Message{user("go")})
	for output := Output(nil); err == nil; {
		switch output, err = r.Next(t.Context()); output := output.(type) {
		case StreamStarted:
			r.Probe()
		case reply:
			testbed.Equal(t, "the reply", output.Request, "get_binary_version")
			return
		}
	}
	t.Fatal(err)
}

func TestConformanceAClaimedAndAResumedEngineOpenAHostsPromptAlike(t *testing.T) {
	r, setup := worked(t)
	claimed := r.model.LastCall().System
	r.resume(setup, nil)
	r.greet()
	testbed.Equal(t, "the system prompt", claimed[1:], r.model.LastCall().System[1:])
	testbed.Equal(t, "it names the vendor's CLI", strings.Contains(scripted.Text(claimed[1:]), "Claude Code"), false)
}

func TestAParkedEngineWhoseFolderWasReplacedIsRefused(t *testing.T) {
	r, setup := newRig(t, scripted.Echo), Setup{Cwd: filepath.Join(t.TempDir(), "work"), Model: agentstream.DefaultModel}
	must(t, os.Mkdir(setup.Cwd, 0o700))
	e, err := r.launcher.Park(Kind{}, setup.Place())
	must(t, err)
	defer e.Stop()
	must(t, os.Rename(setup.Cwd, setup.Cwd+".old"))
	must(t, os.Mkdir(setup.Cwd, 0o700))
	testbed.Equal(t, "error", fmt.Sprint(e.Resume(t.Context(), setup, nil, nil)), "the engine's folder has been replaced")
}

func TestAnIdleEngineIsNotStoppedWhileASignInIsRenewed(t *testing.T) {
	r := claimed(t, nil, scripted.Say("ok"))
	r.greet()
	lock := filepath.Join(r.home, ".claude", signInLock)
	must(t, os.Mkdir(lock, 0o700))
	go r.Stop()
	select {
	case <-r.process.exited:
		t.Error("the engine was stopped with the lock held")
	case <-time.After(stopGrace):
	}
	must(t, os.Remove(lock))
	r.Stop()
	testbed.Equal(t, "exit status", r.process.cmd.ProcessState.ExitCode(), 143)
}

func TestTheLinksOfAKilledGatewayAreRemoved(t *testing.T) {
	config := t.TempDir()
	project := filepath.Join(config, "projects", "p")
	must(t, os.MkdirAll(filepath.Join(project, "ours", "subagents"), 0o700))
	must(t, os.Symlink(filepath.Join(config, "subgate-engines-1", "1", "ours.jsonl"), filepath.Join(project, "ours.jsonl")))
	must(t, os.Symlink(filepath.Join(config, "gone"), filepath.Join(project, "linked.jsonl")))
	must(t, os.WriteFile(filepath.Join(project, "users.jsonl"), nil, 0o600))
	removeAbandonedLinks(config)
	left, err := fs.Glob(os.DirFS(project), "*")
	must(t, err)
	testbed.Equal(t, "what is left", slices.Sorted(slices.Values(left)), []string{"linked.jsonl", "users.jsonl"})
}
