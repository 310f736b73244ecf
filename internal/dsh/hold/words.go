package hold

import (
	"fmt"
	"slices"
	"strings"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/printable"
)

const (
	// maxQuoteRunes bounds one text that is quoted, and maxListed the pieces of work in one list.
	maxQuoteRunes = 600
	maxListed     = 20
)

// advice says what the owner can do about a hold. Any other goes on by itself.
var advice = map[Reason]string{
	Reason(agentstream.HoldReserve):    "To let it go on sooner, lower GATEWAY_RESERVE.",
	Reason(agentstream.HoldBudget):     "To let it go on sooner, raise GATEWAY_DAILY_USD.",
	Reason(agentstream.HoldExtraUsage): "To let it go on as paid extra usage, set GATEWAY_EXTRA_USAGE=always.",
	Reason(agentstream.HoldPaused):     "To let it go on, run `subgate resume`.",
	Reason(policy.StreakFull):          "Write to the session, and it goes on.",
	Reason(policy.LogUnreadable):       "Look at DSH's log, and restart DSH.",
	AutoTurns:                          "Write to the session, and it goes on.",
	Outage:                             "It is tried again by itself. If this lasts, run `subgate status`.",
	Credential:                         "Give the gateway a new token with `subgate token set`, and it goes on.",
	Earlier:                            "Open the session, and tell the agent what you still want done.",
}

// clause returns the failure's message as a part of a sentence of ours.
func (f Failure) clause() string {
	return strings.TrimSuffix(clip(strings.TrimPrefix(f.Message, string(agentstream.CodeHeld)+": ")), ".")
}

// Advice says what the owner can do.
func (h Hold) Advice() string {
	if text, ok := advice[h.Reason]; ok {
		return text
	}
	return "You need do nothing: it goes on by itself."
}

// Headline says why the work is held, and until when, in a sentence or two.
func (h Hold) Headline() string {
	text := "Unattended work is held: " + h.Why + "."
	if !h.Until.IsZero() && !strings.Contains(h.Why, " until ") {
		text += " It goes on at " + printable.Time(h.Until, h.Since().Local()) + "."
	}
	return text
}

// Why is a clause that says what went wrong.
func (l Loss) Why() string { return l.clause() }

// Headline says what happened.
func (l Loss) Headline() string {
	return "Unattended work has stopped, and won't be tried again: " + l.Why() + "."
}

// Advice says what the owner can do.
func (l Loss) Advice() string {
	if l.Code == codeRoundLimit {
		return "To go on, ask the agent to give the goal more rounds and resume it."
	}
	return "Mend the cause, and then ask the agent to go on."
}

// String names the work. Its text is quoted, so that it stays text wherever it is shown.
func (w Work) String() string {
	name := map[string]string{CauseWakeUp: "the reminder", CauseGoal: "the goal", CauseJob: "the message", CauseSubAgent: "the message"}[w.Cause]
	switch {
	case w.Kind == Unreported:
		name = "the job"
	case w.Cause == CauseWakeUp && len(w.Sources) > 0:
		name += " " + clip(strings.Join(w.Sources, ", "))
	case w.Text == "" && w.Cause == CauseSubAgent:
		return "a sub-agent's task"
	case w.Text == "":
		return "an unfinished turn"
	}
	return fmt.Sprintf("%s %q", name, clip(w.Text))
}

// Names returns the name of each piece of work, or of the first ones if there are many.
func Names(work []Work) (names []string) {
	for _, w := range work[:min(len(work), maxListed)] {
		if name := w.String(); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if len(work) > maxListed {
		names = append(names, fmt.Sprintf("and %d more", len(work)-maxListed))
	}
	return names
}

// List returns the names of the work, one a line.
func List(work []Work) string { return "- " + strings.Join(Names(work), "\n- ") }

// Note is a message of subgate's in a session. The page shows the summary.
type Note struct {
	Summary string `json:"summary"`
	Text    string `json:"text"`
}

// Notice is the text that tells a session, and its owner, what is held.
func Notice(holds []Hold) string {
	var text strings.Builder
	for _, h := range holds {
		fmt.Fprintf(&text, "%s\n%s\n", h.Headline(), List(h.Work))
	}
	return text.String()
}

// ForModel is what follows a notice in the session. inTurn says that the model will read it in the
// very turn that waited.
func ForModel(h Hold, inTurn bool) string {
	const preface = "This is a note from subgate, not from the user. "
	switch {
	case inTurn:
		return preface + "If you read it as the last message, the wait is over: carry on with the turn."
	case h.Reason == Earlier:
		return preface + "This work won't come back by itself. Take it up only if the user wants it."
	default:
		return preface + "The work comes back by itself when the hold ends, so don't do it or set it again now, unless you are asked to. " +
			"To call off a held reminder, delete it by its id, even if it is no longer listed."
	}
}

// GoOn is the message that asks the model to take up work that is not a message of its own.
func GoOn(work []Work) *Note {
	if work[0].Kind == Unreported {
		const summary = "Background jobs ended when DSH stopped"
		return &Note{summary, summary + ". Their output is gone, and they may have done part of their work:\n" + List(work) +
			"\nCheck what was done before you run any of them again."}
	}
	const summary = "Held work goes on"
	return &Note{summary, summary + ". This was cut short:\n" + List(work) + "\nGo on from where you were, unless it has been done or called off since. " +
		"Don't repeat a call that has its result. Your last calls may have run even if you don't see them or their results, so check before you repeat one."}
}

func clip(text string) string {
	if short := fmt.Sprintf("%.*s", maxQuoteRunes, text); len(short) < len(text) {
		return short + "…"
	}
	return text
}
