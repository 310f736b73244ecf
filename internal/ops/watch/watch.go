// Package watch is `subgate watch`: it runs an [alert.Watcher] on every agent of the machine, and sends the daily report and the heartbeat.
package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"

	"github.com/subgate/subgate/internal/alert"
	"github.com/subgate/subgate/internal/ops/instance"
	"github.com/subgate/subgate/internal/ops/report"
)

const (
	checkInterval     = 15 * time.Second
	heartbeatInterval = 5 * time.Minute
	// reportMark is when the last daily report was queued.
	reportMark = "report"
	// maxReportSpan bounds the period of a daily report after the watcher has been stopped.
	maxReportSpan = 7 * 24 * time.Hour
)

// Service watches one machine.
type Service struct {
	machine  instance.Machine
	log      *slog.Logger
	lock     *flock.Flock
	watcher  *alert.Watcher
	coverage *alert.CoveragePublisher

	settings Settings
	agents   []*instance.Agent
	// observers has an observer for each agent, by name.
	observers map[string]*observer
	// lastError keeps a lasting error from filling the log.
	lastError string

	// background has the goroutines that gather a report or send a heartbeat, so that neither delays a check.
	background sync.WaitGroup
	// report is not nil while a report is being gathered, and delivers it.
	report chan alert.Message
	// nextHeartbeat is in Unix seconds.
	nextHeartbeat atomic.Int64
}

// Open returns the service of a machine, which must be closed. It fails if another is running.
func Open(machine instance.Machine, log *slog.Logger) (*Service, error) {
	dir := machine.WatchDir()
	// Bridges read one file here, and need not see the others.
	const mode = 0o711
	if err := errors.Join(os.MkdirAll(dir, mode), os.Chmod(dir, mode)); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if isLocked, err := lock.TryLock(); !isLocked {
		return nil, cmp.Or(err, fmt.Errorf("a watcher is already running; see `systemctl status %s`", instance.WatchUnitName))
	}
	return &Service{
		machine: machine, log: log, lock: lock, watcher: alert.Open(dir, log), coverage: alert.PublishCoverage(dir, log),
		observers: map[string]*observer{},
	}, nil
}

// Run checks the machine until ctx ends, and calls onCheck after each check.
func (s *Service) Run(ctx context.Context, onCheck func()) {
	for ticks := time.Tick(checkInterval); ctx.Err() == nil; {
		s.Check(ctx, time.Now)
		onCheck()
		select {
		case <-ticks:
		case <-ctx.Done():
		}
	}
}

// Wait returns when all that the checks have started has ended.
func (s *Service) Wait() {
	s.background.Wait()
	s.watcher.Wait()
}

// Close lets deliveries finish, and saves what the watcher remembers.
func (s *Service) Close() {
	s.Wait()
	s.watcher.Close()
	s.coverage.Close()
	for _, o := range s.observers {
		o.close()
	}
	s.lock.Close()
}

// Check reads the settings and every agent once, and sends what is due.
func (s *Service) Check(ctx context.Context, clock func() time.Time) {
	settingsErr := s.reload(ctx)
	agents, coverage := s.observe(ctx)
	if ctx.Err() != nil {
		return // The gateways' answers were cut short.
	}
	now := clock()
	coverage.Checked = now
	if message := errorText(errors.Join(settingsErr, s.coverage.Set(coverage))); message != s.lastError {
		if s.lastError = message; message != "" {
			s.log.Error("the watcher has a problem, and continues to check what it can", "error", message)
		}
	}
	s.sendReport(ctx, agents, now)
	s.watcher.Check(ctx, agents, now)
	s.sendHeartbeat(ctx, now)
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// reload reads the settings and the list of agents. A mistake in an edit doesn't turn off what was working.
func (s *Service) reload(ctx context.Context) error {
	loaded, settingsErr := LoadSettings(s.machine)
	if settingsErr != nil {
		loaded.URL, loaded.Command, loaded.Heartbeat = cmp.Or(loaded.URL, s.settings.URL), cmp.Or(loaded.Command, s.settings.Command), cmp.Or(loaded.Heartbeat, s.settings.Heartbeat)
	}
	if loaded.Heartbeat != s.settings.Heartbeat {
		s.nextHeartbeat.Store(0)
	}
	s.settings = loaded
	agents, err := s.machine.Enabled(ctx)
	if err == nil {
		s.agents = agents
	}
	return errors.Join(settingsErr, err)
}

// observe takes a snapshot of every agent at once, and says which of them the bridges can leave to this watcher.
func (s *Service) observe(ctx context.Context) (snapshots []*alert.Agent, coverage alert.Coverage) {
	isBeingChanged, unused := s.machine.IsBeingChanged(), maps.Clone(s.observers)
	for _, agent := range s.agents {
		delete(unused, agent.User)
		if s.observers[agent.User] == nil {
			s.observers[agent.User] = &observer{}
		}
		s.observers[agent.User].start(ctx, agent)
	}
	for name, o := range unused {
		o.close()
		delete(s.observers, name)
	}

	waiting, cancel := context.WithTimeout(ctx, observeTimeout)
	defer cancel()
	for _, agent := range s.agents {
		a, legacy := s.observers[agent.User].wait(waiting)
		a.Name, a.Destinations, a.MayRestart = agent.User, s.settings.Destinations(agent), isBeingChanged
		if len(a.Destinations) > 0 {
			coverage.AddGateway(agent.URL)
			coverage.AddHome(agent.DSHHome, cmp.Or(agent.AlertCommand(), s.settings.Command))
		}
		if s.watcher.Inherit(agent.User, &legacy); a.DSH != nil {
			dsh := *a.DSH
			dsh.IsCovered, a.DSH = legacy.IsSending, &dsh
			// Until it is restarted, the bridge of an earlier release sends all of its agent's alerts.
			if dsh.IsEarlierRelease && dsh.Running && agent.AlertCommand() != "" {
				a.Destinations = nil
			}
		}
		snapshots = append(snapshots, &a)
	}
	return snapshots, coverage
}

// sendReport starts to gather the daily report when it is due, and queues it at a later check.
func (s *Service) sendReport(ctx context.Context, agents []*alert.Agent, now time.Time) {
	select {
	case message := <-s.report:
		s.watcher.Post(message, agents, now)
		s.watcher.SetMark(reportMark, now)
		s.report = nil
	default:
	}
	last := s.watcher.Mark(reportMark)
	if last.IsZero() || last.After(now) {
		s.watcher.SetMark(reportMark, now)
		return
	}
	if s.report != nil || !s.settings.lastReportTime(now).After(last) {
		return
	}
	// The report covers a day, or longer if that leaves a gap after the last one.
	query := report.Query{Machine: s.machine, Since: now.Add(-min(max(now.Sub(last), 24*time.Hour), maxReportSpan)), Now: now}
	watched, done := s.agents, make(chan alert.Message, 1)
	s.report = done
	s.background.Go(func() {
		text := report.Gather(ctx, watched, query).Text()
		done <- alert.Message{Kind: alert.KindReport, Severity: alert.Info, Lines: strings.Split(strings.TrimSpace(text), "\n")}
	})
}

// sendHeartbeat is called by a check that has finished, so a watcher that hangs sends none.
func (s *Service) sendHeartbeat(ctx context.Context, now time.Time) {
	address, wait := s.settings.Heartbeat, time.Unix(s.nextHeartbeat.Load(), 0).Sub(now)
	if address == "" || wait > 0 && wait <= heartbeatInterval {
		return
	}
	// Checks come at intervals, so the next heartbeat is due one early rather than one late.
	s.nextHeartbeat.Store(now.Add(heartbeatInterval - checkInterval/2).Unix())
	s.background.Go(func() {
		if err := alert.Heartbeat(ctx, address); err != nil && ctx.Err() == nil {
			s.log.Error("heartbeat failed; it is tried again in a minute", "error", err)
			s.nextHeartbeat.Store(now.Add(time.Minute).Unix())
		}
	})
}
