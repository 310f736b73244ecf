package watch_test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/prometheus/procfs"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/alert"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/gateway/ledger"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/ops/watch"
	"github.com/subgate/subgate/internal/rig/testbed"
)

const (
	benchAgents, benchSessions = 20, 2000
	// Each agent has this many finished turns, and model calls, in the last week.
	benchTurns, benchCalls = 5000, 20_000
	benchTime              = 3 * time.Minute
)

// BenchmarkTwentyAgents measures the released binary in a scratch root. Each session has a reminder, every
// agent's agenda changes each second, and the measured time includes the start and one daily report.
// The gateways are stand-ins that read real ledgers.
func BenchmarkTwentyAgents(b *testing.B) {
	testbed.NeedRoot(b)
	m := newMachine(b)
	build := exec.Command("go", "build", "-trimpath", "-ldflags=-s -w", "-o", filepath.Join(m.Root, "subgate"), "github.com/subgate/subgate/cmd/subgate")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	testbed.Must(b, build.Run())
	subgate := func(args ...string) *exec.Cmd {
		cmd := exec.Command("/subgate", args...)
		cmd.Dir, cmd.Env, cmd.Stderr, cmd.SysProcAttr = "/", []string{"HOME=/"}, os.Stderr, &syscall.SysProcAttr{Chroot: m.Root, Pdeathsig: syscall.SIGKILL}
		return cmd
	}
	publishers := m.populate()

	b.Run("watch", func(b *testing.B) {
		testbed.Must(b, os.MkdirAll(m.WatchDir(), 0o755))
		memory := alert.Open(m.WatchDir(), discard)
		memory.SetMark("report", time.Now().Add(-25*time.Hour))
		memory.Close()
		_, err := m.set(map[string]string{watch.SettingReportAt: time.Now().Format("15:04")})
		testbed.Must(b, err)
		cmd := subgate("watch")
		cmd.Stderr = nil
		testbed.Must(b, cmd.Start())
		process, err := procfs.NewProc(cmd.Process.Pid)
		testbed.Must(b, err)
		var warm procfs.ProcStat
		for second := range int(benchTime / time.Second) {
			if time.Sleep(time.Second); second == 59 {
				warm, _ = process.Stat()
			}
			for _, publisher := range publishers {
				publisher.Set(agenda.Session{ID: "busy", Busy: true, Turn: &agenda.Turn{ProgressAt: time.Now()}})
			}
		}
		stat, _ := process.Stat()
		status, _ := process.NewStatus()
		testbed.Must(b, cmd.Process.Signal(syscall.SIGTERM))
		testbed.Must(b, cmd.Wait())
		m.mu.Lock()
		defer m.mu.Unlock()
		if len(m.requests) != 1 || !strings.Contains(m.requests[0], "agent19: ") {
			b.Errorf("the requests were %q, want one report", m.requests)
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(float64(status.VmHWM)/(1<<20), "peak-MiB")
		b.ReportMetric(warm.CPUTime(), "cpu-s-first-minute")
		b.ReportMetric(100*(stat.CPUTime()-warm.CPUTime())/(benchTime-time.Minute).Seconds(), "%core-after")
	})

	b.Run("report", func(b *testing.B) {
		var times []time.Duration
		var cpu time.Duration
		for range 5 {
			started := time.Now()
			cmd := subgate("report", "--since", "7d", "--html", "/report.html")
			text, err := cmd.Output()
			if times = append(times, time.Since(started)); err != nil || strings.Count(string(text), "wake-ups") != benchAgents {
				b.Fatalf("got %v:\n%s", err, text)
			}
			cpu += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
		}
		slices.Sort(times)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(times[len(times)/2].Seconds(), "median-s")
		b.ReportMetric(cpu.Seconds()/float64(len(times)), "cpu-s")
	})
}

// populate adds the agents, who are all other names for root, so that this process can stand in for their gateways.
func (m *machine) populate() (publishers []*agenda.Publisher) {
	now, users := time.Now(), "root:x:0:0::/:/bin/sh\n"
	within := func(i, n int) time.Time {
		return now.Add(-agentstream.WeekLength / time.Duration(n) * time.Duration(n-i-1))
	}
	status := healthy
	status.Week = &agentstream.Week{Utilization: 0.7, PaceLine: 0.9, ReserveLine: 0.9, ResetsAt: now.Add(time.Hour)}
	for i := range 70 {
		status.Week.History = append(status.Week.History, agentstream.Reading{At: within(i, 70), Utilization: float64(i) / 100})
	}
	days := map[string][]byte{}
	for i := range benchCalls {
		at := within(i, benchCalls)
		days[at.Format(time.DateOnly)] = fmt.Appendf(days[at.Format(time.DateOnly)],
			"2\t%s\t%d\tplan\tada\tsession-%d\twake-up\tscheduled\topus\tdone\t1\t0\t0\t4\t900\t90000\t3000\t2000000\t0\t0\t\t\t3600\t1200000000000\n",
			at.Format("2006-01-02T15:04:05.000Z07:00"), i, i%benchSessions)
	}
	for day, lines := range days {
		m.write("ledger/"+day+".tsv", string(lines))
	}
	gateway := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var answer any = status
		if r.URL.Path == "/v1/usage" {
			since, _ := time.Parse(time.RFC3339, r.FormValue("since"))
			usage, err := ledger.Read(r.Context(), filepath.Join(m.Root, "ledger"), agentstream.UsageQuery{Since: since, By: agentstream.Grouping(r.FormValue("by"))})
			if answer = usage; err != nil || usage.Plan.Calls == 0 {
				m.t.Errorf("the ledger gave no calls: %v", err)
			}
		}
		_ = json.MarshalWrite(w, answer)
	})

	for n := range benchAgents {
		user := fmt.Sprint("agent", n)
		users += user + ":x:0:0::/:/bin/sh\n"
		home := m.add(user, gateway, "")
		m.write(settings.ConfigDir+"/dsh-"+user+".env", "SUBGATE_FORMAT=1\nSUBGATE_PAGE_PORT=1\nDSH_HOME=/home/"+user+"\n")
		sessions := make([]agenda.Session, benchSessions)
		for i := range sessions {
			sessions[i] = agenda.Session{
				ID: fmt.Sprintf("session-%036d", i), Title: "A title of the usual length for a session",
				Reminders: []agenda.Reminder{{ID: "schedule-1", Text: strings.Repeat("Check on it. ", 15), Due: now.Add(10*time.Minute + time.Duration(i)*43*time.Second)}},
				Counts:    []agenda.Count{{Name: "streak", Limit: 6}, {Name: "day", Limit: 48}, {Name: "hour"}, {Name: "auto turns", Limit: 256}},
			}
		}
		journal := agenda.Open(home, discard)
		for i := range benchTurns {
			id := sessions[i%benchSessions].ID
			journal.Record(fmt.Sprint(id, i), agenda.Event{At: within(i, benchTurns), Session: id, Outcome: agenda.WorkDone, Cause: "wake-up", Work: `the reminder "Check on it."`})
		}
		journal.Close()
		publishers = append(publishers, m.runDSH(home, sessions...))
	}
	m.write("etc/passwd", users)
	return publishers
}
