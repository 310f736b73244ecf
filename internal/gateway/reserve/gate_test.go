package reserve_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/ledger"
	"github.com/subgate/subgate/internal/gateway/reserve"
	"github.com/subgate/subgate/internal/rig/testbed"
)

const credential = "0123456789abcdef"

// gateway is a gate and its ledger, on a clock that the test sets.
type gateway struct {
	dir    string
	limits reserve.Limits
	now    func() time.Time

	*reserve.Gate
	ledger *ledger.Ledger
}

func newGateway(tb testing.TB, limits reserve.Limits, now func() time.Time) *gateway {
	g := &gateway{dir: filepath.Join(tb.TempDir(), "state"), limits: limits, now: now}
	g.restart()
	return g
}

// restart is as after a kill: nothing is closed or flushed first.
func (g *gateway) restart() {
	g.ledger = ledger.Open(filepath.Join(g.dir, "ledger"), ledger.Plan, g.now)
	g.Gate = reserve.Open(reserve.Config{Limits: g.limits, Dir: g.dir, Auth: "token", Today: g.ledger.Day, Now: g.now, Log: slog.New(slog.DiscardHandler)})
}

func (g *gateway) decide(call *agentstream.Request) string {
	return spell(g.Account(credential).Decide(call))
}

func (g *gateway) setPaused(paused bool) {
	g.Order(func(orders *reserve.Orders) { orders.Paused = paused })
}

func atNoon() time.Time { return noon }

func TestVersion1Opens(t *testing.T) {
	g := newGateway(t, defaults, atNoon)
	testbed.Must(t, os.CopyFS(g.dir, os.DirFS("testdata/version1")))
	g.restart()
	status := g.Account(credential).Status()
	for i := range status.Holds {
		status.Holds[i].Message, status.Holds[i].Classes = "", nil
	}
	testbed.Equal(t, "the status", status, agentstream.Spending{
		Windows:    []agentstream.PlanWindow{{Name: "five_hour", Utilization: 0.83, ResetsAt: noon.Add(2 * time.Hour)}},
		WindowsAt:  noon.Add(-20 * time.Minute),
		Short:      true,
		ExtraUsage: agentstream.ExtraUsage{Available: true, InUse: true},
		Holds: []agentstream.Hold{
			{Reason: agentstream.HoldPaused, Until: noon.Add(time.Hour)},
			{Reason: agentstream.HoldExtraUsage, Model: fable},
			{Reason: agentstream.HoldReserve, Window: "five_hour", Until: noon.Add(2 * time.Hour)},
		},
	})
}

func TestVersion2Opens(t *testing.T) {
	g := newGateway(t, defaults, atNoon)
	testbed.Must(t, os.CopyFS(g.dir, os.DirFS("testdata/version2")))
	g.restart()
	account := g.Account(credential)
	status := account.Status()
	testbed.Equal(t, "the week", []any{account.WeekUSD(), status.Week.Own, len(status.Week.History), status.Week.UnpacedUntil},
		[]any{200.0, 0.08, 2, noon.Add(8 * time.Hour)})
	testbed.Equal(t, "the pause's start", status.Holds[0].Since, noon.Add(-time.Hour))
	testbed.Equal(t, "the model of a window", status.Windows[1].Model, "opus")
	g.setPaused(false)
	testbed.Equal(t, "the probe for the call that waits", account.ClaimProbe(time.Time{}), opus)
}

func TestANewCredentialForgetsTheWindowsButNotThePause(t *testing.T) {
	g := newGateway(t, defaults, atNoon)
	old := g.Account(credential)
	old.Learn(reserve.Report{Windows: windows{"five_hour": window(0.9, time.Hour)}})
	g.restart()
	testbed.Equal(t, "with the credential missing", spell(g.Account("").Decide(robot)), "reserve 1h0m0s")
	testbed.Equal(t, "with a new one", spell(g.Account("new").Decide(robot)), "go")
	testbed.Equal(t, "a run that began on the old one", spell(old.Decide(robot)), "reserve 1h0m0s")

	// The default budget is for a credential with no windows, and this one hasn't been asked.
	g.ledger.Begin(ledger.Run{Audience: ledger.Unattended}).Call(opus, agentstream.Usage{InputTokens: 20_000_000}, ledger.Whole)
	testbed.Equal(t, "past the default budget", spell(g.Account("new").Decide(robot)), "budget 12h0m0s")
	testbed.Equal(t, "the probe", g.Account("new").ClaimProbe(time.Time{}), opus)
	g.Account("new").Learn(reserve.Report{Windows: windows{"five_hour": window(0.1, time.Hour)}})
	testbed.Equal(t, "once it has windows", spell(g.Account("new").Decide(robot)), "go")

	g.setPaused(true)
	testbed.Equal(t, "paused", spell(g.Account("newer").Decide(robot)), "paused 0s")
}

func TestGatewaysInOneFolderShareThePause(t *testing.T) {
	g := newGateway(t, defaults, atNoon)
	second := *g
	second.restart()
	g.setPaused(true)
	testbed.Equal(t, "the second", second.decide(robot), "paused 0s")
	second.setPaused(false)
	testbed.Equal(t, "the first", g.decide(robot), "go")
}

func TestDamagedFiles(t *testing.T) {
	for _, text := range []string{"", "{", `{"version":3}`} {
		g := newGateway(t, defaults, atNoon)
		testbed.Must(t, os.WriteFile(filepath.Join(g.dir, "plan-token.json"), []byte(text), 0o600))
		g.restart()
		testbed.Equal(t, "with no plan", g.decide(robot), "go")
		testbed.Must(t, os.WriteFile(filepath.Join(g.dir, "pause.json"), []byte(text), 0o600))
		testbed.Equal(t, "with what may be a pause", g.decide(robot), "paused 0s")
		g.setPaused(false)
		testbed.Equal(t, "after resume", g.decide(robot), "go")
	}
}

func TestHoldsWorkWithNoStateFolder(t *testing.T) {
	g := newGateway(t, defaults, atNoon)
	testbed.Must(t, os.RemoveAll(g.dir))
	testbed.Must(t, os.WriteFile(g.dir, nil, 0o600))
	g.restart()
	testbed.Equal(t, "at first", g.decide(robot), "go")
	g.Account(credential).Learn(reserve.Report{Windows: windows{"five_hour": window(0.9, time.Hour)}})
	g.setPaused(true)
	testbed.Equal(t, "paused", g.decide(robot), "paused 0s")
	if g.Flush() == nil {
		t.Error("no problem is reported")
	}

	testbed.Must(t, os.Remove(g.dir))
	testbed.Must(t, g.Flush())
	g.restart()
	testbed.Equal(t, "the holds, once repaired and restarted", len(g.Account(credential).Status().Holds), 2)
}

// BenchmarkOverhead is all that the checks and the ledger add to an unattended request of one call.
// It is the slowest case that admits one: late in a week with a long history, and with other work held.
func BenchmarkOverhead(b *testing.B) {
	g := newGateway(b, defaults, time.Now)
	g.setPaused(false)
	usage := agentstream.Usage{InputTokens: 10, OutputTokens: 100}
	report := reserve.Report{Model: opus, Windows: windows{"five_hour": {Utilization: 0.77, ResetsAt: time.Now().Add(time.Hour)}}}
	reset := time.Now().Add(36 * time.Hour)
	for points := range 78 {
		report.Windows["seven_day"] = reserve.Window{Utilization: float64(points) / 100, ResetsAt: reset}
		report.Began = time.Now()
		g.Account(credential).Confirm(1000)
		g.Account(credential).Learn(report)
	}
	for b.Loop() {
		account := g.Account(credential)
		account.Decide(wakeUp)
		free, err := g.TakeSlot(b.Context())
		testbed.Must(b, err)
		if held := account.Decide(wakeUp).Held; held != nil {
			b.Fatal(held)
		}
		tab := g.ledger.Begin(ledger.Run{Caller: "ada", Conversation: "session", Cause: "wake-up", Audience: ledger.Scheduled})
		g.ledger.SetWeekUSD(account.WeekUSD())
		account.Confirm(tab.Call(opus, usage, ledger.Whole))
		account.Learn(report)
		account.Correct(tab.Settle(map[string]ledger.Bill{opus: {Usage: usage, USD: 0.002}}))
		tab.Close(opus, ledger.Done)
		free()
	}
}
