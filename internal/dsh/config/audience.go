package config

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/subgate/subgate/internal/dsh/tickets"
)

const (
	// Everyone is the key of [Config.Guests] that makes an agent public. It matches each session that isn't known to be the owner's.
	Everyone = "*"
	// PagePrefix is followed by a UUID in the ID of each session that DSH's own page creates or forks.
	PagePrefix = "session-"
)

// `subgate agent add` sets these variables in DSH's environment. They add to the profile's keys,
// so a patch that replaces the row's config can't drop them.
const (
	GuestPrefixesVariable = "SUBGATE_GUEST_PREFIXES"
	OwnerPrefixesVariable = "SUBGATE_OWNER_PREFIXES"
	PublicVariable        = "SUBGATE_PUBLIC"
)

// AudienceVariables lists those variables.
var AudienceVariables = []string{GuestPrefixesVariable, OwnerPrefixesVariable, PublicVariable}

// SplitPrefixes returns the prefixes in the value of [GuestPrefixesVariable] or [OwnerPrefixesVariable].
func SplitPrefixes(value string) (prefixes []string) {
	for prefix := range strings.FieldsSeq(strings.ReplaceAll(value, ",", " ")) {
		prefixes = append(prefixes, withoutWildcard(prefix))
	}
	return prefixes
}

// withoutWildcard reads "chat-*" as "chat-". Taken literally, it would match no guest.
func withoutWildcard(prefix string) string {
	if prefix == Everyone {
		return prefix
	}
	return strings.TrimSuffix(prefix, "*")
}

// GetenvIn returns a lookup in a list of NAME=value that ignores letter case, as `subgate agent add` does.
// Otherwise a name in the wrong case would look right to the operator, and leave guests on the plan.
func GetenvIn(environ []string) func(string) string {
	return func(name string) (value string) {
		for _, entry := range environ {
			if key, text, _ := strings.Cut(entry, "="); strings.EqualFold(key, name) {
				value = text
			}
		}
		return value
	}
}

// ApplyVariables adds the guests and the owner's prefixes that a DSH's environment names.
func (c *Config) ApplyVariables(getenv func(string) string) {
	for _, prefix := range SplitPrefixes(getenv(GuestPrefixesVariable)) {
		c.addGuest(prefix)
	}
	for _, prefix := range SplitPrefixes(getenv(OwnerPrefixesVariable)) {
		c.addOwner(prefix)
	}
	if value := strings.TrimSpace(getenv(PublicVariable)); value != "" {
		public, err := strconv.ParseBool(strings.ToLower(value))
		c.setPublic(public || err != nil)
	}
}

func (c *Config) setPublic(public bool) {
	if public {
		c.addGuest(Everyone)
	} else {
		c.dropUnlistedGuest(Everyone)
	}
}

// addGuest gives a prefix to guests, with the tools that the profile lists for it, if any.
func (c *Config) addGuest(prefix string) {
	isSame := func(other string) bool { return other == prefix }
	c.Guests[prefix] = append([]string{}, c.Guests[prefix]...)
	c.UnlistedGuests, c.FormerGuests = slices.DeleteFunc(c.UnlistedGuests, isSame), slices.DeleteFunc(c.FormerGuests, isSame)
}

func (c *Config) addOwner(prefix string) {
	if !slices.Contains(c.OwnerPrefixes, prefix) {
		c.OwnerPrefixes = append(c.OwnerPrefixes, prefix)
	}
	c.dropUnlistedGuest(prefix)
}

// dropUnlistedGuest stops a prefix from being remembered as a guest prefix, unless it is still configured as one.
func (c *Config) dropUnlistedGuest(prefix string) {
	if _, isListed := c.Guests[prefix]; !isListed {
		c.FormerGuests = append(c.FormerGuests, prefix)
	}
}

// FindGuest returns nil if a session is the owner's. Its lineage runs from the session itself to its oldest ancestor.
//
// One guest's session anywhere in the lineage is enough, and the oldest decides which tools
// apply. So a fork or a sub-agent gains nothing from its own ID.
func (c *Config) FindGuest(lineage []string, isSubagent bool) *tickets.Guest {
	_, isPublic := c.Guests[Everyone]
	for n, id := range slices.Backward(lineage) {
		prefix, isGuest := c.longestPrefix(id)
		// A sub-agent belongs to whoever started it. Of an ancestor we know only the ID, which for a sub-agent is a bare UUID.
		inherits := n < len(lineage)-1 && (n == 0 && isSubagent || n > 0 && isUUID(id))
		if isPublic && !isGuest && !inherits && !c.NamesOwner(id) {
			prefix, isGuest = Everyone, true
		}
		if isGuest {
			return &tickets.Guest{Prefix: prefix, Tools: c.Guests[prefix]}
		}
	}
	return nil
}

// NamesOwner reports whether an ID marks a session as the owner's: DSH's page created it, or the configuration names it.
func (c *Config) NamesOwner(id string) bool {
	prefix, isGuest := c.longestPrefix(id)
	rest, hasPagePrefix := strings.CutPrefix(id, PagePrefix)
	return !isGuest && (prefix != "" || hasPagePrefix && isUUID(rest) || slices.Contains(c.OwnerSessions, id))
}

// longestPrefix returns the longest configured prefix of an ID, or "". A prefix that is configured for both sides goes to guests.
func (c *Config) longestPrefix(id string) (longest string, isGuest bool) {
	for _, prefix := range slices.AppendSeq(slices.Clone(c.OwnerPrefixes), maps.Keys(c.Guests)) {
		if strings.HasPrefix(id, prefix) && len(prefix) > len(longest) {
			longest = prefix
		}
	}
	_, isGuest = c.Guests[longest]
	return longest, isGuest
}

func isUUID(text string) bool {
	parsed, err := uuid.Parse(text)
	return err == nil && parsed.String() == text
}

// OwnerIDPrefixes returns a prefix for each ID that [Config.NamesOwner] accepts.
func (c *Config) OwnerIDPrefixes() []string {
	return slices.Concat(c.OwnerPrefixes, c.OwnerSessions, []string{PagePrefix})
}
