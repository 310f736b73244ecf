package doctor

import (
	"context"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/gateway/engine/install"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/ops/instance"
	"github.com/subgate/subgate/internal/ops/status"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
	"github.com/subgate/subgate/internal/version"
)

func TestTheCommand(t *testing.T) {
	g := testbed.Start(t, trial.Options{})
	doctor := func(flags ...string) *exec.Cmd {
		return g.Command(append([]string{"doctor", "--port", portOf(g)}, flags...)...)
	}

	output, err := doctor("--json").Output()
	var report Report
	if err != nil || json.Unmarshal(output, &report) != nil || !report.OK {
		t.Fatalf("got %v:\n%s", err, output)
	}
	for _, name := range []string{"process", "credential", "user", "engine", "version", "protocol", "stream", "schema", "bridged call", "wrong argument"} {
		want(t, report.Checks, name, Passed, "")
	}
	want(t, report.Checks, "secrecy", Warned, "includes the agent's shell")
	want(t, report.Checks, "plugin", Skipped, "set DSH_HOME")
	if calls := g.Model.Calls(); len(calls) > 0 {
		t.Errorf("without --live, the gateway's model got %d calls", len(calls))
	}
	if left, _ := filepath.Glob(filepath.Join(g.TempDir, "subgate-trial-*")); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
	wantDocumented(t, report.Checks)

	testbed.Must(t, os.Chmod(g.TokenFile, 0o644))
	cmd := doctor("--live")
	output, _ = cmd.CombinedOutput()
	for _, words := range []string{"FAIL  secrecy ", "fix: chmod 600 " + g.TokenFile, "ok    live answer "} {
		if !strings.Contains(string(output), words) || strings.Contains(string(output), trial.Token) || cmd.ProcessState.ExitCode() != 1 {
			t.Errorf("want %q, no token and exit status 1; got %v:\n%s", words, cmd.ProcessState, output)
		}
	}
}

// examine checks the one gateway that machine and the sandbox's environment lead to.
func examine(t *testing.T, g *trial.Gateway, machine instance.Machine, live bool, change func(*status.Gateway)) []Check {
	t.Helper()
	own, err := settings.Load(append([]string{"GATEWAY_PORT=" + portOf(g)}, g.Env...))
	testbed.Must(t, err)
	options := Options{Query: status.Query{Machine: machine, Own: own}, Live: live}
	report, err := status.Take(t.Context(), options.Query, "")
	testbed.Must(t, err)
	row := report.Rows[0]
	if s := row.Status; s != nil {
		// A test binary has no version of its own.
		s.Versions.Subgate = version.String()
	}
	if change != nil {
		change(row.Gateway)
	}
	return checkGateway(t.Context(), row, options).checks
}

func TestAGatewayStartedByHand(t *testing.T) {
	g := testbed.Start(t, trial.Options{Script: scripted.Steps(scripted.Fail(http.StatusUnauthorized, "expired"))})
	bare := instance.Machine{Root: t.TempDir()}
	t.Setenv("DSH_HOME", t.TempDir())

	want(t, examine(t, g, bare, true, nil), "live answer", Failed, "auth: ")
	want(t, examine(t, g, bare, false, nil), "credential", Failed, "REJECTED")
	testbed.Must(t, g.WriteFile(g.TokenFile, trial.APIKey))
	want(t, examine(t, g, bare, false, nil), "credential", Failed, "holds an API key")
	want(t, examine(t, g, bare, false, func(g *status.Gateway) { g.Status.Versions.Subgate = "0.0.1" }), "process", Failed, "runs subgate 0.0.1")
	want(t, examine(t, g, bare, false, func(g *status.Gateway) { g.Status.StateProblem = "disk full" }), "folders", Failed, g.StateDir)
	testbed.Must(t, os.Remove(g.TokenFile))
	want(t, examine(t, g, bare, false, nil), "credential", Failed, "MISSING")

	testbed.Must(t, g.Stop())
	checks := examine(t, g, bare, false, nil)
	want(t, checks, "process", Failed, "nothing listens")
	want(t, checks, "credential", Failed, "no such file")
	want(t, checks, "groups", Skipped, "no status")

	g.Env = append(g.Env, "GATEWAY_AUTH=login")
	t.Setenv("HOME", g.Home)
	want(t, examine(t, g, bare, false, nil), "credential", Failed, "not signed in")
}

func TestAGatewayOnTheWrongEngine(t *testing.T) {
	bare := instance.Machine{Root: t.TempDir()}
	g := testbed.Start(t, trial.Options{Engine: tamperedEngine(t, "", "s/"+install.EngineVersion+"/9.9.9/g"), Auth: "login", Env: []string{"GATEWAY_SPARES=1"}})
	testbed.Must(t, g.AwaitSpares(t.Context(), 1))
	want(t, examine(t, g, bare, false, nil), "engine", Failed, "runs engine 9.9.9")

	g = testbed.Start(t, trial.Options{Engine: "/bin/false"})
	want(t, examine(t, g, bare, false, nil), "engine", Failed, "can't start")
}

func TestAGatewayAsRoot(t *testing.T) {
	testbed.NeedRoot(t)
	g := testbed.Start(t, trial.Options{KeepRoot: true})
	want(t, examine(t, g, instance.Machine{Root: t.TempDir()}, false, nil), "user", Warned, "runs as root")
}

// The gateway is real, and holds a token of root's as under the unit. Only systemd's description of it is made up.
func TestAnInstance(t *testing.T) {
	g := testbed.StartWithRootsToken(t)
	port := "GATEWAY_PORT=" + portOf(g) + "\n"

	type machine struct {
		user, settings, unit string
		mode                 os.FileMode
		edited               bool
	}
	check := func(m machine, change func(*status.Gateway)) []Check {
		root := openDir(t)
		path := filepath.Join(root, settings.ConfigDir, "instance-"+m.user+".env")
		put(t, path, m.settings, m.mode)
		if !m.edited {
			testbed.Must(t, os.Chtimes(path, time.Time{}, time.Unix(1, 0)))
		}
		testbed.Must(t, os.MkdirAll(root+"/run/systemd/system", 0o755))
		return examine(t, g, instance.Machine{Root: root, Systemctl: func(context.Context, ...string) (string, error) {
			return "ActiveState=active\nStatusText=listening on " + g.URL + "\n" + m.unit, nil
		}}, false, change)
	}
	sound := machine{user: "nobody", settings: port, mode: 0o600}
	wantAllPassed(t, check(sound, nil))

	const secretMCP = `GATEWAY_MCP={"a":{"command":"b","env":{"KEY":"made-up-secret"}}}`
	for _, c := range []struct {
		machine
		name, words string
	}{
		{machine{"nobody", port + "GATEWAY_MAX_TURNS=many", "", 0o600, false}, "settings", "GATEWAY_MAX_TURNS: must be"},
		{machine{"nobody", port + "GATEWAY_ALLOW_USER=a", "", 0o600, false}, "settings", "GATEWAY_ALLOW_USER, which no gateway reads"},
		{machine{"nobody", "\ufeff" + port, "", 0o600, false}, "settings", "byte order mark"},
		{machine{"nobody", port + secretMCP, "", 0o644, false}, "settings", "can read GATEWAY_MCP's secrets"},
		{machine{"nobody", port, "", 0o666, false}, "settings", "can change its own settings"},
		{machine{"nobody", port, "", 0o600, true}, "settings", "changed after the gateway started"},
		{machine{"daemon", port, "", 0o600, false}, "user", "held by nobody, not by daemon"},
		{machine{"nobody", port, "SupplementaryGroups=adm", 0o600, false}, "groups", "lacks adm"},
	} {
		want(t, check(c.machine, nil), c.name, Failed, c.words)
	}
	want(t, check(sound, func(g *status.Gateway) { g.Status.Process.GIDs = append(g.Status.Process.GIDs, 0) }), "groups", Failed, "still has root")

	testbed.Must(t, os.Chmod(g.TokenFile, 0o640))
	want(t, check(sound, nil), "secrecy", Failed, "has mode 0640")
	testbed.Must(t, g.WriteFile(g.TokenFile, trial.Token))
	want(t, check(sound, nil), "secrecy", Failed, "the agent's shell can read")
	testbed.Must(t, os.Remove(g.TokenFile))
	put(t, g.TokenFile, trial.Token, 0o600)
	want(t, check(sound, nil), "credential", Failed, "sudo subgate agent add nobody")
}
