// Package driver starts a DSH and drives it through a plugin, for `subgate doctor` and for the tests.
// The caller supplies the plugin, which calls serve from driver.js and may add methods of its own.
package driver

import (
	"context"
	"embed"
	"errors"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/subgate/subgate/internal/dsh/plugin"
	"github.com/subgate/subgate/internal/dsh/rpc"
)

// stopTimeout is how long DSH has to end before it is killed.
const stopTimeout = 10 * time.Second

//go:embed driver.js
var modules embed.FS

// WriteModules fills a new folder with a caller's JavaScript modules and those that they may import.
// The folder has the layout of this project's folder internal, in which the caller's package is at
// packagePath, so that a relative import means the same in both. It returns the folder of the caller's modules.
func WriteModules(dir, packagePath string, callers fs.FS) (string, error) {
	own := filepath.Join(dir, packagePath)
	return own, errors.Join(
		os.CopyFS(own, callers),
		os.CopyFS(filepath.Join(dir, "dsh", "driver"), modules),
		os.CopyFS(filepath.Join(dir, "dsh", "plugin"), plugin.Files),
		os.WriteFile(filepath.Join(dir, "package.json"), []byte(`{"type": "module"}`), 0o644),
	)
}

// Process is one run of DSH.
type Process struct {
	// Conn reaches the plugin. A call fails once DSH has ended.
	Conn *rpc.Conn

	command *exec.Cmd
	exited  chan struct{}
	serving sync.WaitGroup
}

// Start runs a command that boots DSH, and returns once every plugin is mounted. Unless register is nil,
// it is called first, to add the methods that the plugin may call. After an error, DSH has ended.
func Start(ctx context.Context, command *exec.Cmd, register func(*rpc.Conn)) (*Process, error) {
	socket, err := startWithSocket(command)
	if err != nil {
		return nil, err
	}
	p := &Process{Conn: rpc.New(socket, socket), command: command, exited: make(chan struct{})}
	if register != nil {
		register(p.Conn)
	}
	// An error from either shows as the failure of the next call.
	p.serving.Go(func() { _ = p.Conn.Serve(context.WithoutCancel(ctx)) })
	p.serving.Go(func() {
		_ = command.Wait()
		close(p.exited)
		socket.Close()
	})
	if _, err := rpc.Call[any](ctx, p.Conn, "ready", nil); err != nil {
		// DSH prints its own, better reason as it ends, so it gets no signal.
		p.wait()
		return nil, err
	}
	return p, nil
}

// startWithSocket starts a command with one end of a socket pair as its file descriptor 3, and returns the other end.
func startWithSocket(command *exec.Cmd) (net.Conn, error) {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "driver"), os.NewFile(uintptr(pair[1]), "plugin")
	defer ours.Close()
	defer theirs.Close()
	socket, err := net.FileConn(ours)
	if err != nil {
		return nil, err
	}
	command.ExtraFiles, command.WaitDelay = []*os.File{theirs}, stopTimeout
	if err := command.Start(); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return socket, nil
}

// PID returns the ID of DSH's process.
func (p *Process) PID() int { return p.command.Process.Pid }

// Exited returns a channel that is closed once DSH, and the children that share its output, have ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Stop sends DSH a signal, and waits for it to end.
func (p *Process) Stop(signal syscall.Signal) {
	_ = p.command.Process.Signal(signal) // It may have ended already.
	p.wait()
}

func (p *Process) wait() {
	defer time.AfterFunc(stopTimeout, func() { _ = p.command.Process.Kill() }).Stop()
	p.serving.Wait()
}

// Session describes a session to open in DSH's working folder.
type Session struct {
	ID       string `json:"id"`
	Provider string `json:"provider,omitzero"`
	Model    string `json:"model,omitzero"`
	// ForkOf is the live session whose log the new one inherits.
	ForkOf string `json:"forkOf,omitzero"`
	// Inherits is the number of events that a fork inherits, or 0 for all.
	Inherits int `json:"inherits,omitzero"`
	// Parent is the session that the header names as its parent.
	Parent string `json:"parent,omitzero"`
}

// Open creates a session, and returns the number of events in its log.
func (p *Process) Open(ctx context.Context, session Session) (int, error) {
	return rpc.Call[int](ctx, p.Conn, "open", session)
}

// Prompt sends a person's message to a live session, and returns what was logged until its agent was idle.
func (p *Process) Prompt(ctx context.Context, id, text string) ([]Event, error) {
	return rpc.Call[[]Event](ctx, p.Conn, "prompt", map[string]string{"id": id, "text": text})
}
