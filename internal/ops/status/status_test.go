package status_test

import (
	"context"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/go-cmp/cmp"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/alert"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/loopback"
	"github.com/subgate/subgate/internal/ops/instance"
	"github.com/subgate/subgate/internal/ops/status"
	"github.com/subgate/subgate/internal/peer"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

var (
	now     = time.Date(2027, 1, 4, 12, 0, 0, 0, time.FixedZone("", 3600))
	healthy = &agentstream.Health{OK: true, Token: agentstream.CredentialPresent, SDK: true}
)

func TestText(t *testing.T) {
	reserve := agentstream.Hold{Reason: agentstream.HoldReserve, Message: "The reserve is reached."}
	report := status.Report{At: now, Unmatched: &status.DSH{Home: "/home/me/.dsh", Held: 1}}
	for _, g := range []*status.Gateway{
		{Agent: "ada", URL: loopback.URL(8788), Health: healthy, Status: &agentstream.Status{
			Runs: agentstream.RunCounts{Active: 1, Done: 214, Failed: 2}, Tokens: agentstream.Usage{InputTokens: 1}, CacheShare: 0.934,
			LastErrors: []agentstream.PastError{{At: now.Add(-3 * time.Minute), Code: agentstream.CodeUpstream, Message: "one\n\x1b[2Jtwo"}},
			Spending: agentstream.Spending{
				WindowsAt: now.Add(-time.Minute), Today: agentstream.Today{USD: 12.345, UnattendedUSD: 10, BudgetUSD: 50}, Holds: []agentstream.Hold{reserve},
				Windows: []agentstream.PlanWindow{
					{Name: "seven_day", Utilization: 0.84, ResetsAt: now.Add(50 * time.Hour).UTC()},
					{Name: "five_hour", Utilization: 0.42, ResetsAt: now.Add(2 * time.Hour).UTC()},
				},
			},
		}},
		{Agent: "bob", URL: loopback.URL(8789), Health: &agentstream.Health{Token: agentstream.CredentialRejected, SDK: true}, Status: &agentstream.Status{
			Credential: agentstream.CredentialStatus{Problem: "refused"},
			Spending: agentstream.Spending{
				WindowsAt: now.Add(-5 * time.Hour), Holds: []agentstream.Hold{reserve}, StateProblem: "the disk is full",
				Windows: []agentstream.PlanWindow{
					{Name: "five_hour", Utilization: 0.9, ResetsAt: now.Add(-time.Second)},
					{Name: "seven_day_opus", Utilization: 1.04, Full: true, Model: "opus"},
					{Name: "seven_day_sonnet", Utilization: 1, Full: true, Model: "sonnet", ResetsAt: now},
				},
			},
		}},
		{Agent: "cy", URL: loopback.URL(8790), Health: healthy, Problem: "not yours"},
		{Agent: "di", Problem: "failed"},
	} {
		report.Rows = append(report.Rows, status.NewRow(g, map[string]*status.DSH{"ada": {Running: true, Held: 2}}[g.Agent], now))
	}
	var text strings.Builder
	testbed.Must(t, report.WriteText(&text))

	want := `PLAN       USED                  RESETS     AS OF
5h         ████░░░░░░  42%       14:00      1 min ago
7d         ████████░░  84%       Wed 14:00  1 min ago
7d opus    ██████████ 104% FULL  -          5 h ago
7d sonnet  has reset             -          5 h ago

AGENT  PORT  HEALTH          DSH      ACTIVE  DONE  FAILED  CACHE  TODAY   BUDGET      HOLDS
ada    8788  ok              running  1       214   2       93%    $12.35  20% of $50  reserve
bob    8789  token REJECTED  -        0       0     0       -      $0.00   -           reserve
cy     8790  ok              -        -       -     -       -      -       -           -
di     -     DOWN            -        -       -     -       -      -       -           -

ada, bob: The reserve is reached.
ada: last error, 3 min ago: upstream: one;  [2Jtwo
ada: work is held in 2 sessions; 'subgate agenda' says why
bob: refused
bob: the disk is full
cy: not yours
di: failed
/home/me/.dsh: work is held in 1 session; 'subgate agenda' says why
`
	if diff := cmp.Diff(strings.ReplaceAll(want, "'", "`"), text.String()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if err := report.Verdict(); err == nil || !strings.HasPrefix(err.Error(), "bob, di can't work") {
		t.Errorf("the verdict is %v", err)
	}
}

func TestWhichSpendingBlocksAnAgent(t *testing.T) {
	full := []agentstream.PlanWindow{{Name: "five_hour", Full: true, ResetsAt: now.Add(time.Hour)}}
	extra := agentstream.ExtraUsage{Available: true}
	for name, c := range map[string]struct {
		spending agentstream.Spending
		blocked  bool
	}{
		"a full window":             {agentstream.Spending{Windows: full}, true},
		"one that has reset":        {agentstream.Spending{Windows: []agentstream.PlanWindow{{Full: true, ResetsAt: now}}}, false},
		"one model's":               {agentstream.Spending{Windows: []agentstream.PlanWindow{{Full: true, Model: "opus"}}}, false},
		"extra usage for humans":    {agentstream.Spending{Windows: full, ExtraUsage: extra, Holds: []agentstream.Hold{{Reason: agentstream.HoldExtraUsage}}}, false},
		"extra usage for nobody":    {agentstream.Spending{Windows: full, ExtraUsage: extra, Holds: []agentstream.Hold{{Attended: true}}}, true},
		"a pause":                   {agentstream.Spending{Holds: []agentstream.Hold{{Reason: agentstream.HoldPaused}}}, false},
		"a state folder that fails": {agentstream.Spending{StateProblem: "the disk is full"}, false},
	} {
		row := status.NewRow(&status.Gateway{Health: healthy, Status: &agentstream.Status{Spending: c.spending}}, nil, now)
		if (row.Blocked != "") != c.blocked {
			t.Errorf("%s: got %q", name, row.Blocked)
		}
	}
}

func TestOneModelsWindowBlocksAnAgentThatMeetsIt(t *testing.T) {
	earlier, reset := now.Add(-time.Minute), now.Add(72*time.Hour)
	for name, c := range map[string]struct {
		refused time.Time
		hold    agenda.Hold
		want    string
	}{
		"its last call was refused":         {now, agenda.Hold{}, "PLAN FULL"},
		"another model answered":            {earlier, agenda.Hold{}, ""},
		"its work waits for that window":    {earlier, agenda.Hold{Reason: "reserve", Until: reset.Add(-time.Second)}, "PLAN FULL"},
		"its work was refused with no end":  {earlier, agenda.Hold{Reason: "rate-limit"}, "PLAN FULL"},
		"its work waits for another window": {earlier, agenda.Hold{Reason: "reserve", Until: now.Add(time.Hour)}, ""},
		"its work is paused":                {earlier, agenda.Hold{Reason: "paused"}, ""},
	} {
		row := status.NewRow(&status.Gateway{Health: healthy, Status: &agentstream.Status{
			Spending:   agentstream.Spending{WindowsAt: now, Windows: []agentstream.PlanWindow{{Full: true, Model: "opus", ResetsAt: reset}}},
			LastErrors: []agentstream.PastError{{At: c.refused, Code: agentstream.CodeRateLimit}},
		}}, &status.DSH{Holds: []agenda.Hold{c.hold}}, now)
		if row.Blocked != c.want {
			t.Errorf("%s: got %q, want %q", name, row.Blocked, c.want)
		}
	}
}

func TestALiveGateway(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{})
	_, err := g.Client.Ask(t.Context(), &agentstream.Request{Messages: []agentstream.Message{agentstream.UserText("hello")}})
	testbed.Must(t, err)
	address, _ := url.Parse(g.URL)
	owner, home := peer.User(g.UID).String(), t.TempDir()

	// survey describes the gateways of a machine on which user's instance has the port.
	survey := func(t *testing.T, user string) (*status.Gateway, error) {
		machine := instance.Machine{Root: t.TempDir()}
		dir := filepath.Join(machine.Root, settings.ConfigDir)
		testbed.Must(t, os.MkdirAll(dir, 0o755))
		testbed.Must(t, os.WriteFile(filepath.Join(dir, "instance-"+user+".env"), []byte("GATEWAY_PORT="+address.Port()), 0o600))
		own, err := settings.Load([]string{"GATEWAY_PORT=" + address.Port()})
		testbed.Must(t, err)
		report, err := status.Take(t.Context(), status.Query{Machine: machine, Own: own}, home)
		if err != nil || len(report.Rows) != 1 {
			t.Fatalf("got %+v and %v", report, err)
		}
		return report.Rows[0].Gateway, report.Verdict()
	}

	t.Run("with a DSH that has work due", func(t *testing.T) {
		publisher := agenda.Open(home, slog.New(slog.DiscardHandler))
		publisher.Claim()
		publisher.Set(agenda.Session{ID: "s", Reminders: []agenda.Reminder{{Due: time.Now()}}})
		testbed.Eventually(t, "the agenda is written", func() bool { _, err := agenda.Read(home); return err == nil })
		if _, err := survey(t, owner); err != nil {
			t.Errorf("while it runs: %v", err)
		}
		publisher.Close()
		if _, err := survey(t, owner); err == nil || !strings.Contains(err.Error(), home) {
			t.Errorf("once it has stopped: %v", err)
		}
		testbed.Must(t, os.Remove(filepath.Join(home, agenda.FileName)))
	})
	t.Run("with something urgent", func(t *testing.T) {
		log := slog.New(slog.DiscardHandler)
		expect := func(s agenda.Session, isUrgent bool) {
			t.Helper()
			publisher := agenda.Open(home, log)
			publisher.Set(s)
			publisher.Close()
			publisher = agenda.Open(home, log)
			defer publisher.Close()
			publisher.Claim()
			if _, err := survey(t, owner); isUrgent != (err != nil) || isUrgent && !strings.Contains(err.Error(), "urgent") {
				t.Errorf("with %+v the verdict is %v", s, err)
			}
		}
		ago := func(d time.Duration) time.Time { return time.Now().Add(-d) }
		expect(agenda.Session{ID: "s", Reminders: []agenda.Reminder{{Due: ago(6 * time.Minute)}}}, true)
		expect(agenda.Session{ID: "s", Hold: &agenda.Hold{Reason: "day", Since: ago(time.Hour)}}, false)
		expect(agenda.Session{ID: "s", Failures: []agenda.Failure{{At: ago(25 * time.Hour)}}}, false)
		lost := agenda.Session{ID: "s", Failures: []agenda.Failure{{ID: "new", At: ago(time.Hour)}}}
		expect(lost, true)

		// Lost work stops being urgent once its alert has been delivered.
		bridge := &alert.Agent{Name: peer.User(os.Geteuid()).String(), Destinations: []alert.Destination{{ID: "phone", Send: func(context.Context, alert.Message) error { return nil }}}}
		bridge.Observe(t.Context(), nil, nil, home)
		watcher := alert.Open(home, log)
		watcher.Flush(t.Context(), []*alert.Agent{bridge}, time.Now())
		watcher.Close()
		expect(lost, false)
		testbed.Must(t, os.Remove(filepath.Join(home, agenda.FileName)))
	})
	t.Run("as an instance", func(t *testing.T) {
		if got, err := survey(t, owner); err != nil || got.Instance == nil || got.Status.Runs.Done != 1 {
			t.Errorf("got %+v and %v", got, err)
		}
	})
	t.Run("on another agent's port", func(t *testing.T) {
		if got, err := survey(t, "daemon"); err == nil || !got.WrongOwner || got.Health != nil {
			t.Errorf("got %+v and %v", got, err)
		}
	})
	t.Run("from the command line", func(t *testing.T) {
		output, err := g.Command("status", "--json", "--port", address.Port()).Output()
		testbed.Must(t, err)
		var rows []status.Gateway
		if err := json.Unmarshal(output, &rows); err != nil || len(rows) != 1 || rows[0].Agent != owner || rows[0].Status.Runs.Done != 1 {
			t.Errorf("got %v:\n%s", err, output)
		}
	})
	t.Run("for a user who may not call", func(t *testing.T) {
		testbed.NeedRoot(t)
		cmd := g.Command("status", "--port", address.Port())
		cmd.Dir, cmd.SysProcAttr.Credential.Uid = "/", 54321
		output, err := cmd.CombinedOutput()
		if row := strings.Join(strings.Fields(string(output)), " "); err != nil || !strings.Contains(row, " ok - - - - - ") || !strings.Contains(row, "may not call") {
			t.Errorf("got %v:\n%s", err, output)
		}
	})
	t.Run("with one model's window full", func(t *testing.T) {
		g.Model.SetPlan(scripted.Plan{SevenDayOpus: scripted.Window{Used: 1}})
		for _, c := range []struct {
			model      string
			unattended bool
		}{{"opus", false}, {"opus", true}, {"sonnet", false}} {
			request := &agentstream.Request{Model: c.model, Unattended: c.unattended, Messages: []agentstream.Message{agentstream.UserText("hello")}}
			_, refused := g.Client.Ask(t.Context(), request)
			if _, verdict := survey(t, owner); (refused != nil) != (c.model == "opus") || (verdict != nil) != (refused != nil) {
				t.Errorf("%+v: the run gave %v, and the verdict is %v", c, refused, verdict)
			}
		}
	})
	t.Run("once stopped", func(t *testing.T) {
		testbed.Must(t, g.Stop())
		if got, err := survey(t, owner); err == nil || !strings.HasPrefix(got.Problem, "nothing listens at "+g.URL) {
			t.Errorf("got %+v and %v", got, err)
		}
	})
}

func TestAWatcherThatHasStoppedIsNamed(t *testing.T) {
	t.Parallel()
	machine := instance.Machine{Root: t.TempDir()}
	testbed.Must(t, os.MkdirAll(machine.WatchDir(), 0o755))
	// The one instance has no port, so that no gateway is asked.
	testbed.Must(t, os.MkdirAll(filepath.Join(machine.Root, settings.ConfigDir), 0o755))
	testbed.Must(t, os.WriteFile(filepath.Join(machine.Root, settings.ConfigDir, "instance-nobody.env"), []byte("GATEWAY_PORT=0"), 0o600))
	own, err := settings.Load(nil)
	testbed.Must(t, err)
	publisher := alert.PublishCoverage(machine.WatchDir(), slog.New(slog.DiscardHandler))
	defer publisher.Close()
	for age, want := range map[time.Duration]bool{time.Second: false, 5 * time.Minute: true} {
		coverage := alert.Coverage{Checked: time.Now().Add(-age)}
		coverage.AddHome("/home", "")
		testbed.Must(t, publisher.Set(coverage))
		report, err := status.Take(t.Context(), status.Query{Machine: machine, Own: own, Users: []string{"nobody"}}, "")
		testbed.Must(t, err)
		testbed.Equal(t, "whether the watcher is named after "+age.String(), strings.Contains(report.Verdict().Error(), "restart subgate-watch"), want)
	}

	testbed.Must(t, alert.WithdrawCoverage(machine.WatchDir()))
	testbed.Must(t, os.WriteFile(filepath.Join(machine.Root, settings.ConfigDir, "alerts.env"), []byte("SUBGATE_ALERT_ULR=x"), 0o600))
	if report, err := status.Take(t.Context(), status.Query{Machine: machine, Own: own, Users: []string{"nobody"}}, ""); err != nil || !strings.Contains(report.Watcher, "SUBGATE_ALERT_ULR") {
		t.Errorf("with a misspelled setting, got %+v and %v", report, err)
	}
}
