package doctor

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/subgate/subgate/internal/alert"
	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/lineage"
	"github.com/subgate/subgate/internal/dsh/profile"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/ops/status"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// dshHome is a DSH home whose profile "main" has the plugin, for one gateway.
type dshHome struct {
	t   *testing.T
	dir string
	// row is the config of the row subgate, less its braces.
	row string
}

func newHome(t *testing.T, g *trial.Gateway) dshHome {
	t.Setenv("DSH_PERMISSION_MODE", "read-only")
	t.Setenv("AGENT_LIMITS_DIR", "")
	t.Setenv("DSH_ALERT_CMD", "/bin/true")
	h := dshHome{t, openDir(t), fmt.Sprintf("gateway: %q, gatewayUser: %s", g.URL, g.Owner())}
	testbed.Must(t, profile.Install(h.dir, "main", profile.Options{Binary: testbed.Binary(t), Gateway: g.URL, GatewayUser: g.Owner()}, io.Discard))
	return h
}

func (h dshHome) write(name, text string) { put(h.t, filepath.Join(h.dir, name), text, 0o644) }

// patch replaces the profile's patch with keys added to the row, and more entries.
func (h dshHome) patch(keys string, entries ...string) {
	h.write("profiles/main/cordis.patch.yml", "- {id: subgate, config: {"+h.row+keys+"}}\n"+strings.Join(entries, "\n"))
}

func (h dshHome) edit(name, old, updated string) {
	text, err := os.ReadFile(filepath.Join(h.dir, name))
	if err != nil || !strings.Contains(string(text), old) {
		h.t.Fatalf("%s has no %q (%v)", name, old, err)
	}
	h.write(name, strings.ReplaceAll(string(text), old, updated))
}

// recordSessions records sessions from several channels, from DSH's page, and of a sub-agent.
func (h dshHome) recordSessions() {
	record, err := lineage.Open(h.dir, slog.New(slog.DiscardHandler))
	testbed.Must(h.t, err)
	defer record.Close()
	for _, id := range []string{"webchat-gus", "webchat-fay", "mail.x", "shop-1", "phone-1", config.PagePrefix + uuid.NewString()} {
		record.Add(lineage.Origin{ID: id})
	}
	record.Add(lineage.Origin{ID: uuid.NewString(), Parent: "phone-1"})
}

func (h dshHome) check() []Check { return profileIn(h.dir).check(h.t.Context()).checks }

func profileIn(home string) dshProfile {
	return findProfiles(context.Background(), Options{DSHHome: home, Query: status.Query{Own: &settings.Settings{}}})[0]
}

func (h dshHome) files() map[string]string {
	files := map[string]string{}
	testbed.Must(h.t, filepath.WalkDir(h.dir, func(path string, _ fs.DirEntry, err error) error {
		text, _ := os.ReadFile(path)
		files[path] = string(text)
		return err
	}))
	return files
}

func TestAProfilesFiles(t *testing.T) {
	g := testbed.Start(t, trial.Options{})
	keyed := testbed.Start(t, trial.Options{Auth: credential.APIKey})
	guests := func(h dshHome, url string) { h.patch(fmt.Sprintf(", guestGateway: %q", url)) }
	const asks = "export const apply = (ctx) => ctx.on('tools/pre-execute', () => ({ kind: 'ask' }))"
	for _, c := range []struct {
		name    string
		outcome Outcome
		words   string
		cause   func(h dshHome)
	}{
		{"plugin", Failed, "not mounted", func(h dshHome) { h.patch("", "- {id: subgate, disabled: true}") }},
		{"plugin", Failed, "differs from", func(h dshHome) { h.write("profiles/main/subgate/index.js", "// older") }},
		{"plugin", Failed, "is gone", func(h dshHome) { h.edit("profiles/main/subgate/installed.json", testbed.Binary(h.t), "/gone") }},
		{"plugin", Failed, "dsh-tool-bridge", func(h dshHome) { h.patch("", "- insert: [{id: old, name: dsh-tool-bridge}]") }},
		{"plugin", Failed, "cordis.patch.yml", func(h dshHome) { h.patch("", "- {") }},
		{"keys", Failed, "profile key hands", func(h dshHome) { h.patch(", hands: both") }},
		{"keys", Failed, "`id: SUBGATE`", func(h dshHome) { h.patch("", "- {id: SUBGATE, config: {hands: engine}}") }},
		{"prefixes", Warned, `"mail." (1, such as "mail.x"), "webchat-" (2, such as "webchat-fay")`, func(h dshHome) {
			h.patch(", guests: {shop-: []}, ownerPrefixes: [phone-]")
			h.recordSessions()
		}},
		{"prefixes", Warned, `"shop-" (1`, func(h dshHome) { guests(h, keyed.URL); h.recordSessions() }},
		{"prefixes", Warned, "only the built-in", func(h dshHome) { guests(h, keyed.URL) }},
		{"prefixes", Passed, "the agent is public", func(h dshHome) { h.t.Setenv(config.PublicVariable, "true"); h.recordSessions() }},
		{"keys", Warned, "no effect: domains", func(h dshHome) { h.patch(", domains: []") }},
		{"gateway", Failed, "--gateway-user", func(h dshHome) { h.row = fmt.Sprintf("gateway: %q, gatewayUser: 54321", g.URL); h.patch("") }},
		{"gateway", Failed, "keyFile", func(h dshHome) { h.patch(", keyFile: /gone") }},
		{"policy", Failed, "agent.yml:2", func(h dshHome) { h.write("limits/agent.yml", "limits:\n  maxPerDay: 5\n") }},
		{"policy", Failed, "no policy file", func(h dshHome) { os.RemoveAll(h.dir + "/limits") }},
		{"policy rights", Failed, "sandbox is off", func(h dshHome) { h.t.Setenv("DSH_PERMISSION_MODE", "danger-full-access") }},
		{"policy rights", Failed, "sandbox is off", func(h dshHome) { h.write("settings.yaml", "permission: {defaultPreset: danger-full-access}") }},
		{"policy rights", Warned, "temporary folder", func(h dshHome) { h.t.Setenv("DSH_PERMISSION_MODE", "workspace-write") }},
		{"policy rights", Failed, "a session works in /tmp, which holds", func(h dshHome) {
			h.t.Setenv("DSH_PERMISSION_MODE", "workspace-write")
			h.write("sessions/--tmp--/old/session.jsonl.zstd", "")
		}},
		{"policy rights", Failed, "writable by the agent", func(h dshHome) { h.patch(", hands: engine"); testbed.Must(h.t, os.Chmod(h.dir+"/limits", 0o777)) }},
		{"reminders", Failed, "can set no reminder", func(h dshHome) { h.patch("", "- {id: schedule, disabled: true}") }},
		{"DSH", Warned, "it was not tried", func(dshHome) {}},
		{"alerts", Warned, "no one is told", func(h dshHome) { h.t.Setenv("DSH_ALERT_CMD", "") }},
		{"alerts", Failed, "/gone", func(h dshHome) { h.patch(", alertCommand: /gone") }},
		{"alerts", Failed, "/dev/null", func(h dshHome) { h.patch(", heartbeatNoticeDir: /dev/null/notices") }},
		{"guests", Passed, "each guest is refused", func(dshHome) {}},
		{"guests", Passed, "with an API key", func(h dshHome) { guests(h, keyed.URL) }},
		{"guests", Failed, "serves no guest", func(h dshHome) {
			h.row = fmt.Sprintf("gateway: %q, gatewayUser: %s", keyed.URL, g.Owner())
			guests(h, g.URL)
		}},
		{"guests", Failed, "can't serve: no api-key", func(h dshHome) { guests(h, keyed.URL); testbed.Must(h.t, os.Remove(keyed.TokenFile)) }},
		{"guests", Failed, "--guest-gateway URL", func(h dshHome) { h.patch(fmt.Sprintf(", guestGateway: %q, guestGatewayUser: 54321", keyed.URL)) }},
		{"approvals", Warned, "./gate.mjs can ask", func(h dshHome) {
			h.write("profiles/main/gate.mjs", asks)
			h.patch("", "- insert: [{id: gate, name: ./gate.mjs}]")
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			h := newHome(t, g)
			t.Setenv("PATH", t.TempDir())
			c.cause(h)
			want(t, h.check(), c.name, c.outcome, c.words)
		})
	}
}

func TestAlertsMayBeTheWatchersJob(t *testing.T) {
	t.Parallel()
	p := dshProfile{State: &profile.State{Config: &config.Config{}}, home: t.TempDir(), watchDir: t.TempDir(), isManaged: true}
	if got := p.checkAlerts(); got.outcome != Warned || !strings.Contains(got.fix, "alert set --url") {
		t.Errorf("with no watcher, got %+v", got)
	}
	publisher := alert.PublishCoverage(p.watchDir, slog.New(slog.DiscardHandler))
	defer publisher.Close()
	for age, want := range map[time.Duration]Outcome{0: Passed, 10 * time.Minute: Failed} {
		coverage := alert.Coverage{Checked: time.Now().Add(-age)}
		coverage.AddHome(p.home, "")
		testbed.Must(t, publisher.Set(coverage))
		if got := p.checkAlerts(); got.outcome != want || !strings.Contains(got.detail, "subgate-watch.service") {
			t.Errorf("%s after the watcher's last check, got %+v", age, got)
		}
	}
}
