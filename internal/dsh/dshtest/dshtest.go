// Package dshtest runs a real DSH with subgate's plugin installed, for tests and benchmarks.
// `make setup` installs the two versions that it can run; see [Version].
package dshtest

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/dsh/driver"
	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/jsonx"
	"github.com/subgate/subgate/internal/logging"
	"github.com/subgate/subgate/internal/rig/testbed"
)

// Timeout bounds every wait. It is long, for a loaded machine.
const Timeout = testbed.Timeout

//go:embed *.js shapes standin
var modules embed.FS

// TB is the part of [testing.TB] that this package uses, which a program can supply too.
// Whatever goes wrong is reported through Fatalf, which must not return.
type TB interface {
	Helper()
	Cleanup(func())
	TempDir() string
	Failed() bool
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Options says what to run.
type Options struct {
	// Binary is the subgate to install. In a test it defaults to [testbed.Binary].
	Binary string
	// Version defaults to the one that [EachVersion] or [On] has chosen for the test, and otherwise to [Whole].
	Version Version
	// Home is the folder for DSH_HOME. It defaults to a temporary one.
	Home string
	// Channel mounts a stand-in for the Telegram channel. See [Session.Telegram].
	Channel bool
	// Profile defaults to one with only DSH's base bundle.
	Profile string
	// Config is the whole config of the subgate row.
	Config map[string]any
	// Plugins holds the source of more plugins, by name.
	Plugins map[string]string
	// Shapes names the later shapes of DSH to put on, besides those that [On] has chosen.
	Shapes []string
	// Patch holds more entries for DSH's --patch.
	Patch []map[string]any
	// Files are written under DSH's home after the install, such as "limits/agent.yml".
	Files map[string]string
	// Env is added to an environment that holds nothing of the caller's.
	Env []string
	// Args follow DSH's own arguments, for the profile's app.
	Args []string
	// Model answers for the provider "other", which needs no gateway.
	// If it is set, sessions start on that provider.
	Model func(Request) Answer
}

// DSH is a scratch home, and a DSH process when one runs in it.
type DSH struct {
	// Home is DSH_HOME, and Work the working folder of DSH and its sessions.
	Home, Work string
	// Options may be changed before [DSH.Boot].
	Options Options

	t       TB
	output  logging.Buffer
	process *driver.Process
	// modules is the folder that holds this package's JavaScript.
	modules string
	// noGateway stands where a test names no gateway, so that none calls a real one at the default port.
	noGateway *httptest.Server
}

// Start installs the plugin in a new home and boots DSH. It is stopped at cleanup.
func Start(t TB, options Options) *DSH {
	t.Helper()
	d := Install(t, options)
	d.Boot()
	return d
}

// Install runs `subgate dsh install`, with flags, in a new home.
func Install(t TB, options Options, flags ...string) *DSH {
	t.Helper()
	test, isTest := t.(testing.TB)
	if isTest {
		testbed.NeedPrograms(test)
	}
	root := t.TempDir()
	d := &DSH{Home: cmp.Or(options.Home, filepath.Join(root, "home")), Work: filepath.Join(root, "work"), Options: options, t: t}
	d.Options.Profile = cmp.Or(options.Profile, "test")
	version, shapes := choiceOf(t)
	d.Options.Version, d.Options.Shapes = cmp.Or(options.Version, version), slices.Concat(shapes, options.Shapes)
	d.check(os.Mkdir(d.Work, 0o755))
	if options.Binary == "" {
		if !isTest {
			t.Fatalf("dshtest: outside a test, Options.Binary is required")
		}
		d.Options.Binary = testbed.Binary(test)
	}
	d.noGateway = httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(func() {
		d.Stop()
		d.noGateway.Close()
		if t.Failed() {
			t.Logf("DSH's output:\n%s", d.Output())
		}
		if _, report, raced := strings.Cut(d.Output(), "WARNING: DATA RACE"); raced {
			t.Fatalf("the bridge process had a data race:%s", report)
		}
	})
	d.Subgate(append([]string{"dsh", "install", "--profile", d.Options.Profile, "--gateway", d.noGateway.URL}, flags...)...)
	// Below the profile, the modules can import DSH's packages.
	var err error
	d.modules, err = driver.WriteModules(filepath.Join(d.Home, "profiles", d.Options.Profile, "dshtest-modules"), "dsh/dshtest", modules)
	d.check(err)
	for name, content := range options.Files {
		d.WriteFile(name, content)
	}
	return d
}

// ReportTo sends failures to t, such as a subtest's, until undo is called.
func (d *DSH) ReportTo(t TB) (undo func()) {
	previous := d.t
	d.t = t
	return func() { d.t = previous }
}

// Subgate runs a subgate command in DSH's environment, and returns what it printed.
func (d *DSH) Subgate(args ...string) string {
	d.t.Helper()
	command := exec.Command(d.Options.Binary, args...)
	command.Env, command.Dir = d.environment(), d.Work
	printed, err := command.CombinedOutput()
	if err != nil {
		d.t.Fatalf("subgate %v: %v\n%s", args, err, printed)
	}
	return string(printed)
}

// Command returns a dsh command line in this home, with no driver and no patch.
func (d *DSH) Command(args ...string) *exec.Cmd {
	d.t.Helper()
	return d.Node(slices.Concat(d.NodeFlags(), []string{filepath.Join(Dir(), "node_modules/@deepseek-ai/dsh/lib/bin.js")}, args)...)
}

// Node returns a node command line in DSH's environment.
func (d *DSH) Node(args ...string) *exec.Cmd {
	d.t.Helper()
	if _, err := os.Stat(filepath.Join(Dir(), "node_modules/@deepseek-ai/dsh")); err != nil {
		d.t.Fatalf("DSH is not installed: run `make setup` (%v)", err)
	}
	command := exec.Command(filepath.Join(Dir(), "bin/node"), args...)
	command.Env, command.Dir = d.environment(), d.Work
	return command
}

// WriteFile writes a file under DSH's home, and returns its path.
func (d *DSH) WriteFile(name, content string) string {
	d.t.Helper()
	path := filepath.Join(d.Home, name)
	d.check(writeFile(path, content))
	return path
}

// writeFile leaves a file alone if it has the content already, so that DSH can boot again on a full disk.
func writeFile(path, content string) error {
	if old, err := os.ReadFile(path); err == nil && string(old) == content {
		return nil
	}
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644))
}

// Dir returns the folder in which `make setup` installs DSH, with node and chromium in its bin.
func Dir() string {
	cache, _ := os.UserCacheDir()
	return cmp.Or(os.Getenv("SUBGATE_TEST_DSH"), filepath.Join(cache, "subgate-dev/dsh-"+host.TestedVersion))
}

func (d *DSH) environment() []string {
	return append([]string{
		"DSH_HOME=" + d.Home,
		"HOME=" + filepath.Dir(d.Home),
		"PATH=" + filepath.Join(Dir(), "bin") + ":/usr/bin:/bin",
		"DSH_TELEMETRY_DISABLED=1",
		"GORACE=atexit_sleep_ms=0",
		"NODE_COMPILE_CACHE=" + filepath.Join(Dir(), "compile-cache", string(d.Options.Version)),
	}, d.Options.Env...)
}

// writePatch writes the plugins, and a patch that mounts them and sets the config.
func (d *DSH) writePatch() (path string, err error) {
	rows := []map[string]any{{"id": "dshtest-driver", "name": filepath.Join(d.modules, "control.js")}}
	// Hot reload would answer the writes of the next boot, and watch every file.
	patch := []map[string]any{{"id": "hmr", "disabled": true}}
	if d.Options.Channel {
		rows = append(rows, map[string]any{"id": "dshtest-channel", "name": filepath.Join(d.modules, "channel.js")})
	}
	if shapes := d.Options.Shapes; len(shapes) > 0 {
		rows = append(rows, map[string]any{"id": "dshtest-shapes", "name": filepath.Join(d.modules, "shaping.js"), "config": map[string]any{"shapes": shapes}})
		// subgate waits for this service, so that it never sees DSH without the shapes.
		patch = append(patch, map[string]any{"id": "subgate", "inject": []string{"dshtestShapes"}})
	}
	for _, name := range slices.Sorted(maps.Keys(d.Options.Plugins)) {
		file := filepath.Join(d.Home, "profiles", d.Options.Profile, name+".mjs")
		if err := writeFile(file, d.Options.Plugins[name]); err != nil {
			return "", err
		}
		rows = append(rows, map[string]any{"id": name, "name": file})
	}
	patch = append(patch, map[string]any{"insert": rows})
	if d.Options.Config != nil {
		config := map[string]any{"gateway": d.noGateway.URL}
		maps.Copy(config, d.Options.Config)
		patch = append(patch, map[string]any{"id": "subgate", "config": config})
	}
	if d.Options.Model != nil {
		patch = append(patch, map[string]any{"id": "agent-default-model", "config": map[string]any{"provider": "other", "model": "other"}})
	}
	text, err := json.Marshal(append(patch, d.Options.Patch...), jsonx.Options, json.Deterministic(true))
	path = filepath.Join(d.Home, "dshtest.patch.yml")
	return path, errors.Join(err, writeFile(path, string(text)))
}

func (d *DSH) check(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatalf("dshtest: %v", err)
	}
}

func patient() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), Timeout)
}
