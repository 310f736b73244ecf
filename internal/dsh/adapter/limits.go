package adapter

import (
	"context"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/dsh/host"
)

// The purposes of a run that is no step of a turn.
const (
	PurposeTitle   = "title"
	PurposeSummary = "summary"
	PurposeSearch  = "search"
)

// Limits is the part of the bridge process that limits and holds unattended work.
type Limits interface {
	// Rewrite sees each bridged call before it is handed to DSH. It may call the plugin.
	// It refuses nothing: DSH's own policies, which see the call next, do that.
	Rewrite(ctx context.Context, session host.Session, tool string, args jsontext.Value) host.Rewrite
	// Cause says why the session is at work, and whether no human waits for it.
	// It is asked at every step. purpose is empty for a step of a turn.
	Cause(ctx context.Context, session host.Session, purpose string) (cause string, unattended bool)
	// AwaitUnattended returns when no human waits for the session any more. Its one error is that ctx has ended.
	AwaitUnattended(ctx context.Context, session host.Session) error
}
