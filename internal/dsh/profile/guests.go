package profile

import (
	"maps"
	"slices"
	"strings"
)

// GuestPrefixes returns every prefix that a profile's files may mean for guests, even in an entry
// that a later one replaces, or beside the config in place of inside it. DSH shows the plugin neither.
func GuestPrefixes(home, name string) (prefixes []string) {
	p, err := open(home, name)
	if err != nil {
		return nil
	}
	for _, entry := range slices.Concat(p.patch.entries, p.homePatch.entries) {
		if !strings.EqualFold(get[string](entry, "id"), rowSubgate) {
			continue
		}
		for _, keys := range []*mapping{entry, get[*mapping](entry, "config")} {
			settings, _, _ := p.config(&row{config: keys})
			prefixes = slices.AppendSeq(prefixes, maps.Keys(settings.Guests))
		}
	}
	return prefixes
}
