// Package guard holds DSH's sessions to the decisions of packages policy and hold.
//
// It follows each session's log, delays and refuses calls, holds unattended work and goes on
// with it, brings stored sessions to life, and tells the owner. It deletes nothing.
package guard

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/dsh/notify"
	"github.com/subgate/subgate/internal/dsh/policy"
)

// pollInterval is how often the guard looks at what sends it no word: the policy's files,
// a gateway that holds work, and the claim of another DSH.
const pollInterval = 2 * time.Second

// Teller tells the owner, as a [notify.Notifier] does.
type Teller interface {
	Notice(kind string, session notify.Session, text string) (where string)
	Alert(notify.Alert)
	Resolve(cause, text string)
}

// Agenda publishes the sessions, as an [agenda.Publisher] does.
type Agenda interface {
	Claim() bool
	Set(agenda.Session)
	Delete(id string)
	Sessions() []agenda.Session
}

// Options are all that a guard works with.
type Options struct {
	Host   Host
	Teller Teller
	Agenda Agenda
	// Status asks the owner's gateway, or the guests'.
	Status func(ctx context.Context, guest bool) (agentstream.Status, error)
	Log    *slog.Logger

	// Home is DSH's, and holds the guard's record.
	Home             string
	PolicyDir, Agent string
	// KeptPolicy is what [Host.KeepPolicy] was last given, if anything.
	KeptPolicy policy.Snapshot
	// Process names the DSH process, as [ProcessName] does.
	Process string
}

// Guard enforces one agent's policy. It is safe for concurrent use.
type Guard struct {
	Options
	startedAt time.Time
	source    *policy.Source
	// changed wakes the loop in dispatch.go.
	changed chan struct{}
	// tasks are the goroutines that [Guard.Run] waits for.
	tasks sync.WaitGroup

	// mu guards the rest, and every session. It is never held while DSH or the gateway is asked.
	mu       sync.Mutex
	policy   policy.Loaded
	sessions map[string]*session
	record   record
	// turnEnded is closed, and replaced, when any turn ends.
	turnEnded chan struct{}
	// stage says how far this process is with bringing the home's sessions to life.
	stage stage
	// reminders is by session. It is nil if DSH keeps reminders in the sessions' logs.
	reminders map[string][]StoredReminder

	ownerGateway, guestGateway watchedGateway
	isReviving                 bool
	// closedAt is when DSH last closed a session, or else when the guard started.
	closedAt time.Time
	// reviewAll means that something has changed for every session.
	reviewAll bool
}

// New loads the policy and the record. Nothing that is held goes on until [Guard.Run].
func New(options Options) *Guard {
	g := &Guard{Options: options, startedAt: time.Now().Truncate(time.Millisecond), changed: make(chan struct{}, 1), sessions: map[string]*session{}}
	g.record, _ = g.openRecord() // The process that claims the home reports any fault.
	g.closedAt, g.turnEnded = g.startedAt, make(chan struct{})
	g.source = policy.NewSource(g.PolicyDir, g.Agent, g.KeptPolicy, g.adoptPolicy)
	g.Log.Info("the limits do not cover anyone who can write the policy, such as root")
	return g
}

// Run goes on with held work, and tells the owner of it, until ctx ends.
func (g *Guard) Run(ctx context.Context) {
	g.tasks.Go(func() { g.reviveStored(ctx) })
	g.dispatch(ctx)
	g.tasks.Wait()
	g.saveRecord()
}

// WatchPolicy reports edits of the policy until ctx ends, so that a typo is known, and a raised
// limit lets work go on, before an agent next does anything.
func (g *Guard) WatchPolicy(ctx context.Context) {
	for sleep(ctx, pollInterval) {
		g.source.Current()
	}
}

// lockWithPolicy takes the lock after a look at the policy's files, so that no decision misses an edit.
func (g *Guard) lockWithPolicy() {
	g.source.Current()
	g.mu.Lock()
}

func (g *Guard) adoptPolicy(inForce policy.Loaded, fault error) {
	g.Host.KeepPolicy(inForce.Snapshot)
	if fault != nil {
		outcome := "the last good policy stays"
		if inForce.IsStrict() {
			outcome = "the strict policy applies"
		}
		for line := range strings.SplitSeq(fault.Error(), "\n") {
			g.Log.Error("policy fault: "+outcome, "fault", line)
		}
		g.Teller.Alert(notify.Alert{Text: "Policy fault, so " + outcome + ": " + fault.Error(), Advice: "Check it with `subgate policy explain`."})
	}
	for _, setting := range inForce.Settings() {
		g.Log.Info("policy", "key", setting.Key, "value", setting.Value, "origin", setting.Origin)
	}
	for _, remark := range inForce.Remarks() {
		g.Log.Warn("policy", "remark", remark)
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	g.policy = inForce
	g.comparePolicyLocked()
	g.touchAllLocked()
}

// comparePolicyLocked tells the owner if the policy allows more than the last that was recorded.
func (g *Guard) comparePolicyLocked() {
	if g.stage == unclaimed || g.policy.IsStrict() {
		return
	}
	if changes := g.policy.Loosened(g.record.Policy); len(changes) > 0 {
		text := "The policy was loosened: " + strings.Join(changes, "; ") + "."
		g.Teller.Notice("loosened", notify.Session{}, text)
		g.Teller.Alert(notify.Alert{Text: text, Advice: "If you didn't do that, look at " + strings.Join(g.policy.Files, " and ") + "."})
	}
	g.record.Policy, g.record.isUnsaved = g.policy.Snapshot, true
}

// sleep waits, and reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
