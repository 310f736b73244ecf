package engine

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/subgate/subgate/agentstream"
)

const statusOverloaded = 529

// Result ends a turn.
type Result struct {
	// The subtype says "success" even of a failed model call; only IsError can be trusted.
	IsError        bool     `json:"is_error"`
	Text           string   `json:"result"`
	Errors         []string `json:"errors"`
	TerminalReason string   `json:"terminal_reason"`
	APIError       string   `json:"api_error"`
	// Status is the vendor's HTTP status, if it sent one.
	Status       int `json:"api_error_status"`
	UsageByModel map[string]struct {
		Input      int64 `json:"inputTokens"`
		Output     int64 `json:"outputTokens"`
		CacheRead  int64 `json:"cacheReadInputTokens"`
		CacheWrite int64 `json:"cacheCreationInputTokens"`
	} `json:"model_usage_since_last_result"`

	// errorKind is from the message that the engine made up to report the failure.
	errorKind string
}

// Usage is the turn's total, sub-agents included.
func (r Result) Usage() (total agentstream.Usage) {
	for _, u := range r.UsageByModel {
		total.Add(agentstream.Usage{InputTokens: u.Input, OutputTokens: u.Output, CacheReadTokens: u.CacheRead, CacheWriteTokens: u.CacheWrite})
	}
	return total
}

// Failure returns the turn's error, or nil if it has none.
func (r Result) Failure() *agentstream.Error {
	if !r.IsError {
		return nil
	}
	return &agentstream.Error{Code: r.code(), Message: r.reason()}
}

// Completed reports whether the model ended the turn, and not a hook or a limit.
func (r Result) Completed() bool { return r.TerminalReason == "completed" }

// CredentialRefused reports whether the vendor answered that the credential is no good.
func (r Result) CredentialRefused() bool { return r.Status == http.StatusUnauthorized }

func (r Result) reason() string {
	return cmp.Or(r.Text, strings.Join(r.Errors, "; "), r.TerminalReason, "reason not established")
}

func (r Result) code() agentstream.Code {
	switch {
	case r.TerminalReason == "prompt_too_long", r.TerminalReason == "blocking_limit", r.TerminalReason == "rapid_refill_breaker",
		r.Status == http.StatusRequestEntityTooLarge:
		return agentstream.CodeContextOverflow
	case r.TerminalReason == "image_error":
		return agentstream.CodeInvalidRequest
	case r.errorKind == "" && r.Status == 0:
		return agentstream.CodeEngineFailed
	default:
		return upstreamCode(r.Status, r.errorKind)
	}
}

func upstreamCode(status int, kind string) agentstream.Code {
	switch kind {
	case "authentication_failed", "oauth_org_not_allowed", "account_on_hold", "verification_required", "billing_error":
		return agentstream.CodeAuth
	case "rate_limit":
		return agentstream.CodeRateLimit
	case "overloaded":
		return agentstream.CodeOverloaded
	case "invalid_request", "model_not_found":
		return agentstream.CodeInvalidRequest
	}
	switch {
	case status == statusOverloaded:
		return agentstream.CodeOverloaded
	case status == http.StatusTooManyRequests:
		return agentstream.CodeRateLimit
	case status/100 == 4 && status != http.StatusRequestTimeout:
		return agentstream.CodeInvalidRequest
	default:
		return agentstream.CodeUpstream
	}
}
