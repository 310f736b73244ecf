package dsh_test

import (
	"cmp"
	"flag"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/peer"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

var screenshot = flag.String("screenshot", "", "the absolute `path` at which TestWebPage keeps its picture")

func TestWebPage(t *testing.T) {
	t.Parallel()
	turns := scripted.Steps(
		scripted.Answer(
			agentstream.TextBlock("I'll look at the file."),
			scripted.Use("mcp__bridge__bash", object{"command": "cat shopping.txt", "description": "Show the shopping list"}),
		),
		scripted.Say("The list has three things: bread, tea and lemons."),
		scripted.Reply{Blocks: scripted.Say("Once upon a time").Blocks, Fault: scripted.Stall},
	)
	gateway := testbed.Start(t, trial.Options{Script: func(call *scripted.Call) scripted.Reply {
		if len(call.Tools) == 0 {
			return scripted.Say("Shopping list")
		}
		return turns(call)
	}})
	d := installFor(t, gateway, dshtest.Options{Profile: "web", Args: []string{"--port", "0", "--no-open"}})
	testbed.Must(t, os.WriteFile(filepath.Join(d.Work, "shopping.txt"), []byte("rye bread\ngreen tea\nlemons\n"), 0o600))
	d.Boot()

	script, err := filepath.Abs("testdata/page.mjs")
	testbed.Must(t, err)
	url := d.WaitOutput(`dsh web: (http://\S+)\s`)[1]
	picture := cmp.Or(*screenshot, filepath.Join(t.TempDir(), "page.png"))
	if printed, err := d.Node(script, dshtest.Dir(), url, picture).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, printed)
	}
	(&rig{d, t, gateway}).awaitNoRuns()
}

// TestHeadless does what the manual says, on a profile that DSH made and a person edited.
func TestHeadless(t *testing.T) {
	t.Parallel()
	gateway := testbed.Start(t, trial.Options{Script: scripted.Steps(scripted.Say("Hello from the model."))})
	d := installFor(t, gateway, dshtest.Options{Profile: "headless"})
	dump := func() string {
		printed, err := d.Command("--profile", "headless", "--dump-config").CombinedOutput()
		if err != nil {
			t.Fatalf("%v\n%s", err, printed)
		}
		return string(printed)
	}
	testbed.Must(t, os.RemoveAll(d.Home))
	dump()
	d.WriteFile("profiles/headless/cordis.patch.yml", "\ufeff# Mine.\r\n- id: session-title-llm\r\n  disabled: !!js 1 < 2\r\n")
	before := dump()

	d.Subgate("dsh", "install", "--profile", "headless", "--gateway", gateway.URL, "--gateway-user", gateway.Owner())
	var log strings.Builder
	task := d.Command("--profile", "headless", "Say hello.")
	task.Stderr = &log
	if answer, err := task.Output(); err != nil || string(answer) != "Hello from the model.\n" || len(gateway.Model.Calls()) != 1 {
		t.Errorf("dsh printed %q after %d model calls, and ended with %v:\n%s", answer, len(gateway.Model.Calls()), err, &log)
	}

	d.Subgate("dsh", "remove", "--profile", "headless")
	if after := dump(); after != before {
		t.Errorf("after a removal DSH composes:\n%s\nand before the install:\n%s", after, before)
	}
}

func TestRootInstallsAsTheHomesOwner(t *testing.T) {
	t.Parallel()
	testbed.NeedRoot(t)
	home, err := os.MkdirTemp("/tmp", "subgate-dsh-") //nolint:usetesting // t.TempDir is closed to other users.
	testbed.Must(t, err)
	defer os.RemoveAll(home)
	testbed.Must(t, os.Chown(home, trial.Nobody, trial.Nobody))

	install := func(flags ...string) string {
		command := exec.Command(testbed.Binary(t), append([]string{"dsh", "install", "--profile", "web"}, flags...)...)
		command.Env = []string{"DSH_HOME=" + home}
		printed, err := command.CombinedOutput()
		testbed.Must(t, err)
		return string(printed)
	}
	expectInOrder(t, install(), "DSH's OS user, "+peer.User(trial.Nobody).String())
	rootsFolder := t.TempDir()
	testbed.Must(t, os.Chmod(filepath.Dir(rootsFolder), 0o755))
	expectInOrder(t, install("--limits-dir", rootsFolder), rootsFolder+" has no policy", "the strict limits apply")
	testbed.Must(t, filepath.Walk(home, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Sys().(*syscall.Stat_t).Uid != trial.Nobody {
			t.Errorf("%s is not the home's owner's", path)
		}
		return err
	}))
}

func installFor(t *testing.T, gateway *trial.Gateway, options dshtest.Options) *dshtest.DSH {
	return dshtest.Install(t, options, "--gateway", gateway.URL, "--gateway-user", gateway.Owner())
}
