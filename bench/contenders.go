package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/gateway/engine"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/rig/trial"
)

// settleTime lets the engines that are starting or ending leave the cores.
const settleTime = 300 * time.Millisecond

// contender is one way of putting a request to the engine.
type contender interface {
	// send calls onText at each piece of the answer, and returns all of it.
	send(ctx context.Context, request *agentstream.Request, onText func()) (string, error)
}

// stage is a gateway with its default settings, and the model that all the contenders share.
type stage struct{ *trial.Gateway }

func (b *bench) newStage(s scenario) (stage, error) {
	gateway, err := trial.New(trial.Options{Binary: b.binary, Engine: b.engine, Script: s.script()})
	if err != nil {
		return stage{}, err
	}
	if err := gateway.Start(b.ctx); err != nil {
		return stage{}, errors.Join(err, gateway.Close())
	}
	return stage{gateway}, nil
}

// settle waits until every spare is parked and the machine is quiet.
func (s stage) settle(ctx context.Context) error {
	err := s.AwaitSpares(ctx, 2*settings.DefaultSpares)
	time.Sleep(settleTime)
	return err
}

// engineEnv is the environment of an engine that subgate doesn't start, with the same features switched off.
func (s stage) engineEnv() []string {
	return append(engine.Environ(s.Env),
		"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1", "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS=1", "CLAUDE_CODE_DISABLE_CRON=1")
}

// overHTTP is subgate or the baseline, which share a wire.
type overHTTP struct{ *agentstream.Client }

func (c overHTTP) send(ctx context.Context, request *agentstream.Request, onText func()) (string, error) {
	var answer strings.Builder
	for event, err := range c.Stream(ctx, request) {
		if err != nil {
			return "", err
		}
		switch event := event.(type) {
		case agentstream.Text:
			onText()
			answer.WriteString(event.Text)
		case agentstream.Warning:
			return "", errors.New(event.Message)
		}
	}
	return answer.String(), nil
}

// overAsk is subgate through its command, the process's start included.
type overAsk struct{ stage }

func (c overAsk) send(_ context.Context, request *agentstream.Request, onText func()) (string, error) {
	cmd := c.Command("ask", request.Messages[0].Content[0].Text)
	cmd.Stderr = os.Stderr
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return "", err
	}
	if err := cmd.Start(); err != nil {
		return "", err
	}
	output := bufio.NewReader(stdout)
	if _, err := output.Peek(1); err == nil {
		onText()
	}
	answer, err := io.ReadAll(output)
	return string(answer), errors.Join(err, cmd.Wait())
}

// baseline is the process of baseline.mjs.
type baseline struct {
	overHTTP
	cmd *exec.Cmd
}

// newContest starts a stage, and the baseline on the same model.
func (b *bench) newContest(s scenario) (stage, *baseline, error) {
	stage, err := b.newStage(s)
	if err != nil {
		return stage, nil, err
	}
	baseline, err := b.startBaseline(stage)
	if err != nil {
		err = errors.Join(err, stage.Close())
	}
	return stage, baseline, err
}

func (b *bench) startBaseline(s stage) (*baseline, error) {
	cmd := exec.CommandContext(b.ctx, filepath.Join(dshtest.Dir(), "bin", "node"), b.baseline, b.engine, s.Owner())
	cmd.Dir, cmd.Env, cmd.Stderr = s.Home, append(s.engineEnv(), "CLAUDE_CODE_OAUTH_TOKEN="+trial.Token), os.Stderr
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	server := &baseline{overHTTP{&agentstream.Client{}}, cmd}
	if _, err := fmt.Fscanln(stdout, &server.URL); err != nil {
		return nil, errors.Join(fmt.Errorf("start the baseline: %w", err), server.stop())
	}
	return server, nil
}

func (b *baseline) stop() error {
	err := b.cmd.Process.Kill()
	_ = b.cmd.Wait() // It says only that we killed it.
	return err
}
