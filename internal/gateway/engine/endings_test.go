package engine

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/subgate/subgate/internal/rig/testbed"
)

// Each stop reason, terminal reason, kind of error and limit in the SDK's types is here.
// Package gateway's tests take the vendor's answers through the real engine.
func TestEveryEnding(t *testing.T) {
	stop := func(name string) Result { return Result{StopReason: name} }
	terminal := func(name string) Result { return Result{TerminalReason: name} }
	kind := func(name string) Result { return Result{TerminalReason: "api_error", Problem: Problem{Kind: name}} }
	// The vendor may ask for credits whichever limit is full.
	limit := func(name string) Result {
		result := kind("rate_limit")
		result.Problem.VendorName, result.Problem.Details.Limit.Name = "credits_required", name
		return result
	}
	for _, c := range []struct {
		as          func(string) Result
		names, want string
	}{
		{stop, "refusal", "refusal"},
		{stop, "max_tokens", "max_tokens"},
		{stop, "model_context_window_exceeded", "context_overflow"},
		{stop, "end_turn stop_sequence tool_use pause_turn compaction novel", "engine_failed"},

		{terminal, "blocking_limit rapid_refill_breaker prompt_too_long", "context_overflow"},
		{terminal, "image_error", "invalid_request"},
		{terminal, "model_error api_error malformed_tool_use_exhausted structured_output_retry_exhausted", "upstream"},
		{terminal, "max_turns budget_exhausted", "max_turns"},
		{terminal, "five_hour_line_reached", "rate_limit passing"},
		{terminal, "aborted_streaming aborted_tools stop_hook_prevented hook_stopped tool_deferred tool_deferred_unavailable " +
			"background_requested conversation_ended completed turn_setup_failed novel", "engine_failed"},

		{kind, "authentication_failed oauth_org_not_allowed account_on_hold verification_required billing_error cloud_credential_error", "auth rejected"},
		{kind, "rate_limit", "rate_limit passing"},
		{kind, "overloaded", "overloaded passing"},
		{kind, "server_error", "upstream passing"},
		{kind, "invalid_request model_not_found", "invalid_request"},
		{kind, "max_output_tokens", "max_tokens"},
		{kind, "unknown novel", "upstream"},

		{limit, "five_hour seven_day seven_day_opus seven_day_sonnet seven_day_overage_included", "rate_limit passing"},
		{limit, "overage novel", "credits_required"},
	} {
		for name := range strings.FieldsSeq(c.names) {
			result := c.as(name)
			result.IsError = true
			ending, _ := result.Ending()
			got := string(ending.Code)
			if ending.Passing {
				got += " passing"
			}
			if ending.Rejected {
				got += " rejected"
			}
			testbed.Equal(t, name, got, c.want)
		}
	}
}

func TestATurnThatEndsOddlyIsWarnedOf(t *testing.T) {
	for want, result := range map[string]Result{
		"": {TerminalReason: "completed", StopReason: "end_turn", Text: "a"},
		"the model ended the turn with an empty answer":                              {TerminalReason: "completed", StopReason: "end_turn", Text: "\n"},
		"the engine ended the turn early: stop_hook_prevented":                       {TerminalReason: "stop_hook_prevented"},
		"the answer may be unfinished: the model stopped with the reason pause_turn": {TerminalReason: "completed", StopReason: "pause_turn", Text: "a"},
	} {
		testbed.Equal(t, "warning", result.Warning(), want)
	}
}

func TestTheManualHasEachEnding(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/errors.md")
	must(t, err)
	yes := map[bool]string{true: "yes", false: "no"}
	for _, row := range endings {
		want := fmt.Sprintf("\n| `%s` | %s | %s", row.Code, yes[row.Passing], row.Cause)
		testbed.Equal(t, "the manual has a row that starts "+want, strings.Contains(strings.ToLower(string(manual)), strings.ToLower(want)), true)
	}
}
