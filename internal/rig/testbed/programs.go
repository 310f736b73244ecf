package testbed

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"

	"github.com/subgate/subgate/internal/gateway/engine/install"
)

// Engine returns the path of the pinned engine, which it installs if need be.
func Engine(t testing.TB) string {
	t.Helper()
	NeedPrograms(t)
	path, err := install.Ensure(context.Background(), os.Stderr)
	Must(t, err)
	return path
}

// Binary returns the path of subgate, built from this checkout, with the race detector if the test has it.
func Binary(t testing.TB) string {
	t.Helper()
	NeedPrograms(t)
	path, err := build()
	Must(t, err)
	return path
}

// PlainBinary is like [Binary], but never has the race detector. It is for a test that moves tens of
// megabytes through the gateway, where the detector would take nine tenths of the processor time.
func PlainBinary(t testing.TB) string {
	t.Helper()
	NeedPrograms(t)
	path, err := buildPlain()
	Must(t, err)
	return path
}

var (
	buildPlain = sync.OnceValues(func() (string, error) { return buildInto("test") })
	buildRace  = sync.OnceValues(func() (string, error) { return buildInto("test-race", "-race") })
)

// build builds subgate in the same way as the running test.
func build() (string, error) {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return buildRace()
	}
	return buildPlain()
}

// buildInto builds subgate in a folder under bin, and returns its path.
func buildInto(folder string, flags ...string) (string, error) {
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the module: %w", err)
	}
	root := filepath.Dir(strings.TrimSpace(string(goMod)))
	if err := dependOnSource(root); err != nil {
		return "", err
	}

	// The tests of several packages may be building at once.
	lock := flock.New(filepath.Join(root, "LICENSE")) // Any file will do that the go command doesn't lock itself.
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	// Without debugging information the link is quicker, and stack traces are the same.
	path := filepath.Join(root, "bin", folder, "subgate")
	cmd := exec.Command("go", slices.Concat([]string{"build", "-ldflags=-w", "-o", path}, flags, []string{"./cmd/subgate"})...)
	cmd.Dir = root
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build subgate: %w\n%s", err, output)
	}
	return path, nil
}

// dependOnSource makes the binary's source an input of the running test. Go's test cache knows
// only the packages that a test imports and the files that it opens, and the binary is made of more.
// Listing a folder is enough: the cache then notes the size and time of each file in it.
func dependOnSource(root string) error {
	for _, source := range []string{"go.mod", "go.sum", "agentstream", "cmd", "internal", "make", "packaging"} {
		if err := filepath.WalkDir(filepath.Join(root, source), func(_ string, _ fs.DirEntry, err error) error { return err }); err != nil {
			return fmt.Errorf("list subgate's source: %w", err)
		}
	}
	return nil
}
