package policy

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/internal/rig/testbed"
)

func put(t *testing.T, dir, name, text string) {
	testbed.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
}

func TestAGeneratedFileLetsTheSharedOneDecide(t *testing.T) {
	released, err := os.ReadFile("testdata/generated-version1.yml")
	testbed.Must(t, err)
	edited := strings.Replace(string(released), "maxPerDayCount: 48", "maxPerDayCount: 7", 1)
	for name, test := range map[string]struct {
		own        string
		wantPerDay int
	}{
		"a new file":         {"", 9},
		"a released file":    {string(released), 9},
		"one that is edited": {strings.ReplaceAll(edited, "\n", "\r\n"), 7},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			if test.own != "" {
				put(t, dir, "ada.yml", test.own)
			}
			_, _, err := WriteDefault(dir, "ada")
			testbed.Must(t, err)
			put(t, dir, "shared.yml", "minIntervalSeconds: 600\nmaxPerDayCount: 9\n")
			if got, err := Load(dir, "ada"); err != nil || got.MinInterval != 10*time.Minute || got.MaxPerDay != test.wantPerDay {
				t.Errorf("the interval is %s and the day's limit is %d (%v)", got.MinInterval, got.MaxPerDay, err)
			}

			t.Log("A default that the owner sets on purpose stays through the next install.")
			_, err = Set(dir, "ada", "minIntervalSeconds", "1800")
			testbed.Must(t, err)
			_, _, err = WriteDefault(dir, "ada")
			testbed.Must(t, err)
			got, err := Load(dir, "ada")
			testbed.Must(t, err)
			testbed.Equal(t, "the interval", got.MinInterval, 30*time.Minute)
		})
	}
}

func TestSet(t *testing.T) {
	for _, test := range []struct{ before, name, value, after, problem string }{
		{before: "# Mine.\nlimits:\n  maxVChasCount: 3\n", name: "MAXPERHOURCOUNT", value: "5", after: "# Mine.\nlimits:\n  maxPerHourCount: 5\n"},
		{before: "rules:\n  # keepWarm: true\n", name: "keepWarm", value: "off", after: "rules:\n  keepWarm: false\n"},
		{before: "maxPerDayCount: 3", name: "attendedMinutes", value: "0.5", after: "maxPerDayCount: 3\nattendedMinutes: 0.5\n"},
		{before: "humanKinds:\r\n  - user\r\nkeepWarm: no\r\n", name: "humanKinds", value: "[user, a2a]", after: "humanKinds: [user, a2a]\nkeepWarm: no\n"},
		{before: "{maxPerDayCount: 3, keepWarm: no}\n", name: "keepWarm", value: "yes", problem: "with an editor"},
		{before: "keepWarm: no\n", name: "maxPerDayCount", value: "1\nkeepWarm: yes", problem: "plain number"},
		{before: "keepWarm: no\n", name: "keepWam", value: "no", problem: "did you mean keepWarm?"},
		{before: "keepWarm: perhaps\n", name: "maxPerDayCount", value: "1", problem: "ada.yml:1"},
	} {
		dir := t.TempDir()
		put(t, dir, "ada.yml", test.before)
		_, err := Set(dir, "ada", test.name, test.value)
		if test.problem != "" {
			test.after = test.before
		}
		if (err == nil) != (test.problem == "") || err != nil && !strings.Contains(err.Error(), test.problem) {
			t.Errorf("setting %s in %q gave %v, want %q", test.name, test.before, err, test.problem)
		}
		got, err := os.ReadFile(filepath.Join(dir, "ada.yml"))
		testbed.Must(t, err)
		testbed.Equal(t, "the file", string(got), test.after)
	}
}
