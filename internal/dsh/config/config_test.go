package config_test

import (
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/go-cmp/cmp"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/tickets"
)

func init() { config.Declare("ostrovApi") }

func parse(t *testing.T, row string, env map[string]string) (*config.Config, error) {
	t.Helper()
	var keys map[string]jsontext.Value
	if err := json.Unmarshal([]byte(row), &keys); err != nil {
		t.Fatal(err)
	}
	return config.Parse(keys, config.Environment{Home: "$DSH_HOME", Getenv: func(name string) string { return env[name] }})
}

func TestValuesAsPeopleWriteThem(t *testing.T) {
	got, err := parse(t, `{
		"gateway": "http://localhost:9000/", "gatewayUser": 1234, "keyFile": "/k", "hands": "Engine", "port": "8790",
		"ticketTtlMinutes": 0.5, "models": ["a", "b", "a"], "serverName": null, "limitsAgent": 2,
		"guests": {"chat-": ["lookup"], "telegram-site-": []}, "ostrovApi": {"enabled": true}, "domains": [], "Hands": "x"
	}`, nil)
	if err != nil {
		t.Fatal(err)
	}
	guests := tickets.DefaultGuests()
	guests["chat-"], guests["telegram-site-"] = []string{"lookup"}, []string{}
	guests["domains"] = nil
	want := &config.Config{
		Gateway: "http://localhost:9000/", GatewayUser: "1234", KeyFile: "/k",
		GuestGateway: "http://localhost:9000/", GuestGatewayUser: "1234", GuestKeyFile: "/k",
		Models: []string{"a", "b"}, ContextWindow: 200_000, Hands: tickets.EngineHands,
		ServerName: "bridge", Port: 8790, TicketTTL: 30 * time.Second, Guests: guests,
		LimitsDir: "$DSH_HOME/limits", LimitsAgent: "2",
		Home: "$DSH_HOME", UnlistedGuests: []string{"domains"}, Declared: map[string]jsontext.Value{"ostrovApi": jsontext.Value(`{"enabled": true}`)},
		Unknown: []string{"Hands", "domains"}, Settings: got.Settings,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestOneGatewaysKeyIsNotSentToAnother(t *testing.T) {
	got, err := parse(t, `{"keyFile": "/k", "guestGateway": "http://127.0.0.1:9001"}`, nil)
	if err != nil || got.GuestKeyFile != "" {
		t.Errorf("guestKeyFile = %q, %v; want none", got.GuestKeyFile, err)
	}
}

func TestOrigins(t *testing.T) {
	got, err := parse(t, `{"alertCommand": "", "ostrovApi": {"botId": "1:secret"}}`, map[string]string{"AGENT_LIMITS_DIR": "/l", "DSH_ALERT_CMD": "/a"})
	if err != nil || got.LimitsDir != "/l" || got.AlertCommand != "" {
		t.Errorf("got limitsDir %q, alertCommand %q, %v", got.LimitsDir, got.AlertCommand, err)
	}
	for _, want := range []agentstream.Setting{
		{Name: "limitsDir", Value: "/l", Origin: "AGENT_LIMITS_DIR"},
		{Name: "ostrovApi", Value: "set", Origin: "configured"},
		{Name: "alertCommand", Origin: "configured"},
		{Name: "gatewayUser", Value: strconv.Itoa(os.Getuid()), Origin: "default"},
	} {
		if !slices.Contains(got.Settings, want) {
			t.Errorf("the settings lack %v: %v", want, got.Settings)
		}
	}
}

func TestABadValueIsNamed(t *testing.T) {
	for _, field := range []string{
		`"gateway": "https://example.com"`, `"gateway": "127.0.0.1:8788"`, `"guestGateway": ""`,
		`"gatewayUser": "nobody-by-this-name"`, `"gatewayUser": ""`, `"hands": "both"`, `"port": 65536`, `"port": 1.5`,
		`"contextWindow": 0`, `"ticketTtlMinutes": -1`, `"ticketTtlMinutes": "NaN"`, `"models": "a"`,
		`"serverName": "a b"`, `"limitsAgent": "../a"`, `"limitsDir": ["a"]`, `"guests": ["chat-"]`, `"guests": {"": []}`,
		`"public": "yes"`, `"ownerPrefixes": "me-"`, `"ownerPrefixes": [""]`,
	} {
		key, value, _ := strings.Cut(field, ": ")
		want := "profile key " + strings.Trim(key, `"`) + " is " + value + ": "
		if _, err := parse(t, "{"+field+"}", nil); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s: got the error %v, want one that starts %q", field, err, want)
		}
	}
}

// The manual's table has a row for each key, and where a default is given as code, it is the real one.
func TestTheManualListsEveryKey(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/dsh.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(manual), "| Key | Meaning | Default |")
	table, _, _ = strings.Cut(table, "\n\n")
	documented := map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `(\\w+)` \\|.*\\| (?:`([^`]*)`|[^|]*) \\|$").FindAllStringSubmatch(table, -1) {
		documented[row[1]] = row[2]
	}

	defaults, _ := parse(t, "{}", nil)
	want := map[string]string{}
	for _, setting := range defaults.Settings {
		want[setting.Name] = setting.Value
	}
	for _, inWords := range []string{"gatewayUser", "guestGateway", "guestGatewayUser", "guests"} {
		want[inWords] = ""
	}
	if diff := cmp.Diff(want, documented); diff != "" {
		t.Errorf("docs/dsh.md differs from the code (-code +manual):\n%s", diff)
	}
}

func TestASlipLeavesAPrefixAGuests(t *testing.T) {
	for _, row := range []string{
		`{"guest": {"chat-": ["lookup"]}}`, `{"Guests": {"chat-": "lookup"}}`, `{"gests": ["chat-"]}`, `{"guest": "chat-"}`,
		`{"guests": null, "chat-": ["lookup"]}`, `{"guests": {}, "chat-": null}`, `{"visitors": {"chat-": []}}`,
		`{"ostrovApi": {"enabled": true, "guests": {"chat-": ["lookup"]}}}`, `{"config": {"guests": {"chat-": ["lookup"]}}}`,
	} {
		got, err := parse(t, row, nil)
		if guest := got.FindGuest([]string{"chat-1"}, false); err != nil || guest == nil || len(guest.Tools) > 0 {
			t.Errorf("%s gave the guest %+v, %v; want one with no tools", row, guest, err)
		}
		if got.FindGuest([]string{"session-1"}, false) != nil || len(got.ListedGuests()) > 0 {
			t.Errorf("%s gave the guests %v, of which %v would be remembered", row, got.Guests, got.ListedGuests())
		}
	}
}

func TestHomeOf(t *testing.T) {
	for _, test := range []struct{ variable, user, want string }{
		{"", "/home/a", "/home/a/.dsh"}, {" ", "/home/a", "/home/a/.dsh"}, {"~/x/", "/home/a", "/home/a/x"}, {"/srv/x/", "", "/srv/x"}, {"", "", ""},
	} {
		if got := config.HomeOf(test.variable, test.user); got != test.want {
			t.Errorf("HomeOf(%q, %q) = %q, want %q", test.variable, test.user, got, test.want)
		}
	}
}
