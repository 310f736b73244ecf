package instance

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/tickets"
	"github.com/subgate/subgate/internal/gateway/credential"
)

// validPrefix leaves out quotes, wildcards and invisible characters. A prefix with one of those would match no session.
var validPrefix = regexp.MustCompile(`^[\pL\pN_.:@#+=/~-]+$`)

// setAudience applies --guest-prefix, --owner-prefix and --public. Naming a prefix for one side takes it from the other.
func (d *DSH) setAudience(options DSHOptions) error {
	guests, owners := config.SplitPrefixes(strings.Join(options.GuestPrefixes, ",")), config.SplitPrefixes(strings.Join(options.OwnerPrefixes, ","))
	if options.GuestPrefixes != nil && len(guests) == 0 || options.OwnerPrefixes != nil && len(owners) == 0 {
		return fmt.Errorf("a prefix can't be empty; %s", prefixHint)
	}
	for _, prefix := range slices.Concat(guests, owners) {
		switch isOwners := slices.Contains(owners, prefix); {
		case !validPrefix.MatchString(prefix):
			return fmt.Errorf("%.100q is not a prefix; %s", prefix, prefixHint)
		case isOwners && slices.Contains(guests, prefix):
			return fmt.Errorf("%q is given to both --guest-prefix and --owner-prefix", prefix)
		case isOwners && tickets.DefaultGuests()[prefix] != nil:
			return fmt.Errorf("%q is a built-in guest prefix; if those sessions are yours, write %[1]q: false under the profile key guests", prefix)
		}
	}
	d.editPrefixes(config.GuestPrefixesVariable, guests, owners)
	d.editPrefixes(config.OwnerPrefixesVariable, owners, guests)
	if options.Public != nil {
		d.File.Set(config.PublicVariable, strconv.FormatBool(*options.Public))
	}
	return nil
}

const prefixHint = "give the start of a channel's session IDs, such as webchat-, or use --public to treat every unknown session as a guest's"

func (d *DSH) editPrefixes(variable string, added, removed []string) {
	before := config.SplitPrefixes(d.File.Get(variable))
	after := slices.DeleteFunc(slices.Concat(before, added), func(prefix string) bool { return slices.Contains(removed, prefix) })
	if !slices.Equal(before, after) {
		d.File.Set(variable, strings.Join(slices.Compact(slices.Sorted(slices.Values(after))), ","))
	}
}

// explainAudience says who counts as a guest and what serves them, if the agent is set up for guests at all.
func (i *Instance) explainAudience(out io.Writer) {
	file, gateway := i.DSH.File, i.DSH.guests()
	audience, _ := config.Parse(nil, config.Environment{Getenv: file.Get}) // With no keys, nothing can be invalid.
	switch listed := audience.ListedGuests(); {
	case slices.Contains(listed, config.Everyone):
		fmt.Fprint(out, "Every session is a guest's, except those created in DSH's page")
		if len(audience.OwnerPrefixes) > 0 {
			fmt.Fprintf(out, " and those that start with %s", strings.Join(audience.OwnerPrefixes, " or "))
		}
		fmt.Fprintln(out, ".")
	case len(listed) > 0:
		fmt.Fprintf(out, "Sessions that start with %s are guests'. A session on any other channel gets your plan and a shell; --public prevents that.\n", strings.Join(listed, " or "))
	case gateway != "":
		fmt.Fprintln(out, "Only the built-in prefixes and the profile's are guests'. A session on any other channel gets your plan and a shell; add --public or --guest-prefix PREFIX.")
	default:
		return
	}
	if gateway == "" && i.Settings.Auth != credential.APIKey {
		fmt.Fprintln(out, "Guests are refused until you add --guests AGENT, which names an agent with an API key.")
	}
}
