package dshtest

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"github.com/subgate/subgate/internal/dsh/driver"
	"github.com/subgate/subgate/internal/dsh/rpc"
)

const pollInterval = 5 * time.Millisecond

// Boot starts DSH in its home, and waits until every plugin is mounted.
func (d *DSH) Boot() {
	d.t.Helper()
	d.check(d.TryBoot())
}

// TryBoot is [DSH.Boot] for a DSH that may fail to start. It first stops the previous one, which may have ended by itself.
func (d *DSH) TryBoot() error {
	d.t.Helper()
	d.Stop()
	patch, err := d.writePatch()
	if err != nil {
		return err
	}
	command := d.Command(append([]string{"--profile", d.Options.Profile, "--patch", patch}, d.Options.Args...)...)
	command.Stdout, command.Stderr = &d.output, &d.output
	ctx, cancel := patient()
	defer cancel()
	model := d.Options.Model
	d.process, err = driver.Start(ctx, command, func(conn *rpc.Conn) {
		rpc.Handle(conn, "model", func(_ context.Context, request Request) (Answer, error) {
			if model == nil {
				return Answer{}, errors.New("dshtest.Options.Model is not set")
			}
			return model(request), nil
		})
	})
	return err
}

// Second boots another DSH on the same home, with no channel. It is stopped at cleanup.
func (d *DSH) Second() *DSH {
	d.t.Helper()
	second := &DSH{Home: d.Home, Work: d.Work, Options: d.Options, t: d.t, modules: d.modules, noGateway: d.noGateway}
	second.Options.Channel = false
	d.t.Cleanup(second.Stop)
	second.Boot()
	return second
}

// Stop ends DSH as a supervisor would, and waits for it and the bridge process.
func (d *DSH) Stop() { d.signal(syscall.SIGTERM) }

// Kill ends DSH with no warning, and waits for the bridge process to end too.
func (d *DSH) Kill() { d.signal(syscall.SIGKILL) }

// Restart stops DSH and boots it again. Sessions come back with [Session.Resume].
func (d *DSH) Restart() {
	d.t.Helper()
	d.Boot()
}

func (d *DSH) signal(signal syscall.Signal) {
	if p := d.process; p != nil {
		d.process = nil
		p.Stop(signal)
	}
}

// Running reports whether DSH has been booted and has not ended since.
func (d *DSH) Running() bool {
	if d.process == nil {
		return false
	}
	select {
	case <-d.process.Exited():
		return false
	default:
		return true
	}
}

// PID returns the ID of DSH's process.
func (d *DSH) PID() int {
	d.t.Helper()
	return d.booted().PID()
}

// Output returns all that DSH and the bridge process have printed, over every boot.
func (d *DSH) Output() string { return d.output.String() }

// WaitOutput waits until the output matches a regular expression, and returns the last match with its groups.
func (d *DSH) WaitOutput(pattern string) []string {
	d.t.Helper()
	expression := regexp.MustCompile(pattern)
	for deadline := time.Now().Add(Timeout); time.Now().Before(deadline); time.Sleep(pollInterval) {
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

var errNotRunning = errors.New("DSH is not running")

func (d *DSH) booted() *driver.Process {
	d.t.Helper()
	if d.process == nil {
		d.check(errNotRunning)
	}
	return d.process
}

// call calls a method of control.js, and fails the test if that fails.
func call[R any](d *DSH, method string, params any) R {
	d.t.Helper()
	result, err := tryCall[R](d, method, params)
	d.check(err)
	return result
}

func tryCall[R any](d *DSH, method string, params any) (result R, err error) {
	err = errNotRunning
	if d.process != nil {
		ctx, cancel := patient()
		defer cancel()
		result, err = rpc.Call[R](ctx, d.process.Conn, method, params)
	}
	if err != nil {
		return result, fmt.Errorf("%s %.300s: %w", method, fmt.Sprint(params), err)
	}
	return result, nil
}
