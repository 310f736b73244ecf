package doctor

import (
	"log/slog"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

func TestRootLooksAtAProfileAsItsOwner(t *testing.T) {
	testbed.NeedRoot(t)
	g := testbed.Start(t, trial.Options{})
	home, rootsKey := g.Path(".dsh"), filepath.Join(openDir(t), "key")
	put(t, rootsKey, "made-up-key-of-roots", 0o600)
	if printed, err := g.Command("dsh", "install", "--profile", "main").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, printed)
	}
	testbed.Must(t, g.WriteFile(".dsh/profiles/main/cordis.patch.yml", "- {id: subgate, config: {gateway: '"+g.URL+"', keyFile: "+rootsKey+"}}"))
	due := agenda.Open(home, slog.New(slog.DiscardHandler))
	due.Set(agenda.Session{ID: "late", Reminders: []agenda.Reminder{{ID: "r", Due: time.Now().Add(-time.Hour)}}})
	due.Close()

	cmd := exec.Command(testbed.Binary(t), "doctor", "--json", "--port", portOf(g))
	cmd.Env = []string{"PATH=" + t.TempDir(), "HOME=" + t.TempDir(), "DSH_HOME=" + home}
	printed, _ := cmd.Output()
	var report Report
	testbed.Must(t, json.Unmarshal(printed, &report))
	want(t, report.Checks, "DSH's work", Failed, "work is due in 1 session")
	theirs := slices.DeleteFunc(report.Checks, func(c Check) bool { return c.Subject != "nobody: DSH profile main" })
	want(t, theirs, "plugin", Passed, "")
	want(t, theirs, "gateway", Failed, "permission denied")
}
