package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/rig/testbed"
)

// inHome runs the built subgate with nothing in its environment but a DSH home and more.
func inHome(t *testing.T, home string, more []string, args ...string) (string, error) {
	cmd := exec.Command(testbed.Binary(t), args...)
	cmd.Env = append([]string{"HOME=" + home, "DSH_HOME=" + home, "PATH=/usr/bin:/bin"}, more...)
	printed, err := cmd.CombinedOutput()
	return string(printed), err
}

func TestTheManualsAlertScriptReachesNtfy(t *testing.T) {
	posted := make(chan string, 2)
	ntfy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		posted <- r.Method + " " + r.URL.Path + " " + string(body)
		if len(posted) > 1 {
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer ntfy.Close()

	manual, err := os.ReadFile("../../docs/alerts.md")
	testbed.Must(t, err)
	script := regexp.MustCompile("(?s)```sh\n(#!.*?)```").FindSubmatch(manual)
	if script == nil {
		t.Fatal("the manual has no script")
	}
	// Every address is replaced, so that no edit of the manual sends this test elsewhere.
	address := regexp.MustCompile(`https?://[^/\s]+`)
	if !address.Match(script[1]) {
		t.Fatal("the script has no address to replace")
	}
	home := t.TempDir()
	command := filepath.Join(home, "alert")
	testbed.Must(t, os.WriteFile(command, address.ReplaceAllLiteral(script[1], []byte(ntfy.URL)), 0o700))
	withCommand := []string{"DSH_ALERT_CMD=" + command}

	for _, step := range []struct {
		env   []string
		args  string
		works bool
		want  string
	}{
		{withCommand, "alert test", false, "`subgate dsh install` adds it"},
		{nil, "dsh install --profile web --gateway " + ntfy.URL, true, ""},
		{nil, "dsh install --profile headless --gateway " + ntfy.URL, true, ""},
		{nil, "alert test", false, "profile web: it has no alert command"},
		{withCommand, "alert test", true, "Sent an alert through " + command + ".\n"},
		{withCommand, "alert test", false, "429"},
	} {
		if printed, err := inHome(t, home, step.env, strings.Fields(step.args)...); (err == nil) != step.works || !strings.Contains(printed, step.want) {
			t.Fatalf("subgate %s ended with %v and printed %q, want %q", step.args, err, printed, step.want)
		}
	}
	if got := <-posted; !regexp.MustCompile(`^POST /YOUR-TOPIC subgate: \S+: This is a test`).MatchString(got) {
		t.Errorf("ntfy got %q", got)
	}
}

func TestAgendaWorksWhileDSHIsDown(t *testing.T) {
	home := t.TempDir()
	fixture, err := os.ReadFile("../../internal/dsh/agenda/testdata/version1.json")
	testbed.Must(t, err)
	for _, step := range []struct {
		file, args string
		works      bool
		want       string
	}{
		{"", "agenda", true, "no DSH with subgate's plugin has run in " + home},
		{string(fixture), "agenda", true, "DSH is not running"},
		{string(fixture), "agenda --json", true, `"text": "Water them"`},
		{"{", "agenda", false, "is damaged"},
		{"{", "agenda --json", false, `"agenda": null`},
	} {
		if step.file != "" {
			testbed.Must(t, os.WriteFile(filepath.Join(home, agenda.FileName), []byte(step.file), 0o600))
		}
		if printed, err := inHome(t, home, nil, strings.Fields(step.args)...); (err == nil) != step.works || !strings.Contains(printed, step.want) {
			t.Errorf("subgate %s ended with %v and printed %q, want %q", step.args, err, printed, step.want)
		}
	}
}
