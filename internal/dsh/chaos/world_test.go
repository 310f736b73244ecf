package chaos

import (
	"fmt"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

const (
	guestPrefix = "guest-"
	// settleTimeout allows for the back-off that several failed attempts build up, on a loaded machine.
	settleTimeout = 3 * time.Minute
	// lull is how long the timeline waits for a sign of activity before it moves on without one.
	lull = time.Second
)

// world is one run of a scenario: a DSH, the owner's gateway, the guests' if there are guests, and their model.
type world struct {
	*scenario
	t        *testing.T
	disk     string
	model    *scripted.Model
	gateways []*trial.Gateway
	dsh      *dshtest.DSH

	// Only the test's goroutine uses these fields.
	dshIsUp, gatewaysAreDown bool
	// lasting names the faults that have begun and not ended.
	lasting []string
	// crashes counts the times that DSH or the bridge has gone down.
	crashes int
	// diskWasFull means that the disk is full, or has been.
	diskWasFull bool
	// closedAtFullDisk has the sessions that this DSH process had yet to open when the disk filled up.
	closedAtFullDisk []string
	sentSinceBoot    []*piece
	// created has the sessions that the test has created.
	created []string
	// commands wait for the owner's gateway and its disk.
	commands []string

	// signs counts the model calls, the steps and the tool calls.
	signs                                  atomic.Int64
	tokenIsDead, vendorIsDown, streamsFail atomic.Bool
	requests                               chan func()
	released                               chan struct{}

	mu         sync.Mutex // guards the fields below
	effects    []effect
	hookCalls  map[hook]int
	interfered map[string][]string
	hanging    map[string]int
	trace      strings.Builder
}

func newWorld(t *testing.T, s *scenario, version dshtest.Version) *world {
	testbed.NeedPrograms(t)
	w := &world{
		scenario: s, t: t, requests: make(chan func()), released: make(chan struct{}),
		hookCalls: map[hook]int{}, interfered: map[string][]string{}, hanging: map[string]int{},
	}
	w.mountDisk()
	w.model = testbed.Model(t, w.answer)
	server := httptest.NewServer(w.foreignServer())
	t.Cleanup(server.Close)

	owners := w.startGateway(credential.Token)
	config := object{"gateway": owners.URL, "gatewayUser": owners.Owner()}
	if slices.ContainsFunc(s.pieces, func(p *piece) bool { return p.kind == guestsMessage }) {
		guests := w.startGateway(credential.APIKey)
		config["guests"], config["guestGateway"], config["guestGatewayUser"] = object{guestPrefix: []string{"work"}}, guests.URL, guests.Owner()
	}
	home := filepath.Join(w.disk, "dsh")
	w.dsh = dshtest.Install(t, dshtest.Options{
		Version: version,
		Home:    home,
		Channel: true,
		Config:  config,
		Plugins: map[string]string{"foreign": foreignPlugin},
		// Reminders may be as quick as the scenario likes.
		Files: map[string]string{"limits/agent.yml": fmt.Sprintf("intervalMode: even\nevenIntervalSeconds: 1\nattendedMinutes: %v\n", s.attendedMinutes)},
		Patch: []object{noTitles, {"id": "session-persistence-jsonl", "config": object{"root": filepath.Join(home, "sessions"), "compression": "none", "packChunks": false}}},
		Env:   []string{"CHAOS_SERVER=" + server.URL, portOf(owners)},
	})
	t.Cleanup(func() {
		if t.Failed() {
			w.explain()
		}
	})
	w.supervise()
	return w
}

// noTitles spares each new session the engine that its title would start.
var noTitles = object{"id": "session-title-llm", "disabled": true}

// portOf returns the setting that points subgate's commands at a gateway.
func portOf(g *trial.Gateway) string {
	return "GATEWAY_PORT=" + g.URL[strings.LastIndex(g.URL, ":")+1:]
}

func (w *world) startGateway(auth credential.Kind) *trial.Gateway {
	state := filepath.Join(w.disk, string(auth))
	gateway := testbed.Prepare(w.t, trial.Options{
		Model: w.model, Auth: auth,
		Env: []string{"GATEWAY_STATE_DIR=" + state, fmt.Sprint("GATEWAY_SPARES=", w.spares), "CLAUDE_CODE_MAX_RETRIES=1"},
	})
	testbed.Must(w.t, gateway.Mkdir(state))
	testbed.Must(w.t, gateway.Start(w.t.Context()))
	w.gateways = append(w.gateways, gateway)
	return gateway
}

// note adds a line to the trace that a failure prints.
func (w *world) note(format string, arguments ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	fmt.Fprintf(&w.trace, "%s %s\n", time.Now().Format(clock), fmt.Sprintf(format, arguments...))
}

const clock = "15:04:05.000"

func (w *world) explain() {
	e := w.gather()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.t.Logf("The scenario: %s\nWhat happened:\n%s\nThe agenda: %+v\n\n%s", w.scenario, &w.trace, e.agenda, e.logs)
}

// play runs the timeline. Before a fault ends, all the work must be accounted for.
func (w *world) play() {
	for _, m := range w.timeline {
		w.awaitSigns(m.signs)
		w.wait(m.delay)
		switch {
		case m.send != nil:
			w.send(m.send)
		case m.ends:
			w.settle("during the fault " + m.fault.name)
			w.note("END %s", m.fault.name)
			w.lasting = slices.DeleteFunc(w.lasting, func(name string) bool { return name == m.fault.name })
			m.fault.end(w)
		default:
			w.note("BEGIN %s", m.fault.name)
			if m.fault.end != nil {
				w.lasting = append(w.lasting, m.fault.name)
			}
			m.fault.begin(w)
		}
	}
	w.settle("after the faults")
	w.note("whatever hangs is released")
	close(w.released)
	w.settle("after the release of what hung")

	// Work that is over must stay so. No event marks the end of the bridge's look at the stored sessions.
	w.stopDSH()
	w.wait(2 * time.Second)
	w.settle("after a last restart")
}

func (w *world) awaitSigns(n int) {
	target := w.signs.Load() + int64(n)
	for seen, since := w.signs.Load(), time.Now(); seen < target && time.Since(since) < lull; w.wait(10 * time.Millisecond) {
		if now := w.signs.Load(); now > seen {
			seen, since = now, time.Now()
		}
	}
}

// wait lets time pass, during which it supervises DSH and does what the tools request.
func (w *world) wait(d time.Duration) {
	w.supervise()
	for over := time.After(d); ; w.supervise() {
		select {
		case action := <-w.requests:
			action()
		case <-over:
			return
		}
	}
}

// supervise starts DSH if it is down and can start, and runs the commands that had to wait.
func (w *world) supervise() {
	if slices.Contains(w.lasting, fullDisk) {
		return
	}
	for ; len(w.commands) > 0 && !w.gatewaysAreDown; w.commands = w.commands[1:] {
		if output, err := w.gateways[0].Command(w.commands[0]).CombinedOutput(); err != nil {
			w.t.Fatalf("subgate %s: %v\n%s", w.commands[0], err, output)
		}
	}
	if w.dshIsUp && !w.dsh.Running() {
		w.t.Fatal("DSH has ended by itself")
	}
	if !w.dshIsUp && !slices.Contains(w.lasting, dshDown) {
		w.dsh.Boot()
		w.dshIsUp = true
		w.note("DSH is up")
	}
}

// send delivers a message, unless DSH is in no state to take it.
func (w *world) send(p *piece) {
	session := w.dsh.Session(p.session)
	isLive := w.dshIsUp && session.IsLive()
	if !w.dshIsUp || !isLive && (slices.Contains(w.lasting, fullDisk) || w.gather().isRuined(p.session)) {
		w.note("%s can't be sent", p.name)
		return
	}
	switch {
	case isLive:
	case len(w.readLogs().of(p.session)) > 0:
		session.Resume()
	case slices.Contains(w.created, p.session):
		w.note("%s can't be sent, since DSH went down before it had stored the session", p.name)
		return
	default:
		w.dsh.NewSession(p.session)
		w.created = append(w.created, p.session)
	}
	switch {
	case p.hasReceipt && p.kind == mail:
		session.Mail("bob", p.order())
	case p.hasReceipt:
		session.Telegram(p.order())
	case p.kind == mail:
		session.Eval(`agent.followup(message(arg, { kind: 'agent-message', form: 'relay', senderSessionId: 'a2a:bob' }))`, p.order(), nil)
	case p.steers:
		session.Eval(`agent.steer(message(arg))`, p.order(), nil)
	default:
		session.Send(p.order())
	}
	w.note("%s is sent (receipt: %v, steers: %v)", p.name, p.hasReceipt, p.steers)
	w.sentSinceBoot = append(w.sentSinceBoot, p)
}

func (w *world) pressStop(session string) {
	w.note("the owner presses Stop in %s", session)
	w.dsh.Session(session).Eval(`agent.cancel({ kind: 'user' })`, nil, nil)
}

// settle waits until the oracle can account for every piece of work. A broken promise ends the test at once.
func (w *world) settle(when string) {
	w.supervise()
	effects, progress := 0, time.Now()
	for start := progress; ; w.wait(min(300*time.Millisecond+time.Since(start)/6, 4*time.Second)) {
		e := w.gather()
		if len(e.effects) > effects {
			effects, progress = len(e.effects), time.Now()
		}
		if violations := w.violations(e); len(violations) > 0 {
			w.t.Fatalf("%s:\n%s", when, strings.Join(violations, "\n"))
		}
		open := w.unaccounted(e)
		if len(open) == 0 {
			open = w.misreported(e, w.comingAlerts())
		}
		if len(open) == 0 {
			w.note("all the work is accounted for %s", when)
			return
		}
		if time.Since(progress) > settleTimeout {
			w.t.Fatalf("%s, and after %s with no progress:\n%s", when, settleTimeout, strings.Join(open, "\n"))
		}
	}
}
