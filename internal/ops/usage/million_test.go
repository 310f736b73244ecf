package usage_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// BenchmarkAMillionRecords runs the real command on a real gateway. On a busy machine, read cpu-ms/op and not the time.
func BenchmarkAMillionRecords(b *testing.B) {
	const records, days = 1_000_000, 400
	for _, sessions := range []int{1000, 50_000, records} {
		b.Run(fmt.Sprint(sessions, " sessions"), func(b *testing.B) {
			g := testbed.Prepare(b, trial.Options{Env: []string{"GATEWAY_SPARES=0"}})
			dir := filepath.Join(g.StateDir, "ledger")
			testbed.Must(b, g.Mkdir(dir))
			for day := range days {
				at := time.Now().AddDate(0, 0, -day)
				var text strings.Builder
				for i, stamp := day, at.Format("2006-01-02T15:04:05.000Z07:00"); i < records; i += days {
					fmt.Fprintf(&text, "2\t%s\tRUNAAAAAAA\tplan\tada\tsession-5f0c8e1a-7b3d-4c2e-9a6f-%012d\twake-up\tunattended\tclaude-opus-5-6\t\t1\t0\t1\t12\t345\t123456\t7890\t%d\t0\t0\t\t1a2b3c4d.5e6f7a8b\t3600\t400000000000\n",
						stamp, i%sessions, 50_000_000+i%sessions)
				}
				testbed.Must(b, g.WriteFile(filepath.Join(dir, at.Format(time.DateOnly)+".tsv"), text.String()))
			}
			testbed.Must(b, g.Start(b.Context()))
			gateway, err := procfs.NewProc(g.PID())
			testbed.Must(b, err)
			gatewayCPU := func() time.Duration {
				stat, err := gateway.Stat()
				testbed.Must(b, err)
				return time.Duration(stat.CPUTime() * float64(time.Second))
			}

			cpu, commandKiB := -gatewayCPU(), int64(0)
			for b.Loop() {
				command := g.Command("usage", "--since", "500d")
				output, err := command.CombinedOutput()
				if err != nil || !strings.Contains(string(output), " 1000000 ") {
					b.Fatalf("got %v:\n%s", err, output)
				}
				cpu += command.ProcessState.UserTime() + command.ProcessState.SystemTime()
				commandKiB = max(commandKiB, command.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)
			}
			status, err := gateway.NewStatus()
			testbed.Must(b, err)
			b.ReportMetric(float64((cpu+gatewayCPU()).Milliseconds())/float64(b.N), "cpu-ms/op")
			b.ReportMetric(float64(status.VmHWM)/(1<<20), "gateway-peak-MiB")
			b.ReportMetric(float64(commandKiB)/(1<<10), "command-peak-MiB")
		})
	}
}
