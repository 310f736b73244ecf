package trial

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"syscall"
	"time"

	"github.com/subgate/subgate/agentstream"
)

const (
	pollInterval = 5 * time.Millisecond
	stopTimeout  = 30 * time.Second
)

var listening = regexp.MustCompile(`msg=listening url=(http://127\.0\.0\.1:(\d+))\n`)

type process struct {
	cmd    *exec.Cmd
	exited chan struct{}
	err    error
}

// Command returns a subgate command that runs as the gateway's user, in the gateway's environment.
func (g *Gateway) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(g.binary, args...)
	cmd.Dir, cmd.Env = g.Home, append([]string{"GATEWAY_PORT=" + g.port}, g.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if g.UID != os.Geteuid() {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(g.UID), Gid: uint32(g.UID)}
	}
	return cmd
}

// Start starts the gateway, and returns once it is listening. A later start reuses the same port.
func (g *Gateway) Start(ctx context.Context) error {
	logged := len(g.Log())
	p := &process{cmd: g.Command("serve"), exited: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = &g.log, &g.log
	if g.Stdin != nil {
		p.cmd.Stdin = g.Stdin
	}
	if err := p.cmd.Start(); err != nil {
		return fmt.Errorf("start the gateway: %w", err)
	}
	g.process = p
	go func() {
		p.err = p.cmd.Wait()
		close(p.exited)
	}()

	for {
		if found := listening.FindStringSubmatch(g.Log()[logged:]); found != nil {
			g.URL, g.port = found[1], found[2]
			g.Client = &agentstream.Client{URL: g.URL, Owner: g.Owner()}
			return nil
		}
		select {
		case <-time.After(pollInterval):
		case <-p.exited:
			g.process = nil
			return fmt.Errorf("the gateway ended (%s):\n%s", p.cmd.ProcessState, g.Log()[logged:])
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// AwaitSpares waits until the gateway has no run in progress, and at least n spares are ready.
func (g *Gateway) AwaitSpares(ctx context.Context, n int) error {
	for {
		status, err := g.Client.Status(ctx)
		switch {
		case err != nil:
			return err
		case status.Engines.Spares >= n && status.Runs.Active == 0:
			return nil
		case status.Engines.Problem != "" && !status.Engines.Starting:
			return errors.New(status.Engines.Problem)
		}
		time.Sleep(4 * pollInterval)
	}
}

// PID returns the gateway's process ID.
func (g *Gateway) PID() int { return g.process.cmd.Process.Pid }

// Stop sends the gateway SIGTERM, and returns an error unless it then exits cleanly.
func (g *Gateway) Stop() error { return g.end(syscall.SIGTERM) }

// Kill ends the gateway with SIGKILL.
func (g *Gateway) Kill() { _ = g.end(syscall.SIGKILL) }

// Restart stops the gateway and starts it again, with the same port and files.
func (g *Gateway) Restart(ctx context.Context) error {
	if err := g.Stop(); err != nil {
		return err
	}
	return g.Start(ctx)
}

// Crash kills the gateway and starts it again, with the same port and files.
func (g *Gateway) Crash(ctx context.Context) error {
	g.Kill()
	return g.Start(ctx)
}

func (g *Gateway) end(signal syscall.Signal) error {
	p := g.process
	if p == nil {
		return nil
	}
	g.process = nil
	if g.Client != nil {
		g.Client.Close()
	}
	_ = p.cmd.Process.Signal(signal) // If it has already exited, p.err says how.
	defer time.AfterFunc(stopTimeout, func() { _ = p.cmd.Process.Kill() }).Stop()
	<-p.exited
	if p.err != nil {
		return fmt.Errorf("the gateway did not stop cleanly: %w", p.err)
	}
	return nil
}

// Log returns all that the gateway has logged.
func (g *Gateway) Log() string { return g.log.String() }
