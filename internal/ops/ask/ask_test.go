package ask_test

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

func cut(text string) scripted.Reply {
	return scripted.Reply{Blocks: agentstream.Content{agentstream.TextBlock(text)}, Fault: scripted.Cut}
}

func TestAskThroughPipes(t *testing.T) {
	g := testbed.Start(t, trial.Options{})
	again := scripted.Reply{Blocks: agentstream.Content{agentstream.TextBlock("one two three")}, DeltaBytes: 3}
	for name, c := range map[string]struct {
		script         scripted.Script
		args           []string
		stdin          string
		stdout, stderr string
		fails          bool
	}{
		"text":          {args: []string{"two", "words"}, stdout: "re: two words\n"},
		"a pipe":        {stdin: "\ufeffpiped\n", stdout: "re: piped\n"},
		"both":          {args: []string{"sum up"}, stdin: "piped", stdout: "re: sum up\n\npiped\n"},
		"nothing":       {stderr: "nothing to ask", fails: true},
		"a bad flag":    {args: []string{"--effort=huge", "hi"}, stderr: "effort must be", fails: true},
		"an error":      {script: scripted.Steps(scripted.Fail(400, "no")), args: []string{"hi"}, stderr: "invalid_request", fails: true},
		"a tool":        {script: scripted.Steps(scripted.Answer(scripted.Shell("echo a")), scripted.Say("ok")), args: []string{"hi"}, stdout: "ok\n", stderr: "[Bash echo a]"},
		"cut, repeated": {script: scripted.Steps(cut("one two"), cut("one"), again), args: []string{"hi"}, stdout: "one two three\n", stderr: "retry"},
		"cut, changed":  {script: scripted.Steps(cut("one more"), again), args: []string{"hi"}, stdout: "one more\none two three\n", stderr: "took back", fails: true},
	} {
		t.Run(name, func(t *testing.T) {
			if g.Model.Play(scripted.Echo); c.script != nil {
				g.Model.Play(c.script)
			}
			var stdout, stderr bytes.Buffer
			cmd := g.Command(append([]string{"ask"}, c.args...)...)
			cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(c.stdin), &stdout, &stderr
			if err := cmd.Run(); (err != nil) != c.fails || stdout.String() != c.stdout || !strings.Contains(stderr.String(), c.stderr) {
				t.Errorf("got %v with %q and %q, want %q and %q", err, &stdout, &stderr, c.stdout, c.stderr)
			}
		})
	}

	testbed.Must(t, g.Stop())
	if output, err := g.Command("ask", "hi").CombinedOutput(); err == nil || !bytes.Contains(output, []byte("subgate serve")) {
		t.Errorf("with no gateway: %v, %s", err, output)
	}
}

func TestAConversationAtATerminal(t *testing.T) {
	g := testbed.Start(t, trial.Options{Script: scripted.Steps(scripted.Say("first\x1b[2J"), scripted.Fail(400, "no"))})
	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	testbed.Must(t, err)
	defer terminal.Close()
	testbed.Must(t, unix.IoctlSetPointerInt(int(terminal.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPTN)
	testbed.Must(t, err)
	tty, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	testbed.Must(t, err)

	cmd := g.Command("ask", "--no-tools")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = tty, tty, tty
	testbed.Must(t, cmd.Start())
	tty.Close()
	_, err = terminal.WriteString("one\n\ntwo\nthree\n\x04")
	testbed.Must(t, err)
	screen, _ := io.ReadAll(terminal) // It ends in an error when the command closes its side.
	testbed.Must(t, cmd.Wait())

	if !bytes.Contains(screen, []byte("first[2J")) || !bytes.Contains(screen, []byte("invalid_request")) {
		t.Errorf("the screen shows %q", screen)
	}
	var seen []string
	for _, message := range g.Model.LastCall().History() {
		seen = append(seen, scripted.Text(message.Content))
	}
	if got, want := strings.Join(seen, "|"), "one|first\x1b[2J|three"; got != want {
		t.Errorf("the model saw %q, want %q, without the question that failed", got, want)
	}
}
