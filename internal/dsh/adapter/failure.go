package adapter

import (
	"errors"
	"strings"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/work/failcode"
)

// failureOf puts a run's error in DSH's terms.
func failureOf(err error, engineToolRan bool) *failure {
	f := &failure{Code: failcode.Transport, Message: err.Error()}
	// DSH's history holds the results of its own tools, so only the engine's could be repeated.
	isTransient, kept := true, false
	if ended, isEvent := errors.AsType[*agentstream.Error](err); isEvent {
		f.Code, f.RetryAfterMs = codeOfError(ended), (time.Duration(ended.RetryAfterSeconds) * time.Second).Milliseconds()
		isTransient, kept = ended.Passing, ended.Kept
	} else if refusal, isRefusal := errors.AsType[*agentstream.Refusal](err); isRefusal {
		f.Code = codeOfRefusal(refusal.Type)
	} else if errors.Is(err, agentstream.ErrWrongOwner) || errors.Is(err, errNoKey) {
		f.Code = failcode.Auth
	}

	switch f.Code {
	case failcode.Server, failcode.RateLimit, failcode.Transport, failcode.EngineDown:
		switch {
		case !isTransient:
			f.Code += failcode.FinalSuffix
		case engineToolRan && kept:
			f.Code += failcode.KeptSuffix
		case engineToolRan:
			f.Code += failcode.CutSuffix
		}
	case failcode.Overflow:
		// A compacted history continues nothing that the gateway kept.
		if engineToolRan {
			f.Code += failcode.FinalSuffix
		}
	case failcode.MaxTurns:
		f.Message += ". Send another message to continue"
	}
	return f
}

func codeOfError(ended *agentstream.Error) string {
	switch ended.Code {
	case agentstream.CodeHeld:
		return failcode.HeldPrefix + strings.ToUpper(string(ended.Reason))
	case agentstream.CodeAuth:
		return failcode.Auth
	case agentstream.CodeRateLimit:
		return failcode.RateLimit
	case agentstream.CodeContextOverflow:
		return failcode.Overflow
	case agentstream.CodeInvalidRequest:
		return failcode.Invalid
	case agentstream.CodeEngineFailed:
		return failcode.EngineDown
	case agentstream.CodeMaxTurns:
		return failcode.MaxTurns
	default:
		return failcode.Server
	}
}

func codeOfRefusal(refusal agentstream.RefusalType) string {
	switch refusal {
	case agentstream.RefusedForbidden, agentstream.RefusedGuest, agentstream.RefusedNoCredential:
		return failcode.Auth
	case agentstream.RefusedBusy:
		return failcode.RateLimit
	case agentstream.RefusedShuttingDown, agentstream.RefusedNoWorkDir:
		return failcode.Server
	default:
		return failcode.Invalid
	}
}
