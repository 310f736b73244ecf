package tickets

import "slices"

// Guests maps a prefix of session IDs to the tools that such sessions may use.
// A guest is someone other than the plan's owner.
type Guests map[string][]string

// Guest describes a session that belongs to a guest.
type Guest struct {
	// Prefix is the key of [Guests] that matched the session's ID, or an ancestor's.
	Prefix string
	// Tools narrows the session's catalog. It never adds a tool.
	Tools []string
	// IsDoubtful is true for a session that can't be traced. It may be the owner's, so no gateway serves it.
	IsDoubtful bool
	// Reason is appended to a refusal. It says why the session counts as a guest's, and how to change that.
	Reason string
}

// DefaultGuests returns the prefixes that belong to guests in every profile.
func DefaultGuests() Guests {
	site := []string{"pismo_rukovoditelyu", "pamyat_dlya_gostej", "zapomnit_dannye_gostya", "ostrov_api"}
	return Guests{
		"telegram-site-": site,
		"telegram-gost-": slices.Concat(site, []string{"telegram_send_file", "telegram_make_pdf"}),
	}
}
