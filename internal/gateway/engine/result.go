package engine

import (
	"cmp"
	"strings"
	"time"

	"github.com/subgate/subgate/agentstream"
)

// Result is the last output of a turn.
type Result struct {
	// IsError is the only reliable sign of failure, because the frame's subtype is "success" even for a failed model call.
	IsError        bool     `json:"is_error"`
	Text           string   `json:"result"`
	Errors         []string `json:"errors"`
	StopReason     string   `json:"stop_reason"`
	TerminalReason string   `json:"terminal_reason"`
	// Status is the vendor's HTTP status, if it sent one.
	Status int `json:"api_error_status"`
	// UsageByModel is exact, and includes sub-agents and web searches.
	UsageByModel map[string]ModelUsage `json:"model_usage_since_last_result"`
	Problem      Problem               `json:"-"`
}

// ModelUsage is a turn's usage of one model.
type ModelUsage struct {
	Input       int64 `json:"inputTokens"`
	Output      int64 `json:"outputTokens"`
	CacheRead   int64 `json:"cacheReadInputTokens"`
	CacheWrite  int64 `json:"cacheCreationInputTokens"`
	WebSearches int64 `json:"webSearchRequests"`
	// CostUSD is at list price, and includes the searches.
	CostUSD float64 `json:"costUSD"`
}

// Tokens returns the token counts.
func (u ModelUsage) Tokens() agentstream.Usage {
	return agentstream.Usage{InputTokens: u.Input, OutputTokens: u.Output, CacheReadTokens: u.CacheRead, CacheWriteTokens: u.CacheWrite}
}

// Problem is the engine's description of a failed model call, which it sends in a synthetic message.
type Problem struct {
	// Kind is one of the few error kinds that the SDK's types list.
	Kind string `json:"error"`
	// Name is the engine's more specific error code, and VendorName is the vendor's. Either may be empty.
	Name       string `json:"api_error"`
	VendorName string `json:"api_error_code"`
	Details    struct {
		VendorSaid  string     `json:"server_message"`
		Cut         string     `json:"cut"`
		Media       string     `json:"media"`
		MediaReason string     `json:"media_reason"`
		Limit       PlanLimits `json:"rate_limit_info"`
	} `json:"api_error_params"`
}

// Usage returns the turn's total, including sub-agents.
func (r Result) Usage() (total agentstream.Usage) {
	for _, u := range r.UsageByModel {
		total.Add(u.Tokens())
	}
	return total
}

// Ending returns how the turn failed, if it did.
func (r Result) Ending() (ending Ending, failed bool) {
	if !r.IsError {
		return Ending{}, false
	}
	ending = r.ending()
	if said := r.Problem.Details.VendorSaid; ending.Cause == "" {
		ending.Cause = r.reason()
	} else if said != "" {
		ending.Cause += ` ("` + said + `")`
	}
	if resets := r.Problem.Details.Limit.ResetsAt; resets != 0 && ending.Passing {
		ending.RetryAfter = time.Until(time.Unix(resets, 0))
	}
	return ending, true
}

// Failure returns the turn's error, or nil if it has none.
func (r Result) Failure() *agentstream.Error {
	if ending, failed := r.Ending(); failed {
		return ending.Failure()
	}
	return nil
}

// Completed reports whether the model ended the turn, rather than a hook or a limit.
func (r Result) Completed() bool { return r.TerminalReason == "completed" }

// Warning describes anything unusual about a turn that didn't fail. It returns "" if there is nothing.
func (r Result) Warning() string {
	switch {
	case !r.Completed():
		return "the engine ended the turn early: " + r.TerminalReason
	case r.StopReason != "end_turn" && r.StopReason != "stop_sequence":
		return "the answer may be unfinished: the model stopped with the reason " + cmp.Or(r.StopReason, "none")
	case strings.TrimSpace(r.Text) == "":
		return "the model ended the turn with an empty answer"
	default:
		return ""
	}
}

func (r Result) reason() string {
	return cmp.Or(r.Text, strings.Join(r.Errors, "; "), r.TerminalReason, "reason not established")
}
