package profile_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/subgate/subgate/internal/dsh/profile"
)

// putDSHOnPath stands in for a later DSH as npm installs it, which links nothing into the home.
func putDSHOnPath(t *testing.T, bundles map[string]string) (program string) {
	prefix := home{t, t.TempDir()}
	const dsh = "lib/node_modules/@deepseek-ai/dsh/"
	prefix.write(dsh+"package.json", `{"name": "@deepseek-ai/dsh", "version": "0.2.0-rc.2"}`)
	prefix.write(dsh+"lib/bin.js", "")
	for name, rows := range bundles {
		bundle := dsh + "node_modules/@deepseek-ai/" + name
		prefix.write(bundle+"/package.json", `{"dsh": {"bundle": {"patch": ["./presets.yml", "./rows.yml"]}}}`)
		prefix.write(bundle+"/presets.yml", "[]")
		prefix.write(bundle+"/rows.yml", "- insert: ["+rows+"]")
	}
	program, script := filepath.Join(prefix.dir, "dsh"), filepath.Join(prefix.dir, dsh, "lib/bin.js")
	if os.Chmod(script, 0o700) != nil || os.Symlink(script, program) != nil {
		t.Fatal("dsh can't be linked")
	}
	t.Setenv("PATH", prefix.dir)
	return program
}

func TestRemindersOnEachVersion(t *testing.T) {
	const (
		editor   = `{id: config-editor, name: '@deepseek-ai/dsh-config-editor'}`
		sessions = `{id: session-controller, name: '@deepseek-ai/dsh-api-session-controller'}`
		schedule = `, {id: schedule, name: '@deepseek-ai/dsh-schedule'`
	)
	for _, test := range []struct {
		name, base, app, patch string
		mounted                int
	}{
		{"early", "", "", "[]", 1},
		{"off in the app", editor, sessions + schedule + ", disabled: true}", "[]", 1},
		{"optional", editor, sessions, "[]", 1},
		{"in the app", editor, sessions + schedule + "}", "[]", 1},
		{"turned off by the owner", editor, sessions + schedule + "}", "- {id: schedule, disabled: true}", 0},
		{"with no web app", editor, "", "[]", 0},
		{"a bundle that can't be read", "{", "", "[]", 1},
	} {
		t.Run(test.name, func(t *testing.T) {
			putDSHOnPath(t, map[string]string{"dsh-base": test.base, "dsh-web-app": test.app})
			h := home{t, t.TempDir()}
			h.write(patchFile, test.patch)
			h.install(profile.Options{})
			if plugins := strings.Join(h.inspect().Plugins, " "); strings.Count(plugins, "dsh-schedule") != test.mounted {
				t.Errorf("the plugins are %s, want %d for reminders", plugins, test.mounted)
			}
		})
	}
}

func TestANewProfileHasItsApp(t *testing.T) {
	for name, want := range map[string]string{
		"acp":         `["@deepseek-ai/dsh-base","@deepseek-ai/dsh-acp-app","subgate"]`,
		"sdk":         `["@deepseek-ai/dsh-base","@deepseek-ai/dsh-sdk-app","subgate"]`,
		"sdk-minimal": `["@deepseek-ai/dsh-sdk-minimal","subgate"]`,
	} {
		h := home{t, t.TempDir()}
		if err := profile.Install(h.dir, name, profile.Options{Binary: "/opt/subgate"}, &strings.Builder{}); err != nil {
			t.Fatal(err)
		}
		expectText(t, h.files()["profiles/"+name+"/package.json"], want)
	}
}

func TestDSHVersion(t *testing.T) {
	if got, err := profile.DSHVersion(putDSHOnPath(t, nil)); got != "0.2.0-rc.2" {
		t.Errorf("got %q, %v", got, err)
	}
	if got, err := profile.DSHVersion(os.Args[0]); err == nil {
		t.Errorf("a program that is not DSH has the version %q", got)
	}
}

func TestTheCallersOwnGatewayIsTheDefault(t *testing.T) {
	own := profile.Options{OwnGateway: func() (string, string) { return "http://127.0.0.1:8790", "1234" }}
	h := newHome(t, "[]")
	h.install(own)
	if got := h.inspect().Config; got.Gateway != "http://127.0.0.1:8790" || got.GatewayUser != "1234" {
		t.Errorf("a new row has the gateway %s of %s", got.Gateway, got.GatewayUser)
	}
	h = newHome(t, "- {id: subgate, config: {gatewayUser: 4321}}")
	h.install(own)
	if got := h.inspect().Config; got.Gateway != "http://127.0.0.1:8788" || got.GatewayUser != "4321" {
		t.Errorf("a row that names its gateway now has %s of %s", got.Gateway, got.GatewayUser)
	}
}

func TestWebSearchIsTakenOverOnlyFromDSH(t *testing.T) {
	const base = `{id: web, name: '@deepseek-ai/dsh-web', config: {searchProvider: deepseek-official, fetchProvider: theirs}}`
	for _, test := range []struct{ base, other, want string }{
		{base, "[]", "- {id: web, config: {searchProvider: subgate, fetchProvider: theirs}}"},
		{"", "[]", "- {id: web, config: {fetchProvider: http, searchProvider: subgate}}"},
		{base, "- {id: web, config: {searchProvider: exa}}", ""},
	} {
		putDSHOnPath(t, map[string]string{"dsh-base": test.base})
		h := newHome(t, "[]")
		h.write("profiles/web/node_modules/other/package.json", `{"dsh": {"bundle": {"patch": "./rows.yml"}}}`)
		h.write("profiles/web/node_modules/other/rows.yml", test.other)
		h.install(profile.Options{})
		if got := regexp.MustCompile(`.*id: web.*`).FindString(h.files()["profiles/web/subgate/cordis.patch.yml"]); got != test.want {
			t.Errorf("with %s in another bundle, ours has %q, want %q", test.other, got, test.want)
		}
	}
}
