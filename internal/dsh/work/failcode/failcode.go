// Package failcode defines the codes with which a model call or a turn fails, as DSH logs them, and what each means for the work.
//
// Only the codes that are listed as final end a piece of work. Any other code, including one that this package
// has never heard of, is transient: the work is retried.
package failcode

import (
	"slices"
	"strings"
)

// The codes that subgate's provider and plugin give.
const (
	Server     = "SERVER"
	RateLimit  = "RATE_LIMIT"
	Transport  = "TRANSPORT"
	EngineDown = "ENGINE_DOWN"
	BridgeDown = "BRIDGE_DOWN"
	Empty      = "EMPTY_RESPONSE"
	Auth       = "AUTH"
	Invalid    = "INVALID_REQUEST"
	MaxTurns   = "MAX_TURNS"
	// Overflow makes DSH compact the history and try again. It is final only if the turn ends with it.
	Overflow = "CONTEXT_WINDOW_EXCEEDED"
)

// The marks that are added to a code.
const (
	// HeldPrefix is followed by the reason for one of the gateway's holds, in upper case.
	HeldPrefix = "HELD_"
	// FinalSuffix marks a failure that waiting can't repair.
	FinalSuffix = "_FINAL"
	// CutSuffix marks a transient failure after which the same request could repeat one of the engine's own tools.
	CutSuffix = "_CUT"
	// KeptSuffix marks a transient failure after which the same request continues from the results of the engine's own tools.
	KeptSuffix = "_KEPT"
)

// The reasons for which work waits after a failure, besides the gateway's holds.
const (
	ReasonOutage     = "outage"
	ReasonRateLimit  = "rate-limit"
	ReasonCredential = "credential"
	// ReasonError stands for any failure that isn't known to come from the model's provider.
	ReasonError = "error"
)

var (
	final = []string{Invalid, MaxTurns, Overflow, "UNKNOWN_MODEL", "UNSUPPORTED_CONTENT", "UNSUPPORTED_OPTION", "UNSUPPORTED_REASONING_EFFORT"}

	reasons = map[string]string{
		Server: ReasonOutage, Transport: ReasonOutage, "TIMEOUT": ReasonOutage, EngineDown: ReasonOutage, BridgeDown: ReasonOutage,
		RateLimit: ReasonRateLimit, "QUOTA": ReasonRateLimit,
		Auth: ReasonCredential, "MISSING_CREDENTIAL": ReasonCredential, "INVALID_CREDENTIAL": ReasonCredential,
	}
)

// RetriedByDSH returns the codes that DSH itself may retry, because the same request repeats no tool.
func RetriedByDSH() []string {
	return []string{Server, RateLimit, Transport, EngineDown, Empty, BridgeDown, Server + KeptSuffix, RateLimit + KeptSuffix, EngineDown + KeptSuffix}
}

// IsFinal reports whether retrying is known to be useless.
func IsFinal(code string) bool {
	return strings.HasSuffix(code, FinalSuffix) || slices.Contains(final, code)
}

// IsHeld reports whether the code is that of one of the gateway's holds.
func IsHeld(code string) bool { return strings.HasPrefix(code, HeldPrefix) }

// Base returns a transient code without its suffix.
func Base(code string) string {
	return strings.TrimSuffix(strings.TrimSuffix(code, CutSuffix), KeptSuffix)
}

// Reason returns the word under which work that waits after a transient failure is listed.
func Reason(code string) string {
	if hold, isHeld := strings.CutPrefix(Base(code), HeldPrefix); isHeld {
		return strings.ToLower(hold)
	}
	if reason, isKnown := reasons[Base(code)]; isKnown {
		return reason
	}
	return ReasonError
}
