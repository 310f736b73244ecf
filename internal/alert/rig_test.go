package alert

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/agenda"
)

const checkInterval = 15 * time.Second

var epoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// phone is a destination that keeps what it gets.
type phone struct {
	id string

	mu        sync.Mutex
	isOffline bool
	got       []Message
}

func (p *phone) destination() Destination {
	return Destination{ID: p.id, Send: func(_ context.Context, m Message) error {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.isOffline {
			return errors.New("offline")
		}
		p.got = append(p.got, m)
		return nil
	}}
}

// machine is a watcher on a clock of the test's, with agents whose snapshots the test edits.
type machine struct {
	*Watcher
	*phone
	t      *testing.T
	dir    string
	now    time.Time
	agents []*Agent
}

// newMachine returns a machine whose agents are healthy, and share one destination.
func newMachine(t *testing.T, names ...string) *machine {
	m := &machine{phone: &phone{id: "phone"}, t: t, dir: t.TempDir(), now: epoch}
	for _, name := range names {
		m.agents = append(m.agents, &Agent{
			Name: name, IsManaged: true, MustRun: true, Destinations: []Destination{m.destination()},
			Gateway: healthyGateway(name), DSH: &DSH{Home: "/home/" + name + "/.dsh", Agenda: agenda.Agenda{Running: true}},
		})
	}
	m.restart()
	t.Cleanup(func() { m.Close() })
	return m
}

func healthyGateway(user string) *Gateway {
	return &Gateway{User: user, Status: &agentstream.Status{Credential: agentstream.CredentialStatus{Kind: "token", State: agentstream.CredentialPresent}}}
}

func (m *machine) restart() {
	if m.Watcher != nil {
		m.Close()
	}
	m.Watcher = Open(m.dir, slog.New(slog.DiscardHandler))
}

// pass lets time pass, with a check four times a minute, or less often if the time is long.
func (m *machine) pass(d time.Duration) {
	for end := m.now.Add(d); m.now.Before(end); {
		m.now = m.now.Add(min(max(checkInterval, d/30), end.Sub(m.now)))
		m.Check(context.Background(), m.agents, m.now)
		m.Wait()
	}
}

// expect lets time pass, and checks that each alert in that time matches its pattern, which starts with the kind and the severity.
func (m *machine) expect(d time.Duration, patterns ...string) []Message {
	m.t.Helper()
	m.pass(d)
	return m.phone.expect(m.t, patterns...)
}

func (p *phone) expect(t *testing.T, patterns ...string) []Message {
	t.Helper()
	var texts []string
	for _, message := range p.got {
		texts = append(texts, fmt.Sprint(message.Kind, " ", message.Severity, " ", message.Text()))
	}
	if !slices.EqualFunc(texts, patterns, func(text, pattern string) bool { return regexp.MustCompile("(?s)^" + pattern).MatchString(text) }) {
		t.Errorf("%s got the alerts %q\nwant %q", p.id, texts, patterns)
	}
	got := p.got
	p.got = nil
	return got
}

func (a *Agent) set(sessions ...agenda.Session) { a.DSH.Sessions = sessions }

func held(id, reason string, since time.Time) agenda.Session {
	return agenda.Session{ID: id, Title: "Plants", Hold: &agenda.Hold{Reason: reason, Why: "because of " + reason, Work: []string{`the reminder r "Water them"`}, Since: since}}
}

func failed(id string, at time.Time) agenda.Session {
	return agenda.Session{ID: id, Failures: []agenda.Failure{{ID: "f", At: at, Why: "refused", Work: []string{"the goal"}}}}
}

// reachReserve gives an agent's gateway a five-hour window at its reserve.
func (a *Agent) reachReserve(resetsAt time.Time, classes ...agentstream.Class) {
	a.Gateway.Status.Windows = []agentstream.PlanWindow{{Name: "five_hour", Utilization: 0.8, ResetsAt: resetsAt}}
	a.Gateway.Status.Holds = []agentstream.Hold{{Reason: agentstream.HoldReserve, Window: "five_hour", Classes: classes, Until: resetsAt}}
}

func (a *Agent) spend(usd float64, session string) {
	a.Gateway.Usage = func(context.Context, agentstream.UsageQuery) (report agentstream.UsageReport, _ error) {
		report.Plan.USD, report.Rows = usd, []agentstream.UsageRow{{Key: session, Spent: agentstream.Spent{USD: usd}}}
		return report, nil
	}
}
