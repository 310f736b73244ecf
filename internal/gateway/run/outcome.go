package run

import (
	"errors"

	"github.com/subgate/subgate/agentstream"
)

// Outcome is what is known about a run, however it ended.
type Outcome struct {
	Usage agentstream.Usage
	// ToolsRan means that tools have run, so running the request again could repeat their effects.
	ToolsRan bool
	// Kept means that posting the same messages resumes from the last complete model call. The caller of [Follow] sets it.
	Kept bool
	// Rejection says why the vendor rejects every request with the credential, and what to do. It is empty if that didn't happen.
	Rejection string
}

// Failure converts the error that ended a run to the run's final event.
func (o Outcome) Failure(err error) *agentstream.Error {
	// These failures are transient: a broken engine is replaced, and a gateway that shuts down is restarted.
	failure := agentstream.Error{Code: agentstream.CodeEngineFailed, Message: err.Error(), Passing: true}
	if typed, ok := errors.AsType[*agentstream.Error](err); ok {
		failure = *typed
	}
	failure.Passing = failure.Passing || failure.Code == agentstream.CodeShuttingDown
	failure.Retryable = failure.Passing && !o.ToolsRan
	failure.Kept = o.Kept
	return &failure
}
