package config

import (
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/dsh/tickets"
	"github.com/subgate/subgate/internal/jsonx"
)

// likeGuests matches the ways in which people mistype the key "guests".
var likeGuests = regexp.MustCompile(`(?i)^\W*[gq]u?e+s+t?s?([_ -]?(prefixes|sessions))?$`)

// readGuests adds to the default prefixes. If it replaced them, naming a new prefix would turn their guests into the owner.
func (c *Config) readGuests(raw jsontext.Value) (tickets.Guests, error) {
	bad := errors.New("it must map each session id prefix to a list of tools, as in {chat-: [lookup]}, or to false")
	var listed map[string]jsontext.Value
	if json.Unmarshal(raw, &listed, jsonx.Options) != nil || listed[""] != nil {
		return nil, bad
	}
	all := tickets.DefaultGuests()
	for _, prefix := range slices.Sorted(maps.Keys(listed)) {
		var tools []string
		switch {
		case listed[prefix].Kind() == 'f':
			delete(all, withoutWildcard(prefix))
			c.FormerGuests = append(c.FormerGuests, withoutWildcard(prefix))
		case json.Unmarshal(listed[prefix], &tools, jsonx.Options) != nil:
			return nil, bad
		default:
			all[withoutWildcard(prefix)] = tools
		}
	}
	return all, nil
}

// ListedGuests returns the prefixes that the configuration adds to the default ones.
func (c *Config) ListedGuests() []string {
	defaults := tickets.DefaultGuests()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.Guests)), func(prefix string) bool {
		return defaults[prefix] != nil || slices.Contains(c.UnlistedGuests, prefix)
	})
}

// AddUnlistedGuest gives a prefix to guests, with no tools, unless the configuration already says whose it is.
func (c *Config) AddUnlistedGuest(prefix string) (added bool) {
	if _, isListed := c.Guests[prefix]; isListed || prefix == "" || slices.Contains(c.FormerGuests, prefix) {
		return false
	}
	c.Guests[prefix], c.UnlistedGuests = nil, append(c.UnlistedGuests, prefix)
	return true
}

// addStrayGuests treats as a guest prefix anything that could be one under a mistyped or wrongly indented key.
// A wrong guess is harmless, since no session's ID starts with it.
func (c *Config) addStrayGuests(key string, value any) {
	var prefixes []string
	switch value := value.(type) {
	case map[string]any:
		prefixes = slices.Sorted(maps.Keys(value))
		for _, inner := range prefixes {
			c.addStrayGuests(inner, value[inner])
		}
	case []any:
		c.AddUnlistedGuest(key)
		for _, item := range value {
			if likeGuests.MatchString(key) {
				c.addStrayGuests(key, item)
			}
		}
	case bool:
		if value && strings.EqualFold(key, "public") {
			c.AddUnlistedGuest(Everyone)
		}
	case nil:
		c.AddUnlistedGuest(key)
	case string:
		prefixes = []string{value}
	}
	if likeGuests.MatchString(key) {
		for _, prefix := range prefixes {
			c.AddUnlistedGuest(prefix)
		}
	}
}
