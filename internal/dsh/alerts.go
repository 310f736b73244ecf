package dsh

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/alert"
	"github.com/subgate/subgate/internal/dsh/adapter"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/dsh/notify"
	"github.com/subgate/subgate/internal/peer"
)

const (
	alertInterval = 5 * time.Second
	// lastAlertsTime is how long a bridge that is ending may still start deliveries.
	lastAlertsTime = 10 * time.Second
)

// noticedKinds are the states of the gateway that get a notice, whether or not alerts go anywhere.
var noticedKinds = []string{alert.KindReserve, alert.KindFull, alert.KindExtraUsage, alert.KindCredential}

// homeWatcher sends the alerts of a bridge's own home, as far as the machine's watcher doesn't.
type homeWatcher struct {
	*host.Host
	notices  *notify.Notifier
	gateways adapter.Gateways
	// usesGateway is false for a DSH that has only used other providers, and so has no gateway to watch.
	usesGateway func() bool
	// watchDir is the folder of the machine's watcher.
	watchDir string

	agent alert.Agent
	// noticed has the events that have had their notice.
	noticed map[string]bool
	// lock is held by the one bridge that sends a home's alerts. watcher is nil unless this is that bridge.
	lock    *flock.Flock
	watcher *alert.Watcher
}

// startAlerts watches the bridge's home until stop is called, which should be after the agenda's last save.
func startAlerts(dsh *host.Host, notices *notify.Notifier, gateways adapter.Gateways, usesGateway func() bool) (stop func()) {
	h := newHomeWatcher(dsh, notices, gateways, usesGateway)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ticks := time.Tick(alertInterval); ctx.Err() == nil; {
			h.check(ctx, time.Now(), (*alert.Watcher).Check)
			select {
			case <-ticks:
			case <-ctx.Done():
			}
		}
	}()
	return func() {
		cancel()
		<-done
		h.close()
	}
}

func newHomeWatcher(dsh *host.Host, notices *notify.Notifier, gateways adapter.Gateways, usesGateway func() bool) *homeWatcher {
	h := &homeWatcher{
		Host: dsh, notices: notices, gateways: gateways, usesGateway: usesGateway, watchDir: alert.StateDir,
		agent: alert.Agent{Name: peer.User(os.Geteuid()).String()}, lock: flock.New(filepath.Join(dsh.Config.Home, "subgate-alerts.lock")),
	}
	if command := dsh.Config.AlertCommand; command != "" {
		h.agent.Destinations = []alert.Destination{alert.Command(command, exec.CommandContext)}
	}
	return h
}

// close sends what is due, since a DSH that is run for one task ends as soon as that has failed.
func (h *homeWatcher) close() {
	if h.watcher != nil {
		ctx, cancel := context.WithTimeout(context.Background(), lastAlertsTime)
		defer cancel()
		// A gateway that hangs must not delay the end.
		h.usesGateway, h.agent.DSH = func() bool { return false }, nil
		h.check(ctx, time.Now(), (*alert.Watcher).Flush)
		h.watcher.Close()
	}
	h.lock.Close()
}

func (h *homeWatcher) check(ctx context.Context, now time.Time, send func(*alert.Watcher, context.Context, []*alert.Agent, time.Time)) {
	if h.observe(ctx); ctx.Err() != nil {
		return
	}
	h.writeNotices(now)

	coverage := alert.ReadCoverage(h.watchDir, now)
	isCovered := coverage.HasHome(h.Config.Home, h.Config.AlertCommand)
	if !isCovered && len(h.agent.Destinations) == 0 {
		return
	}
	if h.watcher == nil {
		// On a full disk the lock file can't be made, and that is no reason to be silent.
		if isLocked, err := h.lock.TryLock(); !isLocked && err == nil {
			return
		}
		h.watcher = alert.Open(h.Config.Home, h.Log)
	}
	if isCovered {
		h.watcher.HandOver(now)
		return
	}
	h.agent.Gateway.IsCovered = coverage.HasGateway(h.Config.Gateway)
	if h.agent.Guests != nil {
		h.agent.Guests.IsCovered = coverage.HasGateway(h.Config.GuestGateway)
	}
	h.watcher.TakeOver(coverage.Checked)
	send(h.watcher, ctx, []*alert.Agent{&h.agent}, now)
}

func (h *homeWatcher) observe(ctx context.Context) {
	isInUse := h.usesGateway() || h.agent.DSH != nil && slices.ContainsFunc(h.agent.DSH.Sessions, func(s agenda.Session) bool {
		return s.Hold != nil && alert.IsGatewayHold(s.Hold)
	})
	// A gateway whose key can't be read is not asked. The work that this holds has its own alert.
	var gateway, guests *agentstream.Client
	if isInUse {
		gateway, _ = h.gateways.Client(false)
		if h.Config.GuestGateway != h.Config.Gateway {
			guests, _ = h.gateways.Client(true)
		}
	}
	if h.agent.Observe(ctx, gateway, guests, h.Config.Home); gateway == nil {
		h.agent.Gateway = &alert.Gateway{}
	}
}

// writeNotices writes a notice when the gateway enters one of [noticedKinds]. A gateway that doesn't answer changes nothing.
func (h *homeWatcher) writeNotices(now time.Time) {
	if h.agent.Gateway.Status == nil {
		return
	}
	lasting := map[string]bool{}
	for f := range alert.Find(&h.agent, now) {
		if slices.Contains(noticedKinds, f.Kind) {
			if lasting[f.Event()] = true; !h.noticed[f.Event()] {
				h.notices.Notice(f.Kind, notify.Session{}, f.Summary()+"\n"+f.Advice)
			}
		}
	}
	h.noticed = lasting
}
