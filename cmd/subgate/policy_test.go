package main

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/subgate/subgate/internal/dsh/profile"
)

func TestPolicyExplain(t *testing.T) {
	home := t.TempDir()
	t.Setenv("DSH_HOME", home)
	t.Setenv("AGENT_LIMITS_DIR", "")
	write := func(name, text string) {
		t.Helper()
		if err := os.WriteFile(filepath.Join(home, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	install := func(name string) {
		t.Helper()
		if err := profile.Install(home, name, profile.Options{Binary: "/usr/bin/subgate"}, io.Discard); err != nil {
			t.Fatal(err)
		}
	}
	explain := func(wantOutput, wantError string, flags ...string) {
		t.Helper()
		var output strings.Builder
		root := rootCommand()
		root.SetOut(&output)
		root.SetArgs(append([]string{"policy", "explain"}, flags...))
		err := root.Execute()
		if !regexp.MustCompile(wantOutput).MatchString(output.String()) {
			t.Errorf("%v: no match of %s in:\n%s", flags, wantOutput, &output)
		}
		if (err == nil) != (wantError == "") || err != nil && !strings.Contains(err.Error(), wantError) {
			t.Errorf("%v: got the error %v, want %q", flags, err, wantError)
		}
	}

	explain(`(?s)strict policy applies.*maxPerDayCount +1 +strict`, "no policy file")

	install("web")
	explain(`maxPerDayCount +48 +default`, "")

	write("limits/night.yml", "maxPerDayCount: 2")
	write("profiles/web/cordis.patch.yml", "- id: subgate\n  config:\n    limitsAgent: night\n")
	explain(`maxPerDayCount +2 +\S+night.yml:1`, "")
	explain(`maxPerDayCount +48 `, "", "--dir", filepath.Join(home, "limits"))

	install("headless")
	explain(`^$`, "choose one with --profile")
	explain(`maxPerDayCount +2 `, "", "--profile", "web")
	explain(`^$`, "no DSH profile", "--profile", "wbe")

	write("limits/night.yml", "maxPerDayCount: two")
	explain(`strict policy applies`, `night.yml:1: "maxPerDayCount"`, "--agent", "night")
}
