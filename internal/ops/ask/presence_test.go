package ask_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

const heldNote = "Press Enter to continue"

// typed sets the terminal's access time, as typing that long ago would have.
func (t *terminal) typed(ago time.Duration) *terminal {
	testbed.Must(t, os.Chtimes(t.tty.Name(), time.Now().Add(-ago), time.Time{}))
	return t
}

// inShell returns a shell that runs script, in which $0 is subgate.
func inShell(g *trial.Gateway, script string) *exec.Cmd {
	cmd := command(g)
	cmd.Path, cmd.Args = "/bin/sh", []string{"sh", "-c", script, cmd.Path}
	cmd.Env = append(cmd.Env, "SHELL=/bin/sh", "PATH=/usr/bin:/bin")
	return cmd
}

// startAtTheReserve returns a gateway that holds all unattended work.
func startAtTheReserve(t *testing.T) *trial.Gateway {
	g := testbed.Start(t, trial.Options{})
	g.Model.SetPlan(scripted.Plan{FiveHour: scripted.Window{Used: 0.9}})
	output(t, command(g, "--no-tools", "learn the plan"), true)
	return g
}

func TestOnlyRecentTypingMakesARunAttended(t *testing.T) {
	t.Parallel()
	g := startAtTheReserve(t)
	const ask = `"$0" ask --no-tools`
	for name, c := range map[string]struct {
		script string
		// typed is 0 for a terminal on which nobody has typed.
		typed time.Duration
		want  string
	}{
		"a minute ago":            {ask + " hi", time.Minute, "re: hi"},
		"eleven minutes ago":      {ask + " hi", 11 * time.Minute, heldNote},
		"a new terminal":          {ask + " hi", 0, heldNote},
		"--unattended":            {ask + " --unattended hi", time.Minute, heldNote},
		"--attended":              {ask + " --attended hi", time.Hour, "re: hi"},
		"within a pipeline":       {"echo hi | " + ask + " 2>&1 | cat", time.Minute, "re: hi"},
		"held within a pipeline":  {"echo hi | " + ask + " 2>/dev/null | cat", time.Hour, heldNote},
		"relayed, as sudo does":   {`script -qec "$0 ask --no-tools hi" /dev/null`, time.Minute, "re: hi"},
		"relayed from an old one": {`script -qec "$0 ask --no-tools hi" /dev/null`, time.Hour, heldNote},
		"in the background":       {"set -m; nohup " + ask + " hi >out 2>&1 & wait; cat out", time.Minute, "subgate: held"},
	} {
		t.Run(name, func(t *testing.T) {
			term := newTerminal(t)
			if c.typed > 0 {
				term.typed(c.typed)
			}
			cmd := term.start(inShell(g, c.script))
			if term.press("", c.want); c.want == heldNote {
				term.press("\r", "re: hi")
			}
			testbed.Must(t, cmd.Wait())
		})
	}
}

func TestAHeldRunResumesWhenTheHoldEnds(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{})
	_, err := g.Client.Pause(t.Context(), 0)
	testbed.Must(t, err)

	term := newTerminal(t)
	cmd := term.start(command(g, "--no-tools", "given up"))
	term.press("", "paused", heldNote)
	term.press(ctrlD, "subgate: held")
	if cmd.Wait() == nil {
		t.Error("a run that was given up counts as a success")
	}

	term = newTerminal(t)
	cmd = term.start(command(g, "--no-tools", "--unattended"))
	term.press("", "> ")
	term.press("one\r", heldNote)
	term.press(ctrlC, "was stopped", "> ")
	term.press("two\r", heldNote)
	term.press("\r", "re: two", "> ")
	term.press("three\r", heldNote)
	_, err = g.Client.Resume(t.Context())
	testbed.Must(t, err)
	term.press("", "re: three", "> ")
	term.press(ctrlD)
	testbed.Must(t, cmd.Wait())
	wantSeen(t, g, "two", "re: two", "three")
}

func TestPresenceExpiresDuringARun(t *testing.T) {
	t.Parallel()
	g := startAtTheReserve(t)
	g.Model.Play(scripted.Steps(scripted.Answer(scripted.Shell("echo ran >>log; until [ -e go ]; do sleep 0.1; done")), scripted.Say("finished")))
	term := newTerminal(t).typed(time.Minute)
	cmd := term.start(command(g, "work"))
	term.press("", "[Bash")
	term.typed(11 * time.Minute)
	testbed.Eventually(t, "the gateway is told", func() bool { return strings.Contains(g.Log(), "has left a conversation") })
	testbed.Must(t, g.WriteFile("go", ""))
	term.press("", "GATEWAY_RESERVE", heldNote)
	term.press("\r", "finished")
	testbed.Must(t, cmd.Wait())

	log, err := os.ReadFile(g.Path("log"))
	testbed.Must(t, err)
	testbed.Equal(t, "what the tool did", string(log), "ran\n")
	g.Model.Play(scripted.Echo)
	output(t, command(g, "--attended", "-c", "more"), true)
	testbed.Equal(t, "the messages of the follow-up", len(g.Model.LastCall().History()), 5)
}

func TestOnlyARunWithNoTerminalIsScheduled(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{})
	output(t, command(g, "--no-tools", "from cron"), true)
	testbed.Must(t, newTerminal(t).typed(3*time.Hour).start(command(g, "--no-tools", "from a loop")).Wait())
	files, _ := filepath.Glob(filepath.Join(g.StateDir, "ledger", "*"))
	var ledger []byte
	for _, file := range files {
		data, err := os.ReadFile(file)
		testbed.Must(t, err)
		ledger = append(ledger, data...)
	}
	_, afterFirst, _ := strings.Cut(string(ledger), "\task\tscheduled\t")
	contains(t, afterFirst, "\task\tpaced\t")
}
