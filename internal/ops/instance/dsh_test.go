package instance

import (
	"io"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"testing"

	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/loopback"
	"github.com/subgate/subgate/internal/rig/testbed"
)

const adaDSHFile = settings.ConfigDir + "/dsh-ada.env"

// programs returns a folder with empty programs of those names.
func programs(t *testing.T, names ...string) string {
	dir := t.TempDir()
	for _, name := range names {
		testbed.Must(t, os.WriteFile(filepath.Join(dir, name), nil, 0o755))
	}
	return dir
}

// configureDSH opens the page, since a scratch machine has no firewall.
func configureDSH(t *testing.T, m Machine, user string, options DSHOptions) *Instance {
	t.Helper()
	i := configure(t, m, Options{User: user})
	options.OpenPage = new(true)
	testbed.Must(t, m.planDSH(t.Context(), i, options))
	testbed.Must(t, m.saveDSH(i, options, io.Discard))
	return m.read(user)
}

func versionOne(t *testing.T) map[string]string {
	files := map[string]string{}
	for _, name := range []string{"instance-ada.env", "dsh-ada.env", "dsh.env"} {
		text, err := os.ReadFile("testdata/v1/" + name)
		testbed.Must(t, err)
		files[settings.ConfigDir+"/"+name] = string(text)
	}
	return files
}

func TestVersionOneFilesOpen(t *testing.T) {
	files := versionOne(t)
	m := scratch(t, files, nil)
	ada := configure(t, m, Options{User: "ada"})
	testbed.Must(t, ada.settingsErr())
	wantFile(t, m, adaFile, 0o600, files[adaFile])
	if s, d := ada.Settings, ada.DSH; s.Port != 9001 || len(s.MCP) != 1 || len(s.Unknown) > 0 || d.Port != 9080 || !d.Open || d.guests() != "ada" {
		t.Errorf("got %+v and %+v", s, d)
	}
	bob := configureDSH(t, m, "bob", DSHOptions{Path: programs(t, "dsh", "node")})
	if got := bob.DSH.File.Get(settingAlertCommand); got != "/usr/local/bin/notify" {
		t.Errorf("the alert command is %q", got)
	}
}

func TestEachDSHIsWiredToItsOwn(t *testing.T) {
	m, bin := scratch(t, nil, nil), programs(t, "dsh", "node", "notify", "pager")
	t.Setenv("PATH", bin)
	guests := configure(t, m, Options{User: "guests", Auth: "api-key"})
	agents := []*Instance{
		configureDSH(t, m, "ada", DSHOptions{}),
		configureDSH(t, m, "bob", DSHOptions{AlertCommand: "notify", Guests: "guests"}),
		configureDSH(t, m, "cy", DSHOptions{}),
		configureDSH(t, m, "di", DSHOptions{AlertCommand: "pager"}),
	}
	ports := map[int]bool{}
	for n, alert := range []string{"", bin + "/notify", bin + "/notify", bin + "/pager"} {
		i := agents[n]
		file := i.DSH.File
		if file.Get(settingAlertCommand) != alert || file.Get(settingGateway) != i.URL() || file.Get(settingPath) != bin+":"+systemPath ||
			(file.Get(settingGuestGateway) == guests.URL()) != (i.User == "bob") || ports[i.DSH.Port] {
			t.Errorf("%s has:\n%s", i.User, file)
		}
		ports[i.DSH.Port] = true
		if _, err := policy.Load(m.path(limitsDir), i.User); err != nil {
			t.Error(err)
		}
		t.Setenv("PATH", programs(t, "dsh", "node"))
		if again := configureDSH(t, m, i.User, DSHOptions{}); again.DSH.File.String() != file.String() {
			t.Errorf("a second time, %s has:\n%s", i.User, again.DSH.File)
		}
	}
}

func TestDSHSettingsAsPeopleSaveThem(t *testing.T) {
	m := scratch(t, map[string]string{
		adaDSHFile: "\ufeffsubgate_format = 1\r\n\r\nsubgate_page_port='9080'\r\ndsh_home=/srv/ada \r\nSUBGATE_PAGE_OPEN=True\r\nmy_own=1",
	}, nil)
	environ := "\n" + strings.Join(configureDSH(t, m, "ada", DSHOptions{Path: programs(t, "dsh", "node")}).DSH.File.Environ(), "\n") + "\n"
	for _, want := range []string{"SUBGATE_PAGE_PORT=9080", "DSH_HOME=/srv/ada", "my_own=1"} {
		if !strings.Contains(environ, "\n"+want+"\n") {
			t.Errorf("systemd finds no %s in:%s", want, environ)
		}
	}
}

func TestARefusalOfDSHWritesNothing(t *testing.T) {
	nobody, err := user.Lookup("nobody")
	testbed.Must(t, err)
	const file, start = settings.ConfigDir + "/dsh-nobody.env", "SUBGATE_FORMAT=1\nSUBGATE_PAGE_PORT=9081\n"
	t.Setenv("PATH", programs(t, "dsh", "node"))

	for want, c := range map[string]struct {
		files   map[string]string
		options DSHOptions
	}{
		"or add --open-page if":          {nil, DSHOptions{}},
		"a prefix can't be empty":        {nil, DSHOptions{GuestPrefixes: []string{" "}}},
		`"*" is not a prefix`:            {nil, DSHOptions{OwnerPrefixes: []string{"*"}}},
		`"“chat-”" is not a prefix`:      {nil, DSHOptions{GuestPrefixes: []string{"“chat-”"}}},
		"is given to both":               {nil, DSHOptions{GuestPrefixes: []string{"a-"}, OwnerPrefixes: []string{"a-"}}},
		"is a built-in guest prefix":     {nil, DSHOptions{OwnerPrefixes: []string{"telegram-gost-"}}},
		"SUBGATE_PUBLIC must be true":    {map[string]string{file: start + "SUBGATE_PUBLIC=yes"}, DSHOptions{}},
		"with no arguments":              {nil, DSHOptions{AlertCommand: "dsh --loud"}},
		"--auth api-key":                 {map[string]string{adaFile: "GATEWAY_PORT=9001"}, DSHOptions{Guests: "ada"}},
		"is not a user's name":           {nil, DSHOptions{Guests: "../ada"}},
		"port 9080 is taken by":          {versionOne(t), DSHOptions{PagePort: 9080}},
		"port 9001 is taken by":          {versionOne(t), DSHOptions{PagePort: 9001}},
		"has used DSH before":            {map[string]string{nobody.HomeDir + "/.dsh/limits/agent.yml": ""}, DSHOptions{}},
		"a later subgate":                {map[string]string{file: "SUBGATE_FORMAT=2"}, DSHOptions{}},
		"dsh.env: SUBGATE_FORMAT must":   {map[string]string{defaultsFile: "SUBGATE_FORMAT=2"}, DSHOptions{}},
		"must be true or false":          {map[string]string{file: start + "SUBGATE_PAGE_OPEN=no"}, DSHOptions{}},
		"SUBGATE_PAGE_PORT must be":      {map[string]string{file: start + "SUBGATE_PAGE_PORT=0"}, DSHOptions{}},
		"DSH_HOME must start with /":     {map[string]string{file: start + "DSH_HOME=$HOME/dsh"}, DSHOptions{}},
		"needs a gateway with a fixed p": {map[string]string{settings.ConfigDir + "/instance-nobody.env": "GATEWAY_PORT=0"}, DSHOptions{}},
	} {
		var out strings.Builder
		err := scratch(t, c.files, nil).Add(t.Context(), Options{User: "nobody", WithDSH: new(true), DSH: c.options}, &out)
		if err == nil || !strings.Contains(err.Error(), want) || out.Len() > 0 {
			t.Errorf("got %v and %q, want %s", err, &out, want)
		}
	}
}

func TestOnlyThePagesAddressIsTakenFromTheLog(t *testing.T) {
	page := loopback.URL(3080)
	for log, want := range map[string]string{
		"dsh web: " + page + "\n":                           page,
		"dsh web: " + page + "/?token=a-B_9 (LAN: other)\n": page + "/?token=a-B_9",
		"dsh web: " + page + "@example.com/\x1b[2J":         page,
		"dsh web: " + page + "1\n":                          "",
		"dsh web: http://example.com:3080\n":                "",
	} {
		if got := addressIn(log, 3080); got != want {
			t.Errorf("%q gives %q, want %q", log, got, want)
		}
	}
}

func TestNodeMustSuitDSH(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ node, dsh, needs string }{
		{"v18.20.4\n", "", "22.19"},
		{"v22.18.0\n", "0.1.0-rc.8\n", "22.19"},
		{"v22.19.0\n", "0.2.0-rc.2\n", ""},
		{"v22.19.0\n", "0.2.3-alpha.1\n", "24.9"},
		{"v24.9.0\n", "dsh 1.0.0\n", ""},
	} {
		if err := checkNodeVersion(c.node, c.dsh); (err == nil) != (c.needs == "") || err != nil && !strings.Contains(err.Error(), "Node "+c.needs) {
			t.Errorf("%+v gave %v", c, err)
		}
	}
}
