// Package host describes DSH to the parts of the bridge process.
package host

import (
	"fmt"
	"log/slog"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/rpc"
	"github.com/subgate/subgate/internal/dsh/tickets"
)

// Host is the DSH process that started this one.
type Host struct {
	// Conn is the connection to the plugin.
	Conn   *rpc.Conn
	Config *config.Config
	Log    *slog.Logger
}

// Guest returns nil unless the session is a guest's, descends from a guest's, or can't be traced and so might.
func (h *Host) Guest(session Session) *tickets.Guest {
	lineage := append([]string{session.ID}, session.Ancestors...)
	guest := h.Config.FindGuest(lineage, session.IsSubagent())
	isOwners := func(id string) bool { return slices.Contains(h.Config.OwnerSessions, id) }
	switch {
	case guest == nil && session.Untraced && !slices.ContainsFunc(lineage, isOwners):
		return &tickets.Guest{IsDoubtful: true, Reason: fmt.Sprintf(
			"This session comes from one that is gone, which may have been a guest's. If it is yours, add %q to the profile key ownerSessions.", session.ID)}
	case guest == nil:
		return nil
	case guest.Prefix == config.Everyone:
		guest.Reason = "This agent is public, so every session is a guest's unless it was created in DSH's page or has one of the owner's prefixes. " +
			"Give guests a gateway with an API key (`subgate agent add --guests`, or the profile key guestGateway). " +
			"If this session is yours, name its prefix (--owner-prefix, or the profile key ownerPrefixes)."
	case slices.Contains(h.Config.UnlistedGuests, guest.Prefix):
		guest.Reason = fmt.Sprintf("Sessions that start with %[1]q were named as guests', but the profile key guests now lacks them. "+
			"List the prefix there, or if they are yours, write %[1]q: false.", guest.Prefix)
	default:
		guest.Reason = fmt.Sprintf("Sessions that start with %[1]q are guests', and so are their forks and sub-agents. "+
			"Give guests a gateway with an API key (`subgate agent add --guests`, or the profile key guestGateway). "+
			"If these sessions are yours, take the prefix back (--owner-prefix, or %[1]q: false under the profile key guests).", guest.Prefix)
	}
	return guest
}

// Session is a session as the plugin's describeSession reports it.
type Session struct {
	ID string `json:"id" ts:"dsh-session.SessionId"`
	// CreatedAt is in Unix milliseconds.
	CreatedAt int64 `json:"createdAt,omitzero"`
	// Cwd is the folder in which the session works now.
	Cwd    string `json:"cwd,omitzero"`
	Origin string `json:"origin,omitzero"`
	// Ancestors are the sessions from which this one was forked or delegated, nearest first.
	Ancestors []string `json:"ancestors,omitzero"`
	// Untraced is true if an older ancestor is lost, and may have been a guest's.
	Untraced bool `json:"untraced,omitzero"`
}

// IsSubagent reports whether another agent started this one, in the background or not.
func (s Session) IsSubagent() bool { return s.Origin == "subagent" }

// Rewrite is a change to a call. The zero value changes nothing.
type Rewrite struct {
	// Args, if set, replaces the call's arguments.
	Args jsontext.Value
	// Note is added to the call's result, for the model, unless the call fails.
	Note string
}
