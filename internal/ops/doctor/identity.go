package doctor

import (
	"os/user"
	"slices"
	"strconv"
	"strings"

	"github.com/subgate/subgate/internal/ops/fileperm"
	"github.com/subgate/subgate/internal/peer"
)

// rootGroups are those whose members can usually become root.
var rootGroups = []string{"sudo", "wheel", "admin", "docker", "lxd", "disk"}

func (g gateway) checkUser() finding {
	switch {
	case g.WrongOwner:
		return fail("%s", g.Problem).withFix("stop that process, or remove any User= from the unit's drop-ins; then: %s", g.addAgain())
	case g.Status == nil:
		return g.unseen()
	case g.Status.Process.UID == 0:
		return warn("it runs as root, for whom the engine runs no built-in tools").withFix("sudo subgate agent add USER")
	default:
		return pass("the engine's tools run as %s (uid %d)", g.Status.Process.User, g.Status.Process.UID)
	}
}

// checkGroups compares the live process's groups, which were fixed at its start, with those that a new one would get.
func (g gateway) checkGroups() finding {
	if g.Status == nil {
		return g.unseen()
	}
	live := g.Status.Process
	primary, due := []int(nil), fileperm.Of(live.UID).GIDs
	if len(due) > 0 {
		// Whoever starts a process may give it another primary group.
		primary, due = due[:1:1], due[1:]
	}
	if g.Instance != nil {
		for _, name := range g.Instance.Unit.Groups {
			due = append(due, groupID(name))
		}
	}
	missing, extra := groupNames(due, live.GIDs), groupNames(live.GIDs, append(primary, due...))
	powerful := slices.IndexFunc(live.Groups, func(name string) bool { return slices.Contains(rootGroups, name) })

	switch {
	case missing != "" && g.Instance == nil:
		return fail("the live process lacks %s, which its user has", missing).withFix("log in afresh, and %s", g.restart())
	case missing != "":
		return fail("the live process lacks %s, which its user or its unit has", missing).withFix("%s", g.restart())
	case extra != "" && g.Instance != nil:
		return fail("the live process still has %s, which neither its user nor its unit has", extra).withFix("%s", g.restart())
	case powerful >= 0 && live.UID != 0:
		return warn("through group %s the agent may be able to become root, and then nothing is hidden from it", live.Groups[powerful]).
			withFix("give the agent a user without that group")
	default:
		return pass("%s", strings.Join(live.Groups, ", "))
	}
}

// groupNames lists the groups of gids that aren't in except.
func groupNames(gids, except []int) string {
	var names []string
	for _, gid := range gids {
		name := strconv.Itoa(gid)
		if group, err := user.LookupGroupId(name); err == nil {
			name = group.Name
		}
		if !slices.Contains(except, gid) {
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}

// groupID returns the gid of a group that is given by name or number, or -1.
func groupID(name string) int {
	if group, err := user.LookupGroup(name); err == nil {
		name = group.Gid
	}
	if gid, err := strconv.Atoi(name); err == nil {
		return gid
	}
	return -1
}

func userName(uid int) string { return peer.User(uid).String() }
