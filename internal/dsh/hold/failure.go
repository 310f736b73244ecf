package hold

import (
	"fmt"
	"strings"
	"time"

	"github.com/subgate/subgate/agentstream"
)

const (
	// The pause before a try grows from firstPause to longestPause.
	firstPause   = 5 * time.Second
	longestPause = 5 * time.Minute
	// maxStrikes is how many tries in a row may cost something, or crash, and get no further.
	maxStrikes = 5
)

// The marks that package adapter puts on a failure's code.
const (
	// HeldPrefix is followed by the reason for one of the gateway's holds, in upper case. DSH doesn't retry it.
	HeldPrefix = "HELD_"
	// CutSuffix marks a passing failure after which the same request could repeat one of the engine's tools. DSH doesn't retry it.
	CutSuffix = "_CUT"
	// KeptSuffix marks a passing failure after which the same request goes on from the results of the
	// engine's own tools. So the run got further, though it finished no step. DSH retries it.
	KeptSuffix = "_KEPT"
)

// Codes of failures. The first are those that package adapter and DSH give, and the last three our own.
const (
	codeRateLimit = "RATE_LIMIT"
	codeMaxTurns  = "MAX_TURNS"

	codeMaxTokens   = "MAX_TOKENS"
	codeInterrupted = "INTERRUPTED"
	codeRefused     = "REFUSED_BY_PLUGIN"
)

// passing has each failure that waiting can mend, besides the gateway's holds. No other is tried again.
var passing = map[string]struct {
	reason  Reason
	isCrash bool
}{
	"SERVER":             {reason: Outage},
	"TRANSPORT":          {reason: Outage},
	"TIMEOUT":            {reason: Outage},
	codeRateLimit:        {reason: RateLimit},
	"AUTH":               {reason: Credential},
	"MISSING_CREDENTIAL": {reason: Credential},
	"INVALID_CREDENTIAL": {reason: Credential},
	"BRIDGE_DOWN":        {Outage, true},
	"ENGINE_DOWN":        {Outage, true},
	codeInterrupted:      {Restart, true},
	codeRefused:          {Outage, true},
}

// Failure is why a model call failed, as DSH logs it.
type Failure struct {
	Code         string `json:"code"`
	Message      string `json:"message"`
	RetryAfterMs int64  `json:"retryAfterMs,omitzero"`
}

func (f Failure) base() string {
	return strings.TrimSuffix(strings.TrimSuffix(f.Code, CutSuffix), KeptSuffix)
}

func (f Failure) isHeld() bool { return strings.HasPrefix(f.Code, HeldPrefix) }

// reason is empty if waiting can't mend the failure.
func (f Failure) reason() Reason {
	if f.isHeld() {
		return Reason(strings.ToLower(strings.TrimPrefix(f.base(), HeldPrefix)))
	}
	return passing[f.base()].reason
}

// trouble is a run of failures, of which it holds the last.
type trouble struct {
	Failure
	at             time.Time
	tries, strikes int
	// wasMidStep means that the model had begun on the step.
	wasMidStep bool
}

func (l *Log) fail(f Failure, at time.Time) {
	t := &l.Turn
	// A run that the gateway or the plan stops has lost nothing, however long its step. Nor has one that
	// was kept: with the engine's own tools, one step may be a whole turn.
	spared := f.isHeld() || f.base() == codeRateLimit && f.RetryAfterMs > 0 || strings.HasSuffix(f.Code, KeptSuffix)
	if spared && t.paid {
		l.noteProgress()
	}
	if l.trouble == nil || spared && t.paid {
		l.trouble = &trouble{}
	}
	l.trouble.Failure, l.trouble.at, l.trouble.wasMidStep = f, at, t.paid || f.base() != f.Code
	if t.Attended { // DSH retries a human's turn by its own rule.
		l.trouble.tries, l.trouble.strikes = 1, 0
	} else if l.trouble.tries++; !spared && (t.paid || passing[f.base()].isCrash) {
		l.trouble.strikes++
	}
	for i := range t.work {
		t.work[i].Since, t.work[i].touched = earliest(t.work[i].Since, at), at
	}
	t.paid, t.failed = false, true
}

func (t *trouble) isFinal() bool { return t.reason() == "" || t.strikes >= maxStrikes }

// verdict is the failure to report of work that is given up.
func (t *trouble) verdict() Failure {
	f := t.Failure
	if t.strikes >= maxStrikes {
		f.Message = fmt.Sprintf("%d tries in a row got no further; the last one: %s", t.strikes, f.Message)
	}
	return f
}

func (t *trouble) retryAfter() time.Duration { return time.Duration(t.RetryAfterMs) * time.Millisecond }

// isLong reports whether the wait is known to be long, so that a session is better off idle.
func (t *trouble) isLong() bool {
	return t.reason() == Reason(agentstream.HoldPaused) || t.RetryAfterMs > 0 && (t.isHeld() || t.retryAfter() > time.Minute)
}

// Pause returns how long to wait after so many failed tries, counted from 1.
func Pause(tries int) time.Duration { return min(firstPause<<min(tries-1, 10), longestPause) }

// Gateway is the gateway's last word. The zero value is none.
type Gateway struct {
	// At is when it was asked, and answered that Holds are in force.
	At    time.Time
	Holds []agentstream.Hold
	// MendedAt is when it was last seen to get better: it came back, or got a credential or room in a window.
	MendedAt time.Time
	// CacheLife is how long the vendor keeps a prompt.
	CacheLife time.Duration
}

// end returns when the failure's cause is known to end, and when the next try is due. Either is zero if it isn't known.
func (t *trouble) end(g Gateway) (known, due time.Time) {
	afterPause := t.at.Add(Pause(t.tries))
	if t.RetryAfterMs > 0 {
		known = t.at.Add(t.retryAfter())
	}
	lifted, endless := t.isHeld() && g.At.After(t.at), t.reason() == Reason(agentstream.HoldPaused) && known.IsZero()
	if lifted {
		for _, h := range g.Holds {
			if Reason(h.Reason) != t.reason() {
				continue
			}
			lifted = false
			if h.Model == "" { // It may have been changed since, as by a second pause.
				known, endless = h.Until, h.Until.IsZero() && h.Reason == agentstream.HoldPaused
			}
		}
	}
	switch {
	case lifted && g.MendedAt.After(t.at), !t.isHeld() && g.MendedAt.After(t.at):
		return time.Time{}, t.at.Add(firstPause)
	case lifted:
		return time.Time{}, afterPause
	case endless:
		return time.Time{}, time.Time{}
	case known.After(afterPause):
		return known, known
	default:
		return known, afterPause
	}
}
