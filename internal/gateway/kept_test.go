package gateway_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// keptFiles returns the paths of the kept transcripts, oldest first.
func keptFiles(t *testing.T, g *trial.Gateway) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(g.StateDir, "transcripts", "*", "*"))
	must(t, err)
	id := func(path string) string { return strings.Split(filepath.Base(path), ".")[2] }
	slices.SortFunc(paths, func(a, b string) int { return strings.Compare(id(a), id(b)) })
	return paths
}

// overwrite changes what a file holds, and not its mode.
func overwrite(path string, data []byte) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	return errors.Join(os.Chmod(path, 0o600), os.WriteFile(path, data, 0), os.Chmod(path, info.Mode()))
}

// afterCommand runs a command in a conversation, and returns its follow-up.
func afterCommand(t *testing.T, g *trial.Gateway, id, command string) *request {
	t.Helper()
	r := full(user("go"))
	r.ConversationID = id
	answer, _ := useTools(t, g, r, scripted.Shell(command))
	return followUp(r, answer, "next")
}

// recalls reports whether the model, given r, sees words that only the engine had.
func recalls(t *testing.T, g *trial.Gateway, r *request, words string) bool {
	t.Helper()
	g.Model.Play(scripted.Echo)
	ask(t, g, r)
	return mentions(g.Model.LastCall().History(), words)
}

func TestAKeptTranscriptServesOnlyItsConversationAndItsForks(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{Auth: credential.APIKey})
	next := afterCommand(t, g, "a", "echo MINE")
	for _, c := range []struct {
		id, forkOf   string
		guest, wants bool
	}{{id: "b"}, {}, {id: "c", forkOf: "d"}, {id: "a", guest: true}, {id: "e", forkOf: "a", guest: true}, {id: "f", forkOf: "a", wants: true}, {id: "a", wants: true}} {
		r := *next
		r.ConversationID, r.ForkOf, r.Guest = c.id, c.forkOf, c.guest
		if recalls(t, g, &r, "MINE") != c.wants {
			t.Errorf("%+v: the model saw %q", c, transcript(g.Model.LastCall().History()))
		}
	}
}

func TestWithNoIDAFailedRunIsContinuedOnlyWithinAnHour(t *testing.T) {
	t.Parallel()
	g := start(t)
	for name, c := range map[string]struct {
		id              string
		pause, age      time.Duration
		kept, continued bool
	}{
		"a short hold":         {"", time.Minute, 59 * time.Minute, true, true},
		"the next day":         {"", 2 * time.Hour, 24 * time.Hour, false, false},
		"a hold with no end":   {"", 0, 61 * time.Minute, false, false},
		"the next day with ID": {"a", 2 * time.Hour, 24 * time.Hour, true, true},
	} {
		r := full(user(name))
		r.ConversationID, r.Unattended = c.id, true
		g.Model.Play(func(*scripted.Call) scripted.Reply {
			if _, err := g.Client.Pause(t.Context(), c.pause); err != nil {
				t.Error(err)
			}
			return scripted.Answer(scripted.Shell("echo MONDAY"))
		})
		_, held := fail[*agentstream.Error](t, g, r)
		testbed.Equal(t, name+": the code, and kept", []any{held.Code, held.Kept}, []any{agentstream.CodeHeld, c.kept})
		_, err := g.Client.Resume(t.Context())
		must(t, err)

		files := keptFiles(t, g)
		newest := files[len(files)-1]
		testbed.Eventually(t, "the transcript is closed", func() bool {
			info, err := os.Stat(newest)
			return err == nil && info.Mode() == 0o400
		})
		must(t, os.Chtimes(newest, time.Time{}, time.Now().Add(-c.age)))
		testbed.Equal(t, name+": continued", recalls(t, g, r, "MONDAY"), c.continued)
	}
}

func TestWhatIsOnDisk(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{Auth: credential.APIKey, Env: []string{"GATEWAY_MAX_LIVE=0"}})
	guest, title := toolless(user("UNKEPT")), toolless(user("UNKEPT"))
	guest.Guest, guest.ConversationID, title.OneShot = true, "guest", true
	ask(t, g, guest)
	ask(t, g, long(guest))
	ask(t, g, title)
	testbed.Equal(t, "files", keptFiles(t, g), nil)

	next := afterCommand(t, g, "a", "cat "+g.TokenFile)
	testbed.Equal(t, "a secret that a tool printed is given back", recalls(t, g, next, trial.APIKey), true)
	must(t, filepath.WalkDir(filepath.Join(g.StateDir, "transcripts"), func(path string, entry fs.DirEntry, err error) error {
		must(t, err)
		info, err := entry.Info()
		must(t, err)
		testbed.Equal(t, "others' rights to "+path, info.Mode()&0o077, 0)
		return nil
	}))
	for _, path := range append(files(t, g), keptFiles(t, g)...) {
		if data, err := os.ReadFile(path); err == nil {
			lacks(t, path, string(data), trial.APIKey, "UNKEPT")
		}
	}

	g.Env = append(g.Env, "GATEWAY_KEEP=0")
	must(t, g.Restart(t.Context()))
	testbed.Equal(t, "recalled with GATEWAY_KEEP=0", recalls(t, g, next, "cat "), false)
	testbed.Eventually(t, "the files are gone", func() bool { return len(keptFiles(t, g)) == 0 })
}

func TestAStoreThatCannotBeWrittenCostsOnlyARebuild(t *testing.T) {
	t.Parallel()
	g := testbed.Prepare(t, trial.Options{Env: []string{"CLAUDE_CODE_MAX_RETRIES=0"}})
	blocker := filepath.Join(g.StateDir, "transcripts")
	must(t, g.WriteFile(blocker, ""))
	must(t, g.Start(t.Context()))
	next := afterCommand(t, g, "a", "echo MINE")
	contains(t, "the status", status(t, g).Engines.KeepProblem, "not a directory")

	must(t, os.Remove(blocker))
	g.Model.Play(scripted.Steps(scripted.Fail(scripted.StatusOverloaded, "Overloaded")))
	_, failure := fail[*agentstream.Error](t, g, next)
	testbed.Equal(t, "a run whose past wasn't kept is kept", failure.Kept, false)
	testbed.Equal(t, "recalled", recalls(t, g, next, "MINE"), false)
	wantSeen(t, g, next.Messages...)
	testbed.Equal(t, "the status", status(t, g).Engines.KeepProblem, "")
}

func TestASecondGatewayOfTheSameUserSharesTheStore(t *testing.T) {
	t.Parallel()
	first := start(t)
	second := testbed.Start(t, trial.Options{Model: first.Model, Env: []string{"GATEWAY_STATE_DIR=" + first.StateDir}})
	next := afterCommand(t, first, "a", "echo MINE")
	testbed.Equal(t, "recalled by each", []bool{recalls(t, second, next, "MINE"), recalls(t, first, next, "MINE")}, []bool{true, true})
}

func TestATranscriptThatTheVendorRefusesIsRebuilt(t *testing.T) {
	t.Parallel()
	g := start(t)
	next := afterCommand(t, g, "a", "echo POISON")
	g.Model.Allow(scripted.RuleSignature) // The engine retries with more and more of the request removed.
	g.Model.Play(func(call *scripted.Call) scripted.Reply {
		if mentions(call.History(), "POISON") {
			return scripted.Fail(400, "messages.2: not to our taste")
		}
		return scripted.Say("fine")
	})
	_, failure := fail[*agentstream.Error](t, g, next)
	testbed.Equal(t, "the refused run is kept", failure.Kept, false)
	next.Messages = append(next.Messages, user("again"))
	testbed.Equal(t, "the answer", ask(t, g, next).Text(), "fine")
}

func TestAResumedEngineKnowsWhatWasReadAndSaysWhereItsShellIs(t *testing.T) {
	t.Parallel()
	g := start(t)
	must(t, g.WriteFile("sub/notes", "old"))
	r := full(user("go"))
	answer, _ := useTools(t, g, r, scripted.Use("Read", object{"file_path": g.Path("sub/notes")}), scripted.Shell("cd sub"))
	must(t, g.Restart(t.Context()))
	_, results := useTools(t, g, followUp(r, answer, "more"), scripted.Use("Edit", object{"file_path": g.Path("sub/notes"), "old_string": "old", "new_string": "new"}))
	contains(t, "the edit's result", scripted.Text(results), "updated successfully")
	contains(t, "the request", string(g.Model.Calls()[0].Body), fmt.Sprintf("%s (was %s)", g.Home, g.Path("sub")))
}

func TestAnEngineThatSavedALongResultIsTheLastToMakeRoom(t *testing.T) {
	t.Parallel()
	g := start(t, "GATEWAY_MAX_LIVE=1")
	next := afterCommand(t, g, "long", "seq 30000")
	afterCommand(t, g, "short", "seq 3")
	_, results := useTools(t, g, next, scripted.Shell("tail -n 1 ~/.claude/projects/*/*/tool-results/*"))
	testbed.Equal(t, "the end of the saved result", scripted.Text(results), "30000")
}

func TestAnEditOfTheInstructionsReachesTheNextTurn(t *testing.T) {
	t.Parallel()
	g := start(t)
	for mode, newRequest := range modes {
		must(t, g.WriteFile(mode+"/CLAUDE.md", "OLD-NOTES"))
		r := newRequest(user(mode))
		r.Cwd = g.Path(mode)
		r = followUp(r, ask(t, g, r), "more")
		must(t, g.WriteFile(mode+"/CLAUDE.md", "NEWER-NOTES"))
		answer := ask(t, g, r)
		contains(t, mode+" request", string(g.Model.LastCall().Body), "NEWER-NOTES")
		testbed.Equal(t, mode+" thoughts", len(g.Model.LastCall().Thoughts()), 1)
		testbed.Equal(t, mode+" engine after that", ask(t, g, followUp(r, answer, "more")).Done().Engine, agentstream.EngineLive)
	}
}

// This test's server holds a lock for as long as it runs, as one that uses a browser profile does.
func TestAReplacedEngineLetsGoFirst(t *testing.T) {
	t.Parallel()
	g := testbed.Prepare(t, trial.Options{})
	must(t, g.WriteFile("server.sh", stdioServer+"sleep 0.5\n"))
	g.Env = append(g.Env, fmt.Sprintf(`GATEWAY_MCP={"local":{"command":"flock","args":["--nonblock",%q,%q],"env":{"GREETING":"hello"}}}`,
		g.Path("lock"), g.Path("server.sh")))
	must(t, g.Start(t.Context()))
	for _, question := range []string{"first", "edited", "edited again"} {
		r := toolless(user(question))
		r.ConversationID = "a"
		_, results := useTools(t, g, r, scripted.Use("mcp__local__greet", object{}))
		testbed.Equal(t, "the result", scripted.Text(results), "hello")
	}
}
