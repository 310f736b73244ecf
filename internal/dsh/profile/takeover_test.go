package profile_test

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/dsh/profile"
	"github.com/subgate/subgate/internal/ops/migrate"
)

func oldBridge(config string) string {
	return "- insert:\n    - {id: dsh-tool-bridge, name: dsh-tool-bridge, config: {" + config + "}}\n"
}

func (h home) policy() policy.Policy {
	h.t.Helper()
	settings := h.inspect().Config
	loaded, err := policy.Load(settings.LimitsDir, settings.LimitsAgent)
	if err != nil {
		h.t.Fatal(err)
	}
	return loaded.Policy
}

func TestTheOldAdaptersSettingsAreTaken(t *testing.T) {
	for _, test := range []struct {
		config, gateway, keyFile string
		window                   int
		models                   []string
	}{
		{"{}", "http://127.0.0.1:8788", "", 1_000_000, nil},
		{"{baseURL: 'http://127.0.0.1:8791/', contextWindow: 400000, ingressKeyFile: /k}", "http://127.0.0.1:8791/", "/k", 400_000, nil},
		{"{models: [{id: a, contextWindow: 300000}, {id: b}]}", "http://127.0.0.1:8788", "", 300_000, []string{"a", "b"}},
	} {
		h := newHome(t, "- insert:\n    - {id: plan, name: dsh-subscription-adapter, config: "+test.config+"}\n"+
			"- {id: agent-default-model, config: {provider: claude-oauth, model: a}}\n")
		before := h.files()
		printed := h.install(profile.Options{OwnGateway: func() (string, string) { return "http://127.0.0.1:1", "0" }})
		state := h.inspect()
		if got := state.Config; got.Gateway != test.gateway || got.KeyFile != test.keyFile || got.ContextWindow != test.window ||
			!slices.Equal(got.Models, test.models) || got.Hands != "engine" {
			t.Errorf("%s gave %+v", test.config, got)
		}
		if slices.Contains(state.Plugins, "dsh-subscription-adapter") || state.DefaultProvider != "claude-oauth" || strings.Contains(printed, "still start") {
			t.Errorf("the profile is %+v after:\n%s", state, printed)
		}
		h.remove()
		h.expect("a removal", before)
	}
}

func TestTheOldGuardIsNamedWhileItIsOn(t *testing.T) {
	for disabled, named := range map[string]bool{"false": true, "true": false} {
		h := newHome(t, "- insert:\n    - {id: guard, name: dsh-schedule-guard, disabled: "+disabled+"}\n")
		if printed := h.install(profile.Options{}); strings.Contains(printed, "deletes reminders") != named {
			t.Errorf("with disabled: %s, the install said:\n%s", disabled, printed)
		}
	}
}

func TestTheFirstBridgesLimitsAreNotLoosened(t *testing.T) {
	const limits = "heartbeatMaxPerDay: 5, heartbeatMaxConsecutive: 9, heartbeatMinIntervalSeconds: 7200, heartbeatHumanKinds: [user, a2a]"
	for _, test := range []struct {
		name, file, text string
		streak, kinds    int
		zone             string
	}{
		{"no policy", "", "", 9, 2, "Europe/Moscow"},
		{"its own", "agent.yml", "\ufefflimits:\r\n  MaxPerDayCount: 20 # mine\r\n  maxConsecutiveCount: 2\r\n  createLimitCount: 50\r\ndayZone: UTC", 2, 1, "UTC"},
		{"a list of several lines", "agent.yml", "humanKinds:\n- user\n- a2a\n- agent-message\nmaxConsecutiveCount: 2\ndayZone: UTC\n", 2, 2, "UTC"},
		{"a shared one", "shared.yml", "limits: {maxPerDayCount: 20, maxConsecutiveCount: 2, createLimitCount: 50, dayZone: UTC}\n", 2, 1, "UTC"},
	} {
		t.Run(test.name, func(t *testing.T) {
			h := newHome(t, oldBridge(limits))
			if test.file != "" {
				h.write("limits/"+test.file, test.text)
			}
			expectText(t, h.install(profile.Options{}), "heartbeatMaxPerDay into the policy, as maxPerDayCount: 5")
			got := h.policy()
			if got.MaxPerDay != 5 || got.MinInterval != 2*time.Hour || got.GoalsPerWindow != 3 ||
				got.MaxStreak != test.streak || len(got.HumanKinds) != test.kinds || got.DayZone.String() != test.zone {
				t.Errorf("the policy is %+v", got)
			}
			if unknown := h.inspect().Config.Unknown; len(unknown) > 0 {
				t.Errorf("the row has the keys %v", unknown)
			}
		})
	}
}

func TestALimitThatCannotBeKeptStopsTheMove(t *testing.T) {
	for _, config := range []string{"heartbeatMaxPerDay: 0", "heartbeatMaxPerDay: !!js 'process.env.N'"} {
		h := newHome(t, oldBridge(config))
		before := h.files()
		err := profile.Install(h.dir, "web", profile.Options{Takeover: migrate.Takeover}, &strings.Builder{})
		if err == nil || !strings.Contains(err.Error(), "heartbeatMaxPerDay") {
			t.Errorf("with %s: got the error %v", config, err)
		}
		h.expect(config, before)
		if left, _ := os.ReadDir(filepath.Join(h.dir, "limits")); len(left) > 0 {
			t.Errorf("with %s, the policy %v was left", config, left)
		}
	}
}

func TestOldPolicyKeysThatWouldBeRefusedAreCommentedOut(t *testing.T) {
	for _, limitsDir := range []string{"limitsDir: ./limits, ", ""} {
		h := newHome(t, oldBridge(limitsDir+"limitsAgent: ada"))
		t.Chdir(t.TempDir())
		work := home{t, "."}
		work.write("limits/obshchee.yml", "opisanie:\n  avtor: kto-to\n\n  spisok:\n  - a\nmetki:\n- b\npredely:\n  maxConsecutiveCount: 4\n  vtoroj: 1\n")
		work.write("limits/ada.yml", "predely:\n  maxPerDayCount: 0\n  maxVChasCount: 2\npolitiki:\n  rezhimIntervala: inoj\n")
		expectText(t, h.install(profile.Options{}),
			`obshchee.yml:1: "opisanie"`, `"metki"`, `"vtoroj"`, `ada.yml:2: "maxPerDayCount"`, `"rezhimIntervala"`, "Set maxPerDayCount to its strict value, 1")
		if got := h.policy(); got.MaxStreak != 4 || got.MaxPerHour != 2 || got.MaxPerDay != 1 {
			t.Errorf("the policy is %+v", got)
		}
		shared, _ := os.ReadFile("limits/obshchee.yml")
		expectText(t, string(shared), "# opisanie:\n#   avtor: kto-to\n\n#   spisok:\n#   - a\n# metki:\n# - b\npredely:\n")
	}
}

func TestAnOldPolicyThatIsNotFoundIsNotReplacedByTheDefaults(t *testing.T) {
	h := newHome(t, oldBridge("limitsAgent: not-on-this-machine"))
	expectText(t, h.install(profile.Options{}), "the strict limits apply")
	if _, err := os.Stat(filepath.Join(h.dir, "limits")); err == nil {
		t.Error("a policy was written")
	}
}

func TestALineWithOtherKeysIsLeftAlone(t *testing.T) {
	const text = "predely: {vtoroj: 1, maxPerDayCount: 2}\n"
	h := newHome(t, oldBridge("limitsAgent: ada"))
	h.write("limits/ada.yml", text)
	expectText(t, h.install(profile.Options{}), "until you fix the policy", `"vtoroj"`)
	if got, _ := os.ReadFile(filepath.Join(h.dir, "limits/ada.yml")); string(got) != text {
		t.Errorf("the policy became %q", got)
	}
}

func TestTheOldBridgesOwnGuestsStayGuests(t *testing.T) {
	h := newHome(t, oldBridge(""))
	h.write("profiles/web/node_modules/dsh-tool-bridge/src/scoped-sessions.json", `{
		"sessionIdPrefixes": ["telegram-site-", "telegram-gost-", "shop-"], "telegramGuestToolNames": ["ostrov_api"],
		"allowedToolNames": ["pismo_rukovoditelyu", "pamyat_dlya_gostej", "zapomnit_dannye_gostya", "ostrov_api"]
	}`)
	h.install(profile.Options{})
	if guests := h.inspect().Config.Guests; len(guests["shop-"]) != 4 || len(guests["telegram-gost-"]) != 4 || strings.Contains(h.files()[patchFile], "site") {
		t.Errorf("the guests are %v, from:\n%s", guests, h.files()[patchFile])
	}
}

func TestTheOldBridgesGuestsJoinThoseOfTheProfile(t *testing.T) {
	const entry = "- id: subgate\n  config:\n    guests: %s\n"
	h := newHome(t, oldBridge("")+fmt.Sprintf(entry, "{chat-: []}"))
	h.write("profiles/web/node_modules/dsh-tool-bridge/src/scoped-sessions.json", `{"sessionIdPrefixes": ["shop-"], "allowedToolNames": ["order"]}`)
	err := profile.Install(h.dir, "web", profile.Options{Takeover: migrate.Takeover}, io.Discard)
	expectText(t, fmt.Sprint(err), "set guests:", "chat-", "shop-")

	h.write(patchFile, oldBridge("")+fmt.Sprintf(entry, "{shop-: [], chat-: []}"))
	h.install(profile.Options{})
	if guests := h.inspect().Config.Guests; len(guests) != 4 || len(guests["shop-"]) > 0 {
		t.Errorf("the guests are %v, want the profile's own lists", guests)
	}
}

func TestAPolicyThatAFlagReplacesIsNamed(t *testing.T) {
	h := newHome(t, oldBridge("limitsDir: ./limits, limitsAgent: ada"))
	expectText(t, h.install(profile.Options{LimitsDir: t.TempDir()}), "policy, ada in ./limits, no longer applies")
}
