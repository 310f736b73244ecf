package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/dsh/profile"
	"github.com/subgate/subgate/internal/ops/fileperm"
	"github.com/subgate/subgate/internal/textfile"
	"github.com/subgate/subgate/internal/version"
)

const gatewayTimeout = 10 * time.Second

// dshProfile is one DSH profile under examination. State is nil if err is not.
type dshProfile struct {
	*profile.State
	err        error
	home, name string
	// uid is DSH's OS user: we, or if we are root, the profile's owner.
	uid int
}

// findProfiles returns the named profiles, or else each that has or had a bridge, or can't be read.
func findProfiles(home string, names []string) (profiles []dshProfile) {
	picked := len(names) > 0
	if !picked && home != "" {
		names = profile.List(home)
	}
	for _, name := range names {
		p := dshProfile{home: home, name: name, uid: os.Geteuid()}
		if p.State, p.err = profile.Inspect(home, name); p.err == nil {
			if info, err := os.Stat(p.Dir); err == nil && p.uid == 0 {
				p.uid = fileperm.Owner(info)
			}
		}
		if picked || p.err != nil || p.Mounted || p.Binary != "" || p.OldBridge {
			profiles = append(profiles, p)
		}
	}
	return profiles
}

func (p dshProfile) check(ctx context.Context) *section {
	s := &section{subject: "DSH profile " + p.name}
	s.add("plugin", p.checkPlugin())
	if p.err != nil || !p.Mounted {
		s.skip("the plugin is not mounted", "keys", "gateway", "policy", "policy rights", "reminders", "approvals")
		return s
	}
	s.add("keys", p.checkKeys())
	s.add("gateway", p.checkGateway(ctx))
	loaded, err := policy.Load(p.Config.LimitsDir, p.Config.LimitsAgent)
	s.add("policy", p.checkPolicy(loaded, err))
	s.add("policy rights", p.checkPolicyRights(loaded))
	s.add("reminders", p.checkReminders(ctx, loaded.Policy))
	s.add("approvals", p.checkApprovals())
	return s
}

func (p dshProfile) install() string { return "subgate dsh install --profile " + p.name }

func (p dshProfile) checkPlugin() finding {
	switch {
	case p.err != nil:
		return fail("%v", p.err).withFix("mend that, or check DSH_HOME; then: %s", p.install())
	case !p.Mounted:
		return fail("the plugin is not mounted, so no limit holds").withFix("remove any `disabled` from the row subgate, and run: %s", p.install())
	case !p.Current:
		return fail("the plugin, installed by subgate %s, differs from that of %s", p.Version, version.String()).withFix("%s, and restart DSH", p.install())
	case unix.Access(p.Binary, unix.X_OK) != nil:
		return fail("the plugin starts %s, which is gone or can't be run", p.Binary).withFix("%s, and restart DSH", p.install())
	case p.OldBridge:
		return fail("dsh-tool-bridge is mounted too, and would count and remove reminders as well").withFix("disable its row")
	default:
		return pass("mounted and current; it starts %s", p.Binary)
	}
}

func (p dshProfile) checkKeys() finding {
	switch {
	case p.ConfigErr != nil:
		return fail("%v", p.ConfigErr).withFix("mend the row subgate in %s/cordis.patch.yml", p.Dir)
	case len(p.Config.Unknown) > 0:
		return warn("these have no effect: %s", strings.Join(p.Config.Unknown, ", ")).withFix("correct or remove them; migrate.md lists the old ones")
	case len(p.Expressions) > 0:
		return warn("only DSH can work out %s, so the checks below take the default", strings.Join(p.Expressions, ", ")).withFix("write plain values")
	case p.DefaultProvider != config.Provider:
		return warn("new sessions use the provider %s", cmp.Or(p.DefaultProvider, "that DSH picks")).withFix("choose a subgate model in DSH, if that is what you want")
	default:
		return pass("valid, with hands: %s", p.Config.Hands)
	}
}

// gatewayUser returns who must own the gateway. The config's default is our own user, where DSH's is meant.
func (p dshProfile) gatewayUser() string {
	if agentstream.FindSetting(p.Config.Settings, "gatewayUser").Origin == agentstream.OriginDefault {
		return strconv.Itoa(p.uid)
	}
	return p.Config.GatewayUser
}

// checkGateway calls the profile's gateway as the bridge would.
func (p dshProfile) checkGateway(ctx context.Context) finding {
	ctx, cancel := context.WithTimeout(ctx, gatewayTimeout)
	defer cancel()
	client := &agentstream.Client{URL: p.Config.Gateway, Owner: p.gatewayUser()}
	defer client.Close()
	if p.Config.KeyFile != "" {
		var err error
		if client.Key, err = p.readKey(); err != nil {
			return fail("keyFile: %v", err).withFix("put the gateway's key there, for %s to read", userName(p.uid))
		}
	}
	state, err := client.Status(ctx)
	_, refused := errors.AsType[*agentstream.Refusal](err)
	switch {
	case errors.Is(err, agentstream.ErrWrongOwner):
		return fail("%v", errors.Unwrap(err)).withFix("%s --gateway URL --gateway-user USER", p.install())
	case refused, err == nil && p.uid != os.Geteuid() && client.Key == "" && !admits(state, p.uid):
		return fail("%s does not admit DSH's user, %s", client.URL, userName(p.uid)).
			withFix("sudo subgate agent add %s --allow %s, or add that user to GATEWAY_ALLOW_USERS", client.Owner, userName(p.uid))
	case err != nil:
		return fail("%v", err).withFix("start that gateway, or: %s --gateway URL", p.install())
	default:
		return pass("%s is %s's, and admits %s", client.URL, state.Process.User, userName(p.uid))
	}
}

// readKey reads the key file, unless DSH's user couldn't: root must not send a file on that user's word.
func (p dshProfile) readKey() (string, error) {
	readable, err := fileperm.Of(p.uid).CanRead(p.Config.KeyFile)
	if err != nil || !readable {
		return "", cmp.Or(err, fmt.Errorf("%s can't read %s", userName(p.uid), p.Config.KeyFile))
	}
	return textfile.ReadSecret(p.Config.KeyFile)
}

// admits reports whether a gateway takes a user's calls without a key.
func admits(state agentstream.Status, uid int) bool {
	allowed := strings.Split(agentstream.FindSetting(state.Settings, "GATEWAY_ALLOW_USERS").Value, ",")
	return slices.Contains(allowed, userName(uid)) || state.Process.UID == uid
}
