package report

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/alert"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/ops/instance"
	"github.com/subgate/subgate/internal/printable"
	"github.com/subgate/subgate/internal/rig/testbed"
)

// fakeGateway answers as a gateway of a user who has spent a weight and some money, evenly in the last two hours.
func fakeGateway(t *testing.T, user string, week *agentstream.Week, planUSD, weekPercent, billedUSD float64) *instance.Agent {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/status" {
			status := agentstream.Status{Health: agentstream.Health{OK: true}, Process: agentstream.ProcessStatus{User: user}}
			status.Week = week
			_ = json.MarshalWrite(w, status)
			return
		}
		var usage agentstream.UsageReport
		usage.Plan.USD, usage.Plan.WeekPercent, usage.Billed.USD = planUSD, weekPercent, billedUSD
		for hours := range time.Duration(2) {
			key := time.Now().Add(-(hours + 1) * time.Hour).Format("2006-01-02T15")
			usage.Rows = append(usage.Rows, agentstream.UsageRow{Key: key, Spent: agentstream.Spent{USD: planUSD / 2}},
				agentstream.UsageRow{Key: key, Billed: true, Spent: agentstream.Spent{USD: billedUSD / 2}})
		}
		_ = json.MarshalWrite(w, usage)
	}))
	t.Cleanup(server.Close)
	return &instance.Agent{URL: server.URL, DSHHome: t.TempDir()}
}

func TestANight(t *testing.T) {
	t.Parallel()
	now := time.Now()
	ago := func(hours time.Duration) time.Time { return now.Add(-hours * time.Hour).Round(0).UTC() }
	week := func(utilization float64, at time.Time) *agentstream.Week {
		return &agentstream.Week{
			Utilization: utilization, PaceLine: 0.47, ReserveLine: 0.8, Forecast: 0.78, ResetsAt: ago(-72), History: []agentstream.Reading{{At: at, Utilization: utilization}},
		}
	}
	ada := fakeGateway(t, "ada", week(0.41, ago(1)), 90, 9, 0)
	bob := fakeGateway(t, "bob", week(0.3, ago(20)), 10, 5, 0) // Ada's calls have inflated this estimate.
	guests, idle := fakeGateway(t, "guests", nil, 0, 0, 56), fakeGateway(t, "idle", nil, 0, 0, 0)
	testbed.Must(t, syscall.Mkfifo(filepath.Join(bob.DSHHome, agenda.FileName), 0o600))

	publisher := agenda.Open(ada.DSHHome, slog.New(slog.DiscardHandler))
	publisher.Claim()
	t.Cleanup(publisher.Close)
	for i, e := range []agenda.Event{
		{At: ago(30), Outcome: agenda.WorkDone, Cause: "wake-up"},
		{At: ago(26), Session: "a", Outcome: agenda.WorkHeld, Reason: "reserve"},
		{At: ago(23), Session: "b", Outcome: agenda.WorkHeld, Reason: "reserve"},
		{At: ago(22), Session: "a", Outcome: agenda.WorkResumed},
		{At: ago(21), Session: "b", Outcome: agenda.WorkDone, Cause: "wake-up"},
		{At: ago(9), Outcome: agenda.WorkDone, Cause: "goal"},
		{At: ago(8), Outcome: agenda.WorkDone, Cause: "goal"},
		{At: ago(7), Outcome: agenda.WorkDone, Cause: "human"},
		{At: ago(7), Outcome: agenda.WorkDone, Cause: "human", Guest: true},
		{At: ago(6), Outcome: agenda.WorkCancelled},
		{At: ago(2), Session: "paced", Outcome: agenda.WorkHeld, Reason: "pace"},
	} {
		publisher.Record(fmt.Sprint(i), e)
	}
	for _, s := range []agenda.Session{
		{ID: "paced", Hold: &agenda.Hold{Reason: "pace", Since: ago(2)}},
		{ID: "busy", Busy: true, Reminders: []agenda.Reminder{{Due: ago(1)}}},
		{ID: "later", Reminders: []agenda.Reminder{{Due: ago(-1)}}},
		{ID: "shop", Title: "Shop\n\x1b[2J", Guest: true, Failures: []agenda.Failure{{At: ago(48), Why: "old"}, {At: ago(3), Why: "refused"}}},
	} {
		publisher.Set(s)
	}
	testbed.Eventually(t, "the agenda and the journal are saved", func() bool {
		published, err := agenda.Read(ada.DSHHome)
		events := 0
		unread := agenda.NewJournalReader(ada.DSHHome).Read(func() {}, func(string, *agenda.Event) { events++ })
		return err == nil && unread == nil && len(published.Sessions) == 4 && events == 11
	})

	machine := instance.Machine{Root: t.TempDir()}
	testbed.Must(t, os.MkdirAll(machine.WatchDir(), 0o700))
	watcher := alert.Open(machine.WatchDir(), slog.New(slog.DiscardHandler))
	for at, name := range map[time.Time]string{ago(40): "bob", ago(5): "ada", ago(4): "someone else"} {
		watcher.Flush(t.Context(), []*alert.Agent{{Name: name, DSH: &alert.DSH{Agenda: agenda.Agenda{Sessions: []agenda.Session{{Failures: []agenda.Failure{{}}}}}}}}, at)
	}
	watcher.Close()

	r := Gather(t.Context(), []*instance.Agent{bob, ada, guests, idle}, Query{Machine: machine, Since: ago(24), Now: now})
	want := fmt.Sprintf(`Report for the 24 h since %s.
The week is 41%% used, and its pace line is at 47%%. At this rate it ends at 78%%. It resets at %s.
Billed: $56.00. Alerts: 1, of which 1 urgent.
ada: about 9.0%% of the week; done: 2 goals, 1 message of yours, 1 wake-up; 2 waiting (busy, pace); 1 FAILED; guests: 1 answered, 1 unanswered.
  Failed at %s in "Shop;  [2J": refused
bob: about 1.0%% of the week; its work is not fully known: %s is not a regular file.
guests: $56.00 billed.
Idle: idle.
`, ago(24).Local().Format("Mon 2 Jan 15:04"), ago(-72).Local().Format("Mon 15:04"), printable.Time(ago(3), now), filepath.Join(bob.DSHHome, agenda.FileName))
	testbed.Equal(t, "the text", r.Text(), want)
	testbed.Equal(t, "ada's holds", r.Agents[1].Work.Holds, []Hold{{"reserve", ago(26), ago(21)}, {"pace", ago(2), time.Time{}}})
	testbed.Equal(t, "the week's readings", len(r.Week.History), 2)
	testbed.Equal(t, "ada's part of the week", fmt.Sprintf("%.3f %.3f", r.Agents[1].History[0].Utilization, r.Agents[1].usedAt(now)), "0.045 0.090")
	if err := errors.Join(r.WriteHTML(&strings.Builder{}), json.MarshalWrite(&strings.Builder{}, r)); err != nil {
		t.Error(err)
	}
}

func TestAnAgentThatIsDownIsStillReported(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	publisher := agenda.Open(home, slog.New(slog.DiscardHandler))
	publisher.Set(agenda.Session{ID: "s", Reminders: []agenda.Reminder{{Due: time.Now().Add(-time.Hour)}}})
	publisher.Close()
	agent := &instance.Agent{User: "ada", DSHHome: home}
	r := Gather(t.Context(), []*instance.Agent{agent}, Query{Machine: instance.Machine{Root: home}, Since: time.Now().Add(-time.Hour), Now: time.Now()})
	if text := r.Text(); !strings.HasSuffix(text, "Billed: $0.00. Alerts: none.\nada: 1 waiting (overdue); its DSH is not running.\n") {
		t.Error(text)
	}
	testbed.Must(t, r.WriteHTML(&strings.Builder{}))
}
