package instance

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/fileio"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// upgradable returns a machine with one agent: an idle gateway, and a DSH whose unit is as dsh says and whose
// sessions are those given. Its systemd starts and stops nothing, and adds to asked what it was told to.
func upgradable(t *testing.T, g *trial.Gateway, dsh string, sessions ...agenda.Session) (m Machine, asked *[]string) {
	account, err := user.LookupId(strconv.Itoa(g.UID))
	testbed.Must(t, err)
	name := account.Username
	m = scratch(t, map[string]string{
		settings.ConfigDir + "/instance-" + name + ".env": "GATEWAY_ENGINE=" + testbed.Engine(t),
		settings.ConfigDir + "/dsh-" + name + ".env":      "SUBGATE_FORMAT=1\nSUBGATE_PAGE_PORT=9080\nDSH_HOME=/dsh",
	}, nil)
	asked = new([]string)
	m.Systemctl = func(_ context.Context, args ...string) (string, error) {
		if args[0] == "show" {
			units := []string{"ActiveState=active\nStatusText=listening on " + g.URL, dsh, dsh}
			return strings.Join(units[:len(args)-2], "\n\n"), nil
		}
		*asked = append(*asked, strings.Join(args, " "))
		if slices.Equal(args, []string{"restart", DSHUnitName(name)}) {
			return "", errNoDSH
		}
		return "", nil
	}

	testbed.Must(t, fileio.MakeOpenFolder(m.path("/dsh")))
	publisher := agenda.Open(m.path("/dsh"), slog.New(slog.DiscardHandler))
	t.Cleanup(publisher.Close)
	publisher.Claim()
	for _, session := range sessions {
		publisher.Set(session)
	}
	testbed.Eventually(t, "the agenda is written", func() bool {
		published, err := agenda.Read(m.path("/dsh"))
		return err == nil && len(published.Sessions) == len(sessions)
	})
	return m, asked
}

var errNoDSH = errors.New("this machine has no DSH to start")

func TestUpgrade(t *testing.T) {
	g := testbed.Start(t, trial.Options{})

	// A guest's turn runs on another gateway, and one on another provider on none.
	t.Run("waits for a turn of which the gateway knows nothing", func(t *testing.T) {
		for _, c := range []struct {
			session agenda.Session
			isCut   bool
		}{
			{agenda.Session{ID: "working", Busy: true}, true},
			{agenda.Session{ID: "held", Busy: true, Waiting: true}, false},
			{agenda.Session{ID: "idle", Title: "Idle"}, false},
		} {
			m, _ := upgradable(t, g, "ActiveState=active", c.session)
			var out strings.Builder
			err := m.Upgrade(t.Context(), nil, time.Millisecond, &out)
			if !errors.Is(err, errNoDSH) || strings.Contains(out.String(), "Waiting up to") != c.isCut || strings.Contains(out.String(), "interrupted") != c.isCut {
				t.Errorf("with a session that is %s, got %v and:\n%s", c.session.ID, err, &out)
			}
		}
	})

	t.Run("leaves off a DSH that was turned off", func(t *testing.T) {
		m, asked := upgradable(t, g, "ActiveState=inactive\nUnitFileState=disabled")
		err := m.Upgrade(t.Context(), nil, time.Millisecond, io.Discard)
		if all := strings.Join(*asked, "\n"); err != nil || !strings.Contains(all, "restart gateway@") || strings.Contains(all, "subgate-dsh@") {
			t.Errorf("got %v, and systemd was told:\n%s", err, all)
		}
		if recorded, _ := filepath.Glob(m.residenceFile("*")); len(recorded) != 1 {
			t.Errorf("the agents recorded as this machine's are %v", recorded)
		}
	})
}
