package agentstream

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

// Spending is the part of a [Status] that says what may be spent, and what is held.
type Spending struct {
	// Windows is empty until the vendor has reported on the plan's limits.
	Windows []PlanWindow `json:"windows"`
	// WindowsAt is the time of the model call that last confirmed them.
	WindowsAt time.Time `json:"windowsAt,omitzero"`
	// Week is nil until the vendor has reported on the current week.
	Week *Week `json:"week,omitzero"`
	// Short means that a window that limits all models has reached the pace line, or is close to the reserve.
	Short      bool       `json:"short,omitzero"`
	ExtraUsage ExtraUsage `json:"extraUsage"`
	Today      Today      `json:"today"`
	// Holds lists what would hold a run now, whether or not one has asked.
	Holds []Hold `json:"holds"`
	// ClockProblem says that the machine's clock is so far ahead that a window can't be seen, if it is.
	ClockProblem string `json:"clockProblem,omitzero"`
	// StateProblem says why the state folder can't be written, if it can't. Requests are still answered.
	StateProblem string `json:"stateProblem,omitzero"`
}

// PlanWindow is one of the plan's usage limits, as the vendor last reported it.
type PlanWindow struct {
	// Name is the vendor's, such as "five_hour" or "seven_day".
	Name string `json:"name"`
	// Utilization runs from 0 to 1.
	Utilization float64   `json:"utilization"`
	ResetsAt    time.Time `json:"resetsAt,omitzero"`
	// Model is the family that the window limits, such as "opus". It is empty if it limits all.
	Model string `json:"model,omitzero"`
	// Full means that the vendor refuses calls until the reset, or bills them as [ExtraUsage].
	Full bool `json:"full,omitzero"`
}

// WeekLength is the length of a weekly window.
const WeekLength = 7 * 24 * time.Hour

// Week describes the weekly window that limits all models. Every amount is a part of that window, from 0 to 1.
type Week struct {
	Utilization float64   `json:"utilization"`
	ResetsAt    time.Time `json:"resetsAt"`
	// PaceLine is the present value of [PaceLine], or 0 if pacing is off.
	PaceLine float64 `json:"paceLine"`
	// UnpacedUntil is set while the owner has lifted the pace.
	UnpacedUntil time.Time `json:"unpacedUntil,omitzero"`
	// ReserveLine is where the reserve begins now.
	ReserveLine float64 `json:"reserveLine"`

	// Forecast is the utilization at the reset if the last day's rate continues, at most 1.
	// It is 0 while there is too little data.
	Forecast float64 `json:"forecast,omitzero"`
	// ReserveAt is when that rate reaches the reserve. It is zero if the reset comes first,
	// and not in the future if the reserve has been reached.
	ReserveAt time.Time `json:"reserveAt,omitzero"`

	// PerUSD estimates what one dollar at list price takes. It is 0 while there is too little data.
	// Other users of the plan can only raise it, so the lowest among a plan's gateways is the best.
	PerUSD float64 `json:"perUsd,omitzero"`
	// USD is what this gateway has taken from the week, at list price.
	USD float64 `json:"usd"`
	// Own estimates what this gateway has used. It is 0 if PerUSD is.
	Own float64 `json:"own,omitzero"`
	// DailyShare is what this gateway's paced work, and also its scheduled work, is sure of each day.
	DailyShare float64 `json:"dailyShare"`
	// PacedToday and ScheduledToday estimate what has been counted against those two shares.
	PacedToday     float64 `json:"pacedToday"`
	ScheduledToday float64 `json:"scheduledToday"`

	// History has a reading for each whole percent that this gateway has seen, oldest first.
	// It starts again when the window resets.
	History []Reading `json:"history"`
}

// Reading is the state of the week at one time.
type Reading struct {
	At          time.Time `json:"at"`
	Utilization float64   `json:"utilization"`
	// USD is what this gateway had spent of the week by then, at list price. Multiply it by [Week.PerUSD].
	USD float64 `json:"usd"`
}

// PaceLine returns how much of a weekly window that resets at resetsAt may be used at a given time before
// paced work is held. The line starts at a seventh and rises toward 95% in six-hour steps, so that
// work runs in stretches and doesn't pay for a cold prompt cache at each percent.
func PaceLine(resetsAt, at time.Time) float64 {
	const start, end, step = 1.0 / 7, 0.95, 6 * time.Hour
	elapsed := WeekLength - min(max(resetsAt.Sub(at), 0), WeekLength)
	return start + (end-start)*float64(elapsed.Truncate(step))/float64(WeekLength)
}

// Today is the spending of the machine's calendar day, in dollars at list price.
type Today struct {
	USD float64 `json:"usd"`
	// UnattendedUSD is the part that counts against the budget: unattended runs, and guests.
	UnattendedUSD float64 `json:"unattendedUsd"`
	// BudgetUSD is 0 if there is no limit.
	BudgetUSD float64 `json:"budgetUsd"`
}

// ExtraUsage describes the paid usage that the vendor sells on top of a plan.
type ExtraUsage struct {
	// Available means that the vendor still answers, and bills it, when a window is full.
	Available bool `json:"available"`
	// InUse means that a call of some model would be billed now.
	InUse bool `json:"inUse"`
}

// Pause holds the gateway's unattended runs and the owner's running turns, for a time or, if that is 0, until [Client.Resume].
func (c *Client) Pause(ctx context.Context, duration time.Duration) (Spending, error) {
	return call[Spending](ctx, c, http.MethodPost, "/v1/pause?for="+url.QueryEscape(duration.String()), nil)
}

// PauseUnattended is like [Client.Pause], but lets the owner's running turns finish.
func (c *Client) PauseUnattended(ctx context.Context, duration time.Duration) (Spending, error) {
	return call[Spending](ctx, c, http.MethodPost, "/v1/pause?only=unattended&for="+url.QueryEscape(duration.String()), nil)
}

// Resume ends a pause. If the plan's figures hold any work, the gateway first asks the vendor for fresh ones.
// The answer lists the holds that remain.
func (c *Client) Resume(ctx context.Context) (Spending, error) {
	return call[Spending](ctx, c, http.MethodPost, "/v1/resume", nil)
}

// ResumeUnpaced is like [Client.Resume], and also lifts the pace for a time. A duration of 0 restores the pace.
func (c *Client) ResumeUnpaced(ctx context.Context, duration time.Duration) (Spending, error) {
	return call[Spending](ctx, c, http.MethodPost, "/v1/resume?unpaced="+url.QueryEscape(duration.String()), nil)
}

// Leave says that no person waits for a conversation any more. The caller's runs in it whose answers
// have begun are unattended from their next model call on, and Leave counts them.
func (c *Client) Leave(ctx context.Context, conversationID string) (runs int, err error) {
	return c.setPresence(ctx, "/v1/leave", url.Values{"conversationId": {conversationID}})
}

// Attend is the reverse of [Client.Leave]: it says that the owner is present in a conversation, and when they last wrote.
// The caller's runs in it are attended from their next model call on, and Attend counts them.
func (c *Client) Attend(ctx context.Context, conversationID string, lastWordAt time.Time) (runs int, err error) {
	return c.setPresence(ctx, "/v1/attend", url.Values{"conversationId": {conversationID}, "lastWordAt": {lastWordAt.Format(time.RFC3339Nano)}})
}

func (c *Client) setPresence(ctx context.Context, path string, query url.Values) (runs int, err error) {
	answer, err := call[struct {
		Runs int `json:"runs"`
	}](ctx, c, http.MethodPost, path+"?"+query.Encode(), nil)
	return answer.Runs, err
}
