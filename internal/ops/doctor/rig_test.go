package doctor

import (
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// want fails the test unless the named check has that outcome, and the words in its detail or fix.
func want(t *testing.T, checks []Check, name string, outcome Outcome, words string) {
	t.Helper()
	i := slices.IndexFunc(checks, func(c Check) bool { return c.Name == name })
	if i < 0 {
		t.Fatalf("no check is named %q in %+v", name, checks)
	}
	if c := checks[i]; c.Outcome != outcome || !strings.Contains(c.Detail+"\n"+c.Fix, words) || outcome == Failed && c.Fix == "" {
		t.Errorf("got %+v, want %s with %q", c, outcome, words)
	}
}

func wantAllPassed(t *testing.T, checks []Check) {
	t.Helper()
	for _, c := range checks {
		if c.Outcome != Passed {
			t.Errorf("got %+v", c)
		}
	}
	wantDocumented(t, checks)
}

func wantDocumented(t *testing.T, checks []Check) {
	t.Helper()
	manual, err := os.ReadFile("../../../docs/doctor.md")
	testbed.Must(t, err)
	for _, c := range checks {
		if !strings.Contains(string(manual), "\n| `"+c.Name+"` |") {
			t.Errorf("the manual has no row for the check %q", c.Name)
		}
	}
}

// openDir returns a scratch folder that every user may enter.
func openDir(t *testing.T) string {
	dir, err := os.MkdirTemp("/tmp", "subgate-doctor-test-") //nolint:usetesting // A test's own folder is closed to others.
	testbed.Must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	testbed.Must(t, os.Chmod(dir, 0o755))
	return dir
}

func put(t *testing.T, path, text string, mode os.FileMode) {
	t.Helper()
	testbed.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	testbed.Must(t, os.WriteFile(path, []byte(text), mode))
	testbed.Must(t, os.Chmod(path, mode))
}

func portOf(g *trial.Gateway) string {
	address, _ := url.Parse(g.URL)
	return address.Port()
}

// tamperedEngine returns the real engine behind sed scripts for what it reads and what it writes.
func tamperedEngine(t *testing.T, reads, writes string) string {
	path := filepath.Join(openDir(t), "engine")
	put(t, path, "#!/bin/bash\nexec '"+testbed.Engine(t)+`' "$@" < <(exec sed -u '`+reads+`' 2>&-) > >(exec sed -u '`+writes+"' 2>&-)\n", 0o755)
	return path
}
