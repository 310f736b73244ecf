//go:build systemd

package packaging_test

import (
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
)

const (
	// phoneURL leads, inside the container, to a mock of ntfy and of a monitor.
	phoneURL = "http://127.0.0.1:9901"
	topic    = "/a-secret-topic"
)

// watched is a server whose alerts go to a mock.
type watched struct {
	*server

	mu sync.Mutex
	// requests has the path, title, priority and body of each request, on one line.
	requests []string
}

// TestTheWatcher has one thing after another go wrong on a machine with three agents, and counts the alerts.
func TestTheWatcher(t *testing.T) {
	w := &watched{server: newServer(t, firstVersion)}
	w.servePhone(t)
	w.tell(t, []step{
		{"alerts get a URL, and the heartbeat arrives", w.setUp},
		// Its two minutes pass during the next scenes.
		{"a DSH is stopped", func(t *testing.T) { w.must(t, `systemctl stop subgate-dsh@cy`) }},
		{"three agents meet the reserve", w.reserve},
		{"the guests' key dies while the URL is down", w.deadKey},
		{"the watcher is killed", w.killed},
		{"the stopped DSH is reported", w.stoppedDSH},
		{"the daily report arrives", w.dailyReport},
		{"each event gave one alert", func(t *testing.T) {
			var kinds []string
			for _, request := range w.matching(topic) {
				t.Log(request)
				title := strings.Split(request, " | ")[1]
				kinds = append(kinds, title[strings.LastIndex(title, " ")+1:])
			}
			testbed.Equal(t, "the alerts", slices.Sorted(slices.Values(kinds)), []string{"credential", "dsh-down", "report", "reserve", "test"})
			if log := w.must(t, `journalctl --unit=subgate-watch`); strings.Contains(log, topic) {
				t.Errorf("the log has the URL:\n%s", log)
			}
		}},
		{"it stops with the last agent", func(t *testing.T) {
			w.must(t, `for agent in ada bob cy guests; do subgate agent remove $agent; done`)
			w.fails(t, `systemctl is-active subgate-watch || systemctl is-enabled subgate-watch`, "inactive", "disabled")
			testbed.Equal(t, "the alerts after the removal", len(w.matching(topic)), 5)
		}},
	})
}

func (w *watched) servePhone(t *testing.T) {
	listener, err := net.Listen("unix", w.path(kit+"/phone"))
	testbed.Must(t, err)
	phone := &http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.requests = append(w.requests, strings.Join([]string{r.URL.Path, r.Header.Get("Title"), r.Header.Get("Priority"), string(body)}, " | "))
	})}
	go phone.Serve(listener) //nolint:errcheck // It ends with Close.
	t.Cleanup(func() { phone.Close() })
	w.must(t, `cd /etc/systemd/system
		printf '[Socket]\nListenStream=%s\n' "${2#http://}" >phone.socket
		printf '[Service]\nExecStart=/lib/systemd/systemd-socket-proxyd %s/phone\n' "$1" >phone.service
		systemctl start phone.socket`, kit, phoneURL)
}

func (w *watched) matching(word string) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(w.requests), func(request string) bool { return !strings.Contains(request, word) })
}

// await returns the first request that has a word, once there is one.
func (w *watched) await(t *testing.T, word string) string {
	t.Helper()
	await(t, "a request has "+word, func() bool { return len(w.matching(word)) > 0 })
	return w.matching(word)[0]
}

func (w *watched) setUp(t *testing.T) {
	w.putEngine(t)
	w.putPrograms(t)
	w.must(t, `dpkg -i "$1/$2"/*.deb && echo "$3" | subgate token set
		echo "$4" | subgate token set --file /etc/subscription-gateway/guests.key
		subgate agent add guests --create-user --auth api-key --token-file /etc/subscription-gateway/guests.key --set GATEWAY_SPARES=0
		for agent in ada bob cy; do subgate agent add $agent --create-user --dsh --guests guests --set GATEWAY_SPARES=0; done
		printf '#!/bin/sh\necho "$(id -un) $SUBGATE_ALERT_KIND" >>/var/tmp/ran\n' >/usr/local/bin/notify
		chmod 755 /usr/local/bin/notify && install -m 666 /dev/null /var/tmp/ran`, kit, firstVersion, firstToken, guestsKey)
	testbed.Equal(t, "what systemd has against the unit", w.must(t, `systemd-analyze verify --man=no subgate-watch.service`), "")

	set := w.must(t, `umask 0; printf '%s\r\n' "$1$2" | subgate alert set --url - --command notify --heartbeat "$1/heartbeat" --report-at off`, phoneURL, topic)
	testbed.Equal(t, "what alert set printed", set, "Alerts are posted to 127.0.0.1:9901.\nAlerts run /usr/local/bin/notify.\nDaily report: off. Heartbeat: 127.0.0.1:9901.")
	await(t, "the watcher has sent a heartbeat of its own", func() bool { return len(w.matching("/heartbeat")) > 0 })
	contains(t, w.must(t, `subgate alert test ada`), "ada: Sent an alert through /usr/local/bin/notify.", "Posted an alert to")
	testbed.Equal(t, "who ran the command", w.must(t, `cat /var/tmp/ran`), "ada test")
	testbed.Equal(t, "the files in which an agent finds the URL", w.must(t, `runuser -u ada -- grep -rls "$1" /etc /var/lib /var/log /run || true`, topic), "")
	testbed.Equal(t, "the watcher's listening sockets", w.must(t, `pid=$(systemctl show -P MainPID subgate-watch)
		for inode in $(awk '$4 == "0A" {print $10}' /proc/net/tcp*); do ls -l /proc/$pid/fd | grep "\[$inode\]" || true; done`), "")
	w.fails(t, `runuser -u ada -- flock --shared --nonblock /var/lib/subgate-watch true`, "Permission denied")
	w.must(t, `runuser -u ada -- grep -q /home/ada/.dsh /var/lib/subgate-watch/coverage.json && subgate status`)
}

func (w *watched) reserve(t *testing.T) {
	w.send(t, bobPage, "stars", "please pursue <count the stars>")
	w.awaitRounds(t)
	w.model.SetPlan(scripted.Plan{FiveHour: scripted.Window{Used: 0.85, Resets: time.Now().Add(4 * time.Hour)}})
	w.must(t, `for agent in ada cy; do subgate ask --agent $agent --attended --no-tools --no-stdin hello; done`)
	w.awaitOutput(t, `subgate status | grep -c ' reserve$' || true`, "3")
	contains(t, w.await(t, ": reserve | "), "| default |", "85% used", "bob spent", "`sudo subgate pause bob`")
}

func (w *watched) deadKey(t *testing.T) {
	w.must(t, `systemctl stop phone.socket phone.service`)
	w.model.Play(func(call *scripted.Call) scripted.Reply {
		if call.Credential() == guestsKey {
			return scripted.Fail(http.StatusUnauthorized, "invalid x-api-key")
		}
		return w.answer(call)
	})
	w.send(t, adaPage, "telegram-gost-1", "Are you open today?")
	w.awaitOutput(t, `subgate status`, "can't be delivered")
	w.fails(t, `subgate status`, "token REJECTED", "serves the guests of ada", "connection refused")
	// The command is not held up by the URL.
	contains(t, w.must(t, `cat /var/tmp/ran`), " credential")
}

func (w *watched) killed(t *testing.T) {
	pid := w.pidOf(t, "subgate-watch")
	w.must(t, `kill -KILL "$1"`, pid)
	await(t, "the watcher is back", func() bool { return !slices.Contains([]string{pid, "0"}, w.pidOf(t, "subgate-watch")) })
	w.must(t, `systemctl start phone.socket`)
	contains(t, w.await(t, ": credential | "), "| urgent |", "guests of ada", "`sudo subgate token set --file /etc/subscription-gateway/guests.key`")
}

func (w *watched) stoppedDSH(t *testing.T) {
	contains(t, w.await(t, ": dsh-down | "), "subgate: cy: ", "| urgent |", "`sudo subgate agent add cy`")
}

func (w *watched) dailyReport(t *testing.T) {
	w.must(t, `subgate alert set --report-at "$(date -d '+1 minute' +%H:%M)"`)
	contains(t, w.await(t, ": report | "), "| low |", "Alerts: 3, of which 2 urgent", "bob: ", "1 waiting (reserve)", "cy: ", "its DSH is not running")
	contains(t, w.must(t, `subgate report --html /tmp/report.html >/dev/null && stat -c %a /tmp/report.html && cat /tmp/report.html`), "600", "count the stars")
	await(t, "the command has had the report", func() bool { return strings.Contains(w.must(t, `cat /var/tmp/ran`), " report") })
	if ran := w.must(t, `cat /var/tmp/ran`); strings.Contains(ran, "root") || strings.Count(ran, "\n") != 4 {
		t.Errorf("the command ran as follows:\n%s", ran)
	}
}

// TestAlertsThroughAnUpgrade upgrades an agent that has had one alert, and has another waiting for its command to work.
func TestAlertsThroughAnUpgrade(t *testing.T) {
	s := newServer(t, releasedVersion, firstVersion)
	const alerts = `cat /home/ada/work/alerts`
	s.tell(t, []step{
		{"the release alerts", func(t *testing.T) {
			s.putEngine(t)
			s.putPrograms(t)
			s.must(t, `printf '#!/bin/sh\n[ ! -e offline ] && echo "$PAGER_KEY $1" >>alerts\n' >/usr/local/bin/notify && chmod 755 /usr/local/bin/notify
				dpkg -i "$1/$2"/*.deb && echo "$3" | subgate token set && subgate agent add ada --create-user --dsh --alert-command notify
				echo PAGER_KEY=k1 >>/etc/subscription-gateway/dsh-ada.env && subgate agent add ada`, kit, releasedVersion, firstToken)
			s.model.SetPlan(scripted.Plan{FiveHour: scripted.Window{Used: 0.85}})
			s.run(t, adaPage, "true")
			s.awaitOutput(t, alerts, "reserve")
			s.must(t, `touch /home/ada/work/offline && sed -i -E 's/^(  maxPerDayCount:).*/\1 999/' /etc/subscription-gateway/limits/ada.yml`)
			s.awaitOutput(t, `cat /home/ada/.dsh/subgate-alerts.json`, "loosened")
		}},
		{"the watcher takes over", func(t *testing.T) {
			s.must(t, `dpkg -i "$1/$2"/*.deb`, kit, firstVersion)
			s.awaitOutput(t, `cat /var/lib/subgate-watch/subgate-alerts.json`, "loosened")
			s.must(t, `rm /home/ada/work/offline`)
			s.run(t, adaPage, "true")
			s.awaitOutput(t, alerts, "loosened")
			// A later event shows that enough checks have passed for a repeat to have come.
			s.must(t, `echo 'no such key: 1' >>/etc/subscription-gateway/limits/ada.yml`)
			s.awaitOutput(t, alerts, "no such key")
			got := s.must(t, alerts)
			t.Log("\n" + got)
			testbed.Equal(t, "the alerts", strings.Count(got, "k1 subgate: ada: "), 3)
			testbed.Equal(t, "the alerts that the watcher sent", s.must(t, `journalctl --unit=subgate-watch | grep -c 'alert sent'`), "2")
		}},
	})
}
