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
	// Demand says why the session calls the model, and who waits for the answer.
	// It is asked at every step. purpose is empty for a step of a turn.
	Demand(ctx context.Context, session host.Session, purpose string) host.Demand
	// AwaitUnattended returns when no human waits for the session any more. Its one error is that ctx has ended.
	AwaitUnattended(ctx context.Context, session host.Session) error
}
