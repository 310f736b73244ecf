package engine

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/subgate/subgate/agentstream"
)

// A run acts on these stop reasons without waiting for the end of the turn.
const (
	stopRefusal     = "refusal"
	stopContextFull = "model_context_window_exceeded"
)

// Ending describes a way in which a turn can fail. docs/errors.md lists them for users.
type Ending struct {
	Code agentstream.Code
	// Passing means that the failure is transient, so a later retry may succeed.
	Passing    bool
	RetryAfter time.Duration
	// Rejected means that no request can succeed with this credential, so the gateway is unhealthy.
	Rejected bool
	// Cause says what happened. If the table leaves it empty, the engine's own message is used.
	Cause string
	// Advice says what to do. If Rejected is set and this is empty, the credential must be replaced.
	Advice string
}

// Failure converts the ending to a run's final event.
func (e Ending) Failure() *agentstream.Error {
	message := e.Cause
	if e.Advice != "" {
		message = strings.TrimSuffix(message, ".") + "; " + e.Advice
	}
	return &agentstream.Error{
		Code: e.Code, Message: message, Passing: e.Passing,
		RetryAfterSeconds: max(0, int64(math.Ceil(e.RetryAfter.Seconds()))),
	}
}

// A run can detect these endings before the engine reports them.
var (
	Refusal = Ending{
		Code: agentstream.CodeRefusal, Cause: "the vendor's safeguards stopped the answer",
		Advice: "the request is not retried: remove the last message, or start a new conversation",
	}
	ContextFull = Ending{
		Code: agentstream.CodeContextOverflow, Cause: "the conversation no longer fits the model's context",
		Advice: "compact or shorten it",
	}
)

// endings classifies failures. The first matching row wins, so specific rows come before general
// ones. Only failures that are known to be transient are marked as Passing.
var endings = []struct {
	// names matches stop reasons, terminal reasons, problem kinds and names, full limits, and HTTP statuses.
	names []string
	// words are lower-case phrases to look for in the vendor's message, for the rejections that have no error code.
	words []string
	Ending
}{
	{names: []string{stopRefusal}, words: []string{"content filtering policy"}, Ending: Refusal},
	{names: []string{stopContextFull, "context_window", "prompt_too_long", "blocking_limit", "rapid_refill_breaker"}, Ending: ContextFull},
	{names: []string{"request_too_large", "413"}, Ending: Ending{
		Code: agentstream.CodeContextOverflow, Cause: "the request is over the vendor's limit of 32 MB",
		Advice: "compact the conversation, or leave out images and documents",
	}},
	{names: []string{"max_tokens", "max_output_tokens"}, Ending: Ending{
		Code: agentstream.CodeMaxTokens, Cause: "the answer reached the limit on its length, and so did each attempt to finish it",
		Advice: "ask for less at a time, or lower the effort",
	}},
	{names: []string{"claude_code_version_too_old"}, Ending: Ending{
		Code: agentstream.CodeEngineOutdated, Cause: "the vendor serves this model only to a newer engine",
		Advice: "choose another model, or upgrade subgate and run `subgate engine install`",
	}},
	{words: []string{"third-party"}, Ending: Ending{
		Code: agentstream.CodeCreditsRequired, Cause: "the vendor bills this request as extra usage, and not to the plan",
		Advice: "turn on extra usage at claude.ai/settings/usage, or use an API key (GATEWAY_AUTH=api-key)",
	}},
	// The message for a full window may mention credits too, but waiting still resolves it.
	{
		names:  []string{"five_hour", "five_hour_line_reached", "seven_day", "seven_day_opus", "seven_day_sonnet", "seven_day_overage_included"},
		Ending: Ending{Code: agentstream.CodeRateLimit, Passing: true},
	},
	{names: []string{"credits_required", "long_context_credits_required"}, words: []string{"extra usage", "usage credits"}, Ending: Ending{
		Code: agentstream.CodeCreditsRequired, Cause: "the plan doesn't cover this model or this length of context without paid credits",
		Advice: "choose another model, or add credits at claude.ai/settings/usage",
	}},

	{names: []string{"oauth_org_not_allowed"}, Ending: Ending{
		Code: agentstream.CodeAuth, Rejected: true, Cause: "the account's plan has ended, is unpaid or doesn't allow the engine",
		Advice: "renew it at claude.ai/settings/billing, or give the gateway another credential",
	}},
	{
		names: []string{"billing_error", "enforced_spend_limit_reached", "contract_spend_limit_reached", "402"},
		words: []string{"credit balance", "specified api usage limits"},
		Ending: Ending{
			Code: agentstream.CodeAuth, Rejected: true, Cause: "the account has no credit left, or has reached its own limit on spending",
			Advice: "add credit or raise the limit in the vendor's console",
		},
	},
	{names: []string{"account_on_hold", "verification_required"}, words: []string{"consumer terms", "updated terms"}, Ending: Ending{
		Code: agentstream.CodeAuth, Rejected: true, Cause: "the vendor wants the account's owner to accept new terms or verify the account",
		Advice: "sign in at claude.ai in a browser, and do what it asks",
	}},
	{words: []string{"organization has been disabled", "disabled organization"}, Ending: Ending{
		Code: agentstream.CodeAuth, Rejected: true, Cause: "the vendor has disabled the account's organization",
		Advice: "ask the vendor's support, or give the gateway another credential",
	}},
	{names: []string{"authentication_failed", "cloud_credential_error", "401", "403"}, Ending: Ending{
		Code: agentstream.CodeAuth, Rejected: true, Cause: "the vendor refused the credential",
	}},

	{names: []string{"rate_limit", "429"}, Ending: Ending{Code: agentstream.CodeRateLimit, Passing: true}},
	{names: []string{"overloaded", "529"}, Ending: Ending{Code: agentstream.CodeOverloaded, Passing: true}},
	{names: []string{"model_not_found", "404"}, Ending: Ending{
		Code: agentstream.CodeInvalidRequest, Cause: "the vendor has no such model, or not for this account",
		Advice: "choose one that GET /v1/models lists",
	}},
	{names: []string{"server_error", "connection_failed", "408", "409", "5xx"}, Ending: Ending{Code: agentstream.CodeUpstream, Passing: true}},
	{names: []string{"invalid_request", "image_error", "4xx"}, Ending: Ending{Code: agentstream.CodeInvalidRequest}},
	{names: []string{"malformed_tool_use_exhausted", "structured_output_retry_exhausted"}, Ending: Ending{
		Code: agentstream.CodeUpstream, Cause: "the model kept writing tool calls that can't be read",
		Advice: "ask again in smaller steps, or choose another model",
	}},
	{names: []string{"max_turns", "budget_exhausted"}, Ending: Ending{
		Code: agentstream.CodeMaxTurns, Advice: "this limit is the engine's own, from its settings or its environment",
	}},
	{names: []string{"unknown", "api_error", "model_error"}, Ending: Ending{Code: agentstream.CodeUpstream}},
}

// ending looks up a failed turn in the table. A failure with no row, such as an aborted turn, is the engine's own.
func (r Result) ending() Ending {
	problem := r.Problem
	names := []string{
		r.StopReason, r.TerminalReason, problem.Kind, problem.Name, problem.VendorName, problem.Details.Cut, problem.Details.Limit.Name,
		strconv.Itoa(r.Status), strconv.Itoa(r.Status/100) + "xx",
	}
	var said string
	if r.Status/100 == 4 {
		said = strings.ToLower(problem.Details.VendorSaid)
	}
	for _, row := range endings {
		if slices.ContainsFunc(row.names, func(name string) bool { return slices.Contains(names, name) }) ||
			slices.ContainsFunc(row.words, func(words string) bool { return strings.Contains(said, words) }) {
			return row.Ending
		}
	}
	return Ending{Code: agentstream.CodeEngineFailed}
}
