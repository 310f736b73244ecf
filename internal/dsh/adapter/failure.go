package adapter

import (
	"errors"
	"strings"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/hold"
)

// The codes of a failed request, as DSH logs them. It retries the first five, as plugin/provider.js
// tells it to, and answers the sixth by compacting the history and trying again.
const (
	CodeServer     = "SERVER"
	CodeRateLimit  = "RATE_LIMIT"
	CodeTransport  = "TRANSPORT"
	CodeEngineDown = "ENGINE_DOWN"
	CodeEmpty      = "EMPTY_RESPONSE"
	CodeOverflow   = "CONTEXT_WINDOW_EXCEEDED"
	CodeAuth       = "AUTH"
	CodeInvalid    = "INVALID_REQUEST"
	CodeMaxTurns   = "MAX_TURNS"
)

// CodeFinalSuffix marks a failure that waiting can't mend. DSH doesn't know such a code, and so doesn't retry it.
const CodeFinalSuffix = "_FINAL"

// failureOf puts a run's error in DSH's terms.
func failureOf(err error, engineToolRan bool) *failure {
	f := &failure{Code: CodeTransport, Message: err.Error()}
	// DSH's history holds the results of its own tools, so only the engine's could be repeated.
	passing, kept := true, false
	if ended, isEvent := errors.AsType[*agentstream.Error](err); isEvent {
		f.Code, f.RetryAfterMs = codeOfError(ended), (time.Duration(ended.RetryAfterSeconds) * time.Second).Milliseconds()
		passing, kept = ended.Passing, ended.Kept
	} else if refusal, isRefusal := errors.AsType[*agentstream.Refusal](err); isRefusal {
		f.Code = codeOfRefusal(refusal.Type)
	} else if errors.Is(err, agentstream.ErrWrongOwner) || errors.Is(err, errNoKey) {
		f.Code = CodeAuth
	}

	switch f.Code {
	case CodeServer, CodeRateLimit, CodeTransport, CodeEngineDown:
		switch {
		case !passing:
			f.Code += CodeFinalSuffix
		case engineToolRan && kept:
			f.Code += hold.KeptSuffix
		case engineToolRan:
			f.Code += hold.CutSuffix
		}
	case CodeOverflow:
		// A compacted history continues nothing that the gateway kept.
		if engineToolRan {
			f.Code += CodeFinalSuffix
		}
	case CodeMaxTurns:
		f.Message += ". Send another message to go on"
	}
	return f
}

func codeOfError(ended *agentstream.Error) string {
	switch ended.Code {
	case agentstream.CodeHeld:
		return hold.HeldPrefix + strings.ToUpper(string(ended.Reason))
	case agentstream.CodeAuth:
		return CodeAuth
	case agentstream.CodeRateLimit:
		return CodeRateLimit
	case agentstream.CodeContextOverflow:
		return CodeOverflow
	case agentstream.CodeInvalidRequest:
		return CodeInvalid
	case agentstream.CodeEngineFailed:
		return CodeEngineDown
	case agentstream.CodeMaxTurns:
		return CodeMaxTurns
	default:
		return CodeServer
	}
}

func codeOfRefusal(refusal agentstream.RefusalType) string {
	switch refusal {
	case agentstream.RefusedForbidden, agentstream.RefusedGuest, agentstream.RefusedNoCredential:
		return CodeAuth
	case agentstream.RefusedBusy:
		return CodeRateLimit
	case agentstream.RefusedShuttingDown, agentstream.RefusedNoWorkDir:
		return CodeServer
	default:
		return CodeInvalid
	}
}
