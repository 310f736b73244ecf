package engine

import (
	"cmp"
	"strings"
	"time"

	"github.com/subgate/subgate/agentstream"
)

// Result ends a turn.
type Result struct {
	// The subtype says "success" even of a failed model call; only IsError can be trusted.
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

// ModelUsage is what a turn used of one model.
type ModelUsage struct {
	Input       int64 `json:"inputTokens"`
	Output      int64 `json:"outputTokens"`
	CacheRead   int64 `json:"cacheReadInputTokens"`
	CacheWrite  int64 `json:"cacheCreationInputTokens"`
	WebSearches int64 `json:"webSearchRequests"`
	// CostUSD is at list price, and includes the searches.
	CostUSD float64 `json:"costUSD"`
}

// Tokens returns the counts of tokens.
func (u ModelUsage) Tokens() agentstream.Usage {
	return agentstream.Usage{InputTokens: u.Input, OutputTokens: u.Output, CacheReadTokens: u.CacheRead, CacheWriteTokens: u.CacheWrite}
}

// Problem is what the engine says of a failed model call, in a message that it makes up.
type Problem struct {
	// Kind is one of the few that the SDK's types list.
	Kind string `json:"error"`
	// Name is the engine's finer name for it, and VendorName the vendor's. Either may be empty.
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

// Usage is the turn's total, sub-agents included.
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

// Completed reports whether the model ended the turn, and not a hook or a limit.
func (r Result) Completed() bool { return r.TerminalReason == "completed" }

// Warning says what is amiss with a turn that didn't fail, if anything is.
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
