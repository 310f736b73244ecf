package alert

import (
	"cmp"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/printable"
)

// The kinds of alert. Alert commands see these names.
const (
	KindGatewayDown = "gateway-down"
	KindDSHDown     = "dsh-down"
	KindCredential  = "credential"
	KindStorage     = "storage"
	KindFull        = "full"
	KindExtraUsage  = "extra-usage"
	KindReserve     = "reserve"
	KindForecast    = "forecast"
	KindClock       = "clock"
	KindBudget      = "budget"
	KindFailed      = "failed"
	KindGuest       = "guest"
	KindHalfDone    = "half-done"
	KindOverdue     = "overdue"
	KindStalled     = "stalled"
	KindHeld        = "held"
	KindQuestion    = "question"
	KindIdleGoal    = "idle-goal"
	KindAsleep      = "asleep"
	KindProblem     = "problem"
	KindChange      = "change"
	KindUnreadable  = "unreadable"

	// These are not conditions.
	KindResumed = "resumed"
	KindReport  = "report"
	KindTest    = "test"
)

const (
	downDelay  = 2 * time.Minute
	workDelay  = 5 * time.Minute
	stallDelay = 30 * time.Minute
)

// conditions is every reason for an alert. A condition whose cause another condition reports yields no finding.
var conditions = []*condition{
	{kind: KindGatewayDown, severity: Urgent, delay: downDelay, needs: isSteady, find: perGateway(gatewayDown)},
	{kind: KindDSHDown, severity: Urgent, delay: downDelay, needs: isSteady, find: dshDown},
	{kind: KindUnreadable, severity: Urgent, delay: downDelay, needs: isSteady, find: agendaUnreadable},
	{kind: KindStorage, severity: Urgent, find: storageFails},

	{kind: KindCredential, severity: Urgent, needs: hasStatus, find: perStatus(credentialFails)},
	{kind: KindFull, severity: Urgent, needs: hasStatus, find: perStatus(windowFull)},
	{kind: KindExtraUsage, severity: Warning, needs: hasStatus, find: perStatus(extraUsageInUse)},
	{kind: KindReserve, severity: Warning, needs: hasStatus, find: perStatus(reserveReached)},
	{kind: KindForecast, severity: Warning, life: once, find: perStatus(reserveForecast)},
	{kind: KindClock, severity: Warning, needs: hasStatus, find: perStatus(clockAhead)},
	{kind: KindBudget, severity: Warning, needs: hasStatus, find: perStatus(budgetUsed)},

	{kind: KindFailed, severity: Urgent, life: lost, find: perSession(workFailed)},
	{kind: KindGuest, severity: Urgent, life: lost, find: perSession(guestFailed)},
	{kind: KindHalfDone, severity: Urgent, delay: workDelay, needs: hasAgenda, find: perSession(wakeUpHalfDone)},
	{kind: KindOverdue, severity: Urgent, delay: workDelay, needs: hasAgenda, find: perLiveSession(workOverdue)},
	{kind: KindStalled, severity: Urgent, delay: stallDelay, needs: hasAgenda, find: perLiveSession(turnStalled)},
	{kind: KindHeld, severity: Urgent, delay: workDelay, needs: hasAgenda, find: perLiveSession(workHeld)},
	{kind: KindQuestion, severity: Warning, delay: workDelay, needs: hasAgenda, find: perLiveSession(questionOpen)},
	{kind: KindIdleGoal, severity: Warning, needs: hasAgenda, find: perLiveSession(goalIdle)},
	{kind: KindAsleep, severity: Warning, life: once, find: perSession(sessionAsleep)},
	{kind: KindProblem, severity: Urgent, needs: hasAgenda, find: bridgeProblems},
	{kind: KindChange, severity: Warning, life: once, find: bridgeChanges},
}

// condition is a state of which the owner should hear.
type condition struct {
	kind string
	// severity applies unless a finding has its own.
	severity Severity
	// delay is how long the state must have lasted.
	delay time.Duration
	life  life
	// needs, if set, reports whether a snapshot can show the state. While it can't, an event is not taken to have ended.
	needs func(*Agent) bool
	find  finder
}

// life says how an event is remembered, and how long its alert is tried.
type life int

const (
	// standing is for a state that ends. Its alert is repeated daily, and is withdrawn if the state ends before delivery.
	standing life = iota
	// once is for something that has happened. Its alert is sent once, and is tried for a day.
	once
	// lost is like once, but its alert is tried until it has been delivered.
	lost
)

// A finder returns the places in which an agent meets a condition.
type finder func(a *Agent, now time.Time) []Finding

// Finding is one place in which a condition is met.
type Finding struct {
	Kind     string
	Severity Severity
	// Agent is empty for a finding about the watcher itself.
	Agent string
	// Text says what has happened, and Advice what to do. An alert gives them once for all the findings that share them.
	Text, Advice string
	// Session and Detail are optional, and say what is particular to this finding.
	Session *agenda.Session
	Detail  string
	// Since is when the state began. It is zero if only the watcher's own observations can tell.
	Since time.Time

	condition *condition
	// cause tells this event from others of its kind. It is about one agent, unless isShared is set.
	cause    string
	isShared bool
	// isMachineWide means that the event goes to every destination, and not only to those of the agents that met it.
	isMachineWide bool
	// window, if set, is the window of the plan whose spender the alert names.
	window window
	// omitted counts further findings of this agent and kind, for which there was no room.
	omitted int
}

// Event returns the identity that all the findings of one event share.
func (f *Finding) Event() string {
	scope := f.Agent
	if f.isShared || f.isMachineWide {
		scope = ""
	}
	return strings.Join([]string{f.Kind, scope, f.cause}, "/")
}

// IsLost reports whether the finding is about work that will never be done.
func (f *Finding) IsLost() bool { return f.condition.life == lost }

// IsDue reports whether the state has lasted for its condition's delay. One whose start isn't known counts as due.
func (f *Finding) IsDue(now time.Time) bool {
	return f.condition.delay == 0 || !now.Before(f.Since.Add(f.condition.delay))
}

// maxFindings bounds the findings of one agent and kind. Those that have just become due are kept, so that old ones hide none.
const maxFindings = 200

// Find yields the findings of a snapshot, including those that are not due yet.
func Find(a *Agent, now time.Time) iter.Seq[*Finding] {
	return func(yield func(*Finding) bool) {
		for _, c := range conditions {
			found := c.find(a, now)
			if excess := len(found) - maxFindings; excess > 0 {
				justDue := now.Add(-c.delay)
				slices.SortStableFunc(found, func(a, b Finding) int { return cmp.Compare(a.Since.Sub(justDue).Abs(), b.Since.Sub(justDue).Abs()) })
				found = slices.Clone(found[:maxFindings])
				found[0].omitted = excess
			}
			for f := range pointers(found) {
				if f.Kind, f.Agent, f.condition = c.kind, a.Name, c; f.Severity == "" {
					f.Severity = c.severity
				}
				f.cause, f.Text, f.Detail = printable.Excerpt(f.cause, maxReasonRunes), printable.Excerpt(f.Text, maxReasonRunes), printable.Excerpt(f.Detail, maxDetailRunes)
				f.Text = cmp.Or(f.Text, "The bridge reports a problem, and doesn't say what it is.")
				if !yield(f) {
					return
				}
			}
		}
	}
}

func conditionOf(kind string) *condition {
	if at := slices.IndexFunc(conditions, func(c *condition) bool { return c.kind == kind }); at >= 0 {
		return conditions[at]
	}
	return &condition{kind: kind} // A later release may have stored it.
}

func isSteady(a *Agent) bool { return !a.MayRestart }

func hasStatus(a *Agent) bool {
	return !slices.ContainsFunc(a.gateways(), func(g *Gateway) bool { return g.Status == nil })
}

func hasAgenda(a *Agent) bool { return a.DSH == nil || a.DSH.Running && a.DSH.isCurrent() }

// isCurrent reports whether the agenda can be taken for the state of the sessions.
func (d *DSH) isCurrent() bool { return !d.Unsaved && (d.Unreadable == "" || len(d.Sessions) > 0) }

func perGateway(find func(a *Agent, g *Gateway, now time.Time) []Finding) finder {
	return func(a *Agent, now time.Time) (found []Finding) {
		for _, g := range a.gateways() {
			for _, f := range find(a, g, now) {
				if !f.isMachineWide {
					f.cause, f.isShared = g.User+" "+f.cause, true // Several agents may send their guests to one gateway.
				}
				if g == a.Guests {
					f.Detail = "This gateway serves the guests of " + a.Name + "."
				}
				found = append(found, f)
			}
		}
		return found
	}
}

func perStatus(find func(a *Agent, g *Gateway, now time.Time) []Finding) finder {
	return perGateway(func(a *Agent, g *Gateway, now time.Time) []Finding {
		if g.Status == nil {
			return nil
		}
		return find(a, g, now)
	})
}

func perSession(find func(a *Agent, s *agenda.Session, now time.Time) []Finding) finder {
	return func(a *Agent, now time.Time) (found []Finding) {
		if a.DSH == nil || a.DSH.IsCovered {
			return nil
		}
		for s := range pointers(a.DSH.Sessions) {
			for _, f := range find(a, s, now) {
				if f.Session = s; !f.isShared {
					f.cause = s.ID + " " + f.cause
				}
				found = append(found, f)
			}
		}
		return found
	}
}

// perLiveSession is [perSession] for work that a running DSH should be doing. A stopped DSH is an event of its own.
func perLiveSession(find func(a *Agent, s *agenda.Session, now time.Time) []Finding) finder {
	each := perSession(find)
	return func(a *Agent, now time.Time) []Finding {
		if !hasAgenda(a) {
			return nil
		}
		return each(a, now)
	}
}
