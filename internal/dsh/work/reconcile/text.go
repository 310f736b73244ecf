package reconcile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/dsh/work/failcode"
	"github.com/subgate/subgate/internal/dsh/work/mirror"
	"github.com/subgate/subgate/internal/printable"
)

const (
	// maxQuoteRunes bounds one quoted text, and maxListed the pieces of work in one list.
	maxQuoteRunes = 600
	maxListed     = 20

	preface = "This is a note from subgate, not from the user. "
	// checkFirst warns the model about a turn that was cut short.
	checkFirst = "Don't repeat a call that has its result. Your last calls may have run even if you don't see them or their results, so check before you repeat one."
)

// adviceByReason says what the owner can do about a hold. The gateway's holds say that themselves.
var adviceByReason = map[string]string{
	string(policy.StreakFull):    "Write to the session, and it resumes.",
	string(policy.LogUnreadable): "Look at DSH's log, and restart DSH.",
	reasonAutoTurns:              "Write to the session, and it resumes.",
	reasonExpired:                "Write to the session, and tell the agent what you still want done.",
	failcode.ReasonOutage:        "It is retried automatically. If this lasts, run `subgate status`.",
	failcode.ReasonError:         "It is retried automatically. If this outlasts its cause, such as a full disk, restart DSH.",
	failcode.ReasonCredential:    "Give the gateway a new token with `subgate token set`, and it resumes.",
}

// clause returns an error's message as a part of one of our sentences.
func clause(message string) string {
	return strings.TrimSuffix(printable.Cut(strings.TrimPrefix(message, string(agentstream.CodeHeld)+": "), maxQuoteRunes), ".")
}

// name describes a piece of work. Its text is quoted, so that it stays text wherever it is shown.
func name(w *mirror.Work) string {
	kind := "the message"
	switch {
	case w.IsPersons():
		return "the turn for a person's message"
	case w.Cause == mirror.CauseWakeUp:
		kind = strings.TrimSpace("the reminder " + printable.Cut(strings.Join(w.Sources, ", "), maxQuoteRunes))
	case w.Cause == mirror.CauseGoal:
		kind = "the goal"
	case w.Text == "" && w.Cause == mirror.CauseSubAgent:
		return "a sub-agent's task"
	}
	return fmt.Sprintf("%s %q", kind, printable.Cut(w.Text, maxQuoteRunes))
}

// names returns the name of each piece of work, or of the first ones if there are many.
func names(work ...*mirror.Work) (all []string) {
	for _, w := range work[:min(len(work), maxListed)] {
		if name := name(w); !slices.Contains(all, name) {
			all = append(all, name)
		}
	}
	if len(work) > maxListed {
		all = append(all, fmt.Sprintf("and %d more", len(work)-maxListed))
	}
	return all
}

func list(work ...*mirror.Work) string { return "- " + strings.Join(names(work...), "\n- ") }

// headline says why work is held, and until when.
func headline(h *hold) string {
	text := "Unattended work is held: " + h.why + "."
	if !h.until.IsZero() && !strings.Contains(h.why, " until ") {
		text += " It resumes at " + printable.Time(h.until, h.since().Local()) + "."
	}
	return text
}

func describe(holds []*hold) string {
	var text strings.Builder
	for _, h := range holds {
		fmt.Fprintf(&text, "%s\n%s\n", headline(h), list(h.work...))
	}
	return text.String()
}

func failureOf(o mirror.Outcome) agenda.Failure {
	failure := agenda.Failure{ID: o.ID, At: o.At, Why: clause(o.Setback.Message), Work: names(o.Work), Advice: "Fix the cause, and then ask the agent to continue."}
	if o.Setback.Code == mirror.CodeRoundLimit {
		failure.Advice = "To continue, ask the agent to give the goal more rounds and resume it."
	}
	return failure
}

// holdNote returns the note that tells a session what is held. A guest learns only that their own message waits, and not why.
func (st *State) holdNote(s *session, holds []*hold, now time.Time) *Note {
	const inTurn = "If you read this as the last message, the wait is over: carry on with the turn."
	h := holds[0]
	isPersons := slices.ContainsFunc(h.work, (*mirror.Work).IsPersons) || !st.turnDemand(s, now).LastWordAt.IsZero() && s.isWaiting
	if st.root(s).isGuest {
		if !isPersons {
			return nil
		}
		const summary = "The assistant can't answer right now. The answer will follow by itself."
		return &Note{Summary: summary, Text: summary + "\n" + preface + inTurn, IsAboutHold: true}
	}
	note := &Note{Summary: headline(h), Text: describe(holds) + preface, IsAboutHold: true}
	if isPersons {
		note.Summary = "This turn is held: " + h.why + ". It resumes by itself, and a new message continues it."
		if h.needsHuman {
			note.Summary = "This turn is held: " + h.why + ". A new message continues it."
		}
		note.Text = note.Summary + "\n" + note.Text
	}
	switch {
	case s.isWaiting:
		note.Text += inTurn
	case h.reason == reasonEarlier || h.reason == reasonExpired:
		note.Text += "This work won't come back by itself. Take it up only if the user wants it."
	default:
		note.Text += "The work comes back by itself when the hold ends, so don't do it or set it again now, unless you are asked to. " +
			"To call off a held reminder, delete it by its id, even if it is no longer listed."
	}
	return note
}

// briefing returns what the model must know ahead of a person's message: that their last turn was cut short, and any hold that has had no note.
func (st *State) briefing(s *session, pl plan, now time.Time) *Note {
	isUnfinished := func(w *mirror.Work) bool { return w.IsPersons() && w.State == mirror.Interrupted }
	others := slices.DeleteFunc(slices.Clone(pl.holds), func(h *hold) bool { return slices.ContainsFunc(h.work, isUnfinished) && len(h.work) == 1 })
	var note *Note
	if holds, newest := inForce(others, now); len(holds) > 0 && s.mirror.NotedAt.Before(newest) && !s.isGuest {
		note = st.holdNote(s, holds, now)
	}
	if slices.ContainsFunc(s.mirror.Work, isUnfinished) {
		note = cmp.Or(note, &Note{Summary: "The last turn was cut short, and this message continues it", Text: preface})
		note.Text += "\nYour last turn was cut short. Finish it as well, unless the user's new message changes or cancels it. " + checkFirst
	}
	return note
}

// resumeNote asks the model to finish work that was cut short.
func resumeNote(work ...*mirror.Work) *Note {
	const summary = "Held work resumes"
	return &Note{Summary: summary, Text: summary + ". This was cut short:\n" + list(work...) +
		"\nContinue from where you were, unless it has been done or called off since. " + checkFirst}
}

func lostJobsNote(jobs []Job) *Note {
	note := &Note{Summary: "Background jobs ended when DSH stopped"}
	note.Text = note.Summary + ". Their output is gone, and they may have done part or all of their work:\n"
	for _, job := range jobs {
		note.Text += fmt.Sprintf("- the job %q\n", job.Label)
		note.Sources = append(note.Sources, job.ID)
	}
	note.Text += "Check what was done before you run any of them again."
	return note
}

func subAgentEndedNote(s *session) *Note {
	summary := fmt.Sprintf("Background subagent %s ended, but DSH stopped before it could tell you", s.id)
	return &Note{Summary: summary, Sources: []string{s.id}, Text: fmt.Sprintf("%s. Its closing message: %q", summary, s.closing)}
}

// tellTime returns the line that tells a late wake-up the time, or none. While retries keep failing, it is repeated ever more rarely.
func (st *State) tellTime(s *session, w *mirror.Work, now time.Time) string {
	waited := now.Sub(w.Since)
	isNews := s.toldTimeAt.Before(s.mirror.Turn.StartedAt) || now.Sub(s.toldTimeAt) > max(lateAfter, waited/4) || st.gateway(s.isGuest).recoveredAt.After(s.toldTimeAt)
	if w.Cause != mirror.CauseWakeUp || waited <= lateAfter || !isNews {
		return ""
	}
	s.toldTimeAt = now
	return "This reminder is handled late. The time is now " + policy.Stamp(now) + "."
}

// tellPlan returns the line that says that the plan is short, or none.
func (st *State) tellPlan(s *session, step Step) string {
	if !step.UsesGateway || s.isGuest || !st.ownerGateway.isPlanShort {
		return ""
	}
	return "The owner's plan is running short, so do only what is needed now, and keep it brief."
}

// noteOf joins the texts that aren't empty, and returns nil if all are. A note goes at the end of the history, so it breaks no cache.
func noteOf(texts ...string) *Note {
	text := strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), "\n")
	if text == "" {
		return nil
	}
	summary, _, _ := strings.Cut(text, ".")
	return &Note{Summary: summary, Text: text}
}
