package settings_test

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/peer"
)

func load(t *testing.T, environ ...string) *settings.Settings {
	t.Helper()
	s, err := settings.Load(environ)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestSettingsAsPeopleSaveThem(t *testing.T) {
	s := load(t, "\ufeffGATEWAY_PORT=9000\r", "gateway_auth= API-Key ", "GATEWAY_ALLOW_USERS=root, 1234,\r", "GATEWAY_LIVE_IDLE=5M",
		"GATEWAY_MAX_TURNS=\r", "GATEWAY_MCP=\ufeff{\r\n\"a\": {\"command\": \"x\"}\r\n}\r\n", "GATEWAY_PROT=1", "HOME=/home/a",
		"GATEWAY_POSTAVSHIK=Anthropic", "GATEWAY_MASKA_PDN=")
	got := []any{s.Port, s.Auth, s.AllowUsers, s.LiveIdle, s.MaxTurns, s.MCP.String(), s.Unknown, s.WorkDir}
	want := []any{9000, credential.APIKey, []peer.User{0, 1234}, 5 * time.Minute, 60, "a", []string{"GATEWAY_PROT"}, "/home/a"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestThePlansSettingsAsPeopleTypeThem(t *testing.T) {
	s := load(t, "GATEWAY_RESERVE=35%", "GATEWAY_DAILY_USD=$2.50", "GATEWAY_EXTRA_USAGE=Never\r", "STATE_DIRECTORY=/var/lib/a:/var/lib/b")
	got := []any{s.Reserve, *s.DailyUSD, s.ExtraUsage, s.StateDir}
	if diff := cmp.Diff([]any{35, 2.5, settings.ExtraUsageNever, "/var/lib/a"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestThePacesSettingsAsPeopleTypeThem(t *testing.T) {
	s := load(t, "GATEWAY_PACE= Off\r", "gateway_share=35%", "GATEWAY_GUEST_DAILY_USD=$0.50", "STATE_DIRECTORY=/var/lib/subgate/ada")
	if diff := cmp.Diff([]any{false, 35, 0.5, "ada"}, []any{s.Pace, s.Share, s.GuestDailyUSD, s.Agent}); diff != "" {
		t.Error(diff)
	}
}

func TestATokenFileImpliesAToken(t *testing.T) {
	if auth := load(t, "GATEWAY_TOKEN_FILE=/a/b").Auth; auth != credential.Token {
		t.Errorf("got %s", auth)
	}
}

func TestBadSettingsAreNamedAndSecretsAreNot(t *testing.T) {
	for setting, want := range map[string]string{
		"GATEWAY_PORT=0.0.0.0:80":            `GATEWAY_PORT: must be a whole number from 0 to 65535, not "0.0.0.0:80"`,
		"GATEWAY_MAX_TURNS=0":                "GATEWAY_MAX_TURNS: must be a whole number from 1",
		"GATEWAY_AUTH=hush":                  "GATEWAY_AUTH: must be token, login or api-key",
		"GATEWAY_INSTRUMENTY_DVIZHKA=no":     "must be one of [da net]",
		"GATEWAY_MASKA_PDN=1":                "can't mask personal data",
		"GATEWAY_POSTAVSHIK=openai":          "serves only anthropic",
		"GATEWAY_DAILY_USD=2,50":             "such as 20 or 2.50",
		"GATEWAY_DAILY_USD=NaN":              "such as 20 or 2.50",
		"GATEWAY_RESERVE=0.2":                "from 0 to 100",
		"GATEWAY_LIVE_IDLE=15":               "such as 90s or 15m",
		"GATEWAY_ALLOW_USERS=root,not-a-one": `no user "not-a-one"`,
		"GATEWAY_MCP={\n\"a\":{'hush'}}":     `line 2, column 6, in "/a"`,
		`GATEWAY_MCP=["hush"]`:               "must be a JSON object",
		`GATEWAY_MCP={"a":{"args":"hush"}}`:  `"/a/args" has the wrong type`,
		`GATEWAY_MCP={"a":{"url":"hush"}}`:   `server "a" needs`,
		`GATEWAY_MCP={"mcpServers":{}}`:      `without "mcpServers"`,
	} {
		_, err := settings.Load([]string{setting})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%s gave %v, want %q", setting, err, want)
		}
	}
}

func TestMCPSecrets(t *testing.T) {
	s := load(t, `GATEWAY_MCP={"a":{"command":"x","env":{"KEY":"env-secret","DIR":"/srv/documents"}},
		"b":{"type":"sse","url":"http://u:url-secret@h/?k=query-secret","headers":{"Authorization":"Bearer header-secret"}}}`)
	got := s.MCP.Secrets().Hide("env-secret /srv/documents url-secret query-secret Bearer header-secret")
	if want := "[secret] /srv/documents [secret] [secret] Bearer [secret]"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheManualListsEverySettingWithItsDefault(t *testing.T) {
	page, err := os.ReadFile("../../../docs/settings.md")
	if err != nil {
		t.Fatal(err)
	}
	table, _, _ := strings.Cut(string(page), "\n## ")
	documented := map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `(GATEWAY_\\w+)` \\| (.*?) \\|").FindAllStringSubmatch(table, -1) {
		documented[row[1]] = row[2]
	}
	for _, setting := range load(t, "HOME=/home/a").Report {
		cell := documented[setting.Name]
		delete(documented, setting.Name)
		agrees := strings.Contains(cell, "`"+strings.NewReplacer("h0m0s", "h", "m0s", "m", "/home/a", "~").Replace(setting.Value)+"`")
		if setting.Value == "" {
			agrees = cell == "none" || cell == "the pinned copy"
		}
		if !agrees && setting.Name != "GATEWAY_DAILY_USD" { // Its default depends on the credential.
			t.Errorf("%s is %q by default, and the manual says %q", setting.Name, setting.Value, cell)
		}
	}
	for name := range documented {
		t.Errorf("the manual lists %s, which doesn't exist", name)
	}
}
