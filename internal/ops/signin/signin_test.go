package signin_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

const token = "sk-ant-oat01-made-up-new"

func subgate(t *testing.T, env []string, args ...string) *exec.Cmd {
	cmd := exec.Command(testbed.Binary(t), args...)
	// The command looks for a gateway, and must not find one of the developer's.
	noGateway := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(noGateway.Close)
	port := fmt.Sprint("GATEWAY_PORT=", noGateway.Listener.Addr().(*net.TCPAddr).Port)
	cmd.Env = append([]string{"HOME=" + t.TempDir(), "GORACE=atexit_sleep_ms=0", port}, env...)
	return cmd
}

func setToken(t *testing.T, path, input string, args ...string) (string, error) {
	cmd := subgate(t, []string{"GATEWAY_TOKEN_FILE=" + path}, append([]string{"token", "set"}, args...)...)
	cmd.Stdin = strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	if strings.Contains(string(output), token) {
		t.Errorf("the token was printed: %s", output)
	}
	return string(output), err
}

func wantToken(t *testing.T, path string) {
	t.Helper()
	if got, err := os.ReadFile(path); string(got) != token+"\n" {
		t.Errorf("the file holds %q (%v)", got, err)
	}
}

func TestTokenSetTakesTextAsPeopleSaveIt(t *testing.T) {
	for _, input := range []string{token, token + "\n", "\ufeff  " + token + " \r\n\r\n"} {
		path := filepath.Join(t.TempDir(), "new", "token")
		if output, err := setToken(t, path, input); err != nil {
			t.Fatalf("%q: %v\n%s", input, err, output)
		}
		wantToken(t, path)
		if info, _ := os.Stat(path); info.Mode() != 0o600 {
			t.Errorf("the mode is %v", info.Mode())
		}
	}
}

func TestBadInputKeepsTheOldToken(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	testbed.Must(t, os.WriteFile(path, []byte(token+"\n"), 0o600))
	for _, c := range []struct {
		input, want string
		args        []string
	}{
		{"", "it is empty", nil},
		{"Your token: " + token, "3 words", nil},
		{token[:15] + "\n" + token[15:], "on one line", nil},
		{`"` + token + `"`, "quotation marks", nil},
		{strings.Repeat("x", 1<<20), "which no token is", nil},
		{"other", "give the token on stdin", []string{token}},
	} {
		if output, err := setToken(t, path, c.input, c.args...); err == nil || !strings.Contains(output, c.want) {
			t.Errorf("%.40q: got %v and %q, want %q", c.input, err, output, c.want)
		}
		wantToken(t, path)
	}
}

func TestRotationReachesAGatewayThatHoldsTheFile(t *testing.T) {
	g := testbed.StartWithRootsToken(t)

	_, err := setToken(t, g.TokenFile, token)
	testbed.Must(t, err)
	_, err = g.Client.Ask(t.Context(), &agentstream.Request{Messages: []agentstream.Message{agentstream.UserText("hello")}})
	testbed.Must(t, err)
	if got := g.Model.LastCall().Credential(); got != token {
		t.Errorf("the model got %q", got)
	}
}

func TestATokenWorksWithoutRoot(t *testing.T) {
	t.Parallel()
	g := testbed.Prepare(t, trial.Options{})
	g.Env = slices.DeleteFunc(g.Env, func(entry string) bool {
		return strings.HasPrefix(entry, "GATEWAY_TOKEN_FILE=") || strings.HasPrefix(entry, "GATEWAY_AUTH=")
	})
	set := func(token, want string) {
		t.Helper()
		cmd := g.Command("token", "set")
		cmd.Stdin = strings.NewReader(token)
		if output, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(output), want) {
			t.Fatalf("got %v and %q, want %q", err, output, want)
		}
	}
	testbed.Must(t, g.Start(t.Context()))
	set("sk-ant-oat01-made-up-first", "started with another credential. To use this one, stop it and run: subgate serve")
	testbed.Must(t, g.Stop())
	testbed.Must(t, g.Start(t.Context()))
	set(token, "uses it from its next request")
	wantToken(t, g.Path(".config/subgate/token"))
	_, err := g.Client.Ask(t.Context(), &agentstream.Request{Messages: []agentstream.Message{agentstream.UserText("hello")}})
	testbed.Must(t, err)
	testbed.Equal(t, "the credential", g.Model.LastCall().Credential(), token)
}

// atPrompt starts `token set` on a terminal, and returns once that has stopped echoing.
func atPrompt(t *testing.T, path string) (cmd *exec.Cmd, keyboard *os.File, echoes func() bool) {
	keyboard, terminal, err := pty.Open()
	testbed.Must(t, err)
	t.Cleanup(func() { keyboard.Close() })
	defer terminal.Close()

	cmd = subgate(t, nil, "token", "set", "--file", path)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, terminal
	testbed.Must(t, cmd.Start())
	echoes = func() bool {
		state, err := unix.IoctlGetTermios(int(keyboard.Fd()), unix.TCGETS)
		testbed.Must(t, err)
		return state.Lflag&unix.ECHO != 0
	}
	testbed.Eventually(t, "the echo is off", func() bool { return !echoes() })
	return cmd, keyboard, echoes
}

func TestATypedTokenIsNotShown(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	cmd, keyboard, _ := atPrompt(t, path)
	fmt.Fprintln(keyboard, token)
	testbed.Must(t, cmd.Wait())
	wantToken(t, path)
	if screen, _ := io.ReadAll(keyboard); !strings.Contains(string(screen), "not shown") || strings.Contains(string(screen), token) {
		t.Errorf("the screen shows %q", screen)
	}
}

func TestAPasteIsReadWhole(t *testing.T) {
	for paste, isToken := range map[string]bool{
		token[:15] + "\r" + token[15:]:           false,
		token[:15] + "\r\n " + token[15:] + "\r": false,
		"\r" + token + "\r\r":                    true,
	} {
		path := filepath.Join(t.TempDir(), "token")
		cmd, keyboard, _ := atPrompt(t, path)
		shell, err := os.OpenFile(cmd.Stdin.(*os.File).Name(), os.O_RDONLY|unix.O_NOCTTY, 0)
		testbed.Must(t, err)
		defer shell.Close()
		fmt.Fprint(keyboard, paste)
		err = cmd.Wait()
		if _, absent := os.Stat(path); isToken {
			wantToken(t, path)
		} else if err == nil || absent == nil {
			t.Errorf("%q: the command gave %v, and the file %v", paste, err, absent)
		}
		fmt.Fprintln(keyboard, "ls")
		if next, err := bufio.NewReader(shell).ReadString('\n'); next != "ls\n" {
			t.Errorf("%q: the shell then reads %q (%v)", paste, next, err)
		}
	}
}

func TestAnInterruptGivesTheTerminalBack(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	cmd, _, echoes := atPrompt(t, path)
	testbed.Must(t, cmd.Process.Signal(os.Interrupt))
	err := cmd.Wait()
	if _, absent := os.Stat(path); err == nil || absent == nil || !echoes() {
		t.Errorf("the command gave %v, the file %v, and the echo is %t", err, absent, echoes())
	}
}

func TestLoginBecomesTheEngine(t *testing.T) {
	// Its help shows that the real engine has the command, and stops it short of the vendor.
	output, err := subgate(t, []string{"GATEWAY_ENGINE=" + testbed.Engine(t)}, "login", "--", "--help").CombinedOutput()
	if err != nil || !strings.Contains(string(output), "auth login [options]") {
		t.Errorf("got %v:\n%s", err, output)
	}
}

func TestLoginWithholdsOtherCredentials(t *testing.T) {
	engine := filepath.Join(t.TempDir(), "engine")
	testbed.Must(t, os.WriteFile(engine, []byte("#!/bin/sh\necho \"$* [$ANTHROPIC_API_KEY$GATEWAY_ENGINE] $KEPT\"; exit 3\n"), 0o755))
	cmd := subgate(t, []string{"GATEWAY_ENGINE=" + engine, "ANTHROPIC_API_KEY=made-up", "KEPT=kept"}, "login", "--", "--sso")
	if output, _ := cmd.Output(); string(output) != "auth login --sso [] kept\n" || cmd.ProcessState.ExitCode() != 3 {
		t.Errorf("got %q and %v", output, cmd.ProcessState)
	}
}
