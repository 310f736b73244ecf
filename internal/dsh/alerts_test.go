package dsh

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/alert"
	"github.com/subgate/subgate/internal/dsh/adapter"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/dsh/notify"
	"github.com/subgate/subgate/internal/rig/testbed"
)

// watchedHome is a DSH home with a stand-in for its gateway, whose bridges run on a clock of the test's.
type watchedHome struct {
	t        *testing.T
	config   *config.Config
	watchDir string
	now      time.Time
	// status is nil while the gateway fails.
	status atomic.Pointer[agentstream.Status]
	asked  atomic.Int64
	sent   chan string
}

var quietLog = slog.New(slog.DiscardHandler)

func newWatchedHome(t *testing.T) *watchedHome {
	h := &watchedHome{t: t, watchDir: t.TempDir(), now: time.Now(), sent: make(chan string, 100)}
	h.status.Store(&agentstream.Status{})
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if h.asked.Add(1); h.status.Load() != nil {
			_ = json.MarshalWrite(w, h.status.Load())
		}
	}))
	t.Cleanup(gateway.Close)
	h.config = &config.Config{Home: t.TempDir(), Gateway: gateway.URL, GuestGateway: gateway.URL, AlertCommand: "/bin/page"}
	return h
}

func (h *watchedHome) startBridge(usesGateway bool) *homeWatcher {
	gateways := adapter.NewGateways(h.config)
	h.t.Cleanup(gateways.Close)
	notices := notify.New(notify.Options{Home: h.config.Home, Log: quietLog})
	bridge := newHomeWatcher(&host.Host{Config: h.config, Log: quietLog}, notices, gateways, func() bool { return usesGateway })
	bridge.watchDir = h.watchDir
	bridge.agent.Destinations[0].Send = func(_ context.Context, m alert.Message) error {
		h.sent <- m.Kind
		return nil
	}
	return bridge
}

// expect has some bridges check for a minute and a half, and compares the kinds of the alerts since the last call.
func (h *watchedHome) expect(want string, bridges ...*homeWatcher) {
	h.t.Helper()
	for range 3 {
		h.now = h.now.Add(30 * time.Second)
		for _, bridge := range bridges {
			if bridge.check(h.t.Context(), h.now, (*alert.Watcher).Check); bridge.watcher != nil {
				bridge.watcher.Wait()
			}
		}
	}
	var got []string
	for len(h.sent) > 0 {
		got = append(got, <-h.sent)
	}
	testbed.Equal(h.t, "the alerts", strings.Join(got, " "), want)
}

func (h *watchedHome) fail(session string) {
	publisher := agenda.Open(h.config.Home, quietLog)
	publisher.Set(agenda.Session{ID: session, Failures: []agenda.Failure{{At: h.now}}})
	publisher.Close()
}

func (h *watchedHome) cover(add func(*alert.Coverage)) {
	coverage := alert.Coverage{Checked: h.now}
	add(&coverage)
	publisher := alert.PublishCoverage(h.watchDir, quietLog)
	defer publisher.Close()
	testbed.Must(h.t, publisher.Set(coverage))
}

var billing = &agentstream.Status{Spending: agentstream.Spending{ExtraUsage: agentstream.ExtraUsage{InUse: true}}}

func TestTwoBridgesOnOneHomeAlertOnce(t *testing.T) {
	t.Parallel()
	h := newWatchedHome(t)
	first, second := h.startBridge(false), h.startBridge(false)
	defer second.close()
	h.fail("a")
	h.expect("failed", first, second)

	// A bridge that ends sends what has just failed, and the other takes its place.
	h.fail("b")
	first.close()
	h.expect("failed")
	h.expect("", second)
	h.fail("c")
	h.expect("failed", second)
	testbed.Equal(t, "the calls to a gateway that DSH never used", h.asked.Load(), 0)
}

func TestEachStateOfTheGatewayGetsOneNoticeAndOneAlert(t *testing.T) {
	t.Parallel()
	h := newWatchedHome(t)
	bridge := h.startBridge(true)
	defer bridge.close()
	rejected := &agentstream.Status{Credential: agentstream.CredentialStatus{State: agentstream.CredentialRejected}}
	for _, step := range []struct {
		status *agentstream.Status
		want   string
	}{{billing, "extra-usage"}, {nil, ""}, {billing, ""}, {rejected, "credential"}, {billing, "extra-usage"}} {
		h.status.Store(step.status)
		h.expect(step.want, bridge)
	}
	notices, _ := os.ReadDir(filepath.Join(h.config.Home, "subgate-notices"))
	testbed.Equal(t, "the notices", len(notices), 3)
}

func TestABridgeSendsOnlyWhatTheMachinesWatcherLeavesOut(t *testing.T) {
	t.Parallel()
	h := newWatchedHome(t)
	bridge := h.startBridge(true)
	defer bridge.close()
	isSending := func() bool {
		testbed.Eventually(t, "the bridge's memory exists", func() bool { _, err := alert.ReadMemory(h.config.Home, nil); return err == nil })
		var legacy alert.Legacy
		legacy.Refresh(h.config.Home, nil)
		return legacy.IsSending
	}

	// The watcher doesn't run this profile's command.
	h.cover(func(c *alert.Coverage) {
		c.AddGateway(h.config.Gateway)
		c.AddHome(h.config.Home, "")
	})
	h.status.Store(billing)
	h.fail("a")
	h.expect("failed", bridge)
	testbed.Equal(t, "whether the bridge says that it sends", isSending(), true)

	h.cover(func(c *alert.Coverage) { c.AddHome(h.config.Home, h.config.AlertCommand) })
	h.fail("b")
	h.expect("", bridge)
	testbed.Equal(t, "whether it says so once it is covered", isSending(), false)

	h.cover(func(*alert.Coverage) {})
	h.expect("extra-usage", bridge)
	h.fail("c")
	h.expect("failed", bridge)
}
