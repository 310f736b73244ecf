package doctor

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"strings"

	"github.com/subgate/subgate/internal/gateway/engine/install"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/loopback"
	"github.com/subgate/subgate/internal/ops/fileperm"
	"github.com/subgate/subgate/internal/ops/instance"
	"github.com/subgate/subgate/internal/ops/status"
	"github.com/subgate/subgate/internal/peer"
	"github.com/subgate/subgate/internal/version"
)

// gateway is a gateway that is being checked.
type gateway struct {
	*status.Gateway
	// config is what the gateway was or would be started with, as far as we can tell, or nil.
	config *settings.Settings
}

func checkGateway(ctx context.Context, row status.Row, options Options) *section {
	g, s := gateway{Gateway: row.Gateway}, &section{subject: "Gateway at " + row.URL}
	switch own := options.Query.Own; {
	case g.Instance != nil:
		g.config, s.subject = g.Instance.Settings, instance.UnitName(g.Agent)
		s.add("settings", g.checkSettings())
	case g.URL == loopback.URL(own.Port):
		g.config = own
	}
	s.add("process", g.checkProcess())
	s.add("credential", g.checkCredential())
	s.add("secrecy", g.checkSecrecy())
	s.add("user", g.checkUser())
	s.add("groups", g.checkGroups())
	s.add("engine", g.checkEngine())
	s.add("folders", g.checkFolders())
	if options.Live {
		s.add("live answer", g.checkLive(ctx))
	}
	if row.DSH != nil {
		s.add("DSH's work", checkService(row.DSH))
	}
	if g.Instance != nil && g.Instance.DSH != nil {
		s.add("DSH's page", g.checkPage(ctx))
	}
	return s
}

// unseen is the finding for a check that needs the gateway's status when there is none.
func (g gateway) unseen() finding {
	if g.Forbidden {
		return skip("you may not call this gateway; use sudo")
	}
	return skip("the gateway gave no status")
}

// restart returns the command that restarts the gateway.
func (g gateway) restart() string {
	if g.Instance == nil {
		return "restart `subgate serve`"
	}
	return "sudo systemctl restart " + instance.UnitName(g.Agent)
}

// addAgain returns the command that brings an instance up to date.
func (g gateway) addAgain() string { return "sudo subgate agent add " + g.Agent }

// agent returns the identity of the agent's tools: that of the live process, or else what its user would get.
func (g gateway) agent() fileperm.Subject {
	if g.Status != nil {
		return fileperm.Subject{UID: g.Status.Process.UID, GIDs: g.Status.Process.GIDs}
	}
	if user, err := peer.ParseUser(g.Agent); err == nil {
		return fileperm.Of(int(user))
	}
	return fileperm.Of(os.Geteuid())
}

func (g gateway) checkSettings() finding {
	i := g.Instance
	opening, _ := g.agent().Opening(i.SettingsFile)
	readable, _ := g.agent().CanRead(i.SettingsFile)
	changed := ""
	if g.Status != nil {
		changed = i.ChangedSince(g.Status.Process.StartedAt)
	}
	switch {
	case opening != "":
		return fail("%s can change its own settings, through %s", g.Agent, opening).withFix("sudo chown root: %s && sudo chmod go-w %[1]s", opening)
	case errors.Is(i.Err, fs.ErrPermission):
		return skip("only root reads %s; use sudo", i.SettingsFile)
	case i.Err != nil:
		return fail("%v", i.Err).withFix("fix that, then: %s", g.addAgain())
	case i.File.Marked:
		return fail("%s starts with a byte order mark, which systemd misreads", i.SettingsFile).withFix("%s", g.addAgain())
	case len(i.Settings.Unknown) > 0:
		return fail("%s sets %s, which no gateway reads", i.SettingsFile, strings.Join(i.Settings.Unknown, ", ")).withFix("correct or remove that")
	case readable && len(i.Settings.MCP.Secrets()) > 0:
		return fail("%s can read GATEWAY_MCP's secrets in %s", g.Agent, i.SettingsFile).withFix("sudo chmod 600 %s", i.SettingsFile)
	case changed != "":
		return fail("%s changed after the gateway started", changed).withFix("%s", g.addAgain())
	default:
		return pass("%s is valid", i.SettingsFile)
	}
}

func (g gateway) checkProcess() finding {
	switch {
	case g.Forbidden:
		return pass("it answers at %s", g.URL)
	case g.Status == nil && g.Instance != nil:
		return fail("%s", g.Problem).withFix("read `journalctl -u %s`, then: %s", instance.UnitName(g.Agent), g.addAgain())
	case g.Status == nil:
		return fail("%s", g.Problem).withFix("start it, or name the right port with --port; on a server, `sudo subgate agent add USER` makes one")
	case g.Status.Versions.Subgate != version.String():
		return fail("it runs subgate %s, and this is %s", g.Status.Versions.Subgate, version.String()).withFix("%s", g.upgrade())
	default:
		return pass("subgate %s, pid %d, at %s", g.Status.Versions.Subgate, g.Status.Process.PID, g.URL)
	}
}

func (g gateway) upgrade() string {
	if g.Instance == nil {
		return g.restart()
	}
	return "sudo subgate agent upgrade " + g.Agent
}

func (g gateway) checkEngine() finding {
	switch {
	case g.Status == nil && g.Health != nil && !g.Health.SDK:
		return fail("the engine can't start").withFix("run this with sudo, for the reason")
	case g.Status == nil:
		return g.unseen()
	case !g.Health.SDK:
		return fail("%s", g.Status.Engines.Problem).withFix("%s, then: %s", usePinned, g.restart())
	case g.Status.Versions.Engine != install.EngineVersion:
		return fail("it runs engine %s, and subgate relies on %s", g.Status.Versions.Engine, install.EngineVersion).
			withFix("%s, then: %s", usePinned, g.restart())
	}
	if g.Instance != nil {
		pinned, _, _ := install.Path()
		path := cmp.Or(g.Setting("GATEWAY_ENGINE"), pinned)
		// Where root has no copy, a gateway fetches one into its user's home.
		if info, err := os.Stat(path); path == pinned && (err != nil || fileperm.Owner(info) != 0) {
			return fail("root has no copy of the engine, so %s can replace the one in use", g.Agent).withFix("sudo subgate engine install && %s", g.restart())
		}
		if opening, _ := g.agent().Opening(path); opening != "" {
			return fail("%s can replace the engine, through %s, and so take the credential", g.Agent, opening).withFix("make that writable by root alone")
		}
	}
	return pass("version %s starts", g.Status.Versions.Engine)
}

// checkFolders reports problems with the gateway's work folder and state folder.
func (g gateway) checkFolders() finding {
	switch {
	case g.Health != nil && g.Health.Problem != "":
		return fail("%s", g.Health.Problem).withFix("fix that; no restart is needed")
	case g.Status == nil:
		return g.unseen()
	case g.Status.StateProblem != "" || g.Status.Engines.KeepProblem != "":
		return fail("%s", cmp.Or(g.Status.StateProblem, g.Status.Engines.KeepProblem)).
			withFix("make room in %s, and let the gateway's user write there", g.Setting("GATEWAY_STATE_DIR"))
	default:
		return pass("the work folder exists, and no write to the state folder has failed")
	}
}
