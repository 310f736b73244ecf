package alert

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/subgate/subgate/internal/rig/testbed"
)

var sample = Message{Kind: KindFailed, Severity: Urgent, Agents: []string{"ada", "bob"}, Lines: []string{"$(reboot) `id`", "--help"}}

const sampleText = "subgate: ada, bob: $(reboot) `id`\n--help"

// It isn't parallel, since a file that is open for writing in a forked process can't be run.
func TestACommandGetsTheTextAndTheVariables(t *testing.T) {
	dir := t.TempDir()
	run := func(script string) error {
		path := filepath.Join(dir, "alert")
		testbed.Must(t, os.WriteFile(path, []byte(script), 0o700))
		return Command(path, exec.CommandContext).Send(t.Context(), sample)
	}
	testbed.Must(t, run("#!/bin/sh\nprintf '%s|' $# \"$1\" $SUBGATE_ALERT_KIND $SUBGATE_ALERT_SEVERITY $SUBGATE_ALERT_AGENT >\"$0.got\"\n"))
	got, _ := os.ReadFile(filepath.Join(dir, "alert.got"))
	testbed.Equal(t, "what the command got", string(got), "1|"+sampleText+"|failed|urgent|ada,bob|")

	for script, want := range map[string]string{
		"#!/bin/sh\r\ntrue\r\n":   "Unix line ends",
		"\ufeff#!/bin/sh\ntrue\n": "byte order mark",
		"#!/bin/sh\necho no route >&2; head -c 1000000 /dev/zero >&2; exit 3\n": "exit status 3: no route",
	} {
		if err := fmt.Sprint(run(script)); !strings.Contains(err, want) || len(err) > 1000 {
			t.Errorf("the script %q failed with %.1000q, want %q", script, err, want)
		}
	}
}

func TestAURLGetsWhatNtfyTakesAndStaysSecret(t *testing.T) {
	t.Parallel()
	got := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch body, _ := io.ReadAll(r.Body); r.URL.Path {
		case "/secret":
			got <- strings.Join([]string{r.Method, r.Header.Get("Title"), r.Header.Get("Priority"), string(body)}, "|")
		case "/secret/moved":
			http.Redirect(w, r, "/secret", http.StatusFound)
		default:
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	testbed.Must(t, URL(server.URL+"/secret").Send(t.Context(), sample))
	testbed.Equal(t, "the request", <-got, "POST|subgate: ada, bob: failed|urgent|"+sampleText)

	check := func(path, want string) {
		if err := fmt.Sprint(URL(server.URL+path).Send(t.Context(), sample)); !strings.Contains(err, want) || strings.Contains(err, "secret") {
			t.Errorf("a post to %s failed with %q, want %q", path, err, want)
		}
	}
	check("/secret/busy", "429")
	check("/secret/moved", "302")
	check("/secret\x00", "not a URL")
	server.Close()
	check("/secret", "connection refused")
}
