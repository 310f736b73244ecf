//go:build systemd

package packaging_test

import (
	"bytes"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/subgate/subgate/internal/rig/testbed"
)

const (
	// insideVariable is set, to the engine's path, for the copy of this program that runs in the scratch machine.
	insideVariable = "SUBGATE_TEST_INSIDE"
	// kit is the folder there with the packages, the engine and this program.
	kit = "/opt/kit"

	// The packages of these versions are built from this tree.
	firstVersion, nextVersion = "1.0.0", "1.0.1"
	// The packages of these versions are built from the commits in [releases].
	oldestVersion, releasedVersion = "0.8.0", "0.9.0"
)

var releases = map[string]string{oldestVersion: "5cdb37e", releasedVersion: os.Getenv("SUBGATE_TEST_RELEASE")}

// packages has a folder for each version that a test has needed.
var packages string

func TestMain(m *testing.M) {
	var err error
	if packages, err = os.MkdirTemp("", "subgate-packages-"); err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(packages)
	m.Run()
}

// build returns the folder with the binary and the package of a version.
func build(t *testing.T, version string) string {
	dist, source := filepath.Join(packages, version), ".."
	if _, err := os.Stat(dist); err == nil {
		return dist
	}
	if commit, isReleased := releases[version]; isReleased {
		source = t.TempDir()
		sh(t, `git -C .. archive "$2" | tar -x -C "$1"`, source, commit)
	}
	sh(t, `make -C "$1" dist ARCHES="$2" VERSION="$3" DIST="$4"`, source, runtime.GOARCH, version, dist)
	return dist
}

func TestLintianFindsNoError(t *testing.T) {
	t.Log(sh(t, `lintian --fail-on error "$1"/*.deb`, build(t, firstVersion)))
}

// TestPackage boots a scratch Debian, and runs itself again in there to put the package through its life.
func TestPackage(t *testing.T) {
	if engine := os.Getenv(insideVariable); engine != "" {
		testInside(t, engine)
		return
	}
	c := newContainer(t, firstVersion, nextVersion)
	self, err := os.Executable()
	testbed.Must(t, err)
	sh(t, `cp "$1" "$2/test"`, self, c.path(kit))
	c.boot(t)

	inside := c.command(kit+"/test", "-test.v", "-test.run=^TestPackage$", "-test.timeout=15m")
	inside.Env = append(inside.Env, insideVariable+"="+testbed.Engine(t))
	inside.Stdout, inside.Stderr = os.Stdout, os.Stderr
	testbed.Must(t, inside.Run())
}

// container is a scratch Debian with its own systemd, users and firewall, and no network but its own loopback.
type container struct {
	root string
	// flags holds more arguments for systemd-nspawn.
	flags []string

	nspawn  *exec.Cmd // nil while it is shut down
	console bytes.Buffer
	pid     string // of its systemd
}

// newContainer returns a bare system, with the engine and some versions of the package in its [kit].
func newContainer(t *testing.T, versions ...string) *container {
	testbed.NeedRoot(t)
	archive := os.Getenv("SUBGATE_TEST_DEBIAN")
	if archive == "" {
		t.Fatal("run this with `make test-systemd`, which makes the Debian root")
	}
	c := &container{root: t.TempDir()}
	sh(t, `tar -xf "$1" -C "$2" --exclude='./dev/*' && mkdir -m 755 "$2$3" && cp "$4" "$2$3/claude"`, archive, c.root, kit, testbed.Engine(t))
	sh(t, `echo server >"$1/etc/hostname" && echo '127.0.0.1 localhost server' >"$1/etc/hosts"`, c.root)
	for _, version := range versions {
		sh(t, `cp -r "$1" "$2"`, build(t, version), c.path(kit))
	}
	t.Cleanup(func() { c.shutDown(t) })
	return c
}

// path returns the name that one of the container's files has outside it.
func (c *container) path(inside string) string { return filepath.Join(c.root, inside) }

// command returns a command that runs as the container's root.
func (c *container) command(args ...string) *exec.Cmd {
	cmd := exec.Command("nsenter", append([]string{"--all", "--target", c.pid}, args...)...)
	cmd.Env = []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root"}
	return cmd
}

func (c *container) shutDown(t *testing.T) {
	if c.nspawn == nil {
		return
	}
	_ = c.nspawn.Process.Signal(syscall.SIGTERM) // It may have ended, as Wait tells.
	if err := c.nspawn.Wait(); err != nil || c.pid == "" {
		t.Errorf("systemd-nspawn: %v\n%s", err, c.console.Bytes())
	}
	c.nspawn, c.pid = nil, ""
}

func (c *container) boot(t *testing.T) {
	machine := exec.Command("systemd-nspawn", append(c.flags, "--boot", "--directory", c.root,
		"--machine=subgate-test", "--private-network", "--register=no", "--keep-unit", "--link-journal=no")...)
	machine.Stdout, machine.Stderr = &c.console, &c.console
	machine.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	testbed.Must(t, machine.Start())
	c.nspawn = machine
	testbed.Eventually(t, "the machine has booted", func() bool {
		children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", machine.Process.Pid))
		child := strings.TrimSpace(string(children))
		if name, _ := os.ReadFile("/proc/" + child + "/comm"); string(name) != "systemd\n" {
			return false
		}
		state, _ := exec.Command("nsenter", "--all", "--target", child, "systemctl", "is-system-running").Output()
		if string(state) == "running\n" || string(state) == "degraded\n" {
			c.pid = child
		}
		return c.pid != ""
	})
}

// shell runs scripts on some machine. It returns the command for a program with its arguments.
type shell func(args ...string) *exec.Cmd

// here runs them where the test does.
var (
	here             shell = func(args ...string) *exec.Cmd { return exec.Command(args[0], args[1:]...) }
	sh, shFails, try       = here.must, here.fails, here.try
)

// step is a part of a story, and starts from what the last one left.
type step struct {
	name string
	run  func(*testing.T)
}

// tell runs the steps of a story until one fails, and then shows the machine's state.
func (s shell) tell(t *testing.T, story []step) {
	for _, step := range story {
		if !t.Run(step.name, step.run) {
			state, _ := s.try(`set +e; subgate status; subgate agenda
				journalctl --unit='gateway@*' --unit='subgate-*' | grep -v -e GATEWAY_ -e msg=setting -e msg=policy | tail -n 60 | cut -c -400`)
			t.Fatal(state)
		}
	}
}

// must runs a script, which must succeed, and returns what it printed.
func (s shell) must(t *testing.T, script string, args ...string) string {
	t.Helper()
	output, err := s.try(script, args...)
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return output
}

// fails runs a script, which must fail and print each of the words.
func (s shell) fails(t *testing.T, script string, words ...string) {
	t.Helper()
	output, err := s.try(script)
	if err == nil {
		t.Fatalf("%s succeeded:\n%s", script, output)
	}
	contains(t, output, words...)
}

func (s shell) try(script string, args ...string) (string, error) {
	output, err := s(append([]string{"sh", "-ec", script, "sh"}, args...)...).CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

func contains(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is not in:\n%s", word, text)
		}
	}
}
