package doctor

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/profile"
	"github.com/subgate/subgate/internal/dsh/rpc"
	"github.com/subgate/subgate/internal/jsonx"
	"github.com/subgate/subgate/internal/logging"
	"github.com/subgate/subgate/internal/rig/trial"
)

const (
	scratchProfile = "doctor"
	// maxWindow keeps the context window, in tokens, to one that is quickly filled.
	maxWindow   = 200_000
	stopTimeout = 10 * time.Second
	outputBytes = 400
)

//go:embed probe.js
var probeSource []byte

type object = map[string]any

// scratchDSH is the user's DSH in a home of its own, on a gateway with a scripted model. It has DSH's base
// bundle and our plugin. The profile's other plugins and its alert command stay out: they could do real harm.
type scratchDSH struct {
	home string
	box  *trial.Gateway
	// minRepeat is the policy's least time between two wake-ups, in seconds.
	minRepeat int
	window    int
	// hasStandIn means that the reminders are the probe's, since this DSH has none outside its web app.
	hasStandIn bool

	process *exec.Cmd
	probe   *rpc.Conn
	output  logging.Buffer
	ended   sync.WaitGroup
}

// start boots DSH with a profile's binary and hands. It must be closed, even after an error.
func (d *scratchDSH) start(ctx context.Context, p dshProfile, dsh []string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	d.window = min(p.Config.ContextWindow, maxWindow)
	if d.box, _, err = startSandbox(ctx, p.Binary, p.engine); err != nil {
		return fmt.Errorf("its gateway: %w", err)
	}
	if d.home, err = os.MkdirTemp("", "subgate-doctor-"); err != nil {
		return err
	}
	patch, err := d.writeHome(p)
	if err != nil {
		return err
	}
	if err := d.boot(append(dsh, "--profile", scratchProfile, "--patch", patch)); err != nil {
		return err
	}
	if _, err := rpc.Call[any](ctx, d.probe, "ready", nil); err != nil {
		// DSH gives its own, better reason as it ends.
		d.awaitEnd()
		return fmt.Errorf("%w: %s", err, firstError(d.output.String()))
	}
	return nil
}

// writeHome installs the plugin, and returns the path of a patch that adds the probe.
func (d *scratchDSH) writeHome(p dshProfile) (patchFile string, err error) {
	if err := profile.Install(d.home, scratchProfile, profile.Options{Binary: p.Binary}, io.Discard); err != nil {
		return "", err
	}
	dir := filepath.Join(d.home, "profiles", scratchProfile)
	probeFile, patchFile := filepath.Join(dir, "probe.mjs"), filepath.Join(d.home, "probe.patch.yml")
	patch, err := json.Marshal([]object{
		{"id": "hmr", "disabled": true},
		{"id": "subgate", "config": object{
			"gateway": d.box.URL, "gatewayUser": d.box.Owner(), "hands": p.Config.Hands, "serverName": probeServer, "contextWindow": d.window,
		}},
		{"insert": []object{{"id": "probe", "name": probeFile, "config": object{
			"plugin": filepath.Join(dir, "subgate"), "provider": config.Provider, "model": config.DefaultModel,
		}}}},
	}, jsonx.Options)
	policy := fmt.Appendf(nil, "limits:\n  minIntervalSeconds: %d\n  firstDelaySeconds: 1\n", d.minRepeat)
	return patchFile, errors.Join(err,
		os.WriteFile(patchFile, patch, 0o600),
		os.WriteFile(probeFile, probeSource, 0o600),
		os.WriteFile(filepath.Join(d.home, "limits", "agent.yml"), policy, 0o600))
}

func (d *scratchDSH) boot(command []string) error {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "doctor"), os.NewFile(uintptr(pair[1]), "probe")
	defer ours.Close()
	defer theirs.Close()
	socket, err := net.FileConn(ours)
	if err != nil {
		return err
	}
	process := exec.Command(command[0], command[1:]...)
	process.Dir, process.ExtraFiles, process.WaitDelay = d.box.Home, []*os.File{theirs}, stopTimeout
	process.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + d.home, "TMPDIR=" + d.home, "DSH_HOME=" + d.home, "DSH_TELEMETRY_DISABLED=1"}
	process.Stdout, process.Stderr = &d.output, &d.output
	if err := process.Start(); err != nil {
		return errors.Join(err, socket.Close())
	}
	d.process, d.probe = process, rpc.New(socket, socket)
	// Either ending shows as the failure of the next call.
	d.ended.Go(func() { _ = d.probe.Serve(context.Background()) })
	d.ended.Go(func() {
		_ = process.Wait()
		socket.Close()
	})
	return nil
}

// awaitEnd gives DSH some time to end, and then kills it.
func (d *scratchDSH) awaitEnd() {
	defer time.AfterFunc(stopTimeout, func() { _ = d.process.Process.Kill() }).Stop()
	d.ended.Wait()
}

func (d *scratchDSH) close() {
	if d.process != nil {
		_ = d.process.Process.Signal(syscall.SIGTERM) // It may have ended.
		d.awaitEnd()
	}
	if d.box != nil {
		d.box.Close()
	}
	os.RemoveAll(d.home)
}

// firstError cuts Node's output, which ends in stack traces, to where it says what went wrong.
func firstError(printed string) string {
	if at := strings.Index(printed, "Error:"); at >= 0 {
		printed, _, _ = strings.Cut(printed[at:], "\n")
	}
	return printed[max(0, len(printed)-outputBytes):]
}
