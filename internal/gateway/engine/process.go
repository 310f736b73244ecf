package engine

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"time"
	"unicode"
)

const (
	// stopGrace is how long an engine has to stop its tools and exit before it is killed.
	stopGrace   = 1200 * time.Millisecond
	signInGrace = 5 * time.Second
	signInPoll  = 50 * time.Millisecond
	stderrBytes = 2048
)

// process is an engine's operating system process.
type process struct {
	// conn is the engine's standard input and output. It carries secrets, so it is a socket:
	// unlike a pipe, that can't be reopened through /proc by the agent's shell.
	conn      *net.UnixConn
	cmd       *exec.Cmd
	stderr    tail
	log       errorLog
	leftovers *leftovers

	// exited is closed once the process has exited and its leftovers have been removed.
	exited     chan struct{}
	cleanupErr error
}

// startProcess starts cmd, and closes our copy of the descriptor that carries the API key.
func startProcess(cmd *exec.Cmd, leftovers *leftovers) (*process, error) {
	defer cmd.ExtraFiles[0].Close()
	conn, stdio, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer stdio.Close()

	p := &process{conn: conn, cmd: cmd, leftovers: leftovers, exited: make(chan struct{})}
	p.log.rest = &p.stderr
	stderr, err := p.log.open()
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	defer stderr.Close()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdio, stdio, stderr
	// The signal is SIGTERM rather than SIGKILL, because only the engine knows which tools it must stop.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGTERM}

	started := make(chan error)
	go p.supervise(started)
	if err := <-started; err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return p, nil
}

// supervise owns the process from Start to Wait.
func (p *process) supervise(started chan<- error) {
	// Pdeathsig fires when the parent thread ends, so that thread must outlive the child.
	runtime.LockOSThread()
	err := p.cmd.Start()
	started <- err
	if err != nil {
		return
	}
	_ = p.cmd.Wait() // The outcome is read from ProcessState later.
	p.log.catchUp()
	_ = p.conn.CloseRead()
	p.cleanupErr = p.leftovers.remove(p.cmd.ProcessState)
	close(p.exited)
}

// stop sends SIGTERM and, after a grace period, SIGKILL. It returns when the process has exited.
func (p *process) stop() {
	if !p.leftovers.inTurn() {
		p.awaitSignIn()
	}
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	select {
	case <-p.exited:
	case <-time.After(stopGrace):
		p.awaitSignIn()
		_ = p.cmd.Process.Kill()
		<-p.exited
	}
}

// awaitSignIn waits for a refresh of the sign-in to finish. An engine that is stopped during one has
// used the old refresh token without saving the new one, which signs the user out.
func (p *process) awaitSignIn() {
	for deadline := time.Now().Add(signInGrace); p.leftovers.refreshingSignIn() && time.Now().Before(deadline); {
		select {
		case <-p.exited:
			return
		case <-time.After(signInPoll):
		}
	}
}

// isIn reports whether the process's working directory is still the folder at the path dir.
func (p *process) isIn(dir string) bool {
	actual, err := os.Stat(fmt.Sprintf("/proc/%d/cwd", p.cmd.Process.Pid))
	wanted, _ := os.Stat(dir)
	// If /proc can't be read, the engine has either exited, which will be noticed later, or hidden its details.
	return err != nil || os.SameFile(actual, wanted)
}

// ending describes how the process exited. Call it only after the exit.
func (p *process) ending() string {
	return fmt.Sprintf("the engine ended (%s): %s", p.cmd.ProcessState, cmp.Or(p.stderr.String(), "reason not established"))
}

func socketPair() (ours *net.UnixConn, theirs *os.File, err error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	file, theirs := os.NewFile(uintptr(fds[0]), "engine"), os.NewFile(uintptr(fds[1]), "gateway")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return conn.(*net.UnixConn), theirs, nil
}

// readOnce returns a socket from which the process that inherits it, and nobody else, can read secret.
func readOnce(secret string) (*os.File, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer ours.Close()
	if _, err := ours.Write([]byte(secret)); err != nil {
		return nil, errors.Join(err, theirs.Close())
	}
	return theirs, nil
}

// tail keeps the last bytes that were written to it.
type tail struct {
	mu   sync.Mutex // guards the rest
	data []byte
	cut  bool // whether earlier bytes have been dropped
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.data = append(t.data, p...)
	t.cut = t.cut || len(t.data) > stderrBytes
	t.data = t.data[max(0, len(t.data)-stderrBytes):]
	return len(p), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	data := t.data
	if t.cut {
		// The first word may be the end of a secret, which could no longer be recognised and redacted.
		data = bytes.TrimLeftFunc(data, func(r rune) bool { return !unicode.IsSpace(r) })
	}
	return string(bytes.TrimSpace(data))
}
