// Package engine runs the vendor's engine and speaks its stream-json protocol.
//
// [Launcher.Start] starts an engine that waits for a new conversation, which [Engine.Claim] gives it.
// [Launcher.Park] starts one that waits for a transcript, which [Engine.Resume] gives it.
// Then [Engine.Prompt] adds messages, [Engine.Next] reads the turn that follows, and
// [Engine.Record] hands over the transcript as it grows.
// Whatever this package relies on that the vendor doesn't document is pinned by
// conformance_test.go.
package engine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/google/uuid"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/gateway/redact"
)

// patience is how long an engine may be silent while it has only local work to do.
const patience = 15 * time.Second

// Kind is what must be known before an engine starts.
type Kind struct {
	BuiltinTools bool
	// SearchOnly gives an engine with no other built-in tool the web search.
	SearchOnly bool
	// APIKey is empty unless the credential is an API key. A token comes with the [Setup].
	APIKey string
}

// Launcher starts engines.
type Launcher struct {
	path    string
	env     environment
	scratch *scratch
	// withTools and withoutTools are the guesses for engines with and without built-in tools.
	withTools, withoutTools guess
}

// NewLauncher returns a launcher of the engine at path. Engines inherit environ, a list
// of NAME=value, less whatever would change who pays or how the client names itself.
func NewLauncher(path string, environ []string, auth credential.Kind) (*Launcher, error) {
	scratch, err := newScratch()
	if err != nil {
		return nil, fmt.Errorf("make a folder for the engines' temporary files: %w", err)
	}
	env := newEnvironment(environ, auth)
	removeAbandonedLinks(env.configDir())
	return &Launcher{path: path, env: env, scratch: scratch}, nil
}

// Close removes the launcher's temporary files. Its engines must have stopped.
func (l *Launcher) Close() error { return l.scratch.remove() }

// Withheld names the variables that engines don't inherit.
func (l *Launcher) Withheld() []string { return l.env.withheld }

// LoginFile is where the engine keeps its own sign-in.
func (l *Launcher) LoginFile() string { return filepath.Join(l.env.configDir(), credential.LoginFile) }

// Start starts an engine and returns once it is ready for [Engine.Claim].
// Cancelling ctx after that has no effect on it.
func (l *Launcher) Start(ctx context.Context, kind Kind) (*Engine, error) {
	e, err := l.spawn(kind, "/", nil, "--await-claim", "--model="+agentstream.DefaultModel)
	if err != nil {
		return nil, err
	}
	if !kind.SearchOnly {
		e.guessed = e.guess.get()
	}
	if err := e.initialize(ctx, ""); err != nil {
		e.guess.set(toolset{}) // It may be to blame.
		e.Stop()
		return nil, err
	}
	return e, nil
}

// spawn starts an engine in dir, on the file transcript if that isn't nil.
func (l *Launcher) spawn(kind Kind, dir string, transcript *os.File, args ...string) (*Engine, error) {
	leftovers := &leftovers{configDir: l.env.configDir(), sessionID: uuid.NewString()}
	cmd, err := l.command(kind, transcript, leftovers)
	var process *process
	if err == nil {
		defer cmd.ExtraFiles[2].Close()
		cmd.Dir, cmd.Args = dir, append(cmd.Args, args...)
		process, err = startProcess(cmd, leftovers)
	}
	if err != nil {
		return nil, fmt.Errorf("the engine can't start: %w", errors.Join(err, os.RemoveAll(leftovers.tempDir)))
	}
	e := newEngine(process)
	e.kind, e.resumed, e.secrets, e.guess = kind, transcript, redact.Secrets{kind.APIKey}, &l.withoutTools
	if kind.BuiltinTools {
		e.guess = &l.withTools
	}
	return e, nil
}

// command returns the engine's command. Its extra files, descriptors 3 to 5, are the API key, the transcript and our settings.
func (l *Launcher) command(kind Kind, transcript *os.File, leftovers *leftovers) (cmd *exec.Cmd, err error) {
	if leftovers.tempDir, err = l.scratch.newDir(); err != nil {
		return nil, err
	}
	if err := leftovers.leadTranscriptTo(os.DevNull); err != nil {
		return nil, err
	}
	flag := "--session-id=" + leftovers.sessionID
	if transcript != nil {
		flag = "--resume=" + leftovers.transcriptLink()
	}
	cmd = exec.Command(l.path, append(arguments(kind), flag, "--settings=/proc/self/fd/5")...)

	// The settings can't be an argument, since a proxy's URL may hold a password. Nor can they
	// wait for the first request: a parked engine would put off a third of its loading until then.
	var pinned map[string]string
	cmd.Env, pinned = l.env.forEngine(kind, leftovers.tempDir)
	settings, err := sealedFile("settings", encode(l.settings(kind, pinned)))
	if err != nil {
		return nil, err
	}
	cmd.ExtraFiles = []*os.File{nil, transcript, settings}
	if kind.APIKey != "" {
		cmd.Env = append(cmd.Env, "CLAUDE_CODE_API_KEY_FILE_DESCRIPTOR=3")
		if cmd.ExtraFiles[0], err = readOnce(kind.APIKey); err != nil {
			return nil, errors.Join(err, settings.Close())
		}
	}
	return cmd, nil
}

func arguments(kind Kind) []string {
	args := []string{
		"--input-format=stream-json", "--output-format=stream-json", "--verbose", "--include-partial-messages",
		"--await-initialize", "--strict-mcp-config", "--session-mirror", errorLogFlag, "--permission-prompts=none",
	}
	if kind.SearchOnly {
		return append(args, "--tools=WebSearch", "--allowedTools=WebSearch", "--setting-sources=", "--permission-mode=dontAsk")
	}
	if !kind.BuiltinTools {
		return append(args, "--tools=", "--setting-sources=", "--permission-mode=dontAsk")
	}
	// These tools would set work going outside any request, or reach other conversations.
	const outsideRequest = "ScheduleWakeup,Monitor,RemoteTrigger,Workflow,ListAgents,SendMessage"
	return append(args, "--setting-sources=user", "--permission-mode=bypassPermissions", "--disallowedTools="+outsideRequest)
}

// settings returns the engine's settings that outrank the user's.
func (l *Launcher) settings(kind Kind, pinned map[string]string) object {
	settings := object{"env": pinned, "apiKeyHelper": "", "crossSessionInbound": "refuse"}
	// The count would follow each tool's result and take the cache's mark, which words added after a stop would then miss.
	settings["totalTokensReminder"] = "off"
	if !kind.BuiltinTools {
		// When the folder is the user's home, their own CLAUDE.md would pass for the folder's.
		settings["claudeMdExcludes"] = []string{filepath.Join(l.env.configDir(), "**")}
	}
	return settings
}

// initialize sends the first request that an engine takes. system is the host's prompt, if it is known yet.
func (e *Engine) initialize(ctx context.Context, system string) error {
	initialize := object{
		"hooks": hooks(e.kind.BuiltinTools), "forwardSubagentText": true,
		// With a snapshot, a resumed conversation would keep its first system prompt, in silence.
		"systemPromptSnapshot": false,
	}
	if server := e.guessed.server; server != "" {
		e.tools.offer(e.guessed.tools)
		initialize["sdkMcpServers"], initialize["sdkMcpServerConfigs"] = []string{server}, object{server: object{"timeout": toolTimeout}}
	}
	switch {
	case !e.kind.BuiltinTools:
		initialize["systemPrompt"] = []string{system}
	case system != "":
		initialize["appendSystemPrompt"] = system
	}
	e.request("initialize", initialize)
	e.request("set_max_thinking_tokens", object{"max_thinking_tokens": nil, "thinking_display": "summarized"})
	if err := e.awaitReplies(ctx); err != nil {
		return fmt.Errorf("the engine can't start: %w", err)
	}
	return nil
}
