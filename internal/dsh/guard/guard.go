// Package guard holds a host's sessions to the decisions of package policy.
//
// It follows each session's log, delays and refuses calls, stops late wake-ups and
// removes reminders. Whatever it takes away, it first writes down in a notice.
package guard

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/dsh/policy"
)

const pollInterval = 2 * time.Second

// Host is the platform that runs the sessions.
type Host interface {
	// Events returns the events of a session's own log that a tally counts, but for the first skip of them.
	Events(ctx context.Context, session string, skip int) ([]policy.Event, error)
	// Reminders returns the host's record of each reminder that is still to fire.
	Reminders(ctx context.Context, session string) ([]jsontext.Value, error)
	// Remove deletes a reminder. One that is gone already is no error.
	Remove(ctx context.Context, session, id string) error

	// KeepPolicy and KeptPolicy let the last good policy outlive a guard that crashes, for as long as the host runs.
	KeepPolicy(policy.Snapshot)
	KeptPolicy() policy.Snapshot
}

// Session says whose call, step or turn is at hand.
type Session struct {
	ID       string
	SubAgent bool
	Guest    bool
}

// Options say where the policy is and where the guard reports.
type Options struct {
	PolicyDir, Agent string
	Log              *slog.Logger
	// NoticeDir, if set, gets a file for each notice. The log gets each in any case.
	NoticeDir string
	// AlertCommand, if set, is run with each alert as its argument.
	AlertCommand string
	// AlertRecord is the file that remembers, across restarts, which alerts went out when.
	AlertRecord string
}

// Guard enforces one agent's policy. It is safe for concurrent use.
type Guard struct {
	host      Host
	log       *slog.Logger
	noticeDir string
	alerts    *alerter
	source    *policy.Source

	mu       sync.Mutex
	sessions map[string]*state
}

// New loads the policy and logs it.
func New(host Host, opts Options) *Guard {
	g := &Guard{
		host:      host,
		log:       opts.Log,
		noticeDir: opts.NoticeDir,
		alerts:    &alerter{command: opts.AlertCommand, record: opts.AlertRecord, log: opts.Log},
		sessions:  map[string]*state{},
	}
	g.source = policy.NewSource(opts.PolicyDir, opts.Agent, host.KeptPolicy, g.reportPolicy)
	g.log.Info("the limits do not cover anyone with root; goal rounds and job wake-ups, which DSH caps itself; or a sub-agent that finishes")
	return g
}

// Close waits for the alerts that are on their way. No other method may be running, or run later.
func (g *Guard) Close() { g.alerts.wait() }

// Watch reports edits of the policy until ctx ends, so that a typo is known before an
// agent next works. Decisions don't depend on it: each looks at the files itself.
func (g *Guard) Watch(ctx context.Context) {
	for {
		select {
		case <-time.After(pollInterval):
			g.source.Current()
		case <-ctx.Done():
			return
		}
	}
}

func (g *Guard) reportPolicy(inForce policy.Loaded, fault error) {
	g.host.KeepPolicy(inForce.Snapshot)
	if fault != nil {
		outcome := "the last good policy stays"
		if inForce.IsStrict() {
			outcome = "the strict policy applies"
		}
		faults := strings.Split(fault.Error(), "\n")
		for _, line := range faults {
			g.log.Error("policy fault: "+outcome, "fault", line)
		}
		g.alerts.send("Policy fault, so " + outcome + ": " + strings.Join(faults, "\n"))
	}
	for _, setting := range inForce.Settings() {
		g.log.Info("policy", "key", setting.Key, "value", setting.Value, "origin", setting.Origin)
	}
	for _, remark := range inForce.Remarks() {
		g.log.Warn("policy", "remark", remark)
	}
}
