package alert

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/printable"
)

// HoldRateLimit is the reason for a hold on work that the vendor has refused because of a limit.
const HoldRateLimit = "rate-limit"

// The other reasons for a hold that come from the bridge, and that are treated in a way of their own.
const (
	holdOutage     = "outage"
	holdCredential = "credential"
	holdStreak     = "streak"
	holdStuck      = "stuck"
	holdUnreadable = "unreadable-log"
	holdEarlier    = "earlier"
)

var (
	// limitHolds are the reasons that are limits of the owner's choosing, and so no fault.
	limitHolds = []string{holdStreak, "day", "hour", "auto-turns", string(agentstream.HoldBudget)}
	// partialHolds are the reasons that can hold some of a session's work for days, while its reminders should still fire.
	partialHolds = []string{string(agentstream.HoldPace), "auto-turns", "expired"}
	// sharedHolds are the reasons that lie outside a session, and so are one event however many sessions they hold.
	sharedHolds = []string{holdOutage, HoldRateLimit, holdCredential}
)

func workFailed(a *Agent, s *agenda.Session, _ time.Time) []Finding {
	if s.Guest {
		return nil
	}
	return failures(s, "Work has failed, and won't be tried again", "Fix the cause, and then ask the agent to continue. "+a.command("agenda")+" lists the work.")
}

func guestFailed(a *Agent, s *agenda.Session, _ time.Time) []Finding {
	if !s.Guest {
		return nil
	}
	return failures(s, "A guest got no answer", "Reply to the guest yourself. "+a.command("agenda")+" lists the messages.")
}

func failures(s *agenda.Session, headline, advice string) (found []Finding) {
	for _, f := range s.Failures {
		if !f.Reported {
			found = append(found, Finding{
				Text: sentence(headline, f.Why), Detail: strings.Join(f.Work, "; "), Advice: cmp.Or(f.Advice, advice), Since: f.At, cause: f.ID,
			})
		}
	}
	return found
}

func wakeUpHalfDone(a *Agent, s *agenda.Session, _ time.Time) []Finding {
	h := s.Hold
	if h == nil || !h.HalfDone || isListedOnly(h) {
		return nil
	}
	return []Finding{{
		Text:   sentence("A wake-up has run a tool and is now held, so its work is half done", h.Why),
		Advice: "Check what it has left behind. To have it finish now, write to the session. " + a.command("agenda") + " lists the work.",
		Detail: strings.Join(h.Work, "; "), Since: h.Since,
	}}
}

// isListedOnly reports whether a hold only lists work that has stopped permanently, and so keeps no other work waiting.
func isListedOnly(h *agenda.Hold) bool { return h.Reason == holdEarlier || h.Reason == agenda.Failed }

// isAsleep reports whether a hold only says that a session may not wake itself again.
func isAsleep(h *agenda.Hold) bool { return h.Reason == holdStreak && len(h.Work) == 0 }

// workOverdue compares what should have begun with what has, and so needs to know no cause.
func workOverdue(a *Agent, s *agenda.Session, now time.Time) []Finding {
	var due []time.Time
	var work []string
	add := func(at time.Time, name string) {
		if !at.IsZero() && !at.After(now) {
			due, work = append(due, at), append(work, name+", due at "+printable.Time(at, now))
		}
	}
	addReminders := func(held []string) {
		for _, r := range s.Reminders {
			if !slices.ContainsFunc(held, func(name string) bool { return namesReminder(name, r.ID) }) {
				add(r.Due, fmt.Sprintf("the reminder %q", r.Text))
			}
		}
	}
	switch h := s.Hold; {
	case s.Question != nil:
	case h != nil && slices.Contains(partialHolds, h.Reason) && !s.Busy && len(h.Work) < maxWorkNames:
		addReminders(h.Work)
	case h != nil && !isListedOnly(h) && !isAsleep(h):
		if !h.NeedsHuman && !a.explains(s, now) {
			add(h.Until, "held work")
		}
	default:
		addReminders(nil)
		if g := s.Goal; g != nil && g.Running {
			add(g.Due, fmt.Sprintf("a round of the goal %q", g.Text))
		}
	}
	if len(due) == 0 {
		return nil
	}
	f := Finding{
		Text: "Work is overdue, and nothing is known to hold it.", Detail: strings.Join(work, "; "), Since: slices.MinFunc(due, time.Time.Compare),
		Advice: fmt.Sprintf("Open the session, or look for the cause in %s. %s lists the work.", a.dshLog(), a.command("agenda")),
	}
	if t := s.Turn; t != nil && s.IsWorking() {
		// The work may wait for a turn for as long as that makes progress.
		f.Text, f.Advice = "Work is overdue, because a turn in its session makes no progress.", stalledAdvice
		if f.Detail = describeTurn(t, now) + "; " + f.Detail; stalledSince(t).After(f.Since) {
			f.Since = stalledSince(t)
		}
	}
	return []Finding{f}
}

// namesReminder reports whether the name of a piece of work, such as `the reminder a, b "Text"`, has a reminder's ID.
func namesReminder(name, id string) bool {
	ids, _, _ := strings.Cut(name, `"`)
	return slices.Contains(strings.Fields(strings.ReplaceAll(ids, ",", " ")), id)
}

const stalledAdvice = "Nothing was stopped. Open the session, and stop the turn if it is stuck."

func turnStalled(_ *Agent, s *agenda.Session, now time.Time) []Finding {
	t := s.Turn
	if t == nil || t.Attended && !s.Guest || !s.IsWorking() || s.Question != nil {
		return nil
	}
	return []Finding{{Text: "A turn has made no progress for 30 minutes.", Detail: describeTurn(t, now), Advice: stalledAdvice, Since: stalledSince(t)}}
}

// stalledSince allows for the rounding of the time of a turn's last progress.
func stalledSince(t *agenda.Turn) time.Time { return t.ProgressAt.Add(time.Minute) }

func describeTurn(t *agenda.Turn, now time.Time) string {
	awaited := "the model"
	if t.Tool != "" {
		awaited = "the tool " + t.Tool
	}
	return fmt.Sprintf("the turn has waited for %s since %s", awaited, printable.Time(t.ProgressAt, now))
}

func workHeld(a *Agent, s *agenda.Session, now time.Time) []Finding {
	h := s.Hold
	if h == nil || h.HalfDone || isListedOnly(h) || isAsleep(h) || !h.NeedsHuman && a.explains(s, now) {
		return nil
	}
	f := Finding{
		Text: sentence("Work is held", h.Why), Detail: strings.Join(h.Work, "; "), Since: h.Since,
		Advice: "It is tried again by itself. If this lasts, run " + a.command("doctor") + ".",
		cause:  h.Reason, isShared: slices.Contains(sharedHolds, h.Reason) && !h.NeedsHuman,
	}
	if slices.Contains(limitHolds, h.Reason) {
		f.Severity, f.Advice = Warning, "It resumes by itself. "+a.command("agenda")+" lists the work."
	}
	switch {
	case h.Reason == holdUnreadable || h.Reason == holdStuck:
		f.Advice = "Open the session, or look for the cause in " + a.dshLog() + "."
	case h.NeedsHuman:
		f.Severity, f.Advice, f.cause = Warning, "Write to the session, and it resumes.", h.Reason+" for a person"
	case h.Until.After(now) && f.Severity == Warning && !strings.Contains(h.Why, " until "):
		f.Text += " It resumes at " + printable.Time(h.Until, now) + "."
	}
	return []Finding{f}
}

// explains reports whether a session's hold needs no alert of its own, because its gateway confirms the
// cause: one that is reported as an event of that gateway, or the pace or a pause, which are not reported.
func (a *Agent) explains(s *agenda.Session, now time.Time) bool {
	g, reason := a.gatewayOf(s), s.Hold.Reason
	if g == nil {
		return false
	}
	isGateways := IsGatewayHold(s.Hold)
	switch {
	case g.Status == nil && g.Problem == "":
		return false
	case g.whyDown() != "":
		return isGateways
	case reason == holdCredential:
		return g.hasBadCredential()
	case isGateways && len(g.fullWindows(now)) > 0 && reason != holdOutage:
		return true
	}
	// One guest's budget is no event of the gateway.
	return slices.ContainsFunc(g.Status.Holds, func(h agentstream.Hold) bool { return string(h.Reason) == reason && h.ConversationID == "" })
}

// IsGatewayHold reports whether a hold's reason comes from a gateway.
func IsGatewayHold(h *agenda.Hold) bool {
	return slices.Contains(sharedHolds, h.Reason) || slices.Contains(gatewayHolds, agentstream.HoldReason(h.Reason))
}

var gatewayHolds = []agentstream.HoldReason{
	agentstream.HoldReserve, agentstream.HoldPace, agentstream.HoldBudget, agentstream.HoldExtraUsage, agentstream.HoldPaused,
}

func questionOpen(_ *Agent, s *agenda.Session, _ time.Time) []Finding {
	if s.Question == nil {
		return nil
	}
	return []Finding{{
		Text: "A turn has waited five minutes for your approval or your answer.", Detail: s.Question.About,
		Advice: "Open the session, and reply or stop the turn.", Since: s.Question.Since,
	}}
}

func goalIdle(_ *Agent, s *agenda.Session, _ time.Time) []Finding {
	g := s.Goal
	if g == nil || !g.Running || g.BackOffSeconds < int(time.Hour.Seconds()) {
		return nil
	}
	return []Finding{{
		Text: "A goal's rounds do nothing new, so it now gets one round an hour.", Detail: fmt.Sprintf("the goal %q", g.Text),
		Advice: "Write to the session to help it, or to end the goal.",
	}}
}

func sessionAsleep(_ *Agent, s *agenda.Session, now time.Time) []Finding {
	h := s.Hold
	if h == nil || !isAsleep(h) || now.Sub(h.Since) > memoryOfOnce {
		return nil
	}
	return []Finding{{
		Text: sentence("A session may not wake itself", h.Why), Advice: "It has no reminder left, and sleeps until you write to it.",
		Since: h.Since, cause: fmt.Sprint(h.Since.Unix()),
	}}
}
