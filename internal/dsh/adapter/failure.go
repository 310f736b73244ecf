package adapter

import (
	"errors"
	"time"

	"github.com/subgate/subgate/agentstream"
)

// DSH's codes for a failed request. It retries the first three, and answers the fourth
// by compacting the history and trying again.
const (
	codeServer    = "SERVER"
	codeRateLimit = "RATE_LIMIT"
	codeTransport = "TRANSPORT"
	codeOverflow  = "CONTEXT_WINDOW_EXCEEDED"
	codeAuth      = "AUTH"
	codeInvalid   = "INVALID_REQUEST"
	codeMaxTurns  = "MAX_TURNS"

	// finalSuffix makes a code one that DSH doesn't retry.
	finalSuffix = "_FINAL"
)

// toolsRun says which kinds of tool a run has used.
type toolsRun struct{ engine, bridged bool }

// failureOf puts a run's error in DSH's terms.
func failureOf(err error, ran toolsRun) *failure {
	failed, retryable := &failure{Code: codeTransport, Message: err.Error()}, true
	if ended, isEvent := errors.AsType[*agentstream.Error](err); isEvent {
		failed.Code, retryable = codeOfError(ended.Code), ended.Retryable
		failed.RetryAfterMs = (time.Duration(ended.RetryAfterSeconds) * time.Second).Milliseconds()
	} else if refusal, isRefusal := errors.AsType[*agentstream.Refusal](err); isRefusal {
		failed.Code = codeOfRefusal(refusal.Type)
	} else if errors.Is(err, agentstream.ErrWrongOwner) || errors.Is(err, errNoKey) {
		failed.Code = codeAuth
	}

	switch failed.Code {
	case codeServer, codeRateLimit, codeTransport:
		if !retryable || ran.engine || ran.bridged {
			failed.Code += finalSuffix
		}
	case codeOverflow:
		// The results of DSH's tools are in its history, so going on repeats none of them.
		if ran.engine {
			failed.Code += finalSuffix
		}
	}
	return failed
}

func codeOfError(code agentstream.Code) string {
	switch code {
	case agentstream.CodeAuth:
		return codeAuth
	case agentstream.CodeRateLimit:
		return codeRateLimit
	case agentstream.CodeContextOverflow:
		return codeOverflow
	case agentstream.CodeInvalidRequest:
		return codeInvalid
	case agentstream.CodeMaxTurns:
		return codeMaxTurns
	default:
		return codeServer
	}
}

func codeOfRefusal(refusal agentstream.RefusalType) string {
	switch refusal {
	case agentstream.RefusedForbidden, agentstream.RefusedGuest, agentstream.RefusedNoCredential:
		return codeAuth
	case agentstream.RefusedBusy:
		return codeRateLimit
	case agentstream.RefusedShuttingDown:
		return codeServer
	default:
		return codeInvalid
	}
}
