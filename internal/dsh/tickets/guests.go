package tickets

import (
	"slices"
	"strings"
)

// Guests maps a prefix of session ids to the tools that such sessions may use.
// A guest is someone other than the plan's owner.
type Guests map[string][]string

// Guest says why a session is a guest's.
type Guest struct {
	// Prefix is the key of [Guests] that the session's id, or an ancestor's, starts with.
	Prefix string
	// Tools cuts the session's catalog down. It grants nothing.
	Tools []string
	// IsDoubtful is true for a session that can't be traced. It may be the owner's, so no gateway serves it.
	IsDoubtful bool
	// Reason ends a refusal: it says why the session counts as a guest's, and the way out.
	Reason string
}

// DefaultGuests returns the prefixes that are guests' in every profile.
func DefaultGuests() Guests {
	site := []string{"pismo_rukovoditelyu", "pamyat_dlya_gostej", "zapomnit_dannye_gostya", "ostrov_api"}
	return Guests{
		"telegram-site-": site,
		"telegram-gost-": slices.Concat(site, []string{"telegram_send_file", "telegram_make_pdf"}),
	}
}

// Find returns nil unless a session of the lineage, which runs from a session up to its
// oldest ancestor, is a guest's. The oldest such session decides, so a descendant gains
// nothing by its own id, and of the prefixes that fit an id the longest does.
func (g Guests) Find(lineage []string) *Guest {
	for _, id := range slices.Backward(lineage) {
		var longest string
		for prefix := range g {
			if strings.HasPrefix(id, prefix) && len(prefix) > len(longest) {
				longest = prefix
			}
		}
		if longest != "" {
			return &Guest{Prefix: longest, Tools: g[longest]}
		}
	}
	return nil
}
