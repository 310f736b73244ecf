package profile

import (
	"maps"
	"slices"
)

// GuestPrefixes returns every prefix that a profile's files may intend for guests. That includes prefixes that DSH never passes to
// the plugin: those in an entry that it ignores or replaces, and those written beside the config instead of inside it.
func GuestPrefixes(home, name string) (prefixes []string) {
	p, err := open(home, name)
	if err != nil {
		return nil
	}
	for _, entry := range slices.Concat(p.patch.entries, p.homePatch.entries) {
		if !isMeantForSubgate(entry) {
			continue
		}
		for _, keys := range []*Mapping{entry, Get[*Mapping](entry, "config")} {
			settings, _, _ := p.config(&Row{Config: keys})
			prefixes = slices.AppendSeq(prefixes, maps.Keys(settings.Guests))
		}
	}
	return prefixes
}
