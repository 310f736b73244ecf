package dsh

import (
	"context"
	"os"
	"slices"

	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/dsh/lineage"
	"github.com/subgate/subgate/internal/dsh/profile"
	"github.com/subgate/subgate/internal/dsh/rpc"
)

// These are the methods of plugin/session.js.
var (
	noteOpened         = rpc.NewNotification[lineage.Origin](rpc.Bridge, "host/opened")
	methodTrace        = rpc.NewMethod[traceParams, host.Session](rpc.Bridge, "host/trace")
	methodListSessions = rpc.NewMethod[rpc.None, []string](rpc.Plugin, "host/listSessions")
	methodReadOrigin   = rpc.NewMethod[sessionRef, *lineage.Origin](rpc.Plugin, "host/readOrigin")
)

type traceParams struct {
	// Session comes back with its lineage filled in.
	Session host.Session   `json:"session"`
	Origin  lineage.Origin `json:"origin"`
}

type sessionRef struct {
	ID string `json:"id" ts:"dsh-session.SessionId"`
}

// startGuests completes the config's guests, and registers the methods that trace a session to one.
// It comes before any other use of the config.
func startGuests(h *host.Host, profileName string) (stop func(), err error) {
	settings := h.Config
	settings.ApplyVariables(config.GetenvIn(os.Environ()))
	record, err := lineage.Open(settings.Home, h.Log)
	if err != nil {
		return nil, err
	}
	remembered := record.UpdatePrefixes(settings.ListedGuests(), settings.FormerGuests)
	for _, prefix := range remembered {
		if settings.AddUnlistedGuest(prefix) {
			h.Log.Warn("the profile no longer lists a guest prefix, so its sessions get no tools; list it, or set it to false", "prefix", prefix)
		}
	}
	for _, prefix := range profile.GuestPrefixes(settings.Home, profileName) {
		settings.AddUnlistedGuest(prefix)
	}

	isGuest := func(id string) bool { return settings.FindGuest([]string{id}, false) != nil }
	noteOpened.Listen(h.Conn, record.Add)
	methodTrace.Handle(h.Conn, func(ctx context.Context, params traceParams) (host.Session, error) {
		ancestors, isWhole, err := record.Trace(ctx, sessionStore{h.Conn}, params.Origin)
		session := params.Session
		session.Ancestors = ancestors
		// In a home that shows no sign of ever having had a guest, a lost ancestor was the owner's.
		session.Untraced = !isWhole && (len(remembered) > 0 || slices.ContainsFunc(record.Sessions(), isGuest))
		return session, err
	})
	return record.Close, nil
}

// sessionStore is DSH's sessions, live and stored.
type sessionStore struct{ conn *rpc.Conn }

func (s sessionStore) List(ctx context.Context) ([]string, error) {
	return methodListSessions.Call(ctx, s.conn, rpc.None{})
}

func (s sessionStore) Read(ctx context.Context, id string) (*lineage.Origin, error) {
	return methodReadOrigin.Call(ctx, s.conn, sessionRef{id})
}
