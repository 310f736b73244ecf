package watch_test

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/gofrs/flock"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/alert"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/ops/instance"
	"github.com/subgate/subgate/internal/ops/watch"
	"github.com/subgate/subgate/internal/peer"
	"github.com/subgate/subgate/internal/rig/testbed"
)

var (
	me      = peer.User(os.Geteuid()).String()
	discard = slog.New(slog.DiscardHandler)
	healthy = agentstream.Status{Health: agentstream.Health{OK: true, SDK: true, Token: agentstream.CredentialPresent}}
)

// machine is a scratch root with a watcher on a clock of the test's, and a mock for its URLs.
type machine struct {
	instance.Machine
	t       testing.TB
	service *watch.Service
	now     time.Time
	phone   *httptest.Server

	mu       sync.Mutex
	requests []string
}

func newMachine(t testing.TB) *machine {
	m := &machine{Machine: instance.Machine{Root: t.TempDir()}, t: t, now: time.Now()}
	m.phone = httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		m.mu.Lock()
		defer m.mu.Unlock()
		m.requests = append(m.requests, fmt.Sprint(r.URL.Path, " ", r.Header.Get("Title"), "\n", string(body)))
	}))
	t.Cleanup(m.phone.Close)
	m.write(settings.ConfigDir+"/alerts.env", "SUBGATE_REPORT_AT=off\nSUBGATE_ALERT_URL="+m.phone.URL+"/topic\n")
	return m
}

func (m *machine) write(path, content string) {
	path = filepath.Join(m.Root, path)
	testbed.Must(m.t, os.MkdirAll(filepath.Dir(path), 0o755))
	testbed.Must(m.t, os.WriteFile(path, []byte(content), 0o600))
}

// add gives a user a gateway that answers with a handler, and a DSH whose home it returns.
func (m *machine) add(user string, gateway http.Handler, dshSettings string) (home string) {
	server := httptest.NewServer(gateway)
	m.t.Cleanup(server.Close)
	home = filepath.Join(m.Root, "home", user)
	testbed.Must(m.t, os.MkdirAll(home, 0o755))
	m.write(settings.ConfigDir+"/instance-"+user+".env", fmt.Sprintf("GATEWAY_PORT=%d\n", server.Listener.Addr().(*net.TCPAddr).Port))
	m.write(settings.ConfigDir+"/dsh-"+user+".env", "SUBGATE_FORMAT=1\nSUBGATE_PAGE_PORT=1\nDSH_HOME="+home+"\n"+dshSettings)
	return home
}

var healthyGateway = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _ = json.MarshalWrite(w, healthy) })

// runDSH publishes sessions in a home, as a running bridge does.
func (m *machine) runDSH(home string, sessions ...agenda.Session) *agenda.Publisher {
	saved := agenda.Open(home, discard)
	for _, s := range sessions {
		saved.Set(s)
	}
	saved.Close()
	running := agenda.Open(home, discard)
	running.Claim()
	m.t.Cleanup(running.Close)
	return running
}

// expect makes a check every half minute for a time, and matches the requests in that time against patterns.
func (m *machine) expect(d time.Duration, patterns ...string) {
	m.t.Helper()
	if m.service == nil {
		var err error
		m.service, err = watch.Open(m.Machine, discard)
		testbed.Must(m.t, err)
		m.t.Cleanup(m.service.Close)
	}
	for end := m.now.Add(d); m.now.Before(end); {
		m.now = m.now.Add(max(30*time.Second, d/100))
		m.service.Check(m.t.Context(), func() time.Time { return m.now })
		m.service.Wait()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if !slices.EqualFunc(m.requests, patterns, func(got, pattern string) bool { return regexp.MustCompile("(?s)" + pattern).MatchString(got) }) {
		m.t.Errorf("the requests were %q\nwant %q", m.requests, patterns)
	}
	m.requests = nil
}

func (m *machine) set(values map[string]string) (string, error) {
	var out strings.Builder
	err := watch.Set(m.t.Context(), m.Machine, values, &out)
	return out.String(), err
}

func failed(id string) agenda.Session {
	return agenda.Session{ID: id, Failures: []agenda.Failure{{At: time.Now(), Why: "refused"}}}
}

func TestAHealthyDaySendsTheReportAndNothingElse(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.runDSH(m.add(me, healthyGateway, ""), agenda.Session{ID: "s", Reminders: []agenda.Reminder{{Due: m.now.Add(100 * time.Hour)}}})
	_, err := m.set(map[string]string{watch.SettingReportAt: m.now.Add(3 * time.Hour).Format("15:04")})
	testbed.Must(t, err)
	for range 2 {
		m.expect(2 * time.Hour)
		m.expect(22*time.Hour, "^/topic subgate: report\nsubgate: Report for the 2[45] h since .*Alerts: none.\nIdle: "+me)
	}
	if _, err := watch.Open(m.Machine, discard); err == nil {
		t.Error("a second watcher has started")
	}
}

func TestTheHeartbeatComesEveryFiveMinutes(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.runDSH(m.add(me, healthyGateway, ""))
	_, err := m.set(map[string]string{watch.SettingHeartbeat: m.phone.URL + "/alive"})
	testbed.Must(t, err)
	m.expect(15*time.Minute, "^/alive", "^/alive", "^/alive")
}

func TestNothingIsDownDuringAnUpgradeOrAfterARemoval(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.add(me, http.NotFoundHandler(), "")
	m.write("run/systemd/system/marker", "")
	m.expect(10 * time.Minute)

	for _, unit := range []string{instance.UnitName(me), instance.DSHUnitName(me)} {
		m.write("etc/systemd/system/multi-user.target.wants/"+unit, "")
	}
	upgrade := flock.New(filepath.Join(m.Root, "run/subgate.lock"))
	testbed.Must(t, upgrade.Lock())
	m.expect(10 * time.Minute)
	testbed.Must(t, upgrade.Close())
	m.expect(2 * time.Minute)
	m.expect(time.Minute, "gateway-down.*404", "dsh-down")
}

func TestOneAgentsBadFilesHideNoOtherAgentsAlert(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	mine := m.add(me, healthyGateway, "")
	m.runDSH(mine, failed("mine"))

	// Neither of these holds its gateway's port. One has pipes for files, and the other's home leads to mine.
	pipes, linked := m.add("daemon", healthyGateway, ""), m.add("bin", healthyGateway, "")
	for _, name := range []string{agenda.FileName, alert.FileName, "subgate-agenda.lock"} {
		testbed.Must(t, syscall.Mkfifo(filepath.Join(pipes, name), 0o600))
	}
	testbed.Must(t, os.Remove(linked))
	testbed.Must(t, os.Symlink(mine, linked))
	m.expect(time.Minute, "subgate: "+me+": failed\n[^\n]*\nSession mine\n")
	m.expect(3*time.Minute, "bin, daemon: gateway-down.*wrong owner", "daemon: dsh-down", "bin, daemon: unreadable.*another user.*not a regular file")
}

func TestAGatewayThatAnswersWithoutEndIsDown(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.runDSH(m.add(me, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, err := io.WriteString(w, `{"holds":[`)
		for err == nil {
			_, err = io.WriteString(w, strings.Repeat("{},", 1000))
		}
	}), ""))
	m.expect(3*time.Minute, "gateway-down.*over 1 MiB")
}

func TestAHomeIsLeftToABridgeThatSendsItsOwnAlerts(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	home := m.add(me, healthyGateway, "")
	m.runDSH(home, failed("s"))
	bridge := alert.Open(home, discard)
	defer bridge.Close()
	bridge.TakeOver(time.Time{})
	testbed.Eventually(t, "the bridge's memory exists", func() bool { _, err := alert.ReadMemory(home, nil); return err == nil })
	m.expect(5 * time.Minute)
	if coverage := alert.ReadCoverage(m.WatchDir(), m.now); !coverage.HasHome(home, "") || coverage.HasHome(home, "./own") {
		t.Errorf("the coverage is %+v", coverage)
	}
	bridge.HandOver(m.now)
	m.expect(time.Minute, "failed")
}

func TestACommandRunsAsTheAgentAndNeverAsRoot(t *testing.T) {
	testbed.NeedRoot(t)
	m := newMachine(t)
	for _, dir := range []string{filepath.Dir(m.Root), m.Root} {
		testbed.Must(t, os.Chmod(dir, 0o755))
	}
	command, ran := filepath.Join(m.Root, "notify"), filepath.Join(m.Root, "ran")
	m.write("notify", "#!/bin/sh\necho $(id -un) $KEY $SUBGATE_ALERT_AGENT >>"+ran+"\n")
	m.write("ran", "")
	testbed.Must(t, os.Chmod(command, 0o755))
	testbed.Must(t, os.Chmod(ran, 0o666))
	m.add("daemon", healthyGateway, "KEY=secret\nDSH_ALERT_CMD="+command+"\n")
	m.add("root", healthyGateway, "DSH_ALERT_CMD="+command+"\n")
	agents, err := m.Enabled(t.Context())
	testbed.Must(t, err)

	var out strings.Builder
	_, err = watch.Try(t.Context(), m.Machine, agents, &out)
	got, _ := os.ReadFile(ran)
	if string(got) != "daemon secret daemon\n" || !strings.Contains(fmt.Sprint(err), "never runs as root") {
		t.Errorf("the command wrote %q, and the error is %v", got, err)
	}
	contains := "daemon: Sent an alert through " + command + ".\nPosted an alert to 127.0.0.1"
	if !strings.HasPrefix(out.String(), contains) {
		t.Errorf("it printed %q", out.String())
	}
	testbed.Must(t, os.Chmod(command, 0o777))
	if _, err := m.set(map[string]string{watch.SettingCommand: command}); !strings.Contains(fmt.Sprint(err), "daemon could replace") {
		t.Errorf("a command that an agent can change gave %v", err)
	}
	testbed.Must(t, os.Remove(filepath.Join(m.Root, settings.ConfigDir, "instance-root.env")))
	testbed.Must(t, errors.Join(os.Chmod(command, 0o755), os.Chown(command, 54321, 54321)))
	if _, err := m.set(map[string]string{watch.SettingCommand: command}); !strings.Contains(fmt.Sprint(err), "root must own") {
		t.Errorf("a command that a future agent can change gave %v", err)
	}
}

func TestSettings(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.runDSH(m.add(me, healthyGateway, ""))
	path := filepath.Join(m.Root, settings.ConfigDir, "alerts.env")
	fixture, err := os.ReadFile("testdata/alerts-version1.env")
	testbed.Must(t, err)
	want := watch.Settings{URL: "https://ntfy.example/secret?a=1&b=$2", Command: "/usr/local/bin/notify", ReportAt: "07:30"}
	for name, content := range map[string]string{
		"as released":       string(fixture),
		"saved on Windows":  "\ufeff" + strings.ReplaceAll(string(fixture), "\n", "\r\n\r\n"),
		"in the other case": strings.NewReplacer("SUBGATE_REPORT_AT", "subgate_report_at", "=off", "=OFF").Replace(string(fixture)),
	} {
		m.write(settings.ConfigDir+"/alerts.env", content)
		if got, err := watch.LoadSettings(m.Machine); got != want || err != nil {
			t.Errorf("%s: got %+v and %v", name, got, err)
		}
	}

	before, _ := os.ReadFile(path)
	for _, test := range []struct{ name, value, want string }{
		{watch.SettingURL, "ntfy.example/secret", "must be a URL"},
		{watch.SettingHeartbeat, "https://secret\n/", "must be a URL"},
		{watch.SettingURL, "https://ntfy.example/secret # mine", "no space or comment"},
		{watch.SettingReportAt, "25:00", "such as 08:00"},
		{watch.SettingCommand, "echo hello", "one program"},
	} {
		_, err := m.set(map[string]string{test.name: test.value})
		if after, _ := os.ReadFile(path); !strings.Contains(fmt.Sprint(err), test.want) || strings.Contains(err.Error(), "secret") || string(after) != string(before) {
			t.Errorf("%s=%q gave %v, and left %q", test.name, test.value, err, after)
		}
	}

	testbed.Must(t, os.Chmod(path, 0o644))
	printed, err := m.set(map[string]string{watch.SettingCommand: "off", watch.SettingURL: m.phone.URL + "/it's"})
	if info, _ := os.Stat(path); err != nil || info.Mode() != 0o600 || strings.Contains(printed, "it's") {
		t.Errorf("it printed %q and %v, and the file's mode is %v", printed, err, info.Mode())
	}

	m.expect(time.Minute)
	m.write(settings.ConfigDir+"/alerts.env", "https://ntfy.example/secret?auth=1\n")
	if _, err := watch.LoadSettings(m.Machine); err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("a line that is only a URL gave %v", err)
	}

	// A mistake in an edit turns nothing off.
	m.write(settings.ConfigDir+"/alerts.env", "SUBGATE_ALERT_ULR=x\nSUBGATE_REPORT_AT=off\n")
	m.write("home/"+me+"/"+agenda.FileName, "{")
	m.expect(3*time.Minute, "^/it's .*unreadable")
}
