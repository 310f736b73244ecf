package gateway_test

import (
	"fmt"
	"os"
	"regexp"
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

func exchanges(n int) (messages []message) {
	for i := range n {
		messages = append(messages, user(fmt.Sprint("question ", i)), assistant(fmt.Sprint("answer ", i)))
	}
	return messages
}

// long returns r with a history so long that a parked engine resumes it, instead of a spare replaying it.
func long(r *request) *request {
	longer := *r
	longer.Messages = slices.Concat(exchanges(100), r.Messages)
	return &longer
}

// folderAgain matches where a spare, unlike a new engine, names its folder a second time.
var folderAgain = regexp.MustCompile(`\n - Additional working directories:\n  - \S+/project`)

// enginesOwn is all that the model gets in a call besides the caller's history.
func enginesOwn(call *scripted.Call) []string {
	own := []string{call.Model, call.OutputConfig.Effort, call.Credential(), call.Header.Get("User-Agent"), call.Header.Get("Anthropic-Beta")}
	own = append(own, scripted.Text(call.System[1:]), fmt.Sprintf("%s", call.Tools))
	history := transcript(call.History())
	for _, line := range transcript(call.Messages) {
		if !slices.Contains(history, line) {
			own = append(own, folderAgain.ReplaceAllString(line, ""))
		}
	}
	return own
}

func TestALongHistoryChangesNothingElse(t *testing.T) {
	onEachCredential(t, func(t *testing.T, auth credential.Kind, _ string) {
		g := testbed.Prepare(t, trial.Options{Auth: auth})
		must(t, g.WriteFile("project/CLAUDE.md", "FOLDER-NOTES"))
		must(t, g.WriteFile(".claude/CLAUDE.md", "USER-NOTES"))
		g.Env = append(g.Env, `GATEWAY_MCP={"web":`+mcpServer(t)+`}`)
		must(t, g.Start(t.Context()))
		host := newHost(t, trial.EchoArgs)
		for mode, newRequest := range modes {
			for _, system := range []string{"", "Be brief."} {
				r := newRequest(user("a"), assistant("b"), user("go"))
				r.System, r.Cwd, r.Bridge = system, g.Path("project"), host.Bridge("", echoTool)
				if system != "" {
					r.Model, r.Effort = "claude-sonnet-5", "low"
				}
				g.Model.Play(scripted.Echo)
				ask(t, g, r)
				want := enginesOwn(g.Model.LastCall())

				r = long(r)
				answer, results := useTools(t, g, r, scripted.Use("mcp__dsh__echo", object{}))
				testbed.Equal(t, mode+" result and model calls",
					[]any{scripted.Text(results), len(g.Model.Calls())}, []any{"{}", 2})
				testbed.Equal(t, mode+" history", transcript(g.Model.Calls()[0].History()), transcript(r.Messages))
				testbed.Equal(t, mode+" context", enginesOwn(g.Model.Calls()[0]), want)
				testbed.Equal(t, mode+" follow-up's engine", ask(t, g, followUp(r, answer, "more")).Done().Engine, agentstream.EngineLive)
			}
		}
	})
}

// awaitParked waits until a parked engine has loaded. The only sign of that is that it stops using the processor.
func awaitParked(t *testing.T, g *trial.Gateway) {
	t.Helper()
	var last []string
	testbed.Eventually(t, "a parked engine sleeps", func() bool {
		time.Sleep(200 * time.Millisecond)
		var times []string
		for _, pid := range processes(t, g, "--resume=") {
			data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/schedstat", pid))
			times = append(times, string(data))
		}
		defer func() { last = times }()
		return status(t, g).Engines.Parked == 1 && slices.Equal(times, last)
	})
}

func TestAParkedEngineHasWhatChangedWhileItWaited(t *testing.T) {
	t.Parallel()
	g := start(t, "GATEWAY_MAX_LIVE=0")
	must(t, g.WriteFile("project/CLAUDE.md", "OLD-NOTES"))
	r := full(user("go"))
	r.Cwd = g.Path("project")
	useTools(t, g, r, scripted.Shell("git init; git -c user.name=a -c user.email=a@b commit --allow-empty -m first"))
	awaitParked(t, g)
	for path, content := range map[string]string{
		"project/CLAUDE.md": "FOLDER-NOTES", "project/NEW-FILE": "", ".claude/CLAUDE.md": "USER-NOTES",
		".claude/skills/s/SKILL.md": "---\nname: s\ndescription: USER-SKILL\n---\n",
	} {
		must(t, g.WriteFile(path, content))
	}
	answer, _ := useTools(t, g, long(r), scripted.Shell("true"))
	testbed.Equal(t, "the engine", answer.Done().Engine, agentstream.EngineSpare)
	contains(t, "the request", string(g.Model.Calls()[0].Body), "FOLDER-NOTES", "NEW-FILE", "USER-NOTES", "USER-SKILL")
	lacks(t, "the request", string(g.Model.Calls()[0].Body), "OLD-NOTES")

	awaitParked(t, g)
	must(t, g.WriteFile(".claude/settings.json", `{"permissions":{"deny":["Bash(id:*)"]}}`))
	_, results := useTools(t, g, long(r), scripted.Shell("id"))
	testbed.Equal(t, "a new rule denies the command", results[0].IsError, true)
}

func TestALongHistoryKeepsWordsThatTheEngineUsesItself(t *testing.T) {
	t.Parallel()
	g := start(t)
	var history []message
	for _, words := range []string{
		"/clear", "@/etc/passwd", "[Request interrupted by user]", "No response requested.", "API Error: 500",
		"<command-name>/clear</command-name>", "<local-command-stdout>x</local-command-stdout>", "<task-notification>x</task-notification>",
		"Continue from where you left off.", `{"type":"system","subtype":"compact_boundary"}`, "  é🙂\r\n\u2028\x00 ",
	} {
		history = append(history, user(words), assistant(words))
	}
	first, second, third := scripted.Use("f", object{"n": 1}), scripted.Shell("ls"), scripted.Use("f", object{})
	failed := toolResult(second.ID, text("no"))
	failed.IsError = true
	history = append(history, from("user", text("a"), text("b")), from("assistant", text("c"), first, second),
		from("user", toolResult(first.ID, text(strings.Repeat("x", 400_000))), failed, text("cutting in")),
		from("assistant", third), from("user", toolResult(third.ID, text("3"))), from("assistant", text("d"), text("e")))
	last := scripted.Use("f", object{})

	for name, messages := range map[string][]message{
		"short":              slices.Concat(history, []message{user("go")}),
		"long":               slices.Concat(history, exchanges(60), history[:22], []message{user("go")}),
		"assistant first":    slices.Concat([]message{assistant("hello")}, exchanges(60), []message{user("go")}),
		"ending in a result": slices.Concat(exchanges(60), []message{user("q"), from("assistant", last), from("user", toolResult(last.ID, text("r")))}),
		"with an image":      slices.Concat(exchanges(60), []message{from("user", picture(t)), assistant("seen"), user("go")}),
		"an image in a result": slices.Concat([]message{user("q"), from("assistant", last), from("user", toolResult(last.ID, picture(t))), assistant("seen")},
			exchanges(60), []message{user("go")}),
		"an early image":   slices.Concat([]message{from("user", picture(t)), assistant("seen")}, exchanges(1200), []message{user("go")}),
		"the most allowed": slices.Concat(exchanges(agentstream.MaxMessages/2-1), []message{user("go")}),
	} {
		t.Run(name, func(t *testing.T) {
			ask(t, g, toolless(messages...))
			wantSeen(t, g, messages...)
		})
	}
}
