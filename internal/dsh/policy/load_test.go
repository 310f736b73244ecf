package policy_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/subgate/subgate/internal/dsh/policy"
)

func folder(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		save(t, filepath.Join(dir, name), text)
	}
	return dir
}

func save(t testing.TB, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

func values(l policy.Loaded) map[string]string {
	m := map[string]string{}
	for _, s := range l.Settings() {
		m[s.Key] = s.Value
	}
	return m
}

const clean = `limits:
  minIntervalSeconds: 600
  maxPerHourCount: 2
rules:
  dayZone: America/New_York
  humanKinds: [user, a2a]
  intervalMode: even
  evenIntervalSeconds: 1200
  summarizeStreak: false
`

func TestFilesAsPeopleTypeThem(t *testing.T) {
	want := map[string]string{
		"minIntervalSeconds": "600", "maxConsecutiveCount": "6", "maxPerDayCount": "48", "maxPerHourCount": "2",
		"createLimitCount": "3", "createWindowMinutes": "60", "blockAfterRoundsCount": "3",
		"dayZone": "America/New_York", "humanKinds": "[user, a2a]", "intervalMode": "even",
		"evenIntervalSeconds": "1200", "summarizeStreak": "false",
		"maxAutoTurnsCount": "256", "firstDelaySeconds": "unset", "compactBeforeSleep": "false", "keepWarm": "true",
		"streakGapSeconds": "43200", "attendedMinutes": "10",
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	edit := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	for name, text := range map[string]string{
		"clean":            clean,
		"CRLF":             edit("\n", "\r\n"),
		"CR":               edit("\n", "\r"),
		"BOM":              "\ufeff" + clean,
		"no-break spaces":  edit(" ", "\u00a0"),
		"UTF-16":           utf16,
		"upper case":       strings.ToUpper(clean),
		"lower case":       strings.ToLower(clean),
		"blank lines":      edit("\n", "  \n\n"),
		"comments":         "# моя политика\n" + edit("\n", " # why\n"),
		"no last newline":  strings.TrimSpace(clean),
		"document markers": "---\n" + edit("rules:", "---\nrules:") + "...\n",
		"one heading":      edit("rules:\n", ""),
		"heading twice":    edit("rules:", "limits:"),
		"empty heading":    edit("limits:", "politiki:\nlimits:"),
		"no headings":      edit("limits:\n", "", "rules:\n", "", "  ", ""),
		"quotes":           edit("600", `"600"`, "even\n", "'even'\n", "false", `"false"`, "dayZone", `"dayZone"`),
		"number spellings": edit("600", "0600", "1200", "1_200", ": 2", ": 2.0"),
		"no for false":     edit("false", "no"),
		"block list":       edit(" [user, a2a]", "\n    - user\n    - a2a"),
		"list with commas": edit("[user, a2a]", "user, a2a"),
		"anchor":           edit("600", "&step 600") + "  minIntervalSeconds: *step\n",
		"JSON":             `{"limits":{"minIntervalSeconds":600,"maxPerHourCount":2,"dayZone":"America/New_York","humanKinds":["user","a2a"],"intervalMode":"even","evenIntervalSeconds":1200,"summarizeStreak":false}}`,
		"old names": edit("limits:", "predely:", "rules:", "politiki:", "maxPerHourCount", "maxVChasCount", "intervalMode: even", "rezhimIntervala: ravnomerno",
			"evenInterval", "ravnomernoInterval", "summarizeStreak", "rezyumirovatPolosu"),
	} {
		t.Run(name, func(t *testing.T) {
			loaded, err := policy.Load(folder(t, map[string]string{"agent.yml": text}), "agent")
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(want, values(loaded)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestFaultsNameFileLineAndKey(t *testing.T) {
	for lines, want := range map[string]string{
		"  maxPerDayCuont: 5":                                  `3: "maxPerDayCuont": unknown key; did you mean maxPerDayCount\?`,
		"  max_per_day_count: 5":                               `3: "max_per_day_count": unknown key; did you mean maxPerDayCount\?`,
		"  colour: red":                                        `3: "colour": unknown key; the keys are listed`,
		"rulse:\n  dayZone: UTC":                               `3: "rulse": unknown key; did you mean rules\?`,
		"  maxPerDayCount: 0":                                  `3: "maxPerDayCount": "0" must be a whole number from 1`,
		"  maxPerHourCount: -1":                                `3: "maxPerHourCount": "-1" must be a whole number from 0`,
		"  maxPerDayCount: 2.5":                                `3: "maxPerDayCount": "2.5" must be a whole number`,
		"  maxPerDayCount: 99999999999999999999":               `3: "maxPerDayCount": .* must be a whole number`,
		"  maxPerDayCount:":                                    `3: "maxPerDayCount": has no value`,
		"  maxPerDayCount: [1, 2]":                             `3: "maxPerDayCount": .* must be a plain number`,
		"  maxPerDayCount:\n    value: 5":                      `3: "maxPerDayCount": must have a plain value`,
		"  minIntervalSeconds: 30m":                            `3: "minIntervalSeconds": "30m" must be a plain number, with no unit`,
		"  minIntervalSeconds: 1.800":                          `3: "minIntervalSeconds": "1.800" is ambiguous`,
		"  minIntervalSeconds: 1,800":                          `3: "minIntervalSeconds": "1,800" is ambiguous`,
		"  minIntervalSeconds: 0":                              `3: "minIntervalSeconds": "0" must be more than 0`,
		"  minIntervalSeconds: NaN":                            `3: "minIntervalSeconds": "NaN" must be a plain number`,
		"  minIntervalSeconds: Inf":                            `3: "minIntervalSeconds": "Inf" must be more than 0 and at most`,
		"  dayZone: Moscow":                                    `3: "dayZone": "Moscow" must be an IANA time zone`,
		`  dayZone: ""`:                                        `3: "dayZone": "" must be an IANA time zone`,
		"  intervalMode: stairs":                               `3: "intervalMode": "stairs" must be ladder or even`,
		"  summarizeStreak: maybe":                             `3: "summarizeStreak": "maybe" must be true or false`,
		"  humanKinds: []":                                     `3: "humanKinds": "" must be a list`,
		"  humanKinds: [user a2a]":                             `3: "humanKinds": "user a2a" must be a list`,
		"  humanKinds: [user, plugin]":                         `3: "humanKinds": .* must not hold plugin`,
		"  createLimitCount: 4":                                `3: "createLimitCount": .*agent.yml:2 already sets it to 2`,
		"  maxVChasCount: 1\n  maxPerHourCount: 4":             `4: "maxPerHourCount": .*agent.yml:3 already sets it to 1`,
		"  maxPerDayCount:5":                                   `3: "maxPerDayCount:5": `,
		"rules:\n  dayZone:UTC\n  # why\n  intervalMode: even": `4: "dayZone:UTC"`,
		"  maxPerDayCount = 5":                                 `3: "maxPerDayCount = 5": `,
		"\tmaxPerDayCount: 5":                                  `3: "maxPerDayCount: 5": `,
		"    maxPerDayCount: 5":                                `3: "maxPerDayCount: 5"`,
		"  humanKinds: " + strings.Repeat("[", 3000):           `3: "humanKinds: \[+": the file is too long`,
		"  humanKinds: [user":                                  `3: "humanKinds: \[user": not valid YAML`,
		"  maxPerDayCount: x\n  maxPerHourCount: no":           `(?s)3: "maxPerDayCount".*agent.yml:4: "maxPerHourCount"`,
	} {
		t.Run(fmt.Sprintf("%.40s", lines), func(t *testing.T) {
			loaded, err := policy.Load(folder(t, map[string]string{"agent.yml": "limits:\n  createLimitCount: 2\n" + lines + "\n"}), "agent")
			if err == nil || !regexp.MustCompile(`agent\.yml:`+want).MatchString(err.Error()) {
				t.Errorf("got %v, want a match of %s", err, want)
			}
			if !loaded.IsStrict() || loaded.MaxPerDay != 1 {
				t.Errorf("got %+v, want the strict policy", loaded)
			}
		})
	}
}

func TestUnreadableFiles(t *testing.T) {
	for want, makeFile := range map[string]func(path string) error{
		"not a regular file": func(path string) error { return os.Mkdir(path, 0o755) },
		"no such file":       func(path string) error { return os.Symlink("nowhere", path) },
		"may have 262144":    func(path string) error { return os.WriteFile(path, make([]byte, 1<<20), 0o644) },
	} {
		dir := folder(t, map[string]string{"shared.yml": clean})
		if err := makeFile(filepath.Join(dir, "agent.yml")); err != nil {
			t.Fatal(err)
		}
		if _, err := policy.Load(dir, "agent"); err == nil || !regexp.MustCompile("agent.yml: can't be read: .*"+want).MatchString(err.Error()) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestLaterFilesWinKeyByKey(t *testing.T) {
	for _, shared := range []string{"obshchee.yml", "shared.yml", "shared.yaml"} {
		dir := folder(t, map[string]string{
			shared:      "limits:\n  minIntervalSeconds: 600\n  maxConsecutiveCount: 9\n",
			"night.yml": "# quiet\nrules:\n  maxConsecutiveCount: 2\n",
			"agent.yml": "not: ours",
		})
		loaded, err := policy.Load(dir, "night")
		if err != nil {
			t.Fatal(err)
		}
		want := []policy.Setting{
			{Key: "minIntervalSeconds", Value: "600", Origin: filepath.Join(dir, shared) + ":2"},
			{Key: "maxConsecutiveCount", Value: "2", Origin: filepath.Join(dir, "night.yml") + ":3"},
			{Key: "streakGapSeconds", Value: "43200", Origin: "default"},
		}
		if diff := cmp.Diff(want, loaded.Settings()[:3]); diff != "" {
			t.Error(diff)
		}
	}
}

func TestTwoSharedFilesMustAgree(t *testing.T) {
	_, err := policy.Load(folder(t, map[string]string{"obshchee.yml": "maxPerDayCount: 5", "shared.yml": "maxPerDayCount: 6"}), "agent")
	if err == nil || !regexp.MustCompile(`shared.yml:1: .*obshchee.yml:1 already sets it to 5`).MatchString(err.Error()) {
		t.Errorf("got %v, want both files named", err)
	}
}

func TestNoFileIsStrict(t *testing.T) {
	loaded, err := policy.Load(filepath.Join(t.TempDir(), "absent"), "agent")
	if !errors.Is(err, policy.ErrNoFile) || !loaded.IsStrict() {
		t.Errorf("got %+v, %v; want the strict policy and ErrNoFile", loaded, err)
	}
}

func TestWriteDefault(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "limits")
	path, created, err := policy.WriteDefault(dir, "night")
	if err != nil || !created || path != filepath.Join(dir, "night.yml") {
		t.Fatalf("got %s, %t, %v", path, created, err)
	}
	loaded, err := policy.Load(dir, "night")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(values(policy.Loaded{Policy: policy.Default(), Files: loaded.Files}), values(loaded)); diff != "" {
		t.Error(diff)
	}

	for _, existing := range []string{"night.yml", "obshchee.yml"} {
		dir := folder(t, map[string]string{existing: "mine"})
		path, created, err := policy.WriteDefault(dir, "night")
		text, _ := os.ReadFile(path)
		if entries, _ := os.ReadDir(dir); err != nil || created || len(entries) != 1 || string(text) != "mine" {
			t.Errorf("beside %s: got %s with %q, %t, %v and %d files", existing, path, text, created, err, len(entries))
		}
	}
}

func TestSourceFollowsEdits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := folder(t, map[string]string{"agent.yml": "maxPerDayCount: x"})
		path := filepath.Join(dir, "agent.yml")
		var reports []error
		source := policy.NewSource(dir, "agent", nil, func(_ policy.Loaded, fault error) { reports = append(reports, fault) })
		expect := func(step string, perDay int, faults ...bool) {
			t.Helper()
			got := source.Current().MaxPerDay
			var reported []bool
			for _, fault := range reports {
				reported = append(reported, fault != nil)
			}
			if got != perDay || !cmp.Equal(reported, faults) {
				t.Errorf("%s: %d a day and reports %v, want %d and faults %v", step, got, reports, perDay, faults)
			}
			reports = nil
		}

		expect("faulty from the start", 1, true)
		save(t, path, "maxPerDayCount: 7")
		expect("mended", 7, false)
		save(t, path, "maxPerDayCount: 8")
		expect("edited", 8, false)
		save(t, path, "maxPerDayCuont: 9")
		expect("mistyped", 8, true)
		expect("left mistyped", 8)

		save(t, path, "")
		time.AfterFunc(10*time.Millisecond, func() { save(t, path, "maxPerDayCount: 99") })
		expect("caught while being saved", 99, false)

		if err := os.Remove(path); err != nil {
			t.Fatal(err)
		}
		expect("removed", 99, true)
		save(t, filepath.Join(dir, "shared.yml"), "maxPerDayCount: 500")
		expect("removed, beside a shared file", 99, true)
		save(t, filepath.Join(dir, "agent.yaml"), "")
		expect("back under its other name", 500, false)
	})
}

func TestLoosened(t *testing.T) {
	load := func(text string) policy.Loaded {
		loaded, _ := policy.Load(folder(t, map[string]string{"agent.yml": text}), "agent")
		return loaded
	}
	for _, tt := range []struct{ before, after, want string }{
		{"", "maxPerDayCount: 49\nmaxConsecutiveCount: 5", "maxPerDayCount from 48 to 49"},
		{"maxPerHourCount: 4", "", "maxPerHourCount from 4 to 0"},
		{"", "maxPerHourCount: 4", ""},
		{"", "firstDelaySeconds: 60", "firstDelaySeconds from unset to 60"},
		{"", "firstDelaySeconds: 9000", ""},
		{"", "minIntervalSeconds: 60", "minIntervalSeconds from 1800 to 60"},
		{"", "intervalMode: even", "intervalMode from ladder to even"},
		{"", "humanKinds: [user, a2a]", "humanKinds from [user] to [user, a2a]"},
		{"", "maxAutoTurnsCount: 1000000", "maxAutoTurnsCount from 256 to 1000000"},
		{"a typo", "", ""},
	} {
		if got := strings.Join(load(tt.after).Loosened(load(tt.before).Snapshot), "; "); got != tt.want {
			t.Errorf("from %q to %q: got %q, want %q", tt.before, tt.after, got, tt.want)
		}
	}
}

func TestExplain(t *testing.T) {
	dir := folder(t, map[string]string{"agent.yml": "minIntervalSeconds: 60\nmaxConsecutiveCount: 3\nblockAfterRoundsCount: 2\nszhimatIstoriyuPeredUdarom: true"})
	loaded, err := policy.Load(dir, "agent")
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	if err := loaded.Explain(&out); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		`minIntervalSeconds +60 +\S+agent.yml:1\n`,
		`maxPerDayCount +48 +default\n`,
		`\n0 +60 s \(1m\)\n1 +120 s \(2m\)\n2 +180 s \(3m\)\n3 +none`,
		`floor of 300 s between repeats is higher than minIntervalSeconds 60`,
		`floor of 3 rounds before blocked is higher than blockAfterRoundsCount 2`,
		`compactBeforeSleep +true +\S+agent.yml:4\n`,
	} {
		if !regexp.MustCompile(want).MatchString(out.String()) {
			t.Errorf("no match of %s in:\n%s", want, &out)
		}
	}
	if remarks := policy.Default().Remarks(); len(remarks) > 0 {
		t.Errorf("the defaults draw remarks: %q", remarks)
	}
}

func BenchmarkSourceCurrent(b *testing.B) {
	dir := b.TempDir()
	if _, _, err := policy.WriteDefault(dir, "agent"); err != nil {
		b.Fatal(err)
	}
	source := policy.NewSource(dir, "agent", nil, func(policy.Loaded, error) {})
	for b.Loop() {
		source.Current()
	}
}
