package alert

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/rig/testbed"
)

func copyFixture(t *testing.T, name, path string) {
	data, err := os.ReadFile(filepath.Join("testdata", name))
	testbed.Must(t, err)
	testbed.Must(t, os.WriteFile(path, data, 0o600))
}

// restartFrom gives a machine's watcher a stored memory.
func (m *machine) restartFrom(fixture string) {
	m.Close()
	copyFixture(m.t, fixture, filepath.Join(m.dir, FileName))
	m.Watcher = nil
	m.restart()
}

// inherit does what the machine's watcher does at each check, for an agent whose home is a bridge's folder.
func (m *machine) inherit(a *Agent, home string) {
	var legacy Legacy
	legacy.Refresh(home, nil)
	m.Inherit(a.Name, &legacy)
	a.DSH.IsCovered = legacy.IsSending
}

// lastNight is the state in which testdata/version2-night.json was written. The alert for the session "untold" had failed.
func lastNight(a *Agent) {
	then := epoch.Add(-time.Hour)
	a.reachReserve(epoch.Add(3*time.Hour), agentstream.ClassScheduled)
	a.set(held("s1", "day", then), failed("s2", then), held("s3", "reserve", then), failed("untold", then),
		agenda.Session{ID: "s4", Hold: &agenda.Hold{Reason: "streak", Since: then}})
}

const (
	loosened = "change warning subgate: ada: The policy was loosened.*look at agent.yml.$"
	untold   = "failed urgent subgate: ada: [^\n]*\nSession untold: the goal\nFix"
)

func TestAnUpgradedBridgeRepeatsAndLosesNoAlert(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "ada")
	m.restartFrom("version2-night.json")
	ada := m.agents[0]
	lastNight(ada)
	m.expect(time.Hour, loosened, untold)
	m.restart()

	ada.DSH.Sessions[0].Hold = nil
	ada.DSH.Sessions[1].Failures = append(ada.DSH.Sessions[1].Failures, agenda.Failure{ID: "g", At: m.now, Why: "again"})
	m.expect(time.Hour, "failed.*again", `resumed.*\(day\)`)
}

func TestTheMachinesWatcherTakesOverFromEachRelease(t *testing.T) {
	t.Parallel()
	bridge, m := newMachine(t, "ada"), newMachine(t, "ada", "bob")
	bridge.Close()
	copyFixture(t, "version2-night.json", filepath.Join(bridge.dir, FileName))
	ada := m.agents[0]
	lastNight(ada)
	m.inherit(ada, bridge.dir)
	m.expect(5 * time.Minute)

	bridge.Watcher = nil
	bridge.restart()
	bridge.HandOver(m.now)
	m.inherit(ada, bridge.dir)
	m.expect(time.Hour, loosened, untold)
	m.restart()
	m.inherit(ada, bridge.dir)
	m.expect(time.Hour)

	// What one agent's file says silences no other agent.
	m.agents[1].reachReserve(epoch.Add(3*time.Hour), agentstream.ClassScheduled)
	m.agents[1].set(failed("s2", epoch.Add(-time.Hour)))
	m.expect(time.Minute, "reserve warning subgate: bob", "failed urgent subgate: bob")
}

func TestABridgeAndTheWatcherNeverBothSendAnEvent(t *testing.T) {
	t.Parallel()
	bridge, m := newMachine(t, "ada"), newMachine(t, "ada")
	var sessions []agenda.Session
	add := func(more ...agenda.Session) {
		sessions = append(sessions, more...)
		bridge.agents[0].set(sessions...)
		m.agents[0].set(sessions...)
	}
	bridge.TakeOver(time.Time{})
	add(failed("told", epoch))
	bridge.expect(time.Minute, "failed")
	bridge.isOffline = true
	add(failed("queued", epoch), held("waits", "gremlins", epoch))
	bridge.pass(10 * time.Minute)

	m.now = bridge.now
	m.inherit(m.agents[0], bridge.dir)
	m.expect(time.Minute)
	bridge.HandOver(m.now)
	m.inherit(m.agents[0], bridge.dir)
	m.expect(5*time.Minute, "failed urgent subgate: ada: [^\n]*\nSession queued: the goal\nFix", "held")
	add(failed("watched", m.now))
	m.expect(time.Minute, "failed[^\n]*\nSession watched: the goal\nFix")

	// The watcher is gone for good, and work fails before the bridge learns of that.
	sessions = append(sessions[:2], sessions[3])
	add(failed("missed", m.now.Add(time.Minute)))
	bridge.now, bridge.isOffline = m.now.Add(day), false
	bridge.TakeOver(m.now)
	bridge.expect(time.Hour, "failed[^\n]*\nSession missed: the goal\nFix")
}

func TestEachVersionOfTheMemoryOpens(t *testing.T) {
	t.Parallel()
	for fixture, want := range map[string][]string{
		"version1.json": {"failed"},
		"version2.json": {"change warning subgate: ada: The policy was loosened.$", "failed"},
		"version3.json": {"failed urgent subgate: ada: Work has failed.\nSession s$"},
	} {
		m := newMachine(t, "ada")
		m.restartFrom(fixture)
		testbed.Must(t, m.memory.Damage())
		m.agents[0].set(failed("s", epoch.Add(-2*time.Hour)))
		m.expect(time.Minute, want...)
		m.restart()
		m.expect(time.Hour)
	}

	m := newMachine(t, "ada")
	m.Close()
	testbed.Must(t, os.WriteFile(filepath.Join(m.dir, FileName), []byte(`{"held day s1":"2000-01-01T01:30:00.123456789+03:00","held day s2":"1999-12-30T00:00:00Z"}`), 0o600))
	m.restart()
	m.agents[0].set(held("s1", "day", epoch.Add(-3*day)), held("s2", "day", epoch.Add(-3*day)))
	m.expect(time.Hour, `held[^\n]*\nSession "Plants" \(s2\)[^\n]*\nIt resumes`)
}

func TestCoverage(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	copyFixture(t, "coverage-version1.json", filepath.Join(dir, coverageFile.Name))
	covers := func(now time.Time) [5]bool {
		c := ReadCoverage(dir, now)
		const home = "/home/ada/.dsh/"
		return [...]bool{c.HasHome(home, ""), c.HasHome(home, "/usr/local/bin/notify"), c.HasHome(home, "./own"), c.HasGateway("http://localhost:8788"), c.HasGateway("http://127.0.0.1:8789")}
	}
	testbed.Equal(t, "the stored coverage", covers(time.Now()), [...]bool{true, true, false, true, false})

	publisher := PublishCoverage(dir, slog.New(slog.DiscardHandler))
	next := Coverage{Checked: epoch}
	next.AddGateway("http://127.0.0.1:8789")
	testbed.Must(t, publisher.Set(next))
	publisher.Close()
	testbed.Equal(t, "the coverage of a watcher that has just stopped", covers(epoch.Add(time.Hour)), [...]bool{4: true})
	testbed.Equal(t, "the coverage two days later", covers(epoch.Add(2*day)), [5]bool{})
	if info, err := os.Stat(publisher.path); err != nil || info.Mode() != 0o644 {
		t.Errorf("other users can't read the coverage: %v", err)
	}
}
