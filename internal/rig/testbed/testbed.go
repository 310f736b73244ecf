// Package testbed gives tests the real subgate binary and the real engine, in scratch folders.
package testbed

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/subgate/subgate/internal/gateway/engine/install"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/trial"
)

// Timeout bounds each wait. It is generous, since several packages share the
// processor and no test measures time with it.
const Timeout = 4 * time.Minute

// GatewayUnderTest is set by the gateway's own tests, before any starts. Their gateways keep one spare of each kind, and have
// the race detector if the test has it. Other tests only need a gateway to call, and get one that has neither, which is cheaper.
var GatewayUnderTest bool

// Start returns a running gateway, which is stopped when the test ends.
// A breach of the model's rules fails the test, unless the test allows it.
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
	NeedPrograms(t)
	gateway, err := New(options)
	Must(t, err)
	t.Cleanup(func() {
		// A data race makes the gateway's exit status non-zero.
		finish(t, gateway.Model, gateway.Close())
		if log := gateway.Log(); t.Failed() {
			t.Logf("the end of the gateway's log:\n%s", log[max(0, len(log)-6000):])
		}
	})
	return gateway
}

// New is [Prepare] for code that has no test at hand, and closes the gateway itself.
func New(options trial.Options) (gateway *trial.Gateway, err error) {
	binary, spares := buildPlain, "GATEWAY_SPARES=0"
	if GatewayUnderTest {
		binary, spares = build, "GATEWAY_SPARES=1"
	}
	if options.Binary == "" {
		if options.Binary, err = binary(); err != nil {
			return nil, err
		}
	}
	if options.Engine, err = install.Resolve(context.Background(), options.Engine, os.Stderr); err != nil {
		return nil, err
	}
	options.Env = append([]string{spares, "GORACE=atexit_sleep_ms=0"}, options.Env...)
	return trial.New(options)
}

// Model returns a scripted model for a test that starts no gateway on it, or several.
// A breach of its rules fails the test, unless the test allows it.
func Model(t testing.TB, script scripted.Script) *scripted.Model {
	t.Helper()
	model, err := scripted.Start(script)
	Must(t, err)
	t.Cleanup(func() { finish(t, model, model.Close()) })
	return model
}

func finish(t testing.TB, model *scripted.Model, closing error) {
	if closing != nil {
		t.Error(closing)
	}
	for _, warning := range model.Warnings() {
		t.Log("warning:", warning)
	}
}

// Host returns a host of bridged tools, which is stopped when the test ends.
func Host(t testing.TB, answer trial.HostFunc) *trial.Host {
	t.Helper()
	host, err := trial.StartHost(answer)
	Must(t, err)
	t.Cleanup(host.Close)
	return host
}

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal fails the test, without ending it, if got is not want.
func Equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%.3000s", what, diff)
	}
}

// Eventually waits for condition to hold, and ends the test if it never does.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	// A long wait polls less often, to leave the processor to the work that it waits for.
	for start := time.Now(); !condition(); time.Sleep(min(10*time.Millisecond+time.Since(start)/20, 250*time.Millisecond)) {
		if time.Since(start) > Timeout {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// NeedPrograms skips, under -short, a test that starts subgate, the engine or DSH. All that
// hands out those programs calls it, so `make test-fast` needs no list of tests.
func NeedPrograms(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("this test starts real programs, which -short leaves out")
	}
}

// NeedRoot ends a test that must act as several users, unless it runs as root. It fails the
// test, since `go test` shows no skip, until the developer asks for a skip. CI can't ask for one.
func NeedRoot(t testing.TB) {
	t.Helper()
	switch {
	case os.Geteuid() == 0:
	case os.Getenv("CI") != "":
		t.Fatal("this test acts as several users, so CI must run as root")
	case os.Getenv("SUBGATE_TEST_SKIP_ROOT") != "":
		t.Skip("this test acts as several users, which needs root")
	default:
		t.Fatal("this test acts as several users: run it as root, or set SUBGATE_TEST_SKIP_ROOT=1 to leave such tests out")
	}
}
