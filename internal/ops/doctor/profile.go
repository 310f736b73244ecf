package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/subgate/subgate/internal/alert"
	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/notify"
	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/dsh/profile"
	"github.com/subgate/subgate/internal/ops/instance"
	"github.com/subgate/subgate/internal/ops/migrate"
	"github.com/subgate/subgate/internal/version"
)

const schedulePackage = "@deepseek-ai/dsh-schedule"

// dshProfile is a DSH profile of our own user that is being checked. State is nil if err is set.
type dshProfile struct {
	*profile.State
	err        error
	home, name string
	running    []runningDSH

	// version is subgate's version, and engine is the path of the engine for the scratch gateway.
	version, engine string
	live            bool
	// watchDir is the state folder of the machine's watcher.
	watchDir string
	// isForRoot is true if root reads the report, and isManaged if systemd runs the profile. They decide which commands we
	// suggest.
	isForRoot, isManaged bool
}

// findProfiles returns the named profiles. With no names, it returns each profile that has or had a bridge, or that can't be read.
func findProfiles(ctx context.Context, options Options) (profiles []dshProfile) {
	home, names := options.DSHHome, options.Profiles
	picked := len(names) > 0
	if !picked && home != "" {
		names = profile.List(home)
	}
	own, err := options.Query.Machine.Find(ctx, options.Query.Own, userName(os.Geteuid()))
	hasUnit := err == nil && own.Instance != nil && own.Instance.DSH != nil
	for _, name := range names {
		p := dshProfile{
			home: home, name: name, running: findRunning(home),
			version: version.String(), engine: engineOf(options.Query.Own), live: options.Live, watchDir: options.Query.Machine.WatchDir(),
			isForRoot: options.ProfilesOnly, isManaged: hasUnit && name == instance.DSHProfile,
		}
		p.State, p.err = profile.Inspect(home, name)
		if picked || p.err != nil || p.Mounted || p.Binary != "" || migrate.HasBridge(p.Rows) {
			profiles = append(profiles, p)
		}
	}
	return profiles
}

func (p dshProfile) check(ctx context.Context) *section {
	s := &section{subject: "DSH profile " + p.name}
	plugin := p.checkPlugin()
	s.add("plugin", plugin)
	if p.err != nil || !p.Mounted {
		return s
	}
	s.add("bridge", p.checkBridge(ctx))
	s.add("keys", p.checkKeys())
	s.add("context window", checkContextWindow(p.Config.ContextWindow))
	s.add("gateway", p.checkGateway(ctx))
	s.add("guests", p.checkGuests(ctx))
	if finding, hasGuests := p.checkAudience(); hasGuests {
		s.add("prefixes", finding)
	}
	loaded, err := policy.Load(p.Config.LimitsDir, p.Config.LimitsAgent)
	s.add("policy", p.checkPolicy(loaded, err))
	s.add("policy rights", p.checkPolicyRights(loaded))
	s.add("reminders", p.checkReminders())
	s.add("alerts", p.checkAlerts())
	s.add("approvals", p.checkApprovals())
	if plugin.outcome == Failed {
		s.skip("the plugin must be fixed first", "DSH")
	} else {
		p.tryDSH(ctx, s, loaded.Policy)
	}
	return s
}

// command returns a subcommand on the profile, as the report's reader must type it.
func (p dshProfile) command(name string) string {
	line := "subgate " + name + " --profile " + p.name
	if p.isForRoot {
		return "sudo -iu " + userName(os.Geteuid()) + " " + line
	}
	return line
}

func (p dshProfile) install() string { return p.command("dsh install") }

// upgrade returns the command that makes DSH run this build's plugin.
func (p dshProfile) upgrade() string {
	if p.isManaged {
		return "sudo subgate agent upgrade " + userName(os.Geteuid())
	}
	return p.install() + ", and restart DSH"
}

func (p dshProfile) checkPlugin() finding {
	switch {
	case p.err != nil:
		return fail("%v", p.err).withFix("fix that, or check DSH_HOME; then: %s", p.install())
	case !p.Mounted:
		return fail("the plugin is not mounted, so no limit applies").withFix("remove any `disabled` from the row subgate, and run: %s", p.install())
	case !p.Current:
		return fail("the plugin, installed by subgate %s, differs from that of %s", p.Version, version.String()).withFix("%s", p.upgrade())
	case unix.Access(p.Binary, unix.X_OK) != nil:
		return fail("the plugin starts %s, which is gone or can't be run", p.Binary).withFix("%s", p.upgrade())
	case migrate.HasBridge(p.Rows):
		return fail("dsh-tool-bridge is mounted too, and would count and remove reminders as well").withFix("disable its row")
	default:
		return pass("mounted and current; it starts %s", p.Binary)
	}
}

func (p dshProfile) checkKeys() finding {
	switch {
	case p.ConfigErr != nil:
		return fail("%v", p.ConfigErr).withFix("fix the row subgate in %s/cordis.patch.yml", p.Dir)
	case len(p.Ignored) > 0:
		return fail("%s", strings.Join(p.Ignored, "; ")).withFix("correct that, and restart DSH")
	case len(p.Config.Unknown) > 0:
		return warn("these have no effect: %s", strings.Join(p.Config.Unknown, ", ")).withFix("correct or remove them; migrate.md lists the old ones")
	case len(p.Expressions) > 0:
		return warn("only DSH can evaluate %s, so the checks below take the default", strings.Join(p.Expressions, ", ")).withFix("write plain values")
	case p.DefaultProvider != config.Provider:
		return warn("new sessions use the provider %s", cmp.Or(p.DefaultProvider, "that DSH picks")).withFix("choose a subgate model in DSH, if that is what you want")
	default:
		return pass("valid, with hands: %s", p.Config.Hands)
	}
}

func (p dshProfile) checkReminders() finding {
	switch {
	case slices.Contains(p.Plugins, schedulePackage):
		return pass("%s is mounted", schedulePackage)
	case !p.CanSchedule:
		return warn("this version of DSH has reminders only in its web app, so the agent can set none").withFix("use the profile web")
	default:
		return fail("%s is not mounted, so the agent can set no reminder", schedulePackage).withFix("enable its row, or run: %s", p.install())
	}
}

// checkAlerts checks that notices can be written, and that something will send alerts. It sends none.
func (p dshProfile) checkAlerts() finding {
	// The watcher checks at least twice a minute.
	const watcherTimeout = 2 * time.Minute
	notices, command := notify.Options{Home: p.home, NoticeDir: p.Config.HeartbeatNoticeDir}, p.Config.AlertCommand
	for _, dsh := range p.running {
		command = cmp.Or(command, dsh.variables["DSH_ALERT_CMD"])
	}
	err := notify.Check(notices)
	if _, lookErr := exec.LookPath(command); command != "" && lookErr != nil {
		err = errors.Join(err, fmt.Errorf("the alert command can't be run: %w", lookErr))
	}
	coverage := alert.ReadCoverage(p.watchDir, time.Now())
	// The watcher takes on a newly added agent at its next check.
	switch isWatched := coverage.HasHome(p.home, command) || p.isManaged && coverage.HasAlerts && command == ""; {
	case err != nil:
		return fail("%v", err).withFix("fix that, then try it: subgate alert test")
	case isWatched && time.Since(coverage.Checked) > watcherTimeout:
		return fail("%s should send this agent's alerts, and has stopped checking", instance.WatchUnitName).withFix("sudo systemctl restart %s", instance.WatchUnitName)
	case isWatched:
		return pass("%s sends the alerts, and notices go to %s", instance.WatchUnitName, notices.Folder())
	case command != "":
		return pass("%s can be run, and notices go to %s", command, notices.Folder())
	}
	remedy := p.install() + " --alert-command PATH"
	if p.isManaged {
		remedy = "sudo subgate alert set --url URL"
	}
	return warn("alerts have no destination, so no one is told when work is late, stuck or lost").withFix("%s; see alerts.md", remedy)
}
