package hold

import (
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/jsonx"
)

// The causes of a turn, as the gateway's ledger shows them.
const (
	CauseHuman    = "human"
	CauseWakeUp   = "wake-up"
	CauseGoal     = "goal"
	CauseJob      = "job"
	CauseSubAgent = "sub-agent"
)

// Kind says how a piece of work is made to go on.
type Kind int

// The kinds of work.
const (
	// Undelivered is a message, which is sent again.
	Undelivered Kind = iota
	// Unfinished is a turn, which the model is asked to finish.
	Unfinished
	// Undriven is a goal, which is resumed.
	Undriven
	// Unreported is a job that ended with DSH, of which the model is told.
	Unreported
)

// Work is one piece of unattended work.
type Work struct {
	Kind Kind
	// ID is the message's, if the work began with one.
	ID    string
	Cause string
	// Text is a reminder's own text, a goal's objective, or the gist of a message.
	Text string
	// Since is when the work began to wait. It is zero while the work makes progress.
	Since time.Time
	// Sources has the reminders, or the sub-agent, that the work came from.
	Sources []string

	sender policy.Sender
	// touched is the time of the last event that concerned the work.
	touched time.Time
	// counted means that the model has begun to answer, so the work has been counted against its limit.
	counted bool
	// resent means that we sent the message, after it had been refused or lost.
	resent bool
	// discarded means that the message was thrown out of the inbox: by a human or, if nothing
	// but a restart follows, by DSH as it stopped.
	discarded bool
}

func workOf(m Message, at time.Time) Work {
	w := Work{ID: m.ID, Cause: causeOf(m.Sender), Text: m.Text, Since: at, sender: m.Sender, touched: at}
	if m.Sender.Agent != "" {
		w.Sources = []string{m.Sender.Agent}
	}
	if m.Sender.IsScheduler() {
		if ids, prompts := readWakeUp(m.Text); len(ids) > 0 {
			w.Sources, w.Text = ids, strings.Join(prompts, "\n")
		}
	}
	return w
}

func causeOf(sender policy.Sender) string {
	switch {
	case sender.IsScheduler():
		return CauseWakeUp
	case sender.Kind == policy.KindGoal:
		return CauseGoal
	case sender.IsAgent(), sender.Kind == policy.KindUser: // The second is a sub-agent's task.
		return CauseSubAgent
	default:
		return CauseJob
	}
}

// covers reports whether w makes the other needless: it is a beat of the same reminders, or
// a later report of the same sub-agent.
func (w Work) covers(other Work) bool {
	return !other.counted && other.allSources(func(id string) bool { return slices.Contains(w.Sources, id) })
}

// allSources reports whether the work has sources, and all pass a test.
func (w Work) allSources(test func(id string) bool) bool {
	return len(w.Sources) > 0 && !slices.ContainsFunc(w.Sources, func(id string) bool { return !test(id) })
}

// readWakeUp finds the reminders in the text that DSH's scheduler writes: one line for each field
// of a one-shot, or one line with a list of repeating ones.
func readWakeUp(text string) (ids, prompts []string) {
	var batch []struct {
		ID     string `json:"schedule_id"`
		Prompt string `json:"reminder_prompt"`
	}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(line, ": ")
		var one string
		switch read := func(into any) bool { return json.Unmarshal([]byte(value), into, jsonx.Options) == nil }; {
		case name == "schedule_id_json" && read(&one):
			ids = append(ids, one)
		case name == "reminder_prompt_json" && read(&one):
			prompts = append(prompts, one)
		case name == "reminders_json" && read(&batch):
			for _, reminder := range batch {
				ids, prompts = append(ids, reminder.ID), append(prompts, reminder.Prompt)
			}
		}
	}
	return ids, prompts
}
