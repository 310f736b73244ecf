package dshtest

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/subgate/subgate/internal/dsh/rpc"
)

const (
	pollInterval = 5 * time.Millisecond
	stopTimeout  = 10 * time.Second
)

// process is one run of DSH.
type process struct {
	command *exec.Cmd
	driver  *rpc.Conn
	ended   sync.WaitGroup
}

// Boot starts DSH in its home, and waits until every plugin is mounted.
func (d *DSH) Boot() {
	d.t.Helper()
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	d.check(err)
	ours, theirs := os.NewFile(uintptr(pair[0]), "dshtest"), os.NewFile(uintptr(pair[1]), "driver")
	socket, err := net.FileConn(ours)
	d.check(errors.Join(err, ours.Close()))

	command := d.Command(append([]string{"--profile", d.Options.Profile, "--patch", d.writePatch()}, d.Options.Args...)...)
	command.Stdout, command.Stderr, command.ExtraFiles = &d.output, &d.output, []*os.File{theirs}
	command.WaitDelay = stopTimeout
	d.check(errors.Join(command.Start(), theirs.Close()))

	p := &process{command: command, driver: rpc.New(socket, socket)}
	model := d.Options.Model
	rpc.Handle(p.driver, "model", func(_ context.Context, request Request) (Answer, error) {
		if model == nil {
			return Answer{}, errors.New("dshtest.Options.Model is not set")
		}
		return model(request), nil
	})
	// Either ending shows as the failure of the next call.
	p.ended.Go(func() { _ = p.driver.Serve(context.Background()) })
	p.ended.Go(func() { _ = command.Wait() })
	d.process = p
	call[any](d, "ready", nil)
}

// Stop ends DSH as a supervisor would, and waits for it and the bridge process.
func (d *DSH) Stop() { d.signal(syscall.SIGTERM) }

// Kill ends DSH with no warning, and waits for the bridge process to end too.
func (d *DSH) Kill() { d.signal(syscall.SIGKILL) }

// Restart stops DSH and boots it again. Sessions come back with [Session.Resume].
func (d *DSH) Restart() {
	d.t.Helper()
	d.Stop()
	d.Boot()
}

func (d *DSH) signal(signal syscall.Signal) {
	p := d.process
	if p == nil {
		return
	}
	d.process = nil
	_ = p.command.Process.Signal(signal) // It may have ended.
	defer time.AfterFunc(stopTimeout, func() { _ = p.command.Process.Kill() }).Stop()
	p.ended.Wait()
}

// Output returns all that DSH and the bridge process have printed, over every boot.
func (d *DSH) Output() string { return d.output.String() }

// WaitOutput waits until the output matches a regular expression, and returns the last match with its groups.
func (d *DSH) WaitOutput(pattern string) []string {
	d.t.Helper()
	expression := regexp.MustCompile(pattern)
	for deadline := time.Now().Add(Patience); time.Now().Before(deadline); time.Sleep(pollInterval) {
		if matches := expression.FindAllStringSubmatch(d.Output(), -1); matches != nil {
			return matches[len(matches)-1]
		}
	}
	d.t.Fatalf("DSH printed nothing that matches %s", pattern)
	return nil
}

// BridgePID returns the id of the bridge process that started last.
func (d *DSH) BridgePID() int {
	d.t.Helper()
	pid, err := strconv.Atoi(d.WaitOutput(`"bridge starting".* pid=(\d+)`)[1])
	d.check(err)
	return pid
}

// KillBridge kills the bridge process, and waits until the plugin has noticed.
func (d *DSH) KillBridge() {
	d.t.Helper()
	const death = "the bridge process ended with SIGKILL"
	deaths := len(regexp.MustCompile(death).FindAllString(d.Output(), -1))
	d.check(syscall.Kill(d.BridgePID(), syscall.SIGKILL))
	d.WaitOutput(`(?s)(.*?` + death + `){` + strconv.Itoa(deaths+1) + `}`)
}

func call[R any](d *DSH, method string, params any) R {
	d.t.Helper()
	if d.process == nil {
		d.t.Fatalf("dshtest: %s: DSH is not running", method)
	}
	ctx, cancel := patient()
	defer cancel()
	result, err := rpc.Call[R](ctx, d.process.driver, method, params)
	if err != nil {
		d.t.Fatalf("dshtest: %s %.300v: %v", method, params, err)
	}
	return result
}
