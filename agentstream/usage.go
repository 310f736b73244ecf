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
	Total Spent `json:"total"`
	// Rows has the dearest first, and leaves out the cheapest past [MaxUsageRows].
	Rows []UsageRow `json:"rows"`
	// Unreadable counts the ledger's lines that were left out, because they are damaged.
	Unreadable int64 `json:"unreadable,omitzero"`
}

// UsageRow is what one group spent.
type UsageRow struct {
	// Key is empty for the runs that gave no conversation or cause.
	Key string `json:"key"`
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

// Leave says that no person waits for a conversation any more. The caller's runs in it whose answers
// have begun are unattended from their next model call on, and Leave counts them.
func (c *Client) Leave(ctx context.Context, conversationID string) (runs int, err error) {
	left, err := call[struct {
		Runs int `json:"runs"`
	}](ctx, c, http.MethodPost, "/v1/leave?conversationId="+url.QueryEscape(conversationID), nil)
	return left.Runs, err
}

// Pause holds the gateway's unattended runs for a time or, if that is 0, until [Client.Resume].
func (c *Client) Pause(ctx context.Context, duration time.Duration) (Spending, error) {
	return call[Spending](ctx, c, http.MethodPost, "/v1/pause?for="+url.QueryEscape(duration.String()), nil)
}

// Resume ends a pause. Other holds stay, and the answer lists them.
func (c *Client) Resume(ctx context.Context) (Spending, error) {
	return call[Spending](ctx, c, http.MethodPost, "/v1/resume", nil)
}
