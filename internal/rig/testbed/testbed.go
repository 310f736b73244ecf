// Package testbed gives tests the real subgate binary and the real engine, in a sandbox.
package testbed

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gofrs/flock"

	"github.com/subgate/subgate/internal/gateway/engine/install"
	"github.com/subgate/subgate/internal/rig/trial"
)

// Patience bounds each wait. It is generous, since no test measures time with it.
const Patience = time.Minute

// Start returns a running gateway, which is stopped when the test ends.
// Unless options say otherwise it keeps one spare of each kind.
func Start(t testing.TB, options trial.Options) *trial.Gateway {
	t.Helper()
	gateway := Prepare(t, options)
	Must(t, gateway.Start(t.Context()))
	return gateway
}

// StartWithRootsToken is [Start] as under the shipped unit: the token file is root's alone,
// and the gateway has it as its standard input.
func StartWithRootsToken(t testing.TB) *trial.Gateway {
	t.Helper()
	NeedRoot(t)
	gateway := Prepare(t, trial.Options{})
	Must(t, os.Chown(gateway.TokenFile, 0, 0))
	var err error
	gateway.Stdin, err = os.Open(gateway.TokenFile)
	Must(t, err)
	t.Cleanup(func() { gateway.Stdin.Close() })
	Must(t, gateway.Start(t.Context()))
	return gateway
}

// Prepare is [Start] for a test that has files to write first, and calls Start itself.
func Prepare(t testing.TB, options trial.Options) *trial.Gateway {
	t.Helper()
	gateway, err := New(options)
	Must(t, err)
	t.Cleanup(func() {
		// A data race makes the gateway's exit status non-zero.
		if err := gateway.Close(); err != nil {
			t.Error(err)
		}
		if log := gateway.Log(); t.Failed() {
			t.Logf("the end of the gateway's log:\n%s", log[max(0, len(log)-6000):])
		}
	})
	return gateway
}

// New is [Prepare] for code that has no test at hand, and closes the gateway itself.
func New(options trial.Options) (gateway *trial.Gateway, err error) {
	if options.Binary, err = build(); err != nil {
		return nil, err
	}
	if options.Engine, err = install.Resolve(context.Background(), options.Engine, os.Stderr); err != nil {
		return nil, err
	}
	options.Env = append([]string{"GATEWAY_SPARES=1", "GORACE=atexit_sleep_ms=0"}, options.Env...)
	return trial.New(options)
}

// Engine returns the path of the pinned engine, which it installs if need be.
func Engine(t testing.TB) string {
	t.Helper()
	path, err := install.Ensure(context.Background(), os.Stderr)
	Must(t, err)
	return path
}

// Binary returns the path of subgate, built from this checkout, with the race detector if the test has it.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := build()
	Must(t, err)
	return path
}

var build = sync.OnceValues(func() (string, error) {
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the module: %w", err)
	}
	root := filepath.Dir(strings.TrimSpace(string(goMod)))
	path, flags := filepath.Join(root, "bin", "test", "subgate"), []string{"build"}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		path, flags = filepath.Join(root, "bin", "test-race", "subgate"), append(flags, "-race")
	}

	// The tests of several packages may be building at once.
	lock := flock.New(filepath.Join(root, "LICENSE")) // Any file will do that the go command doesn't lock itself.
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	cmd := exec.Command("go", append(flags, "-o", path, "./cmd/subgate")...)
	cmd.Dir = root
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build subgate: %w\n%s", err, output)
	}
	return path, nil
})

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits for condition to hold, and ends the test if it never does.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// NeedRoot skips a test that must act as several users, unless it runs as root. In CI it fails instead.
func NeedRoot(t testing.TB) {
	t.Helper()
	switch {
	case os.Geteuid() == 0:
	case os.Getenv("CI") != "":
		t.Fatal("this test acts as several users, so CI must run as root")
	default:
		t.Skip("this test acts as several users, which needs root")
	}
}
