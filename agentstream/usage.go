package agentstream

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

// UsageQuery picks and groups the records of a gateway's ledger.
type UsageQuery struct {
	// Since is included and Until is not. Either may be zero, for no bound.
	Since, Until time.Time
	// By may be empty, for only the total.
	By Grouping
}

// Grouping says what the rows of a [UsageReport] stand for.
type Grouping string

// The groupings. Hours and days are the gateway's own: "2027-01-02T13" and "2027-01-02".
const (
	ByCaller       Grouping = "caller"
	ByConversation Grouping = "conversation"
	ByCause        Grouping = "cause"
	ByModel        Grouping = "model"
	ByHour         Grouping = "hour"
	ByDay          Grouping = "day"
)

// MaxUsageRows is the most rows in a [UsageReport].
const MaxUsageRows = 10_000

// UsageReport is the body of GET /v1/usage.
type UsageReport struct {
	// Plan is what the plan covered. Its dollars are a weight, which nobody pays.
	Plan UsageTotals `json:"plan"`
	// Billed is what an API key or extra usage paid for. Its dollars are real money.
	Billed UsageTotals `json:"billed"`
	// Total counts the calls, tokens and runs of both. Its dollars are only the list price of those tokens.
	Total Spent `json:"total"`
	// Rows has the most expensive first, and leaves out the cheapest past [MaxUsageRows].
	Rows []UsageRow `json:"rows"`
	// Unreadable counts the ledger's lines that were left out, because they are damaged.
	Unreadable int64 `json:"unreadable,omitzero"`
}

// UsageTotals is all that was spent of one kind, with what the prompt cache lost and saved.
type UsageTotals struct {
	Spent
	// Rewrites divides [Spent.RewriteUSD] by its reasons.
	Rewrites map[RewriteReason]float64 `json:"rewrites,omitempty"`
	// RenewalUSD is the cost of the calls that only kept a prompt in the cache.
	RenewalUSD float64 `json:"renewalUsd"`
	// SavedUSD is how much more the calls after those renewals would have cost with an expired cache.
	SavedUSD float64 `json:"savedUsd"`
}

// RewriteReason says why a conversation's history was written to the vendor's cache again.
type RewriteReason string

// The reasons for a rewrite.
const (
	RewriteExpired RewriteReason = "expired" // the cache's lifetime had passed since the last call
	RewriteModel   RewriteReason = "model"   // the model had changed
	RewriteTools   RewriteReason = "tools"   // the tools had changed
	RewritePrompt  RewriteReason = "prompt"  // the system prompt or the effort had changed
	RewriteOther   RewriteReason = "other"   // the history was edited, or the vendor dropped it early
)

// Add adds more to t.
func (t *UsageTotals) Add(more UsageTotals) {
	t.Spent.Add(more.Spent)
	t.RenewalUSD += more.RenewalUSD
	t.SavedUSD += more.SavedUSD
	for reason, usd := range more.Rewrites {
		t.AddRewrite(reason, usd)
	}
}

// AddRewrite adds to one entry of Rewrites.
func (t *UsageTotals) AddRewrite(reason RewriteReason, usd float64) {
	if t.Rewrites == nil {
		t.Rewrites = map[RewriteReason]float64{}
	}
	t.Rewrites[reason] += usd
}

// UsageRow is what one group spent. A group that spent both weight and money has a row for each.
type UsageRow struct {
	// Key is empty for the runs that gave no conversation or cause.
	Key string `json:"key"`
	// Billed means that the row's dollars are real money, and not a plan's weight.
	Billed bool `json:"billed,omitzero"`
	Spent
}

// Spent sums some of a ledger's records.
type Spent struct {
	Calls int64 `json:"calls"`
	// CutCalls counts the calls whose end wasn't seen. If there are any, tokens and dollars are lower bounds.
	CutCalls int64 `json:"cutCalls"`
	// EstimatedCalls counts the calls that the gateway priced, because the engine hasn't.
	EstimatedCalls int64 `json:"estimatedCalls"`
	Usage
	// USD is the cost at list price. On a plan it is a weight, not a bill.
	USD float64 `json:"usd"`
	// UnattendedUSD is the part that unattended runs and guests cost.
	UnattendedUSD float64 `json:"unattendedUsd"`
	// RewriteUSD is the part that was spent on writing history to the cache again.
	RewriteUSD float64 `json:"rewriteUsd"`
	// WeekPercent estimates the percent of the plan's week that was used. It is 0 if there is too little data.
	WeekPercent float64 `json:"weekPercent,omitzero"`
	// Runs counts the runs that have ended, of which some were held, cancelled or failed.
	Runs          int64 `json:"runs"`
	HeldRuns      int64 `json:"heldRuns"`
	CancelledRuns int64 `json:"cancelledRuns"`
	FailedRuns    int64 `json:"failedRuns"`
}

// Add adds more to s.
func (s *Spent) Add(more Spent) {
	s.Calls += more.Calls
	s.CutCalls += more.CutCalls
	s.EstimatedCalls += more.EstimatedCalls
	s.Usage.Add(more.Usage)
	s.USD += more.USD
	s.UnattendedUSD += more.UnattendedUSD
	s.RewriteUSD += more.RewriteUSD
	s.WeekPercent += more.WeekPercent
	s.Runs += more.Runs
	s.HeldRuns += more.HeldRuns
	s.CancelledRuns += more.CancelledRuns
	s.FailedRuns += more.FailedRuns
}

// Usage returns what the gateway's ledger holds.
func (c *Client) Usage(ctx context.Context, query UsageQuery) (UsageReport, error) {
	values := url.Values{"by": {string(query.By)}}
	for name, bound := range map[string]time.Time{"since": query.Since, "until": query.Until} {
		if !bound.IsZero() {
			values.Set(name, bound.Format(time.RFC3339Nano))
		}
	}
	return call[UsageReport](ctx, c, http.MethodGet, "/v1/usage?"+values.Encode(), nil)
}
