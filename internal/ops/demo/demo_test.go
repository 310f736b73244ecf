package demo_test

import (
	"os/exec"
	"regexp"
	"testing"

	"github.com/subgate/subgate/internal/rig/testbed"
)

func TestDemoNeedsNoAccountAndUsesNone(t *testing.T) {
	t.Parallel()
	cmd := exec.Command(testbed.Binary(t), "demo")
	cmd.Env = []string{"GATEWAY_ENGINE=" + testbed.Engine(t), "ANTHROPIC_BASE_URL=http://model.invalid", "GATEWAY_TOKEN_FILE=/no/such"}
	output, err := cmd.CombinedOutput()
	want := regexp.MustCompile(`(?s)\[Bash uname -sm\]\nIt says: Linux .*spare engine.*\[mcp__host__clock\]\nIt says: \d\d:\d\d:\d\d\n.*` +
		`live engine.*You asked "Which system is this\?"\n  \(live engine: first text in \d+ ms.*` +
		`held after 5 model calls: the plan's five-hour window is 75% used.*The rest of the plan is yours.*` +
		`\$ subgate usage\n.*\nlooping agent +5 .* 100% +\$.*\nyour questions +6 .*\ntotal +11 .*runs: 5, 1 held\n.*` +
		`\$ subgate report\nReport for .*\nThe week is 4\d% used.*\nBilled: \$0.00. Alerts: none.\n\S+: [^\n]* 5 runs.\n$`)
	if err != nil || !want.Match(output) {
		t.Errorf("got %v:\n%s", err, output)
	}
}
