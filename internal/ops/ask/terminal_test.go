package ask_test

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/subgate/subgate/internal/logging"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

const up, left, ctrlC, ctrlD = "\x1b[A", "\x1b[D", "\x03", "\x04"

// terminal is a pseudo-terminal with a person at it.
type terminal struct {
	*testing.T
	keyboard, tty *os.File
	screen        logging.Buffer
	seen          int
}

func newTerminal(t *testing.T) *terminal {
	keyboard, tty, err := pty.Open()
	testbed.Must(t, err)
	testbed.Must(t, tty.Chmod(0o666))
	term := &terminal{T: t, keyboard: keyboard, tty: tty}
	go io.Copy(&term.screen, keyboard) //nolint:errcheck // It ends in an error when the terminal closes.
	t.Cleanup(func() {
		if tty.Close(); t.Failed() {
			t.Logf("the screen: %q", term.screen.String())
		}
		keyboard.Close()
	})
	return term
}

func (t *terminal) start(cmd *exec.Cmd) *exec.Cmd {
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Setctty = t.tty, t.tty, t.tty, true
	testbed.Must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill() })
	return cmd
}

// press types keys, and waits for texts to appear in turn.
func (t *terminal) press(keys string, texts ...string) {
	t.Helper()
	_, err := t.keyboard.WriteString(keys)
	testbed.Must(t, err)
	for _, text := range texts {
		testbed.Eventually(t, "the screen shows "+text, func() bool {
			at := strings.Index(t.screen.String()[t.seen:], text)
			if at >= 0 {
				t.seen += at + len(text)
			}
			return at >= 0
		})
	}
}

func (t *terminal) mode() unix.Termios {
	mode, err := unix.IoctlGetTermios(int(t.tty.Fd()), unix.TCGETS)
	testbed.Must(t, err)
	return *mode
}

func paste(text string) string { return "\x1b[200~" + text + "\x1b[201~" }

func converse(call *scripted.Call) scripted.Reply {
	reply := scripted.Say("answer")
	switch call.LastText() {
	case "fail":
		reply.StopReason = "refusal"
	case "steer":
		return scripted.Say("first\x1b[2J")
	case "stall":
		reply = scripted.Say("and so on")
		reply.Fault = scripted.Stall
	}
	return reply
}

func TestAConversationAtATerminal(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{Script: converse})
	_, err := g.Client.Pause(t.Context(), 0) // A person is answered all the same.
	testbed.Must(t, err)
	term := newTerminal(t)
	before := term.mode()
	cmd := term.start(command(g, "--no-tools"))

	term.press("", "\x1b[?2004h", "> ")
	term.press("unwanted"+ctrlC+"\rнт"+left+"е\r", "answer", "> ")
	term.press(up+"!\r", "answer", "> ")
	term.press("steer\r", "first[2J", "> ")
	term.press("fail\r", "subgate: refusal", "> ")
	term.press(strings.Repeat(paste(strings.Repeat("x", 1000)), 5)+"\r", "wasn't sent", "> ")
	block := "one\r\ttwo\r\r" + strings.Repeat("three ", 2000) + "~\r"
	term.press("see "+paste(block)+paste("and this"), "see [paste 1: 4 lines]and this")
	term.press("\r", "answer", "> ")
	term.press("with\r\tno\r\rmarks\r", "[paste 2: 4 lines]", "answer", "> ")
	term.press("stall\r", "and so on")
	term.press(ctrlC, "was stopped", "> ")
	term.press("more\r", "answer", "> ")
	pasted := "see " + strings.ReplaceAll(block, "\r", "\n") + "and this"
	history := []string{"нет", "answer", "нет!", "answer", "steer", "first\x1b[2J", pasted, "answer", "with\n\tno\n\nmarks", "answer", "stall", "and so on", "more"}
	wantSeen(t, g, history...)
	term.press(ctrlD, "\x1b[?2004l")
	testbed.Must(t, cmd.Wait())
	if after := term.mode(); after != before {
		t.Errorf("the terminal was %+v, and is left %+v", before, after)
	}

	term = newTerminal(t)
	cmd = term.start(command(g, "--continue"))
	term.press("", "> ")
	term.press(up+up+up+up+"\r", "answer", "> ")
	wantSeen(t, g, append(history, "answer", pasted)...)
	testbed.Must(t, cmd.Process.Signal(unix.SIGTERM))
	term.press("", "\x1b[?2004l")
	testbed.Must(t, cmd.Wait())

	testbed.Must(t, g.Stop())
	term = newTerminal(t)
	cmd = term.start(command(g))
	term.press("", "`subgate serve`")
	if cmd.Wait() == nil {
		t.Error("a conversation with no gateway counts as a success")
	}
}

func TestCtrlCEndsASingleQuestion(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{Script: converse})
	term := newTerminal(t)
	cmd := term.start(command(g, "stall"))
	term.press("", "and so on")
	term.press(ctrlC, "the answer was stopped")
	if cmd.Wait() == nil {
		t.Error("a stopped answer counts as a success")
	}
	output(t, command(g, "-c", "go on"), true)
	wantSeen(t, g, "stall", "and so on", "go on")
}
