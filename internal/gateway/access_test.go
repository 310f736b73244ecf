package gateway_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

const (
	friend   = 61001
	stranger = 61002
)

// askAs runs `subgate ask` as another OS user.
func askAs(g *trial.Gateway, uid uint32, env ...string) (string, error) {
	cmd := g.Command("ask", "--no-tools", "hi")
	cmd.Dir, cmd.Env = "/", append(cmd.Env[:1], env...)
	cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uid, Gid: uid}
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func TestWhoMayCall(t *testing.T) {
	t.Parallel()
	testbed.NeedRoot(t)
	g := testbed.Prepare(t, trial.Options{Env: []string{fmt.Sprintf("GATEWAY_ALLOW_USERS=daemon, %d", friend)}})
	must(t, g.WriteFile("key", "\ufeff made-up-caller-key\r\n"))
	g.Env = append(g.Env, "GATEWAY_KEY_FILE="+g.Path("key"))
	must(t, g.Start(t.Context()))
	keyFile := func(key string) string {
		path := filepath.Join(filepath.Dir(g.Home), key)
		must(t, errors.Join(os.WriteFile(path, []byte(key), 0o644), os.Chmod(path, 0o644)))
		return "GATEWAY_KEY_FILE=" + path
	}

	for _, uid := range []uint32{0, trial.Nobody, 1, friend} {
		if output, err := askAs(g, uid); err != nil || !strings.HasSuffix(output, "re: hi\n") {
			t.Errorf("uid %d got %q, %v", uid, output, err)
		}
	}
	if output, err := askAs(g, stranger, keyFile("made-up-caller-key")); err != nil || !strings.HasSuffix(output, "re: hi\n") {
		t.Errorf("a stranger with the key got %q, %v", output, err)
	}

	calls := len(g.Model.Calls())
	line := fmt.Sprintf("user %d may not call the gateway of nobody; use your own", stranger)
	for _, env := range [][]string{nil, {keyFile("made-up-caller-ke")}} {
		output, err := askAs(g, stranger, env...)
		testbed.Equal(t, "a stranger failed", err != nil, true)
		contains(t, "the refusal", output, "forbidden", line)
	}
	contains(t, "the log", g.Log(), line)
	testbed.Equal(t, "model calls", len(g.Model.Calls()), calls)

	wantHealth(t, g, 200, healthy)
	// Bash opens the connection itself, so no other program is needed.
	for path, want := range map[string]string{"/health": " 200 ", "/v1/status": " 403 ", "/metrics": " 403 "} {
		cmd := g.Command()
		cmd.Path, cmd.Dir = "/bin/bash", "/"
		cmd.Args = []string{"bash", "-c", `exec 3<>/dev/tcp/127.0.0.1/$GATEWAY_PORT; printf 'GET %s HTTP/1.0\r\nHost: localhost\r\n\r\n' "$0" >&3; head -n 1 <&3`, path}
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: stranger, Gid: stranger}
		output, err := cmd.Output()
		must(t, err)
		contains(t, "a stranger's "+path, string(output), want)
	}
}

func TestWebPagesMayNotCall(t *testing.T) {
	t.Parallel()
	g := start(t)
	const body = `{"messages":[{"role":"user","content":"hi"}]}`
	for _, headers := range [][]string{
		{"Origin", "https://page.invalid"},
		{"Origin", "null"},
		{"Origin", g.URL},
		{"Host", "page.invalid"},
		{"Host", "127.0.0.1.page.invalid:8788"},
	} {
		code, answer := post(t, g, body, append(headers, "Content-Type", "text/plain")...)
		wantRefusal(t, code, answer, 403, agentstream.RefusedForbidden, headers[0])
		code, answer = call(t, g, http.MethodGet, "/health", nil, headers...)
		wantRefusal(t, code, answer, 403, agentstream.RefusedForbidden, headers[0])
	}
	testbed.Equal(t, "model calls", len(g.Model.Calls()), 0)
	for _, host := range []string{"LocalHost:8788", "[::1]:8788", "127.0.0.1"} {
		_, answer := post(t, g, body, "Host", host)
		contains(t, "the answer", answer, "re: hi")
	}
}

func TestTheClientChecksWhoHoldsThePort(t *testing.T) {
	t.Parallel()
	g := start(t)
	client := &agentstream.Client{URL: g.URL, Owner: fmt.Sprint(stranger)}
	if _, err := client.Ask(t.Context(), toolless(user("hi"))); !errors.Is(err, agentstream.ErrWrongOwner) {
		t.Errorf("got %v, want ErrWrongOwner", err)
	}
	if runs := status(t, g).Runs; runs != (agentstream.RunCounts{}) || strings.Contains(g.Log(), "refused") {
		t.Errorf("something was sent: %+v", runs)
	}
}
