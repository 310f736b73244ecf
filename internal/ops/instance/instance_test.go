package instance

// These tests cover what is decided and written. packaging/ has the same commands under a real systemd.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/subgate/subgate/internal/fileio"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/loopback"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/packaging"
)

const (
	adaFile   = settings.ConfigDir + "/instance-ada.env"
	adaDropIn = adminUnits + "/gateway@ada.service.d/credential.conf"
)

// scratch returns a machine with the given files, whose systemd describes each user's unit as units says.
func scratch(t *testing.T, files, units map[string]string) Machine {
	m := Machine{Root: t.TempDir(), Systemctl: func(_ context.Context, args ...string) (string, error) {
		if args[0] != "show" {
			return "", fmt.Errorf("unexpected: systemctl %v", args)
		}
		var blocks []string
		for _, unit := range args[2:] {
			blocks = append(blocks, "ActiveState=inactive\n"+units[strings.TrimSuffix(strings.TrimPrefix(unit, "gateway@"), ".service")])
		}
		return strings.Join(blocks, "\n"), nil
	}}
	m.CheckFirewall = func() error { return errors.ErrUnsupported }
	testbed.Must(t, fileio.MakeOpenFolder(m.path("/run/systemd/system")))
	for path, text := range files {
		testbed.Must(t, writeFile(m.path(path), []byte(text), 0o644, io.Discard))
	}
	return m
}

func configure(t *testing.T, m Machine, options Options) *Instance {
	t.Helper()
	i, err := m.plan(options, &user.User{HomeDir: m.path("/home", options.User)})
	testbed.Must(t, err)
	testbed.Must(t, m.save(i, io.Discard))
	return i
}

func wantFile(t *testing.T, m Machine, path string, mode fs.FileMode, ending string) {
	t.Helper()
	info, err := os.Stat(m.path(path))
	testbed.Must(t, err)
	if text, _ := os.ReadFile(m.path(path)); info.Mode().Perm() != mode || !strings.HasSuffix(string(text), ending) {
		t.Errorf("%s has mode %04o and holds %.300q; want %04o and the ending %q", path, info.Mode().Perm(), text, mode, ending)
	}
}

func TestEachAgentGetsAPortOfItsOwn(t *testing.T) {
	m := scratch(t, map[string]string{settings.ConfigDir + "/instance-old.env": "# It has the default port.\n"}, nil)
	ada, bob := configure(t, m, Options{User: "ada"}), configure(t, m, Options{User: "bob"})
	if ada.Settings.Port <= settings.DefaultPort || bob.Settings.Port <= ada.Settings.Port {
		t.Errorf("the ports are %d and %d", ada.Settings.Port, bob.Settings.Port)
	}
	if again := configure(t, m, Options{User: "ada"}); again.Settings.Port != ada.Settings.Port {
		t.Errorf("the port moved to %d", again.Settings.Port)
	}
}

func TestSettingsKeepTheOperatorsText(t *testing.T) {
	const mcp = `GATEWAY_MCP={"a":{"command":"b c"}}`
	m := scratch(t, map[string]string{adaFile: "\ufeffGATEWAY_PORT=9001\r\n# mine\r\n" + mcp + "\r\ngateway_allow_users=0"}, nil)
	for range 2 {
		configure(t, m, Options{User: "ada", Allow: []string{"root", "54321"}})
		wantFile(t, m, adaFile, 0o600, "GATEWAY_PORT=9001\n# mine\n"+mcp+"\nGATEWAY_ALLOW_USERS=0,54321")
	}
}

func TestAnInstanceIsHandedItsOwnCredentialAlone(t *testing.T) {
	const signIn = "/home/ada/.claude/.credentials.json"
	for name, c := range map[string]struct {
		files   map[string]string
		options Options
		input   string
	}{
		"by default":               {nil, Options{}, "file:" + settings.DefaultTokenFile},
		"signed in":                {map[string]string{signIn: "{}"}, Options{}, "null"},
		"signed in, with a token":  {map[string]string{signIn: "{}", settings.DefaultTokenFile: "x"}, Options{}, "file:" + settings.DefaultTokenFile},
		"told to sign in":          {nil, Options{Auth: "LOGIN"}, "null"},
		"with a key of its own":    {nil, Options{Auth: "api-key", TokenFile: settings.ConfigDir + "/100%"}, "file:" + settings.ConfigDir + "/100%%"},
		"with a file in its reach": {nil, Options{TokenFile: "/home/ada/token"}, "null"},
	} {
		t.Run(name, func(t *testing.T) {
			m := scratch(t, c.files, nil)
			c.options.User = "ada"
			i := configure(t, m, c.options)
			wantFile(t, m, adaDropIn, 0o644, "StandardInput="+c.input+"\n")
			if _, err := os.Stat(m.path(i.Settings.TokenFile)); (err == nil) == (c.input == "null") {
				t.Errorf("the token file: %v", err)
			}
		})
	}
}

func TestARefusalWritesNothing(t *testing.T) {
	listener, err := loopback.Listen(0)
	testbed.Must(t, err)
	defer listener.Close()
	const nobodyFile = settings.ConfigDir + "/instance-nobody.env"

	for want, c := range map[string]struct {
		files   map[string]string
		options Options
	}{
		"is not a user's name":         {nil, Options{User: "../ada"}},
		"--create-user":                {nil, Options{User: "subgate-no-such-user"}},
		"won't run its tools as":       {nil, Options{User: "root"}},
		`no user "subgate-typo"`:       {nil, Options{User: "nobody", Allow: []string{"subgate-typo"}}},
		"must be token, login or":      {nil, Options{User: "nobody", Auth: "plan"}},
		"address already in use":       {nil, Options{User: "nobody", Port: listener.Addr().(*net.TCPAddr).Port}},
		"port 9001 is taken by":        {map[string]string{adaFile: "GATEWAY_PORT=9001"}, Options{User: "nobody", Port: 9001}},
		"GATEWAY_MCP: bad JSON":        {map[string]string{nobodyFile: "GATEWAY_MCP={"}, Options{User: "nobody"}},
		"line 1: systemd skips":        {map[string]string{nobodyFile: "export GATEWAY_PORT=1"}, Options{User: "nobody"}},
		`"maxPerDayCount" has no =`:    {nil, Options{User: "nobody", Set: []string{"maxPerDayCount"}}},
		`reads "GATEWAY_RESERV"`:       {nil, Options{User: "nobody", Set: []string{"GATEWAY_RESERV=10"}}},
		"--set: GATEWAY_RESERVE: ":     {nil, Options{User: "nobody", Set: []string{"GATEWAY_RESERVE=150"}}},
		`or a policy key: "RESERVE"`:   {nil, Options{User: "nobody", Set: []string{"RESERVE=10"}}},
		`--set maxPerDayCount: "many"`: {nil, Options{User: "nobody", Set: []string{"GATEWAY_RESERVE=10", "maxPerDayCount=many"}}},
		"a DSH that systemd runs":      {nil, Options{User: "nobody", Set: []string{"maxPerDayCount=9"}}},
		"port 9002 is taken by":        {map[string]string{adaFile: "GATEWAY_PORT=9002"}, Options{User: "nobody", Set: []string{"GATEWAY_PORT=9002"}}},
		"need --dsh":                   {nil, Options{User: "nobody", DSH: DSHOptions{PagePort: 3090}}},
		"would hide subgate's unit.":   {map[string]string{adminUnits + "/" + template: "[Service]\n"}, Options{User: "nobody"}},
	} {
		var out strings.Builder
		m := scratch(t, c.files, nil)
		if err := m.Add(t.Context(), c.options, &out); err == nil || !strings.Contains(err.Error(), want) || out.Len() > 0 {
			t.Errorf("got %v and %q, want %s", err, &out, want)
		}
	}
}

func TestAMistypedAgentIsNotSaidToBeRemoved(t *testing.T) {
	err := scratch(t, map[string]string{adaFile: ""}, nil).Remove(t.Context(), "adda", RemoveOptions{}, io.Discard)
	if err == nil || err.Error() != `there is no agent "adda"; this machine has ada` {
		t.Errorf("got %v", err)
	}
}

func TestAWaitForAnotherCommandCanBeInterrupted(t *testing.T) {
	m := scratch(t, nil, nil)
	release, err := m.takeControl(t.Context(), io.Discard)
	testbed.Must(t, err)
	defer release()
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	var out strings.Builder
	if err := m.Remove(ctx, "ada", RemoveOptions{}, &out); !errors.Is(err, context.Canceled) || !strings.HasPrefix(out.String(), "Waiting for another") {
		t.Errorf("got %v and %q", err, &out)
	}
}

func TestAnOldFolderOpensAndItsFilesDoNot(t *testing.T) {
	units := map[string]string{"bob": "ActiveState=active\n"}
	m := scratch(t, map[string]string{settings.DefaultTokenFile: "x", settings.ConfigDir + "/instance-bob.env": "GATEWAY_PORT=9002"}, units)
	testbed.Must(t, os.Chmod(m.path(settings.ConfigDir), 0o750))
	testbed.Must(t, fileio.MakeOpenFolder(m.path(limitsDir)))
	configure(t, m, Options{User: "ada"})
	wantFile(t, m, settings.ConfigDir, 0o755, "")
	wantFile(t, m, limitsDir, 0o755, "") // DSH must be able to read its policy.
	wantFile(t, m, settings.ConfigDir+"/instance-bob.env", 0o640, "")

	testbed.Must(t, m.closeToken(t.Context(), io.Discard))
	wantFile(t, m, settings.DefaultTokenFile, 0o640, "x")
	units["bob"] += "StatusText=listening on http://127.0.0.1:9002\n"
	testbed.Must(t, m.closeToken(t.Context(), io.Discard))
	wantFile(t, m, settings.DefaultTokenFile, 0o600, "x")
}

func TestThePackageTakesOverFromACopy(t *testing.T) {
	m := scratch(t, nil, nil)
	testbed.Must(t, m.installUnits(io.Discard))
	program := m.program()
	wantFile(t, m, localProgram, 0o755, "")
	if unit, _ := os.ReadFile(m.path(localUnits, template)); program != m.path(localProgram) || !strings.Contains(string(unit), "\nExecStart=/usr/local/bin/subgate serve\n") {
		t.Errorf("the program is %s, and the unit:\n%s", program, unit)
	}

	testbed.Must(t, writeFile(m.path(packageUnits, template), []byte(packaging.Units(packaging.Program)[template]), 0o644, io.Discard))
	err := m.installUnits(io.Discard)
	program = m.program()
	if _, gone := os.Stat(m.path(localUnits, template)); err != nil || program != m.path(packaging.Program) || !errors.Is(gone, fs.ErrNotExist) {
		t.Errorf("got %s and %v; the copy's unit: %v", program, err, gone)
	}
}

func TestAProgramInTheAgentsReachIsRefused(t *testing.T) {
	account, err := user.Current()
	testbed.Must(t, err)
	if err := checkOutOfReach(account.Username, "do harm", filepath.Join(t.TempDir(), "engine")); err == nil || !strings.Contains(err.Error(), "could replace") {
		t.Errorf("got %v", err)
	}
}

func TestList(t *testing.T) {
	files := map[string]string{settings.DefaultTokenFile: "x", adaFile + ".bak": ""}
	for n, name := range []string{"ada", "bob", "removed"} {
		files[settings.ConfigDir+"/instance-"+name+".env"] = fmt.Sprintf("GATEWAY_PORT=%d", 9001+n)
	}
	instances, err := scratch(t, files, map[string]string{
		"ada": "ActiveState=active\nStatusText=listening on http://127.0.0.1:9100\nSupplementaryGroups=adm 7\n",
		"bob": "UnitFileState=enabled\nStatusText=listening on http://127.0.0.1:9200\n",
	}).List(t.Context())
	testbed.Must(t, err)
	var got []string
	for _, i := range instances {
		got = append(got, strings.Join(slices.Concat([]string{i.User, i.URL()}, i.Unit.Groups), " "))
	}
	if diff := cmp.Diff([]string{"ada http://127.0.0.1:9100 adm 7", "bob http://127.0.0.1:9002"}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
