package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine/install"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/ops/status"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/trial"
)

const usePinned = "run `subgate engine install` and unset GATEWAY_ENGINE"

// enginesOf returns the paths of the engines in use. We are about to run them, so they come from settings that root or our own
// user wrote, and never from a gateway's status.
func enginesOf(rows []status.Row, own *settings.Settings) (paths []string) {
	for _, row := range rows {
		path := engineOf(own)
		if row.Instance != nil && row.Instance.Settings != nil {
			path = engineOf(row.Instance.Settings)
		}
		if !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	return paths
}

func engineOf(config *settings.Settings) string {
	pinned, _, _ := install.Path() // With no path, the check says that there is no engine.
	return cmp.Or(config.Engine, pinned)
}

// checkEngine tests an engine behind a scratch gateway, against a scripted model.
func checkEngine(ctx context.Context, binary, engine string) *section {
	s := &section{subject: fmt.Sprintf("Engine %s, on a scripted model", engine)}
	trials := []trialOf[*trial.Gateway]{
		{"protocol", tryProtocol},
		{"stream", tryStream},
		{"schema", trySchema},
		{"bridged call", tryBridgedCall},
		{"wrong argument", tryWrongArgument},
	}
	box, version, err := startSandbox(ctx, binary, engine)
	if box != nil {
		defer box.Close()
	}
	switch {
	case err != nil:
		s.add("version", fail("%v", err).withFix(usePinned))
	case version != install.EngineVersion:
		s.add("version", fail("it is %s, and subgate relies on %s", version, install.EngineVersion).withFix(usePinned))
	default:
		s.add("version", pass("%s, the pinned one", version))
	}
	if err != nil {
		s.skip("the engine doesn't start", namesOf(trials)...)
	} else {
		runTrials(ctx, s, box, trials, usePinned+"; if this is the pinned engine, report it as a bug")
	}
	return s
}

// startSandbox returns a running sandbox and its engine's version. The caller must close a sandbox that isn't nil, even after an
// error.
func startSandbox(ctx context.Context, binary, engine string) (box *trial.Gateway, version string, err error) {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	if _, err := os.Stat(engine); err != nil {
		return nil, "", fmt.Errorf("there is no engine: %w", err)
	}
	if box, err = trial.New(trial.Options{Binary: binary, Engine: engine, Env: []string{"GATEWAY_SPARES=1"}}); err != nil {
		return nil, "", err
	}
	if err := box.Start(ctx); err != nil {
		return box, "", err
	}
	if err := box.AwaitSpares(ctx, 1); err != nil {
		return box, "", err
	}
	state, err := box.Client.Status(ctx)
	return box, state.Versions.Engine, err
}

// tryProtocol runs a conversation that exercises the engine's undocumented behaviour on which we rely.
func tryProtocol(ctx context.Context, box *trial.Gateway) (string, error) {
	box.Model.Play(scripted.Steps(scripted.Answer(scripted.Shell("echo $((6 * 7)); env")), scripted.Say("four"), scripted.Say("six")))
	request := &agentstream.Request{Messages: []agentstream.Message{
		agentstream.UserText("one"), agentstream.AssistantText("two"), agentstream.UserText("three"),
	}}
	answer, err := box.Client.Ask(ctx, request)
	if err != nil {
		return "", err
	}
	calls := box.Model.Calls()
	if len(calls) != 2 {
		return "", fmt.Errorf("a turn with one tool took %d model calls, not 2", len(calls))
	}
	var history []string
	for _, message := range calls[0].History() {
		history = append(history, fmt.Sprintf("%s: %s", message.Role, strings.TrimSpace(scripted.Text(message.Content))))
	}
	switch shell := scripted.Text(calls[1].Results()); {
	case calls[0].Credential() != trial.Token:
		return "", errors.New("the engine did not pay with the token that it was given")
	case !slices.Equal(history, []string{"user: one", "assistant: two", "user: three"}):
		return "", fmt.Errorf("the model got a different history from the one that was sent: %.200q", history)
	case !strings.HasPrefix(shell, "42\n"):
		return "", fmt.Errorf("the shell tool did not run: %.200q", strings.ReplaceAll(shell, trial.Token, ""))
	case strings.Contains(shell, trial.Token):
		return "", errors.New("the token is in the environment of the shell tool")
	}

	request.Messages = append(request.Messages, agentstream.AssistantText(answer.Text()), agentstream.UserText("five"))
	if answer, err = box.Client.Ask(ctx, request); err != nil {
		return "", err
	}
	if warmth := answer.Done().Engine; warmth != agentstream.EngineLive {
		return "", fmt.Errorf("a follow-up got a %s engine, not the live one", warmth)
	}
	return "history keeps its roles, the shell runs without the token, a follow-up finds its engine", nil
}

func tryStream(ctx context.Context, box *trial.Gateway) (string, error) {
	const text = "Every piece arrives, in order: раз, два, три."
	reply := scripted.Say(text)
	reply.DeltaBytes, reply.Pause = 16, 5*time.Millisecond
	box.Model.Play(scripted.Plain(scripted.Steps(reply)))
	answer, err := box.Client.Ask(ctx, plainRequest(nil))
	if err != nil {
		return "", err
	}
	switch pieces, usage := len(agentstream.EventsOf[agentstream.Text](answer)), answer.Done().Usage; {
	case answer.Text() != text:
		return "", fmt.Errorf("the model said %q, and the caller got %.200q", text, answer.Text())
	case pieces < 2:
		return "", errors.New("the answer came whole, not as it was written")
	case usage != scripted.FixedUsage:
		return "", fmt.Errorf("the model used %+v, and the caller was told %+v", scripted.FixedUsage, usage)
	default:
		return fmt.Sprintf("an answer arrives in %d pieces, with its usage", pieces), nil
	}
}

func plainRequest(bridge *agentstream.Bridge) *agentstream.Request {
	return &agentstream.Request{Messages: []agentstream.Message{agentstream.UserText("go")}, Stream: true, BuiltinTools: new(false), Bridge: bridge}
}
