package alert

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/fileio"
	"github.com/subgate/subgate/internal/rig/testbed"
)

func TestThreeAgentsThatMeetTheReserveThreeTimesGiveThreeAlerts(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "ada", "bob", "cy")
	for range 3 {
		resetsAt := m.now.Add(2 * time.Hour)
		// Each gateway learns of the reserve at its own next call.
		for i, a := range m.agents {
			a.spend([]float64{1, 96, 3}[i], "s")
		}
		for _, a := range m.agents {
			a.reachReserve(resetsAt, agentstream.ClassScheduled)
			a.set(held("s", "reserve", m.now))
			m.pass(20 * time.Minute)
		}
		got := m.expect(time.Hour, "reserve warning.*five-hour window is 80% used.*own messages are still answered.*bob spent 96%.*`sudo subgate pause bob`")
		if len(got) > 0 && strings.Contains(got[0].Text(), "GATEWAY_RESERVE") {
			t.Errorf("the alert advises a lower reserve: %s", got[0].Text())
		}
		for _, a := range m.agents {
			a.Gateway = healthyGateway(a.Name)
			a.set()
		}
		m.expect(checkInterval)
	}
}

func TestAnEventIsRepeatedDailyAndItsEndIsAnnounced(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "ada")
	ada := m.agents[0]
	var sessions []agenda.Session
	for i := range 80 {
		sessions = append(sessions, held(fmt.Sprint(i), "outage", epoch.Add(time.Duration(i)*time.Second)))
	}
	ada.set(sessions...)
	got := m.expect(time.Hour, `held urgent subgate: ada: Work is held: because of outage.\n(Session "Plants" \(\d\): the reminder r "Water them"\n){5}It is tried.*There are 75 more`)
	testbed.Equal(t, "the sessions", len(got[0].Sessions), 80)

	// Neither a gap of one check nor a DSH that restarts ends it.
	ada.set()
	m.pass(checkInterval)
	ada.DSH.Running, ada.MayRestart = false, true
	m.pass(10 * time.Minute)
	ada.DSH.Running, ada.MayRestart = true, false
	ada.set(sessions...)
	m.expect(22 * time.Hour)
	m.expect(2*time.Hour, "held")

	ada.set()
	m.expect(2*time.Minute, `resumed info subgate: ada: The hold \(outage\) has ended.*Session "Plants" \(0\)`)
	ada.set(held("0", "outage", m.now))
	m.expect(workDelay+time.Minute, "held")
}

func TestLateWorkIsNotHiddenByEarlierLateWork(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "ada")
	for i := range 3 {
		m.agents[0].DSH.Sessions = append(m.agents[0].DSH.Sessions, agenda.Session{ID: fmt.Sprint(i), Reminders: []agenda.Reminder{{Due: m.now}}})
		m.expect(workDelay+2*time.Minute, fmt.Sprintf("overdue[^\n]*\nSession %d:[^\n]*\nOpen", i))
	}
}

func TestARunOfFailuresComesInBatchesAndHidesNoOtherAgents(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "ada", "bob")
	ada := m.agents[0]
	ada.set(failed("first", epoch))
	m.expect(2*checkInterval, "failed")
	for i := range 3 * maxFindings {
		s := failed(fmt.Sprint(i), m.now)
		s.Title, s.Failures[0].Why = strings.Repeat("Ж\n", 500), fmt.Sprint(i, strings.Repeat("Ж", 1000))
		ada.DSH.Sessions = append(ada.DSH.Sessions, s)
	}
	m.agents[1].set(failed("bobs", m.now))
	m.expect(batchInterval - checkInterval)
	got := m.expect(time.Hour, "failed urgent subgate: ada, bob: .*Session bobs of bob.*There are 59. more, which `subgate agenda` lists.$")
	if size := len(got[0].Text()); size > 4096 {
		t.Errorf("the alert has %d bytes", size)
	}
}

func TestLostWorkIsNeverWithdrawnAndOutlivesRestarts(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "ada")
	ada := m.agents[0]
	m.isOffline = true
	ada.set(failed("s", epoch), held("t", "gremlins", epoch))
	m.pass(10 * time.Minute)
	finding := slices.Collect(Find(ada, m.now))[0]
	wantDelivered := func(want bool, failures int) {
		t.Helper()
		memory, err := ReadMemory(m.dir, nil)
		if err != nil || memory.HasDelivered(finding) != want || len(slices.Collect(memory.Failures())) != failures {
			t.Errorf("the alert counts as delivered: %t, with the failures %q (%v)", !want, slices.Collect(memory.Failures()), err)
		}
	}
	wantDelivered(false, 2)

	// The hold ends, and the session that failed is deleted.
	ada.set()
	m.pass(2 * day)
	m.restart()
	m.isOffline = false
	m.expect(lastRetry, "failed")
	m.restart()
	wantDelivered(true, 0)
	ada.set(failed("s", epoch))
	m.expect(2 * day)
}

func TestOneDeliveryThatWorksEndsTheBackOffOfTheRest(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "ada")
	m.isOffline = true
	m.agents[0].set(failed("s", epoch))
	m.pass(90 * time.Minute)
	m.isOffline = false
	m.Post(Test(), m.agents, m.now)
	m.expect(checkInterval, "test", "failed")
}

func TestACommandGetsItsAgentsAlertsAndEachMachineEventOnce(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "ada", "bob", "cy", "di")
	shared, own := &phone{id: "/bin/shared"}, &phone{id: "/bin/own"}
	for i, p := range []*phone{shared, shared, own} {
		m.agents[i].Destinations = append(m.agents[i].Destinations, p.destination())
	}
	m.agents[3].Destinations = nil
	m.agents[0].set(failed("a", epoch))
	m.agents[2].set(failed("c", epoch))
	m.agents[3].set(failed("d", epoch))
	m.expect(time.Minute, "failed urgent subgate: ada, cy: ")
	shared.expect(t, "failed urgent subgate: ada: [^\n]*\nSession a: the goal\nFix")
	own.expect(t, "failed urgent subgate: cy: [^\n]*\nSession c: the goal\nFix")

	m.agents[0].reachReserve(epoch.Add(day), agentstream.ClassScheduled)
	m.expect(time.Hour, "reserve")
	shared.expect(t, "reserve")
	own.expect(t, "reserve")

	// An outage reaches the second command when it holds that agent's work too.
	m.agents[0].set(held("a", "outage", m.now))
	m.expect(time.Hour, "held")
	m.agents[2].set(held("c", "outage", m.now))
	m.expect(time.Hour)
	shared.expect(t, "held urgent subgate: ada: ")
	own.expect(t, "held urgent subgate: cy: ")
}

func TestAgentsThatShareAGuestsGatewayShareItsAlert(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "ada", "bob", "guests")
	dead := healthyGateway("guests")
	dead.Status.Credential = agentstream.CredentialStatus{Kind: "api-key", State: agentstream.CredentialRejected}
	m.agents[0].Guests, m.agents[1].Guests, m.agents[2].Gateway = dead, dead, dead
	m.agents[0].set(held("s", "credential", epoch))
	m.agents[0].DSH.Sessions[0].Guest = true
	m.expect(time.Hour, "credential urgent subgate: ada, bob, guests: .*guests of ada.*guests of bob.*doctor guests`")
}

func TestAGatewayThatDoesNotAnswerEndsNoEvent(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "ada")
	ada := m.agents[0]
	ada.Gateway.Status.ExtraUsage.InUse = true
	m.expect(time.Minute, "extra-usage")
	billing := ada.Gateway
	ada.Gateway = &Gateway{}
	m.expect(time.Hour)
	ada.Gateway = billing
	m.expect(time.Hour)
}

func TestTheForecastComesOnceAWeek(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "ada")
	for week := range 2 {
		forecast := &agentstream.Week{Utilization: 0.5, ReserveAt: m.now.Add(5 * day), ResetsAt: m.now.Add(7 * day)}
		for _, shown := range []*agentstream.Week{forecast, nil, forecast, nil} {
			m.agents[0].Gateway.Status.Week = shown
			m.pass(42 * time.Hour)
		}
		t.Log("week", week)
		m.expect(0, "forecast")
	}
}

func TestAnAlertFollowsADestinationThatIsReplaced(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "ada")
	m.isOffline = true
	m.agents[0].set(failed("s", epoch))
	m.pass(time.Hour)
	replacement := &phone{id: "new"}
	m.agents[0].Destinations = []Destination{replacement.destination()}
	m.pass(time.Hour)
	replacement.expect(t, "failed")
}

func TestADestinationThatHangsDelaysNoOther(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "ada")
	release, calls := make(chan struct{}), 0
	m.agents[0].Destinations = append(m.agents[0].Destinations, Destination{ID: "hangs", Send: func(context.Context, Message) error {
		calls++
		<-release
		return nil
	}})
	m.Post(Test(), m.agents, m.now)
	m.agents[0].set(failed("s", epoch))
	testbed.Eventually(t, "both alerts have reached the phone", func() bool {
		m.now = m.now.Add(time.Second)
		m.Check(t.Context(), m.agents, m.now)
		m.mu.Lock()
		defer m.mu.Unlock()
		return len(m.got) == 2
	})
	close(release)
	m.expect(time.Minute, "test", "failed")
	testbed.Equal(t, "the calls of the slow destination", calls, 2)
}

func TestAWatcherThatCannotSaveSaysSoAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "ada")
	m.dir = filepath.Join(m.dir, "missing")
	m.restart()
	m.agents[0].set(failed("s", epoch))
	m.expect(time.Hour, "storage urgent subgate: .*The record of alerts", "failed")
}

func TestAClockThatIsSetBackSilencesNothingForLong(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "ada")
	m.now = epoch.AddDate(10, 0, 0)
	m.agents[0].DSH.Running = false
	m.expect(time.Hour, "dsh-down")
	m.now = epoch
	m.expect(downDelay+time.Minute, "dsh-down")
}

func TestADamagedMemorySilencesNothing(t *testing.T) {
	t.Parallel()
	for _, content := range []string{"", "{", "[]", "null", `{"version":99}`, `{"held gremlins s":"2100-01-01T00:00:00Z"}`} {
		m := newMachine(t, "ada")
		m.Close()
		testbed.Must(t, os.WriteFile(filepath.Join(m.dir, FileName), []byte(content), 0o600))
		m.restart()
		m.agents[0].set(held("s", "gremlins", epoch))
		if m.pass(time.Hour); !slices.ContainsFunc(m.got, func(got Message) bool { return got.Kind == KindHeld }) {
			t.Errorf("with the memory %q, the alerts were %v", content, m.got)
		}
	}
}

func TestAFullDiskIsOneEventAndOneAgentsFolderHidesNoOthers(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "ada", "bob", "cy", "di")
	m.agents[0].DSH.Unwritable = "its owner has no write permission"
	m.expect(time.Hour, "storage urgent subgate: ada: ")
	m.agents[1].DSH.Unsaved = true
	m.expect(time.Hour, "storage urgent subgate: bob: ")
	m.agents[2].DSH.Unwritable = fileio.DiskIsFull
	m.expect(time.Hour, "storage urgent subgate: cy: ")
	m.agents[3].Gateway.Status.StateProblem = "write ledger: no space left on device"
	m.expect(time.Hour)
}
