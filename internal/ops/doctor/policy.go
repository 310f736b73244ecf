package doctor

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/dsh/profile"
	"github.com/subgate/subgate/internal/dsh/tickets"
	"github.com/subgate/subgate/internal/ops/fileperm"
	"github.com/subgate/subgate/internal/peer"
)

func (p dshProfile) checkPolicy(loaded policy.Loaded, err error) finding {
	explain := p.command("policy explain")
	switch remarks := loaded.Remarks(); {
	case err != nil && !filepath.IsAbs(p.Config.LimitsDir):
		return fail("%v", err).withFix("limitsDir is relative, so run this in DSH's working folder, or make it absolute")
	case err != nil:
		return fail("%v", err).withFix("fix that; until then a new DSH applies the strict limits (%s)", explain)
	case len(remarks) > 0:
		return warn("%s", strings.Join(remarks, "; ")).withFix("%s", explain)
	default:
		return pass("valid: %s", strings.Join(loaded.Files, ", "))
	}
}

// checkPolicyRights checks whether the agent's tools could change the agent's own limits.
func (p dshProfile) checkPolicyRights(loaded policy.Loaded) finding {
	if p.Config.Hands == tickets.PlatformHands {
		return p.checkSandbox()
	}
	user, err := peer.ParseUser(p.Config.GatewayUser)
	if err != nil {
		return skip("%v", err)
	}
	// Creating a file in the folder is as effective as editing one, and so is editing the profile, which names the folder.
	for _, path := range append(loaded.Files, p.Config.LimitsDir, filepath.Join(p.Dir, "cordis.patch.yml")) {
		opening, err := fileperm.Of(int(user)).Opening(path)
		if err != nil {
			return skip("%v", err)
		}
		if opening != "" {
			return fail("the policy is writable by the agent: its shell runs as %s, who can write %s", user, opening).
				withFix("run the gateway as a user who can't (sudo subgate agent add USER --allow %s), or set hands: platform", userName(os.Geteuid()))
		}
	}
	return pass("the agent's shell runs as %s, who can't change the policy", user)
}

func (p dshProfile) checkSandbox() finding {
	const remedy = "choose " + profile.SandboxWorkspace + " (DSH_PERMISSION_MODE, or DSH's settings), or hands: engine with a gateway user of its own"
	for _, dsh := range p.running {
		if dsh.variables["DSH_PERMISSION_MODE"] == profile.SandboxOff {
			return fail("the policy is writable by the agent: the running DSH (pid %d) has DSH_PERMISSION_MODE=%s", dsh.pid, profile.SandboxOff).withFix(remedy)
		}
	}
	switch p.SandboxMode {
	case profile.SandboxOff:
		return fail("the policy is writable by the agent: DSH's sandbox is off, so its shell has all the rights of %s", userName(os.Geteuid())).withFix(remedy)
	case profile.SandboxWorkspace:
		return p.checkWorkspaces()
	default:
		return pass("DSH's sandbox is %s", p.SandboxMode)
	}
}

// checkWorkspaces checks whether the policy, or the profile that names it, lies in a folder that the sandbox lets tools write.
func (p dshProfile) checkWorkspaces() finding {
	var writable []string
	for _, dir := range []string{p.Config.LimitsDir, p.Dir} {
		dir, _ = filepath.Abs(dir)
		if resolved, err := filepath.EvalSymlinks(dir); err == nil {
			dir = resolved
		}
		if opening, _ := fileperm.Of(os.Geteuid()).Opening(dir); opening != "" {
			writable = append(writable, dir)
		}
	}
	for _, dir := range writable {
		if folder := p.sessionFolderAround(dir); folder != "" {
			return fail("the policy is writable by the agent: a session works in %s, which holds %s", folder, dir).
				withFix("give DSH and its sessions a folder of their own, and delete those sessions; or move DSH_HOME and limitsDir out of it")
		}
	}
	for _, dir := range writable {
		if isWithin(dir, "/tmp") || isWithin(dir, os.TempDir()) {
			return warn("DSH's sandbox leaves the temporary folder open, and %s is in it", dir).withFix("keep DSH_HOME and limitsDir elsewhere")
		}
	}
	return pass("DSH's sandbox keeps the agent out of %s, which no session's folder holds", p.Config.LimitsDir)
}

// sessionFolderAround returns a folder that contains dir and in which sessions work, or "". It considers the stored sessions, and
// the default folder of each running DSH.
func (p dshProfile) sessionFolderAround(dir string) string {
	for folder := dir; ; folder = filepath.Dir(folder) {
		stored, _ := os.ReadDir(filepath.Join(p.home, sessionsFolder, projectName(folder)))
		if len(stored) > 0 || slices.ContainsFunc(p.running, func(dsh runningDSH) bool { return dsh.cwd == folder }) {
			return folder
		}
		if folder == "/" {
			return ""
		}
	}
}

// sessionsFolder, in a DSH home, has a folder for each project, and in that one for each session.
const sessionsFolder = "sessions"

var (
	separators = regexp.MustCompile(`[/\\:]+`)
	escaped    = regexp.MustCompile(`[^\w.-]`)
)

// projectName returns the name under which DSH stores the sessions that work in folder.
func projectName(folder string) string {
	const maxLength = 251
	name := escaped.ReplaceAllStringFunc(separators.ReplaceAllString(folder, "-"), func(character string) (units string) {
		for _, unit := range utf16.Encode([]rune(character)) {
			units += fmt.Sprintf("~%04X", unit)
		}
		return units
	})
	return fmt.Sprintf("--%.*s--", maxLength, cmp.Or(strings.TrimLeft(name, "-"), "root"))
}

func isWithin(path, dir string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}
