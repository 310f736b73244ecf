package instance

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/rig/testbed"
)

func TestSetEditsSettingsAndThePolicy(t *testing.T) {
	t.Parallel()
	m := scratch(t, map[string]string{
		adaFile:                "# mine\r\nGATEWAY_PORT=9001\r\ngateway_reserve=lots\r\nGATEWAY_AUTH=login\r\n",
		limitsDir + "/ada.yml": "# mine\nmaxPerDayCount: 5\n",
	}, nil)
	const mcp = `{"a":{"command":"b","args":["c=d,e"]}}`
	gateway, limits, err := parseAssignments([]string{"Gateway_Reserve = 35", "GATEWAY_MCP=" + mcp, "GATEWAY_AUTH=", "MAXPERDAYCOUNT=96", "dayZone=Asia/Tokyo"})
	testbed.Must(t, err)
	i, err := m.plan(Options{User: "ada"}, nil, gateway...)
	testbed.Must(t, err)
	testbed.Must(t, m.save(i, io.Discard))
	testbed.Must(t, m.setLimits("ada", limits, io.Discard))

	saved := m.read("ada")
	if saved.Err != nil || saved.Settings.Reserve != 35 || saved.Settings.Auth != "token" || saved.File.Get("GATEWAY_MCP") != mcp ||
		!strings.HasPrefix(saved.File.String(), "# mine\nGATEWAY_PORT=9001\n") {
		t.Errorf("got %v from:\n%s", saved.Err, saved.File)
	}
	wantFile(t, m, limitsDir+"/ada.yml", 0o644, "# mine\nmaxPerDayCount: 96\ndayZone: Asia/Tokyo\n")
	_, err = policy.Load(m.path(limitsDir), "ada")
	testbed.Must(t, err)
}

func TestAPrefixBelongsToTheSideThatNamedItLast(t *testing.T) {
	t.Parallel()
	m, bin := scratch(t, nil, nil), programs(t, "dsh", "node")
	for _, step := range []struct {
		options    DSHOptions
		want, said string
	}{
		{DSHOptions{}, "||", ""},
		{DSHOptions{GuestPrefixes: []string{"web-*", "mail-, web-"}}, "mail-,web-||", "start with mail- or web- are guests'"},
		{DSHOptions{OwnerPrefixes: []string{"mail-"}, Public: new(true)}, "web-|mail-|true", "DSH's page and those that start with mail-."},
		{DSHOptions{}, "web-|mail-|true", "refused until you add --guests"},
		{DSHOptions{GuestPrefixes: []string{"mail-"}, Public: new(false)}, "mail-,web-||false", "--public prevents that"},
	} {
		step.options.Path = bin
		i := configureDSH(t, m, "ada", step.options)
		file := i.DSH.File
		got := file.Get(config.GuestPrefixesVariable) + "|" + file.Get(config.OwnerPrefixesVariable) + "|" + file.Get(config.PublicVariable)
		var out strings.Builder
		if i.explainAudience(&out); got != step.want || !strings.Contains(out.String(), step.said) || (step.said == "") != (out.Len() == 0) {
			t.Errorf("%+v gave %s and said %q", step.options, got, &out)
		}
	}
}

func TestAGatewayThatServesGuestsIsNotLostByAccident(t *testing.T) {
	t.Parallel()
	m := scratch(t, map[string]string{
		settings.ConfigDir + "/instance-nobody.env": "GATEWAY_PORT=9001\nGATEWAY_AUTH=api-key",
		settings.ConfigDir + "/instance-daemon.env": "GATEWAY_PORT=9002",
		settings.ConfigDir + "/dsh-daemon.env":      "SUBGATE_FORMAT=1\nSUBGATE_PAGE_PORT=9080\nSUBGATE_GUEST_USER=nobody",
	}, map[string]string{"daemon": "UnitFileState=enabled\n"})
	for name, err := range map[string]error{
		"remove":             m.Remove(t.Context(), "nobody", RemoveOptions{Purge: true}, io.Discard),
		"a plan's token":     m.Add(t.Context(), Options{User: "nobody", Auth: "token"}, io.Discard),
		"no port to rely on": m.Add(t.Context(), Options{User: "nobody", Set: []string{"GATEWAY_PORT=0"}}, io.Discard),
	} {
		if err == nil || !strings.Contains(err.Error(), "nobody serves the guests of daemon") {
			t.Errorf("%s: got %v", name, err)
		}
	}
	var out strings.Builder
	testbed.Must(t, m.Remove(t.Context(), "nobody", RemoveOptions{Force: true}, &out))
	if !strings.Contains(out.String(), "The guests of daemon will not be answered") {
		t.Errorf("got %q", &out)
	}
}

func TestAnAgentCannotRemoveItself(t *testing.T) {
	t.Parallel()
	m := scratch(t, map[string]string{adaFile: "", "/proc/self/cgroup": `0::/system.slice/system-subgate\x2ddsh.slice/subgate-dsh@ada.service` + "\n"}, nil)
	if err := m.Remove(t.Context(), "ada", RemoveOptions{}, io.Discard); err == nil || !strings.Contains(err.Error(), "inside ada's own unit") {
		t.Errorf("got %v", err)
	}
	if m.runsInside("a") || m.runsInside("a.a") {
		t.Error("the process is taken to run inside another agent")
	}
}

func TestAnAgentIsMovedIfItsStateIsNewToTheMachine(t *testing.T) {
	t.Parallel()
	m := scratch(t, map[string]string{"/etc/machine-id": "first\n"}, nil)
	stopped, running := &Instance{User: "ada", Unit: Unit{State: stateInactive}}, &Instance{User: "ada", Unit: Unit{State: stateActive}}
	testbed.Equal(t, "a new agent was moved", m.wasMoved(stopped), false)
	testbed.Must(t, os.MkdirAll(m.path(stateRoot, "ada"), 0o700))
	testbed.Equal(t, "an agent with copied state was moved", m.wasMoved(stopped), true)
	testbed.Equal(t, "an earlier release's agent was moved", m.wasMoved(running), false)
	testbed.Must(t, m.recordResidence("ada"))
	testbed.Equal(t, "a removed agent was moved", m.wasMoved(stopped), false)
	testbed.Must(t, os.WriteFile(m.path("/etc/machine-id"), []byte("second\n"), 0o644))
	testbed.Equal(t, "an agent that was copied with its record was moved", m.wasMoved(stopped), true)
}
