package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/lineage"
)

// maxPrefixesShown keeps the report short if a channel's IDs share no prefix.
const maxPrefixesShown = 10

// channelPrefix matches an ID up to its first separator, which is usually the channel's name.
var channelPrefix = regexp.MustCompile(`^[^-_:./]*.?`)

// checkAudience lists the prefixes of sessions that are served as the owner's although nothing says that they are.
// It applies only to an agent that has guests.
func (p dshProfile) checkAudience() (_ finding, hasGuests bool) {
	audience := p.Config
	for _, dsh := range p.running {
		audience.ApplyVariables(func(name string) string { return dsh.variables[name] })
	}
	if _, isPublic := audience.Guests[config.Everyone]; isPublic {
		owners := append([]string{"DSH's page"}, audience.OwnerPrefixes...)
		return pass("the agent is public, and only sessions from %s are served as yours", strings.Join(owners, ", ")), true
	}

	listed := audience.ListedGuests()
	hasGuests = len(listed) > 0 || audience.GuestGateway != audience.Gateway
	hasSeenGuest, unclaimed := false, map[string][]string{}
	err := lineage.ReadSessions(p.home, func(session lineage.Origin) {
		switch isRoot := session.Parent == "" && len(session.Inherited) == 0; {
		case audience.FindGuest([]string{session.ID}, false) != nil:
			hasSeenGuest = true
		case isRoot && !audience.NamesOwner(session.ID):
			prefix := channelPrefix.FindString(session.ID)
			unclaimed[prefix] = append(unclaimed[prefix], session.ID)
		}
	})
	remedy := "sudo subgate agent add " + userName(os.Geteuid()) + " --public, or --guest-prefix PREFIX for guests and --owner-prefix PREFIX for your own sessions"
	if !p.isManaged {
		remedy = "set the profile key public, or list each prefix under guests or ownerPrefixes"
	}
	switch hasGuests = hasGuests || hasSeenGuest; {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return skip("%v", err), hasGuests
	case len(unclaimed) > 0:
		return warn("sessions with these prefixes get your plan and your tools: %s", describePrefixes(unclaimed)).withFix("%s", remedy), hasGuests
	case len(listed) == 0 && !hasSeenGuest:
		return warn("only the built-in prefixes are guests', and no session has had one").withFix("%s", remedy), hasGuests
	default:
		return pass("every session so far is a guest's, from DSH's page, or named as yours"), hasGuests
	}
}

func describePrefixes(sessions map[string][]string) string {
	var parts []string
	for _, prefix := range slices.Sorted(maps.Keys(sessions)) {
		if len(parts) == maxPrefixesShown {
			parts = append(parts, fmt.Sprintf("and %d more", len(sessions)-maxPrefixesShown))
			break
		}
		ids := slices.Compact(slices.Sorted(slices.Values(sessions[prefix])))
		parts = append(parts, fmt.Sprintf("%.40q (%d, such as %.60q)", prefix, len(ids), ids[0]))
	}
	return strings.Join(parts, ", ")
}
