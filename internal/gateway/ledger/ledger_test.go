package ledger_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/ledger"
	"github.com/subgate/subgate/internal/rig/testbed"
)

const model = "claude-opus-5"

var (
	zone = time.FixedZone("CET", 3600)
	noon = time.Date(2027, 1, 2, 12, 0, 0, 0, zone)
	// dollar is a call that costs one.
	dollar = agentstream.Usage{InputTokens: 200_000}
)

// book is a ledger on a clock that the test sets.
type book struct {
	*ledger.Ledger
	testing.TB
	dir string
	now time.Time
}

func newBook(tb testing.TB) *book {
	b := &book{TB: tb, dir: filepath.Join(tb.TempDir(), "ledger"), now: noon}
	b.Ledger = b.open(ledger.Plan)
	return b
}

func (b *book) open(payer ledger.Payer) *ledger.Ledger {
	return ledger.Open(b.dir, payer, func() time.Time { return b.now })
}

func (b *book) file() string { return filepath.Join(b.dir, b.now.Format(time.DateOnly)+".tsv") }

func (b *book) report(query agentstream.UsageQuery) agentstream.UsageReport {
	b.Helper()
	report, err := b.Report(b.Context(), query)
	testbed.Must(b, err)
	return report
}

func (b *book) total() agentstream.Spent { return b.report(agentstream.UsageQuery{}).Total }

func spendDollar(l *ledger.Ledger, audience ledger.Audience) {
	l.Begin(ledger.Run{Audience: audience}).Call(model, dollar, ledger.Whole)
}

func today(l *ledger.Ledger) [2]float64 {
	day := l.Day(0)
	return [2]float64{day.USD, day.UnattendedUSD}
}

func TestVersion1Opens(t *testing.T) {
	b := newBook(t)
	testbed.Must(t, os.Remove(b.file()))
	testbed.Must(t, os.CopyFS(b.dir, os.DirFS("testdata/version1")))
	testbed.Equal(t, "the rows", b.report(agentstream.UsageQuery{By: agentstream.ByConversation}).Rows, []agentstream.UsageRow{
		{Key: "session\t1", Spent: agentstream.Spent{
			Calls: 1, USD: 0.007, UnattendedUSD: 0.007, Runs: 1, HeldRuns: 1,
			Usage: agentstream.Usage{InputTokens: 10, OutputTokens: 200, CacheReadTokens: 3000, CacheWriteTokens: 400},
		}},
		{Spent: agentstream.Spent{Calls: 1, CutCalls: 1, EstimatedCalls: 1, USD: 0.001, Runs: 1, CancelledRuns: 1, Usage: agentstream.Usage{InputTokens: 10_000}}},
	})
	testbed.Equal(t, "today", today(b.Ledger), [2]float64{0.008, 0.007})
	for by, want := range map[agentstream.Grouping]string{
		agentstream.ByCaller: "ada", agentstream.ByCause: "wake-up", agentstream.ByModel: "claude-opus-5-6",
		agentstream.ByHour: "2027-01-02T09", agentstream.ByDay: "2027-01-02",
	} {
		testbed.Equal(t, string(by), b.report(agentstream.UsageQuery{By: by}).Rows[0].Key, want)
	}
	ten := noon.Add(-2 * time.Hour)
	testbed.Equal(t, "since ten", b.report(agentstream.UsageQuery{Since: ten.UTC()}).Total.USD, 0.001)
	testbed.Equal(t, "until ten", b.report(agentstream.UsageQuery{Until: ten.UTC()}).Total.USD, 0.007)
}

func TestVersion2Opens(t *testing.T) {
	report, err := ledger.Read(t.Context(), "testdata/version2", agentstream.UsageQuery{By: agentstream.ByCause})
	testbed.Must(t, err)
	testbed.Equal(t, "the plan", report.Plan, agentstream.UsageTotals{
		Spent: agentstream.Spent{
			Calls: 3, EstimatedCalls: 3, Usage: agentstream.Usage{CacheReadTokens: 200_000, CacheWriteTokens: 100_000},
			USD: 1.1, UnattendedUSD: 0.1, RewriteUSD: 1, WeekPercent: 0.55, Runs: 1,
		},
		Rewrites: map[agentstream.RewriteReason]float64{agentstream.RewriteExpired: 1}, RenewalUSD: 0.05, SavedUSD: 0.95,
	})
	testbed.Equal(t, "the billed row", report.Rows[0], agentstream.UsageRow{Key: "goal", Billed: true, Spent: agentstream.Spent{
		Calls: 1, EstimatedCalls: 1, Usage: agentstream.Usage{InputTokens: 400_000}, USD: 2, UnattendedUSD: 2,
	}})
	testbed.Equal(t, "the damaged lines", report.Unreadable, 0)
}

func TestMoneyAndWeightStayApart(t *testing.T) {
	b := newBook(t)
	b.SetWeekUSD(50)
	tab := b.Begin(ledger.Run{Conversation: "s", Audience: ledger.Paced})
	testbed.Equal(t, "the weight of a call on the plan", tab.Call(model, dollar, ledger.Whole), 1)
	tab.Call(model, dollar, ledger.Whole)
	tab.SetExtraUsage(true)
	tab.Rebill()
	tab.Rebill()
	testbed.Equal(t, "the weight of a billed call", tab.Call(model, dollar, ledger.Whole), 0)
	spendDollar(b.open(ledger.APIKey), ledger.Guest)

	report := b.report(agentstream.UsageQuery{By: agentstream.ByConversation})
	var rows []string
	for _, row := range report.Rows {
		rows = append(rows, fmt.Sprintf("%q billed=%t: %d calls, $%g, %g%%", row.Key, row.Billed, row.Calls, row.USD, row.WeekPercent))
	}
	slices.Sort(rows)
	testbed.Equal(t, "the rows", rows, []string{`"" billed=true: 1 calls, $1, 0%`, `"s" billed=false: 1 calls, $1, 2%`, `"s" billed=true: 2 calls, $2, 0%`})
	testbed.Equal(t, "weight, money and percent", []float64{report.Plan.USD, report.Billed.USD, report.Plan.WeekPercent}, []float64{1, 3, 2})
	testbed.Equal(t, "the day", b.Day(0), ledger.Day{USD: 3, UnattendedUSD: 3, PacedUSD: 1})
}

func TestTheDayListsGuestsAtTheirLimit(t *testing.T) {
	b := newBook(t)
	for _, run := range []ledger.Run{{Conversation: "a b"}, {Conversation: "a b"}, {Conversation: "c"}, {}, {}} {
		run.Audience = ledger.Guest
		b.Begin(run).Call(model, dollar, ledger.Whole)
	}
	spendDollar(b.Ledger, ledger.Scheduled)
	want := ledger.Day{USD: 6, UnattendedUSD: 6, ScheduledUSD: 1, GuestsOver: map[string]float64{"a b": 2}}
	testbed.Equal(t, "the day", b.Day(2), want)
	testbed.Equal(t, "the day after a restart", b.open(ledger.Plan).Day(2), want)
}

func TestAnAnswerThatNamesAnotherModelIsCountedOnce(t *testing.T) {
	b := newBook(t)
	tab := b.Begin(ledger.Run{Audience: ledger.Attended})
	tab.Call("claude-fable-5", dollar, ledger.Whole)
	tab.Settle(map[string]ledger.Bill{model: {dollar, 1}})
	testbed.Equal(t, "the rows", b.report(agentstream.UsageQuery{By: agentstream.ByModel}).Rows, []agentstream.UsageRow{
		{Key: model, Spent: agentstream.Spent{Calls: 1, Usage: dollar, USD: 1}},
	})
}

func TestTheEnginesBillReplacesTheEstimates(t *testing.T) {
	b := newBook(t)
	tab := b.Begin(ledger.Run{Audience: ledger.Unattended})
	tab.Call(model+"-20260101", dollar, ledger.Whole)
	tab.Call("claude-haiku-4-5", agentstream.Usage{InputTokens: 1_000_000, OutputTokens: 1}, ledger.Opening)
	testbed.Equal(t, "the estimate", today(b.Ledger), [2]float64{2.000005, 2.000005})

	haiku, hidden := agentstream.Usage{InputTokens: 1_000_000, OutputTokens: 50}, agentstream.Usage{InputTokens: 7}
	tab.Settle(map[string]ledger.Bill{model + "[1m]": {dollar, 3}, "claude-haiku-4-5": {haiku, 2}, "claude-sonnet-5": {hidden, 0.5}})
	tab.Close(model, ledger.Done)
	testbed.Equal(t, "the bill", today(b.Ledger), [2]float64{5.5, 5.5})
	testbed.Equal(t, "the rows", b.report(agentstream.UsageQuery{By: agentstream.ByModel}).Rows, []agentstream.UsageRow{
		{Key: model, Spent: agentstream.Spent{Calls: 1, Usage: dollar, USD: 3, UnattendedUSD: 3, Runs: 1}},
		{Key: "claude-haiku-4-5", Spent: agentstream.Spent{Calls: 1, Usage: haiku, USD: 2, UnattendedUSD: 2}},
		{Key: "claude-sonnet-5", Spent: agentstream.Spent{Usage: hidden, USD: 0.5, UnattendedUSD: 0.5}},
	})
}

func TestWithNoBillTheEstimatesStand(t *testing.T) {
	b := newBook(t)
	tab := b.Begin(ledger.Run{Audience: ledger.Attended})
	tab.Call(model, dollar, ledger.Whole)
	tab.Settle(map[string]ledger.Bill{model: {}})
	tab.Call(model, dollar, ledger.Opening)
	tab.Call(model, dollar, ledger.Cut)
	tab.Close(model, "upstream")
	testbed.Equal(t, "the total", b.total(), agentstream.Spent{
		Calls: 3, CutCalls: 2, EstimatedCalls: 3, Usage: agentstream.Usage{InputTokens: 600_000}, USD: 3, Runs: 1, FailedRuns: 1,
	})
}

func TestALabelStaysText(t *testing.T) {
	b := newBook(t)
	label := "a\tb\n1\t%41 é"
	b.Begin(ledger.Run{Cause: label, Conversation: strings.Repeat("語", 1<<20)}).Call(label, dollar, ledger.Whole)
	report := b.report(agentstream.UsageQuery{By: agentstream.ByCause})
	if len(report.Rows) != 1 || report.Rows[0].Key != label || report.Unreadable != 0 {
		t.Errorf("got %+v", report)
	}
}

func TestADamagedLineCostsOnlyItself(t *testing.T) {
	b := newBook(t)
	spendDollar(b.Ledger, ledger.Guest)
	line, err := os.ReadFile(b.file())
	testbed.Must(t, err)
	for _, damage := range [][]byte{line[:len(line)-1], line[:len(line)-3], line[:40], make([]byte, 200_000), bytes.Replace(line, []byte("2"), []byte("3"), 1)} {
		testbed.Must(t, os.WriteFile(b.file(), append(bytes.Clone(line), damage...), 0o600))
		b.Ledger = b.open(ledger.Plan)
		spendDollar(b.Ledger, ledger.Guest)
		report := b.report(agentstream.UsageQuery{})
		if report.Total.USD != 2 || report.Unreadable != 1 || today(b.Ledger) != [2]float64{2, 2} {
			t.Errorf("after %.60q: %+v, and today %v", damage, report, today(b.Ledger))
		}
	}
}

func TestGatewaysShareALedger(t *testing.T) {
	b := newBook(t)
	second, guests := b.open(ledger.Plan), b.open(ledger.APIKey)
	var writers sync.WaitGroup
	for l, audience := range map[*ledger.Ledger]ledger.Audience{b.Ledger: ledger.Attended, second: ledger.Unattended, guests: ledger.Guest} {
		writers.Go(func() {
			for range 300 {
				spendDollar(l, audience)
			}
		})
	}
	writers.Wait()
	testbed.Equal(t, "all dollars", b.total().USD, 900)
	testbed.Equal(t, "the plan's day", today(b.Ledger), [2]float64{600, 300})
	testbed.Equal(t, "the key's day", today(guests), [2]float64{300, 300})
}

func TestRecordsWaitForAFolderThatCantBeWritten(t *testing.T) {
	for name, block := range map[string]func(*book) (obstacle string){
		"a full disk": func(b *book) string {
			testbed.Must(t, os.Remove(b.file()))
			testbed.Must(t, os.Symlink("/dev/full", b.file()))
			return b.file()
		},
		"no folder": func(b *book) string {
			testbed.Must(t, os.RemoveAll(b.dir))
			testbed.Must(t, os.WriteFile(b.dir, nil, 0o600))
			return b.dir
		},
	} {
		b := newBook(t)
		obstacle := block(b)
		spendDollar(b.Ledger, ledger.Unattended)
		spendDollar(b.Ledger, ledger.Attended)
		if b.Flush() == nil {
			t.Errorf("%s: no problem is reported", name)
		}
		testbed.Equal(t, name+": today", today(b.Ledger), [2]float64{2, 1})
		testbed.Equal(t, name+": the report", b.total().USD, 2)

		testbed.Must(t, os.Remove(obstacle))
		testbed.Must(t, b.Flush())
		testbed.Equal(t, name+": today, once repaired", today(b.Ledger), [2]float64{2, 1})
		testbed.Equal(t, name+": today, after a restart", today(b.open(ledger.Plan)), [2]float64{2, 1})
	}
}

func TestRecordsAreKeptFor400Days(t *testing.T) {
	b := newBook(t)
	for day := range 420 {
		b.now = noon.AddDate(0, 0, day)
		spendDollar(b.Ledger, ledger.Unattended)
		testbed.Equal(t, "a day's spending", today(b.Ledger), [2]float64{1, 1})
	}
	testbed.Equal(t, "the calls of today and the 400 days before", b.total().Calls, 401)

	b.now = b.now.AddDate(30, 0, 0)
	spendDollar(b.Ledger, ledger.Unattended)
	testbed.Equal(t, "the calls after the clock has leapt", b.total().Calls, 401)
}

// fill writes records over 400 days, in that many conversations.
func (b *book) fill(records, conversations int) {
	const days = 400
	for day := range days {
		b.now = noon.AddDate(0, 0, day)
		var text []byte
		for i := day; i < records; i += days {
			text = fmt.Appendf(text, "2\t%s\tRUNAAAAAAA\tplan\tada\tsession-5f0c8e1a-7b3d-4c2e-9a6f-%012d\twake-up\tunattended\tclaude-opus-5-6\t\t1\t0\t1\t12\t345\t123456\t7890\t%d\t0\t0\t\t1a2b3c4d.5e6f7a8b\t3600\t400000000000\n",
				b.now.Format("2006-01-02T15:04:05.000Z07:00"), i%conversations, 50_000_000+i%conversations)
		}
		testbed.Must(b, os.WriteFile(b.file(), text, 0o600))
	}
}

func TestAReportsMemoryIsBounded(t *testing.T) {
	const records = 250_000
	b := newBook(t)
	b.fill(records, records)
	report := b.report(agentstream.UsageQuery{By: agentstream.ByConversation})
	testbed.Equal(t, "the calls", report.Total.Calls, records)
	testbed.Equal(t, "the rows", len(report.Rows), agentstream.MaxUsageRows)
	testbed.Equal(t, "the most expensive", report.Rows[0].Key, "session-5f0c8e1a-7b3d-4c2e-9a6f-000000249999")
}
