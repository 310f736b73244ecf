package run

import (
	"errors"

	"github.com/subgate/subgate/agentstream"
)

// Outcome is what is known of a run, however it ended.
type Outcome struct {
	Usage agentstream.Usage
	// ToolsRan means that running the request again could repeat their effects.
	ToolsRan bool
	// Kept means that the same messages go on from the last whole model call. It is for the caller of [Follow] to set.
	Kept bool
	// Rejection says why the vendor takes no request with the credential, and what to do. It is empty if that wasn't seen.
	Rejection string
}

// Failure words the error that ended a run as its last event.
func (o Outcome) Failure(err error) *agentstream.Error {
	// An engine that broke is replaced, and a gateway that shuts down comes back.
	failure := agentstream.Error{Code: agentstream.CodeEngineFailed, Message: err.Error(), Passing: true}
	if typed, ok := errors.AsType[*agentstream.Error](err); ok {
		failure = *typed
	}
	failure.Passing = failure.Passing || failure.Code == agentstream.CodeShuttingDown
	failure.Retryable = failure.Passing && !o.ToolsRan
	failure.Kept = o.Kept
	return &failure
}
