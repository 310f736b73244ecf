//go:build systemd

package packaging_test

import (
	"bytes"
	"fmt"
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

	firstVersion, nextVersion = "1.0.0", "1.0.1"
)

// TestPackage builds two versions of the package, boots a scratch Debian that has no
// network but its own loopback, and runs itself again in there to put them through their life.
func TestPackage(t *testing.T) {
	if engine := os.Getenv(insideVariable); engine != "" {
		testInside(t, engine)
		return
	}
	testbed.NeedRoot(t)
	archive := os.Getenv("SUBGATE_TEST_DEBIAN")
	if archive == "" {
		t.Fatal("run this with `make test-systemd`, which makes the Debian root")
	}
	root, engine := t.TempDir(), testbed.Engine(t)
	self, err := os.Executable()
	testbed.Must(t, err)
	sh(t, `tar -xf "$1" -C "$2" --exclude='./dev/*' && mkdir -m 755 "$2$3" && cp "$4" "$2$3/claude" && cp "$5" "$2$3/test"`, archive, root, kit, engine, self)
	for _, version := range []string{firstVersion, nextVersion} {
		sh(t, `make -C .. dist ARCHES="$1" VERSION="$2" DIST="$3/$2"`, runtime.GOARCH, version, filepath.Join(root, kit))
	}

	inside := exec.Command("nsenter", "--all", "--target", boot(t, root), kit+"/test", "-test.v", "-test.run=^TestPackage$", "-test.timeout=15m")
	inside.Env = []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root", insideVariable + "=" + engine}
	inside.Stdout, inside.Stderr = os.Stdout, os.Stderr
	testbed.Must(t, inside.Run())
}

// boot starts the machine at root, and returns the process ID of its systemd.
func boot(t *testing.T, root string) (pid string) {
	var console bytes.Buffer
	machine := exec.Command("systemd-nspawn", "--boot", "--directory", root, "--machine=subgate-test", "--private-network", "--register=no", "--keep-unit", "--link-journal=no")
	machine.Stdout, machine.Stderr = &console, &console
	machine.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	testbed.Must(t, machine.Start())
	t.Cleanup(func() {
		_ = machine.Process.Signal(syscall.SIGTERM) // It shuts the machine down.
		if err := machine.Wait(); err != nil || pid == "" {
			t.Errorf("systemd-nspawn: %v\n%s", err, console.Bytes())
		}
	})
	testbed.Eventually(t, "the machine has booted", func() bool {
		children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", machine.Process.Pid))
		child := strings.TrimSpace(string(children))
		if name, _ := os.ReadFile("/proc/" + child + "/comm"); string(name) != "systemd\n" {
			return false
		}
		state, _ := exec.Command("nsenter", "--all", "--target", child, "systemctl", "is-system-running").Output()
		if string(state) == "running\n" || string(state) == "degraded\n" {
			pid = child
		}
		return pid != ""
	})
	return pid
}

// sh runs a script, which must succeed, and returns what it printed.
func sh(t *testing.T, script string, args ...string) string {
	t.Helper()
	output, err := try(script, args...)
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return output
}

// shFails runs a script, which must fail and print each of the words.
func shFails(t *testing.T, script string, words ...string) {
	t.Helper()
	output, err := try(script)
	if err == nil {
		t.Fatalf("%s succeeded:\n%s", script, output)
	}
	contains(t, output, words...)
}

func try(script string, args ...string) (string, error) {
	output, err := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...).CombinedOutput()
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

func equal(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %q, want %q", what, got, want)
	}
}
