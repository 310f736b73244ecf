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
	"strconv"
	"strings"
	"syscall"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/rig/trial"
)

// contender is one way of putting a request to the engine.
type contender interface {
	// send calls onText at each piece of the answer, and returns all of it.
	send(ctx context.Context, request *agentstream.Request, onText func()) (string, error)
}

// server is a contender that runs as a process, and keeps conversations.
type server interface {
	contender
	restart()
	// crash is restart with a kill.
	crash()
	client() *agentstream.Client
	PID() int
}

// overHTTP is subgate through its Go client.
type overHTTP struct{ *stage }

func (c overHTTP) restart()                    { c.h.check(c.Restart(c.ctx)) }
func (c overHTTP) crash()                      { c.h.check(c.Crash(c.ctx)) }
func (c overHTTP) client() *agentstream.Client { return c.Client }

func (c overHTTP) send(ctx context.Context, request *agentstream.Request, onText func()) (string, error) {
	return stream(ctx, c.Client, request, onText)
}

func stream(ctx context.Context, client *agentstream.Client, request *agentstream.Request, onText func()) (string, error) {
	var answer strings.Builder
	for event, err := range client.Stream(ctx, request) {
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
type overAsk struct{ *stage }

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

// maxLive is how many conversations keep an engine, in the gateway by default and in the SDK's server.
const maxLive = 8

// sdk is the process of baseline.mjs, which shares subgate's wire.
type sdk struct {
	stage *stage
	// spares is 0 for the cold baseline, which keeps no engine of any kind.
	spares int
	// env has the credential, and any other additions to the engines' environment.
	env  []string
	wire *agentstream.Client
	cmd  *exec.Cmd
}

// planToken gives the SDK's engines the made-up token of a plan.
const planToken = "CLAUDE_CODE_OAUTH_TOKEN=" + trial.Token

func (s *stage) startWarmSDK() *sdk { return s.startSDK(settings.DefaultSpares, planToken) }
func (s *stage) startColdSDK() *sdk { return s.startSDK(0, planToken) }

func (s *stage) startSDK(spares int, env ...string) *sdk {
	server := &sdk{stage: s, spares: spares, env: env}
	s.h.Cleanup(server.stop)
	server.start()
	return server
}

func (s *sdk) start() {
	node, h := filepath.Join(dshtest.Dir(), "bin", "node"), s.stage.h
	cmd := exec.Command(node, s.stage.baseline, s.stage.engine, s.stage.Owner(), strconv.Itoa(s.spares), strconv.Itoa(maxLive), agentstream.DefaultModel)
	cmd.Dir, cmd.Env, cmd.Stderr = s.stage.Home, append(s.stage.engineEnv(), s.env...), os.Stderr
	stdout, err := cmd.StdoutPipe()
	h.check(err)
	h.check(cmd.Start())
	s.cmd, s.wire = cmd, &agentstream.Client{}
	if _, err := fmt.Fscanln(stdout, &s.wire.URL); err != nil {
		h.Fatalf("start the baseline: %v", err)
	}
}

func (s *sdk) stop() {
	if s.cmd != nil {
		s.wire.Close()
		s.stage.h.check(errors.Join(s.cmd.Process.Signal(syscall.SIGTERM), s.cmd.Wait()))
		s.cmd = nil
	}
}

func (s *sdk) restart() {
	s.stop()
	s.start()
}

func (s *sdk) crash() {
	s.wire.Close()
	s.stage.h.check(s.cmd.Process.Kill())
	_ = s.cmd.Wait() // It reports the kill.
	s.start()
}

func (s *sdk) client() *agentstream.Client { return s.wire }
func (s *sdk) PID() int                    { return s.cmd.Process.Pid }

func (s *sdk) send(ctx context.Context, request *agentstream.Request, onText func()) (string, error) {
	return stream(ctx, s.wire, request, onText)
}
