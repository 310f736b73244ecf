package status_test

import (
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/go-cmp/cmp"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/loopback"
	"github.com/subgate/subgate/internal/ops/instance"
	"github.com/subgate/subgate/internal/ops/status"
	"github.com/subgate/subgate/internal/peer"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

func TestTable(t *testing.T) {
	now := time.Date(2027, 1, 4, 12, 0, 0, 0, time.FixedZone("", 3600))
	healthy := &agentstream.Health{OK: true, Token: agentstream.CredentialPresent, SDK: true}
	var table strings.Builder
	testbed.Must(t, status.WriteTable(&table, []*status.Gateway{
		{Agent: "ada", URL: loopback.URL(8788), Health: healthy, Status: &agentstream.Status{
			Runs: agentstream.RunCounts{Active: 1, Done: 214, Failed: 2}, Tokens: agentstream.Usage{InputTokens: 1}, CacheShare: 0.934,
			Windows: []agentstream.PlanWindow{
				{Name: "five_hour", Utilization: 0.42, ResetsAt: now.Add(2 * time.Hour).UTC()},
				{Name: "seven_day", Utilization: 1.04, ResetsAt: now.Add(50 * time.Hour).UTC()},
			},
			LastErrors: []agentstream.PastError{{At: now.Add(-3 * time.Minute), Code: agentstream.CodeUpstream, Message: "one\n\x1b[2Jtwo"}},
		}},
		{Agent: "bob", URL: loopback.URL(8789), Health: &agentstream.Health{Token: agentstream.CredentialRejected, SDK: true}, Status: &agentstream.Status{
			Credential: agentstream.CredentialStatus{Problem: "refused"},
			Windows:    []agentstream.PlanWindow{{Name: "five_hour", Utilization: 0.9, ResetsAt: now.Add(-time.Second)}},
		}},
		{Agent: "cy", URL: loopback.URL(8790), Health: healthy, Problem: "not yours"},
		{Agent: "di", Problem: "failed"},
	}, now))

	want := `AGENT  PORT  HEALTH          ACTIVE  DONE  FAILED  CACHE  PLAN
ada    8788  ok              1       214   2       93%    5h ████░░░░░░  42% resets 14:00  7d ██████████ 104% resets Wed 14:00
bob    8789  token REJECTED  0       0     0       -      5h has reset
cy     8790  ok              -       -     -       -      -
di     -     DOWN            -       -     -       -      -

ada: last error, 3 min ago: upstream: one;  [2Jtwo
bob: refused
cy: not yours
di: failed
`
	if diff := cmp.Diff(want, table.String()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestALiveGateway(t *testing.T) {
	g := testbed.Start(t, trial.Options{})
	_, err := g.Client.Ask(t.Context(), &agentstream.Request{Messages: []agentstream.Message{agentstream.UserText("hello")}})
	testbed.Must(t, err)
	address, _ := url.Parse(g.URL)
	owner := peer.User(g.UID).String()

	// survey describes the gateways of a machine on which user's instance has the port.
	survey := func(t *testing.T, user string) (*status.Gateway, error) {
		machine := instance.Machine{Root: t.TempDir()}
		dir := filepath.Join(machine.Root, settings.ConfigDir)
		testbed.Must(t, os.MkdirAll(dir, 0o755))
		testbed.Must(t, os.WriteFile(filepath.Join(dir, "instance-"+user+".env"), []byte("GATEWAY_PORT="+address.Port()), 0o600))
		own, err := settings.Load([]string{"GATEWAY_PORT=" + address.Port()})
		testbed.Must(t, err)
		gateways, err := status.Survey(t.Context(), status.Query{Machine: machine, Own: own})
		if err != nil || len(gateways) != 1 {
			t.Fatalf("got %d gateways and %v", len(gateways), err)
		}
		return gateways[0], status.Verdict(gateways)
	}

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
	t.Run("once stopped", func(t *testing.T) {
		testbed.Must(t, g.Stop())
		if got, err := survey(t, owner); err == nil || got.Problem != "nothing listens at "+g.URL {
			t.Errorf("got %+v and %v", got, err)
		}
	})
}
