// Package engine runs the vendor's engine and speaks its stream-json protocol.
//
// [Launcher.Start] starts an engine that waits for [Engine.Claim] to give it a new conversation. [Launcher.Park] starts
// one that waits for [Engine.Resume] to give it a transcript. After that, [Engine.Prompt] adds messages, [Engine.Next]
// reads the resulting turn, and [Engine.Record] delivers the transcript as it grows.
//
// The conformance tests pin every undocumented behaviour that this package relies on.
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

// localTimeout is how long an engine may be silent while it has only local work to do.
const localTimeout = 15 * time.Second

// Kind holds the settings that must be known before an engine starts.
type Kind struct {
	BuiltinTools bool
	// SearchOnly gives the engine web search, and no other built-in tool.
	SearchOnly bool
	// APIKey is empty unless the credential is an API key. A token is passed later, in the [Setup].
	APIKey string
}

// Launcher starts engines.
type Launcher struct {
	path    string
	env     environment
	scratch *scratch
	// withTools and withoutTools are the toolsets to preload in engines with and without built-in tools.
	withTools, withoutTools guess
}

// NewLauncher returns a launcher for the engine at path. Engines inherit environ, a list of NAME=value entries,
// except for the variables that would change who pays or how the client identifies itself.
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

// LoginFile returns the path at which the engine stores its own sign-in.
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
		e.guess.set(toolset{}) // The preloaded tools may have caused the failure.
		e.Stop()
		return nil, err
	}
	return e, nil
}

// spawn starts an engine in dir. If transcript is not nil, the engine resumes from that file.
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

// command builds the engine's command. Descriptors 3, 4 and 5 carry the API key, the transcript and our settings.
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

	// The settings can't be passed as an argument, because a proxy URL may contain a password. They can't be sent with the
	// first request either, because a parked engine would postpone a third of its loading until then.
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
	// These tools would start work outside any request, or reach other conversations.
	const outsideRequest = "ScheduleWakeup,Monitor,RemoteTrigger,Workflow,ListAgents,SendMessage"
	return append(args, "--setting-sources=user", "--permission-mode=bypassPermissions", "--disallowedTools="+outsideRequest)
}

// settings returns the engine settings that override the user's.
func (l *Launcher) settings(kind Kind, pinned map[string]string) object {
	settings := object{"env": pinned, "apiKeyHelper": "", "crossSessionInbound": "refuse"}
	// The token count would follow each tool result and carry the cache breakpoint,
	// so a message added after a stop would miss the cache.
	settings["totalTokensReminder"] = "off"
	if !kind.BuiltinTools {
		// If the work folder is the user's home, their personal CLAUDE.md would otherwise be loaded as the folder's.
		settings["claudeMdExcludes"] = []string{filepath.Join(l.env.configDir(), "**")}
	}
	return settings
}

// initialize sends the request that an engine must receive first. system is the host's prompt, if that is known yet.
func (e *Engine) initialize(ctx context.Context, system string) error {
	initialize := object{
		"hooks": hooks(e.kind.BuiltinTools), "forwardSubagentText": true,
		// With a snapshot, a resumed conversation would silently keep its original system prompt.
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
