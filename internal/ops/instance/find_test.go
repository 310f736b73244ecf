package instance

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/loopback"
	"github.com/subgate/subgate/internal/rig/testbed"
)

// running returns a machine on which those users' gateways run, at ports from 9001.
func running(t *testing.T, users ...string) Machine {
	files, units := map[string]string{}, map[string]string{}
	for n, user := range users {
		files[settings.ConfigDir+"/instance-"+user+".env"] = fmt.Sprint("GATEWAY_PORT=", 9001+n)
		units[user] = "ActiveState=active\n"
	}
	return scratch(t, files, units)
}

func environment(t *testing.T, variables ...string) *settings.Settings {
	own, err := settings.Load(variables)
	testbed.Must(t, err)
	return own
}

func TestFind(t *testing.T) {
	me := caller()
	for _, c := range []struct {
		users            []string
		name, port, want string
	}{
		{[]string{"ada", me}, "", "", me + " " + loopback.URL(9002)},
		{[]string{"ada", me}, "ada", "9002", "ada " + loopback.URL(9001)},
		{[]string{"ada", me}, "", "9001", "ada " + loopback.URL(9001)},
		{[]string{"ada"}, "", "9500", " " + loopback.URL(9500)},
		{nil, "", "", me + " " + loopback.URL(settings.DefaultPort)},
		{[]string{"ada", "bob"}, "eve", "", `there is no agent "eve"; this machine has ada, bob`},
	} {
		agent, err := running(t, c.users...).Find(t.Context(), environment(t, "GATEWAY_PORT="+c.port), c.name)
		got := fmt.Sprint(err)
		if err == nil {
			got = agent.Client().Owner + " " + agent.URL
		}
		if got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestRootGetsEveryAgentOrNamesOne(t *testing.T) {
	testbed.NeedRoot(t)
	m := running(t, "daemon", "nobody")
	agents, err := m.Select(t.Context(), environment(t), nil)
	if err != nil || len(agents) != 2 || agents[0].DSHHome == agents[1].DSHHome || filepath.Base(agents[1].DSHHome) != ".dsh" {
		t.Errorf("got %+v and %v", agents, err)
	}
	if _, err := m.Find(t.Context(), environment(t), ""); err == nil || !strings.HasSuffix(err.Error(), "name an agent: daemon, nobody") {
		t.Errorf("got %v", err)
	}
}

func TestTheKeyIsShownToOneGateway(t *testing.T) {
	file := filepath.Join(t.TempDir(), "key")
	testbed.Must(t, os.WriteFile(file, []byte("secret\n"), 0o600))
	agents, err := running(t, "ada", "bob").All(t.Context(), environment(t, "GATEWAY_PORT=9002", "GATEWAY_KEY_FILE="+file))
	if err != nil || len(agents) != 2 || agents[0].Client().Key != "" || agents[1].Client().Key != "secret" {
		t.Errorf("got %+v and %v", agents, err)
	}
}

func TestAnotherUsersGatewayGetsNothing(t *testing.T) {
	listener, err := loopback.Listen(0)
	testbed.Must(t, err)
	other := &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a request was sent") })}
	go other.Serve(listener) //nolint:errcheck // It ends with Close.
	agent := &Agent{User: "54321", URL: loopback.URL(listener.Addr().(*net.TCPAddr).Port)}
	advice := func() string {
		client := agent.Client()
		defer client.Close()
		_, err := client.Status(t.Context())
		return fmt.Sprint(agent.Explain(err))
	}
	if got := advice(); !strings.Contains(got, "`sudo subgate agent add 54321` makes one") {
		t.Errorf("got %s", got)
	}
	testbed.Must(t, other.Close())
	if got := advice(); !strings.HasSuffix(got, "`subgate serve`") {
		t.Errorf("got %s", got)
	}
}

func TestRootRunsAProgramAsTheAgentAlone(t *testing.T) {
	testbed.NeedRoot(t)
	t.Setenv("ROOTS_SECRET", "1")
	const script = `echo "$(id -un) $DSH_HOME [$ROOTS_SECRET] $(( $(cut -d' ' -f6 /proc/$$/stat) == $$ ))"; printf '  \033[2Jb\n'; yes | head -c 3000000`
	printed, err := (&Agent{User: "nobody", DSHHome: "/srv/dsh"}).output(t.Context(), "/bin/sh", "-c", script)
	if err != nil || !strings.HasPrefix(printed, "nobody /srv/dsh [] 1\n   [2Jb\n") || len(printed) > maxOutputBytes+1 {
		t.Errorf("got %v and %d bytes: %.100q", err, len(printed), printed)
	}
}
