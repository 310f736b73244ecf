// Package engine runs the vendor's engine and speaks its stream-json protocol.
//
// A [Launcher] starts an engine and parks it. [Engine.Claim] gives it a conversation's
// settings, [Engine.Prompt] its messages, and [Engine.Next] reads the turn that follows.
// For a long history, [Launcher.Resume] takes the place of the first two steps.
// Whatever this package relies on that the vendor doesn't document is pinned by
// conformance_test.go.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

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
	// APIKey is empty unless the credential is an API key. A token comes with the claim.
	APIKey string
}

// Launcher starts engines.
type Launcher struct {
	path    string
	env     environment
	scratch *scratch
}

// NewLauncher returns a launcher of the engine at path. Engines inherit environ, a list
// of NAME=value, less whatever would change who pays or how the client names itself.
func NewLauncher(path string, environ []string, auth credential.Kind) (*Launcher, error) {
	scratch, err := newScratch()
	if err != nil {
		return nil, fmt.Errorf("make a folder for the engines' temporary files: %w", err)
	}
	return &Launcher{path: path, env: newEnvironment(environ, auth), scratch: scratch}, nil
}

// Close removes the launcher's temporary files. Its engines must have stopped.
func (l *Launcher) Close() error { return l.scratch.remove() }

// Withheld names the variables that engines don't inherit.
func (l *Launcher) Withheld() []string { return l.env.withheld }

// LoginFile is where the engine keeps its own sign-in.
func (l *Launcher) LoginFile() string { return filepath.Join(l.env.configDir(), credential.LoginFile) }

// launch is what differs between an engine that is parked and one that resumes.
type launch struct {
	Kind
	dir   string
	args  []string
	token string
	// system is appended to the engine's prompt.
	system string
	// transcript is the conversation to resume, if any.
	transcript *os.File
}

// Start starts an engine and returns once it is parked, ready for a claim.
// Cancelling ctx after that has no effect on it.
func (l *Launcher) Start(ctx context.Context, kind Kind) (*Engine, error) {
	return l.start(ctx, launch{Kind: kind, dir: "/", args: []string{"--await-claim", "--model=" + agentstream.DefaultModel}})
}

func (l *Launcher) start(ctx context.Context, how launch) (*Engine, error) {
	traces := &traces{configDir: l.env.configDir()}
	cmd, pinned, err := l.command(how, traces)
	var process *process
	if err == nil {
		process, err = startProcess(cmd, traces)
	}
	if err != nil {
		return nil, fmt.Errorf("the engine can't start: %w", errors.Join(err, os.RemoveAll(traces.tempDir)))
	}
	e := newEngine(process)
	e.kind = how.Kind
	e.secrets = redact.Secrets{how.APIKey, how.token}
	if err := e.initialize(ctx, how, l.settings(how.Kind, pinned)); err != nil {
		e.Stop()
		return nil, fmt.Errorf("the engine can't start: %w", err)
	}
	return e, nil
}

// command returns the engine's command, and the variables that the user's settings must not change.
func (l *Launcher) command(how launch, traces *traces) (cmd *exec.Cmd, pinned map[string]string, err error) {
	if traces.tempDir, err = l.scratch.newDir(); err != nil {
		return nil, nil, err
	}
	cmd = exec.Command(l.path, append(arguments(how.Kind), how.args...)...)
	cmd.Dir = how.dir
	cmd.Env, pinned = l.env.forEngine(how.Kind, traces.tempDir)

	// The extra files are descriptors 3 and 4.
	cmd.ExtraFiles = []*os.File{nil, how.transcript}
	if how.transcript != nil {
		// The engine takes a transcript only by a name such as this.
		name := filepath.Join(traces.tempDir, "history.jsonl")
		if err := os.Symlink("/proc/self/fd/4", name); err != nil {
			return nil, nil, err
		}
		cmd.Args = append(cmd.Args, "--resume="+name)
	}
	switch {
	case how.APIKey != "":
		cmd.Env = append(cmd.Env, "CLAUDE_CODE_API_KEY_FILE_DESCRIPTOR=3")
		cmd.ExtraFiles[0], err = readOnce(how.APIKey)
	case how.token != "":
		cmd.Env = append(cmd.Env, "CLAUDE_CODE_OAUTH_TOKEN_FILE_DESCRIPTOR=3")
		cmd.ExtraFiles[0], err = readOnce(how.token)
	}
	return cmd, pinned, err
}

func arguments(kind Kind) []string {
	args := []string{
		"--input-format=stream-json", "--output-format=stream-json", "--verbose", "--include-partial-messages",
		"--await-initialize", "--initialize-fields=settings", "--strict-mcp-config", "--no-session-persistence", "--permission-prompts=none",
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
	if !kind.BuiltinTools {
		// When the folder is the user's home, their own CLAUDE.md would pass for the folder's.
		settings["claudeMdExcludes"] = []string{filepath.Join(l.env.configDir(), "**")}
	}
	return settings
}

func (e *Engine) initialize(ctx context.Context, how launch, settings object) error {
	// The settings go on stdin, since a proxy's URL may hold a password.
	initialize := object{"hooks": hooks(how.BuiltinTools), "settings": settings, "forwardSubagentText": true}
	switch {
	case !how.BuiltinTools:
		initialize["systemPrompt"] = []string{how.system}
	case how.system != "":
		initialize["appendSystemPrompt"] = how.system
	}
	e.request("initialize", initialize)
	e.request("set_max_thinking_tokens", object{"max_thinking_tokens": nil, "thinking_display": "summarized"})
	if err := e.awaitReplies(ctx); err != nil {
		return err
	}
	if !e.settingsApplied {
		return fmt.Errorf("version %s did not take our settings; run `subgate engine install` and unset GATEWAY_ENGINE", cmp.Or(e.version, "unknown"))
	}
	return nil
}
