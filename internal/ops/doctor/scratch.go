package doctor

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/dsh/driver"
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
var probeModule embed.FS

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

	process *driver.Process
	// probe reaches the methods of probe.js.
	probe *rpc.Conn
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
	command := exec.Command(dsh[0], slices.Concat(dsh[1:], []string{"--profile", scratchProfile, "--patch", patch})...)
	command.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + d.home, "TMPDIR=" + d.home, "DSH_HOME=" + d.home, "DSH_TELEMETRY_DISABLED=1"}
	var output logging.Buffer
	command.Dir, command.Stdout, command.Stderr = d.box.Home, &output, &output
	if d.process, err = driver.Start(ctx, command, nil); err != nil {
		return fmt.Errorf("%w: %s", err, firstError(output.String()))
	}
	d.probe = d.process.Conn
	return nil
}

// writeHome installs the plugin, and returns the path of a patch that adds the probe.
func (d *scratchDSH) writeHome(p dshProfile) (patchFile string, err error) {
	if err := profile.Install(d.home, scratchProfile, profile.Options{Binary: p.Binary}, io.Discard); err != nil {
		return "", err
	}
	modules, err := driver.WriteModules(filepath.Join(d.home, "probe"), "ops/doctor", probeModule)
	if err != nil {
		return "", err
	}
	patchFile = filepath.Join(d.home, "probe.patch.yml")
	patch, err := json.Marshal([]object{
		{"id": "hmr", "disabled": true},
		{"id": "subgate", "config": object{
			"gateway": d.box.URL, "gatewayUser": d.box.Owner(), "hands": p.Config.Hands, "serverName": probeServer, "contextWindow": d.window,
		}},
		{"insert": []object{{"id": "probe", "name": filepath.Join(modules, "probe.js")}}},
	}, jsonx.Options)
	policy := fmt.Appendf(nil, "limits:\n  minIntervalSeconds: %d\n  firstDelaySeconds: 1\n", d.minRepeat)
	return patchFile, errors.Join(err,
		os.WriteFile(patchFile, patch, 0o600),
		os.WriteFile(filepath.Join(d.home, "limits", "agent.yml"), policy, 0o600))
}

func (d *scratchDSH) close() {
	if d.process != nil {
		d.process.Stop(syscall.SIGTERM)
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
