package profile_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/subgate/subgate/internal/dsh/profile"
	"github.com/subgate/subgate/internal/dsh/tickets"
	"github.com/subgate/subgate/internal/ops/migrate"
)

const (
	patchFile    = "profiles/web/cordis.patch.yml"
	manifestFile = "profiles/web/package.json"

	manifest = `{
	"name": "dsh-profile-web",
	"dependencies": {
		"other": "1.0.0"
	},
	"dsh": {"profile": {"bundles": [
		"@deepseek-ai/dsh-base",
		"other"
	]}}
}
`
	edited = `# Мой профиль: notes stay.
- id: sandbox-policy   # and so does this
  config:
    mode: !!js process.env.MODE ?? 'read-only'
    root: !!js "process.cwd()"

- insert:
    - id: mine
      name: './mine.js'
      config: &shared
        prompt: |
          - id: subgate
          # not a comment
        list: [1, "two", {three: ~}]
    - {id: twin, name: ./mine.js, config: *shared}
`
	oldRow = `- insert:
    - id: tool-bridge
      name: dsh-tool-bridge
      config:
        port: 8790 # fixed
        serverName: "on"
        alertCommand: !!js process.env.HOME + '/alert'
        domains: [goal, jobs]
        ostrovApi:
          enabled: false
          botId: "0123"
`
)

// home is a DSH home with a profile named web.
type home struct {
	t   *testing.T
	dir string
}

func newHome(t *testing.T, patch string) home {
	h := home{t, t.TempDir()}
	h.write(manifestFile, manifest)
	h.write(patchFile, patch)
	return h
}

func (h home) write(name, content string) {
	path := filepath.Join(h.dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		h.t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		h.t.Fatal(err)
	}
}

func (h home) edit(old, replacement string) {
	h.t.Helper()
	text := h.files()[patchFile]
	if !strings.Contains(text, old) {
		h.t.Fatalf("the patch lacks %q:\n%s", old, text)
	}
	h.write(patchFile, strings.Replace(text, old, replacement, 1))
}

// files returns everything under profiles.
func (h home) files() map[string]string {
	files := map[string]string{}
	err := fs.WalkDir(os.DirFS(h.dir), "profiles", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			data, _ := os.ReadFile(filepath.Join(h.dir, name)) // The link to a folder reads as empty.
			files[name] = string(data)
		}
		return err
	})
	if err != nil {
		h.t.Fatal(err)
	}
	return files
}

func (h home) install(options profile.Options) string {
	h.t.Helper()
	var out strings.Builder
	options.Binary, options.Takeover = "/opt/subgate", migrate.Takeover
	if err := profile.Install(h.dir, "web", options, &out); err != nil {
		h.t.Fatalf("Install: %v", err)
	}
	return out.String()
}

func (h home) remove() string {
	h.t.Helper()
	var out strings.Builder
	if err := profile.Remove(h.dir, "web", &out); err != nil {
		h.t.Fatalf("Remove: %v", err)
	}
	return out.String()
}

func (h home) inspect() *profile.State {
	h.t.Helper()
	state, err := profile.Inspect(h.dir, "web")
	if err != nil || state.ConfigErr != nil {
		h.t.Fatalf("Inspect: %v, %+v", err, state)
	}
	return state
}

func (h home) expect(what string, want map[string]string) {
	h.t.Helper()
	if diff := cmp.Diff(want, h.files()); diff != "" {
		h.t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func expectText(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from:\n%s", want, text)
		}
	}
}

func TestInstallAndRemoveLoseNothing(t *testing.T) {
	for name, patch := range map[string]string{
		"DSH's own":         "# Your patch layer\n[]\n",
		"edited":            edited,
		"CRLF":              strings.ReplaceAll(edited, "\n", "\r\n"),
		"CR":                strings.ReplaceAll(oldRow, "\n", "\r"),
		"BOM":               "\ufeff" + edited,
		"BOM, CRLF, empty":  "\ufeff[]\r\n",
		"no last line end":  strings.TrimSuffix(edited, "\n"),
		"blank lines":       "\n\n" + edited + "\n\n# the end\n",
		"document start":    "---\n" + edited,
		"indented":          "  - id: hmr\n    disabled: true\n",
		"JSON":              `[{"id": "hmr", "config": {"название": "x"}}]`,
		"flow over lines":   "[\n  {id: hmr, disabled: !!js 'true'},\n]\n",
		"ends in a literal": "- id: persona\n  config:\n    text: |\n      Hello.\n",
		"another default":   "- id: agent-default-model\n  config: {provider: mine, model: m}\n",
		"the old bridge":    oldRow,
	} {
		t.Run(name, func(t *testing.T) {
			h := newHome(t, patch)
			before := h.files()
			h.install(profile.Options{Gateway: "http://127.0.0.1:9001"})
			installed := h.files()
			if state := h.inspect(); !state.Mounted || !state.Current || migrate.HasBridge(state.Rows) || state.DefaultProvider != "subgate" ||
				state.Config.Gateway != "http://127.0.0.1:9001" || state.Binary != "/opt/subgate" {
				t.Errorf("installed as %+v from:\n%s", state, installed[patchFile])
			}
			if strings.Contains(patch, "\r\n") && strings.Count(installed[patchFile], "\n") != strings.Count(installed[patchFile], "\r\n") {
				t.Errorf("the line ends are mixed: %q", installed[patchFile])
			}
			if info, _ := os.Stat(filepath.Join(h.dir, patchFile)); info.Mode().Perm() != 0o600 {
				t.Errorf("the patch's mode became %v", info.Mode())
			}

			h.install(profile.Options{})
			h.expect("a second install", installed)
			h.install(profile.Options{Hands: "engine", GatewayUser: "1234"})
			if got := h.inspect().Config; got.Hands != tickets.EngineHands || got.GatewayUser != "1234" || got.Gateway != "http://127.0.0.1:9001" {
				t.Errorf("new flags gave %+v", got)
			}
			h.remove()
			h.expect("a removal", before)
			expectText(t, h.remove(), "not installed")
			h.expect("a second removal", before)
		})
	}
}

func TestInstallCreatesAProfileAndAPolicy(t *testing.T) {
	h := home{t, filepath.Join(t.TempDir(), "new")}
	policy := filepath.Join(h.dir, "limits/agent.yml")
	expectText(t, h.install(profile.Options{}), "hands: platform", "DSH's OS user", policy)
	expectText(t, h.files()[manifestFile], "@deepseek-ai/dsh-web-app")
	expectText(t, h.files()[patchFile], "- id: subgate\n  config:\n    hands: platform\n")
	if !slices.Contains(h.inspect().Plugins, "@deepseek-ai/dsh-schedule") || !slices.Equal(profile.List(h.dir), []string{"web"}) {
		t.Errorf("the profiles are %v, and this one's plugins %v", profile.List(h.dir), h.inspect().Plugins)
	}

	h.write("limits/agent.yml", "limits: {maxPerDayCount: 2}\n")
	expectText(t, h.install(profile.Options{Hands: "engine", GatewayUser: "0"}), "the gateway's OS user, root, outside DSH's sandbox")
	h.remove()
	if kept, _ := os.ReadFile(policy); string(kept) != "limits: {maxPerDayCount: 2}\n" {
		t.Errorf("the policy became %q", kept)
	}
}

func TestScheduleIsMountedOnce(t *testing.T) {
	const schedule = "- insert:\n    - {id: reminders, name: '@deepseek-ai/dsh-schedule'}\n"
	for _, layer := range []string{patchFile, "cordis.patch.yml", "profiles/web/node_modules/other/rows.yml"} {
		h := newHome(t, "[]")
		h.write("profiles/web/node_modules/other/package.json", `{"dsh": {"bundle": {"patch": "./rows.yml"}}}`)
		h.write(layer, schedule)
		h.install(profile.Options{})
		if plugins := h.inspect().Plugins; strings.Count(strings.Join(plugins, " "), "dsh-schedule") != 1 {
			t.Errorf("with a schedule row in %s, the plugins are %v", layer, plugins)
		}
	}
}

func TestAnEntryThatDSHIgnoresIsNamed(t *testing.T) {
	t.Parallel()
	for entry, want := range map[string]string{
		"- id: SUBGATE\n  config: {hands: engine}\n":           "cordis.patch.yml:1: DSH ignores the entry with `id: SUBGATE`",
		"- {id: 'subgate ', config: {hands: engine}}\r\n":      "write exactly `id: subgate`",
		"- ID: subgate\n  config: {hands: engine}\n":           "`ID: subgate`",
		"- name: subgate\n  config: {hands: engine}\n":         "`name: subgate`",
		"- id: subgate\n  Config: {hands: engine}\n":           ":2: DSH ignores the key Config",
		"- id: subgate\n  config: {port: 1}\n  public: true\n": ":3: DSH ignores the key public",
	} {
		h := newHome(t, entry)
		expectText(t, h.install(profile.Options{}), want)
		expectText(t, strings.Join(h.inspect().Ignored, "\n"), want)
	}
	h := newHome(t, edited+"- {id: subgate, name: subgate, disabled: false, config: {port: 1}}\n")
	if h.install(profile.Options{}); len(h.inspect().Ignored) > 0 {
		t.Errorf("a correct patch gave %q", h.inspect().Ignored)
	}
}

func TestInstallOverTheOldBridge(t *testing.T) {
	for _, layer := range []string{patchFile, "profiles/web/node_modules/other/rows.yml"} {
		h := newHome(t, "[]\n")
		h.write("profiles/web/node_modules/other/package.json", `{"dsh": {"bundle": {"patch": "./rows.yml"}}}`)
		h.write(layer, oldRow)
		expectText(t, h.install(profile.Options{}), "Disabled the row tool-bridge", "hands: engine")
		expectText(t, h.files()[patchFile], `- id: subgate
  config:
    port: 8790
    serverName: on
    alertCommand: !!js "process.env.HOME + '/alert'"
    ostrovApi:
      enabled: false
      botId: "0123"
    hands: engine
`, "- id: tool-bridge\n  disabled: true\n")
		if got := h.inspect().Expressions; !slices.Equal(got, []string{"alertCommand"}) {
			t.Errorf("the expressions are %v", got)
		}
	}
}

func TestAFlagChangesOnlyItsKeyInAnEditedEntry(t *testing.T) {
	for _, test := range []struct{ before, after string }{
		{"\n    # why\n    hands: platform # so\n    port: !!js 1 + 1\n", "\n    # why\n    hands: engine # so\n    port: !!js 1 + 1\n"},
		{"\n    hands: 'platform'\n", "\n    hands: engine\n"},
		{"\n    hands:\n    port: 1\n", "\n    hands: engine\n    port: 1\n"},
		{" # mine\n      # why\n      port: 1\n", " # mine\n      hands: engine\n      # why\n      port: 1\n"},
		{" {port: 1} # mine\n", " {hands: engine, port: 1} # mine\n"},
		{" {}\n", " {hands: engine, }\n"},
		{` {limitsAgent: "платформа", port: !!js "1", hands: "platform"}`, ` {limitsAgent: "платформа", port: !!js "1", hands: engine}`},
	} {
		for _, lineEnd := range []string{"\n", "\r\n"} {
			file := func(config string) string {
				return strings.ReplaceAll(edited+"- id: subgate\n  config:"+config, "\n", lineEnd)
			}
			h := newHome(t, file(test.before))
			h.install(profile.Options{Hands: "engine"})
			if diff := cmp.Diff(file(test.after), h.files()[patchFile]); diff != "" {
				t.Error(diff)
			}
		}
	}
}

func TestRemoveKeepsWhatAPersonEdited(t *testing.T) {
	const theirDefault = "- id: agent-default-model\n  config: {provider: mine, model: m}\n"
	h := newHome(t, theirDefault)
	h.install(profile.Options{})
	h.edit("    hands: platform\n", "    hands: platform\n    limitsAgent: ada\n")
	h.edit("opus\n", "claude-sonnet-5\n- id: hmr\n  disabled: true\n")

	expectText(t, h.remove(), "Your edited entry for subgate stays")
	expectText(t, h.files()[patchFile], theirDefault, "limitsAgent: ada", "#     model: claude-sonnet-5\n- id: hmr\n")
	if state := h.inspect(); state.Mounted || state.DefaultProvider != "mine" {
		t.Errorf("removed, the profile is %+v", state)
	}
	h.install(profile.Options{})
	if got := h.inspect().Config.LimitsAgent; got != "ada" {
		t.Errorf("installed again, limitsAgent is %q", got)
	}
}

func TestUpgradeReplacesAStalePlugin(t *testing.T) {
	h := newHome(t, "[]\n")
	h.install(profile.Options{})
	fresh := h.files()
	h.write("profiles/web/subgate/index.js", "// older")
	h.write("profiles/web/subgate/dropped.js", "// older")
	h.write("profiles/web/subgate/compat/dropped.js", "// older")
	if h.inspect().Current {
		t.Error("a stale plugin passed for current")
	}
	h.install(profile.Options{})
	h.expect("an upgrade", fresh)
}

func TestASavedModelChoiceIsPointedOut(t *testing.T) {
	h := newHome(t, "[]\n")
	h.write("settings.yaml", "agent-default-model:\n  provider: mine\n  model: m\n")
	expectText(t, h.install(profile.Options{}), "still start on provider mine", "settings.yaml")
}

func TestARefusedInstallWritesNothing(t *testing.T) {
	for _, test := range []struct {
		file, content string
		options       profile.Options
		want          string
	}{
		{patchFile, "- id: a\n  config: [\n", profile.Options{}, "cordis.patch.yml: [2:"},
		{patchFile, "id: a\n", profile.Options{}, "must hold one YAML list"},
		{patchFile, "- a\n", profile.Options{}, "entry 1 must be a mapping"},
		{patchFile, "\xff\xfe[\x00]\x00", profile.Options{}, "not UTF-8"},
		{patchFile, "- id: subgate\n  config:\n    hands: !!js process.env.H\n", profile.Options{Hands: "engine"}, "set hands: engine there yourself"},
		{manifestFile, `{"dsh": {"profile": {"bundles": ["dsh-tool-bridge"]}}}`, profile.Options{}, "with dsh on PATH"},
		{manifestFile, "{", profile.Options{}, "package.json"},
		{manifestFile, "{}", profile.Options{}, "not a DSH profile"},
		{"cordis.patch.yml", oldRow, profile.Options{}, "can't disable the dsh-tool-bridge row"},
		{"profiles/web/subgate/notes.txt", "mine", profile.Options{}, "files that subgate didn't write"},
		{patchFile, "[]", profile.Options{Hands: "both"}, "must be platform or engine"},
		{patchFile, "[]", profile.Options{Gateway: "http://example.com\n- id: x"}, "must be an http:// URL on 127.0.0.1"},
		{patchFile, "[]", profile.Options{GatewayUser: "nobody-by-this-name"}, "no user"},
	} {
		h := newHome(t, "[]\n")
		h.write(test.file, test.content)
		before := h.files()
		test.options.Takeover = migrate.Takeover
		if err := profile.Install(h.dir, "web", test.options, &strings.Builder{}); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("with %q in %s: got the error %v, want %q", test.content, test.file, err, test.want)
		}
		h.expect(test.want, before)
	}
	if err := profile.Install(t.TempDir(), "../web", profile.Options{}, &strings.Builder{}); err == nil {
		t.Error("a path passed for a profile's name")
	}
}

func TestSandboxMode(t *testing.T) {
	t.Setenv("DSH_PERMISSION_MODE", "")
	for _, test := range []struct{ file, content, want string }{
		{patchFile, edited, "workspace-write"},
		{patchFile, "- {id: sandbox-policy, config: {mode: read-only}}", "read-only"},
		{patchFile, "- {id: permission, config: {defaultPreset: read-only}}", "read-only"},
		{patchFile, "- {id: bash-sandbox, disabled: true}", "danger-full-access"},
		{"settings.yaml", "permission: {defaultPreset: danger-full-access}", "danger-full-access"},
	} {
		h := newHome(t, "[]")
		h.write(test.file, test.content)
		if got := h.inspect().SandboxMode; got != test.want {
			t.Errorf("with %q in %s the mode is %s, want %s", test.content, test.file, got, test.want)
		}
	}
}
