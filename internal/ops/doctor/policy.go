package doctor

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/dsh/profile"
	"github.com/subgate/subgate/internal/dsh/tickets"
	"github.com/subgate/subgate/internal/ops/fileperm"
	"github.com/subgate/subgate/internal/peer"
)

func (p dshProfile) checkPolicy(loaded policy.Loaded, err error) finding {
	explain := "subgate policy explain --profile " + p.name
	switch remarks := loaded.Remarks(); {
	case err != nil && !filepath.IsAbs(p.Config.LimitsDir):
		return fail("%v", err).withFix("limitsDir is relative, so run this in DSH's working folder, or make it absolute")
	case err != nil:
		return fail("%v", err).withFix("mend that; until then a new DSH applies the strict limits (%s)", explain)
	case len(remarks) > 0:
		return warn("%s", strings.Join(remarks, "; ")).withFix("%s", explain)
	default:
		return pass("valid: %s", strings.Join(loaded.Files, ", "))
	}
}

// checkPolicyRights finds out whether the agent's tools can lift the agent's own limits.
func (p dshProfile) checkPolicyRights(loaded policy.Loaded) finding {
	if p.Config.Hands == tickets.PlatformHands {
		return p.checkSandbox()
	}
	user, err := peer.ParseUser(p.gatewayUser())
	if err != nil {
		return skip("%v", err)
	}
	// A new file in the folder counts as much as an edit, and the profile says which folder that is.
	for _, path := range append(loaded.Files, p.Config.LimitsDir, filepath.Join(p.Dir, "cordis.patch.yml")) {
		opening, err := fileperm.Of(int(user)).Opening(path)
		if err != nil {
			return skip("%v", err)
		}
		if opening != "" {
			return fail("the policy is writable by the agent: its shell runs as %s, who can write %s", user, opening).
				withFix("run the gateway as a user who can't (sudo subgate agent add USER --allow %s), or set hands: platform", userName(p.uid))
		}
	}
	return pass("the agent's shell runs as %s, who can't change the policy", user)
}

func (p dshProfile) checkSandbox() finding {
	dir, _ := filepath.Abs(p.Config.LimitsDir)
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	const remedy = "choose " + profile.SandboxWorkspace + " (DSH_PERMISSION_MODE, or DSH's settings), or hands: engine with a gateway user of its own"
	switch pid := p.unsandboxedDSH(); {
	case p.SandboxMode == profile.SandboxOff:
		return fail("the policy is writable by the agent: DSH's sandbox is off, so its shell has all the rights of %s", userName(p.uid)).withFix(remedy)
	case pid != 0:
		return fail("the policy is writable by the agent: the running DSH (pid %d) has DSH_PERMISSION_MODE=%s", pid, profile.SandboxOff).withFix(remedy)
	case p.SandboxMode != profile.SandboxWorkspace:
		return pass("DSH's sandbox is %s", p.SandboxMode)
	case isWithin(dir, "/tmp") || isWithin(dir, os.TempDir()):
		return warn("DSH's sandbox leaves the temporary folder open, and %s is in it", dir).withFix("keep DSH_HOME and limitsDir elsewhere")
	default:
		return pass("DSH's sandbox keeps the agent out of %s, unless a session's folder holds it", dir)
	}
}

func isWithin(path, dir string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}
