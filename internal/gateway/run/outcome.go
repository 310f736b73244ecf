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
	// CredentialRefused means that the vendor answered 401.
	CredentialRefused bool
}

// Failure words the error that ended a run as its last event.
func (o Outcome) Failure(err error) *agentstream.Error {
	failure := agentstream.Error{Code: agentstream.CodeEngineFailed, Message: err.Error()}
	if typed, ok := errors.AsType[*agentstream.Error](err); ok {
		failure = *typed
	}
	switch failure.Code {
	case agentstream.CodeRateLimit, agentstream.CodeOverloaded, agentstream.CodeUpstream,
		agentstream.CodeEngineFailed, agentstream.CodeShuttingDown:
		failure.Retryable = !o.ToolsRan
	}
	return &failure
}
