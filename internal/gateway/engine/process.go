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
	// stopGrace is how long an engine has to end its tools and exit before it is killed.
	stopGrace   = 1200 * time.Millisecond
	signInGrace = 5 * time.Second
	signInPoll  = 50 * time.Millisecond
	stderrBytes = 2048
)

// process is an engine as the operating system sees it.
type process struct {
	// conn is its standard input and output. Unlike a pipe, a socket can't be
	// opened again through /proc by the agent's shell, and secrets travel on it.
	conn      *net.UnixConn
	cmd       *exec.Cmd
	stderr    tail
	log       errorLog
	leftovers *leftovers

	// exited is closed once the process has ended and its leftovers are gone.
	exited     chan struct{}
	cleanupErr error
}

// startProcess starts cmd, and closes our copy of the secret that it hands over.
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
	// SIGTERM, and not SIGKILL, since only the engine knows which tools it has running.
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
	_ = p.cmd.Wait() // ending reads the outcome from ProcessState.
	p.log.catchUp()
	_ = p.conn.CloseRead()
	p.cleanupErr = p.leftovers.remove(p.cmd.ProcessState)
	close(p.exited)
}

// stop ends the process in bounded steps, and waits until it is gone.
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

// awaitSignIn waits for the renewal of a sign-in. An engine that ends in the middle of one
// has spent the old refresh token and not saved the new, and its user is signed out.
func (p *process) awaitSignIn() {
	for deadline := time.Now().Add(signInGrace); p.leftovers.refreshingSignIn() && time.Now().Before(deadline); {
		select {
		case <-p.exited:
			return
		case <-time.After(signInPoll):
		}
	}
}

// isIn reports whether the process works in the folder that has the path dir now.
func (p *process) isIn(dir string) bool {
	actual, err := os.Stat(fmt.Sprintf("/proc/%d/cwd", p.cmd.Process.Pid))
	wanted, _ := os.Stat(dir)
	// Where /proc doesn't tell, the engine has ended or hides itself, and the first will show.
	return err != nil || os.SameFile(actual, wanted)
}

// ending says how the process ended. It must have done so.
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

// readOnce returns a file that yields secret to whoever inherits it, and to no one else.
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

// tail keeps the end of what is written to it.
type tail struct {
	mu   sync.Mutex // guards the rest
	data []byte
	cut  bool // the start of data is gone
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
		// The first word may be the end of a secret, which could no longer be recognised and hidden.
		data = bytes.TrimLeftFunc(data, func(r rune) bool { return !unicode.IsSpace(r) })
	}
	return string(bytes.TrimSpace(data))
}
