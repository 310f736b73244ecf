// Package host is DSH as each part of the bridge process sees it.
package host

import (
	"context"
	"log/slog"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/rpc"
	"github.com/subgate/subgate/internal/dsh/tickets"
)

// Host is the DSH process that started this one.
type Host struct {
	// Conn leads to the plugin.
	Conn   *rpc.Conn
	Config *config.Config
	Log    *slog.Logger
}

// Guest returns nil unless the session is a guest's or descends from one.
func (h *Host) Guest(session Session) *tickets.Guest {
	return h.Config.Guests.Find(append([]string{session.ID}, session.Ancestors...))
}

// Session is a session's header, as the plugin's describeSession gives it.
type Session struct {
	ID string `json:"id" ts:"dsh-session.SessionId"`
	// CreatedAt is in Unix milliseconds.
	CreatedAt int64  `json:"createdAt,omitzero"`
	Cwd       string `json:"cwd,omitzero"`
	Origin    string `json:"origin,omitzero"`
	// SeedLength is the number of events that a fork inherited.
	SeedLength int `json:"seedLength,omitzero"`
	// Ancestors are the sessions from which this one was forked or delegated, nearest first.
	Ancestors []string `json:"ancestors,omitzero"`
}

// IsSubagent reports whether another agent started this one, in the background or not.
func (s Session) IsSubagent() bool { return s.Origin == "subagent" }

// Rewriter sees each bridged call before it is handed to DSH. It may call into the host.
// It refuses nothing: DSH's own policies, which see the call next, do that.
type Rewriter func(ctx context.Context, session Session, tool string, args jsontext.Value) Rewrite

// Rewrite is a change to a call. The zero value changes nothing.
type Rewrite struct {
	// Args, if set, replaces the call's arguments.
	Args jsontext.Value
	// Note is added to the call's result, for the model, unless the call fails.
	Note string
}
