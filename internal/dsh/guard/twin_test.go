package guard_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/guard"
	"github.com/subgate/subgate/internal/dsh/hold"
	"github.com/subgate/subgate/internal/dsh/policy"
)

// twin is DSH, its plugin and its gateway in memory, for tests of a real guard on a fake clock.
// The tests whose names start with TestDSH show that the real ones behave as it does.
type twin struct {
	t     *testing.T
	home  string
	owner *owner
	// isHeadless and model may be set before boot. model gives a turn's nth step, from 1.
	isHeadless bool
	model      func(s *twinSession, n int) step
	// watch, if set, sees each event as it is logged.
	watch func(*twinSession, hold.Event)
	// deliveryTakes is how long a delivery is on its way to DSH.
	deliveryTakes time.Duration

	// mu is DSH's one thread. It guards the rest, and the sessions. After [twin.do] or [twin.pass] all
	// else is at rest, so the test needs no lock until its next such call, which takes it.
	mu       sync.Mutex
	sessions map[string]*twinSession
	sent     map[string]hold.Message
	ailment  ailment
	// process and bridge are nil while DSH is down.
	process *lifetime
	bridge  *lifetime
	guard   *guard.Guard
	kept    policy.Snapshot

	boots, reads, notes, modelCalls int
}

// lifetime is a process, as the goroutines that end with it.
type lifetime struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	tasks  sync.WaitGroup
}

func newLifetime() *lifetime {
	ctx, cancel := context.WithCancelCause(context.Background())
	return &lifetime{ctx: ctx, cancel: cancel}
}

func (l *lifetime) end(cause error) {
	l.cancel(cause)
	l.tasks.Wait()
}

// ailment is what keeps the gateway from answering. The zero value is nothing.
type ailment struct {
	// code is that of the failure which DSH logs.
	code string
	// until is set if the end is known.
	until time.Time
}

var holdReasons = map[string]agentstream.HoldReason{
	"HELD_PAUSED": agentstream.HoldPaused, "HELD_RESERVE": agentstream.HoldReserve,
	"HELD_BUDGET": agentstream.HoldBudget, "HELD_EXTRA_USAGE": agentstream.HoldExtraUsage,
}

// onFakeClock runs a test with a twin that has not booted yet.
func onFakeClock(t *testing.T, policyText string, test func(*twin)) {
	synctest.Test(t, func(t *testing.T) {
		d := &twin{t: t, home: t.TempDir(), owner: newOwner(), sessions: map[string]*twinSession{}, sent: map[string]hold.Message{}}
		d.model = func(_ *twinSession, n int) step { return step{takes: 10 * time.Second, callsTool: n == 1} }
		d.setPolicy(policyText)
		defer d.shutDown(errKilled)
		test(d)
	})
}

func (d *twin) setPolicy(text string) {
	must(0, os.WriteFile(filepath.Join(d.home, "agent.yml"), []byte("dayZone: UTC\n"+text), 0o600))
}

// pass lets time pass, and all that is then due happen.
func (d *twin) pass(length time.Duration) {
	d.locked(func() {}) // This orders what the test has read and written before all that a timer sets off.
	time.Sleep(length)
	synctest.Wait()
}

// do runs a function on DSH's thread, and lets all happen that follows from it at once.
func (d *twin) do(action func()) {
	d.locked(action)
	synctest.Wait()
}

func (d *twin) locked(action func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	action()
}

func (d *twin) ail(code string, lasts time.Duration) {
	d.do(func() {
		if d.ailment = (ailment{code: code}); lasts > 0 {
			d.ailment.until = time.Now().Add(lasts)
		}
	})
}

func (d *twin) mend() { d.ail("", 0) }

func (d *twin) ailmentLocked() ailment {
	if until := d.ailment.until; !until.IsZero() && !until.After(time.Now()) {
		d.ailment = ailment{}
	}
	return d.ailment
}

func (d *twin) status(context.Context, bool) (status agentstream.Status, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	status.Credential.State = agentstream.CredentialPresent
	switch a := d.ailmentLocked(); {
	case a.code == "TRANSPORT":
		err = errors.New("connection refused")
	case a.code == "AUTH":
		status.Credential.State = agentstream.CredentialRejected
	case holdReasons[a.code] != "":
		status.Holds = []agentstream.Hold{{Reason: holdReasons[a.code], Until: a.until}}
	}
	return status, err
}

func (d *twin) boot() {
	d.do(func() {
		d.boots++
		d.process, d.kept = newLifetime(), nil
		d.startBridgeLocked()
	})
}

func (d *twin) startBridgeLocked() {
	g := guard.New(guard.Options{
		Host: d, Teller: d.owner, Agenda: d.owner, Status: d.status, Log: slog.New(slog.DiscardHandler),
		Home: d.home, PolicyDir: d.home, Agent: "agent", KeptPolicy: d.kept, Process: fmt.Sprint("boot ", d.boots),
	})
	for _, s := range d.sessions {
		if s.isLive {
			g.Follow(s.digest(s.events))
		}
	}
	bridge := newLifetime()
	d.guard, d.bridge = g, bridge
	bridge.tasks.Go(func() { g.Run(bridge.ctx) })
}

func (d *twin) killBridge() {
	var dead *lifetime
	d.locked(func() {
		dead = d.bridge
		dead.cancel(errKilled)
		d.startBridgeLocked()
	})
	dead.tasks.Wait()
	synctest.Wait()
}

// The ways in which a turn is aborted. But for the first, each has DSH's word as its text.
var (
	errKilled   = errors.New("killed")
	errDisposed = errors.New("disposed")
	errStopped  = errors.New("user")
)

// shutDown ends DSH, in good order with errDisposed and with no warning with errKilled.
func (d *twin) shutDown(how error) {
	if d.process == nil {
		return
	}
	d.locked(func() {
		for _, s := range d.sessions {
			if s.isLive && errors.Is(how, errDisposed) {
				s.splice(hold.NextStep, 0, len(s.inbox[hold.NextStep]), true)
				s.splice(hold.NextTurn, 0, len(s.inbox[hold.NextTurn]), true)
			} else {
				s.isLive = false
			}
		}
	})
	d.process.end(how)
	d.do(func() {
		for _, s := range d.sessions {
			s.close()
		}
	})
	d.bridge.end(how)
	d.process, d.bridge = nil, nil
}

func (d *twin) restart(how error, downtime time.Duration) {
	d.shutDown(how)
	d.pass(downtime)
	d.boot()
}

// session returns a session, which it makes or opens as the page would.
func (d *twin) session(id string) (s *twinSession) {
	d.do(func() { s = d.openLocked(id, "") })
	return s
}

func (d *twin) openLocked(id, parent string) *twinSession {
	if d.sessions[id] == nil {
		d.sessions[id] = &twinSession{twin: d, id: id, parent: parent, inbox: map[string][]hold.Message{}, nudge: make(chan struct{}, 1)}
	}
	d.sessions[id].open()
	return d.sessions[id]
}

func (d *twin) newMessage(sender policy.Sender, text string) hold.Message {
	m := hold.Message{ID: "m" + strconv.Itoa(len(d.sent)), Sender: sender, Text: text}
	d.sent[m.ID] = m
	return m
}

func (d *twin) Ready(context.Context) (bool, error) { return !d.isHeadless, nil }

func (d *twin) Stored(context.Context) (stored []guard.Stored, _ error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for id, s := range d.sessions {
		stored = append(stored, guard.Stored{ID: id, Revision: strconv.Itoa(len(s.storedEvents()))})
	}
	return stored, nil
}

func (d *twin) Read(_ context.Context, id string) (guard.Digest, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.reads++
	return d.sessions[id].digest(d.sessions[id].storedEvents()), d.sessions[id].readError
}

func (d *twin) Revive(_ context.Context, id string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.sessions[id]
	if s.reviveError == nil {
		s.open()
	}
	return s.reviveError
}

func (d *twin) IsGuest(_ context.Context, id string) (bool, error) { return id == "guest", nil }

func (d *twin) Deliver(ctx context.Context, delivery guard.Delivery) (bool, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.sessions[delivery.Session]
	if d.deliveryTakes > 0 {
		s.sleep(ctx, d.deliveryTakes, nil)
	}
	switch {
	case ctx.Err() != nil:
		return false, ctx.Err()
	case delivery.Parent != "" && !s.isLive:
		s.open()
		s.followUp(d.newMessage(us, delivery.Note.Text))
		return true, nil
	case !s.isLive || s.isRunning || len(s.events) != delivery.Seen:
		return false, nil
	}
	for _, id := range delivery.Messages {
		s.sendAgain(d.sent[id])
	}
	if delivery.ResumeGoal {
		if !s.isArmed {
			s.changeGoal("resume", "active")
		}
		s.addNote(delivery.Note)
	} else if delivery.Note != nil {
		if i := slices.IndexFunc(s.inbox[hold.NextTurn], func(m hold.Message) bool { return m.Sender == us }); i >= 0 {
			s.splice(hold.NextTurn, i, 1, true)
		}
		s.followUp(d.newMessage(us, delivery.Note.Text))
	}
	return true, nil
}

func (d *twin) Note(_ context.Context, at guard.Position, note hold.Note) (bool, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.sessions[at.Session]
	if !s.isLive || len(s.events) != at.Seen {
		return false, nil
	}
	if d.notes++; !s.dropsNotes {
		s.addNote(&note)
	}
	return true, nil
}

func (d *twin) Compact(_ context.Context, id string) error {
	d.locked(func() { d.sessions[id].log(hold.Compacted, hold.Event{}) })
	return nil
}

// KeepPolicy is called on DSH's thread or on a session's, and only one of them runs at a time.
func (d *twin) KeepPolicy(snapshot policy.Snapshot) { d.kept = slices.Clone(snapshot) }
