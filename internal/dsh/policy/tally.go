package policy

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// The types of DSH's events that a [Tally] counts. It ignores all others.
const (
	TurnStart   = "turn/start"
	UserMessage = "user/message"
	GoalChange  = "goal/change"
)

// Kinds of DSH's message sources.
const (
	kindUser     = "user"
	kindPlugin   = "plugin"
	kindSchedule = "schedule"
	kindGoal     = "goal"
)

// Event is what the limits need of an event in a session's log.
type Event struct {
	Type      string `json:"type"`
	UnixMilli int64  `json:"time"`
	Sender    Sender `json:"source,omitzero"`    // of a user/message
	Operation string `json:"operation,omitzero"` // of a goal/change
}

// Sender is the source of a message, in DSH's terms.
type Sender struct {
	Kind   string `json:"kind"`
	Plugin string `json:"plugin,omitzero"`
	Round  int    `json:"round,omitzero"` // of a goal, from 1
}

// IsScheduler reports whether the message is a wake-up. Later versions of DSH give
// the scheduler a kind of its own.
func (s Sender) IsScheduler() bool {
	return s.Kind == kindPlugin && s.Plugin == kindSchedule || s.Kind == kindSchedule
}

// Tally is a session's log, condensed so that no decision has to walk it. It holds
// nothing that depends on a policy, so an edit needs no recount. The zero value is an empty log.
type Tally struct {
	// Unreadable, if set, says why the counts can't be trusted.
	Unreadable error

	wakeUps timeline
	goals   timeline
	// wakeUpsBefore has, for each kind of sender, the number of wake-ups before its latest message.
	wakeUpsBefore map[string]int
	// turn has the senders of the latest turn's messages.
	turn []Sender
}

// Add counts the next event of the log.
func (t *Tally) Add(e Event) {
	switch e.Type {
	case TurnStart:
		t.turn = t.turn[:0]
	case UserMessage:
		t.addMessage(e)
	case GoalChange:
		if e.Operation == "create" {
			t.record(&t.goals, e)
		}
	}
}

func (t *Tally) addMessage(e Event) {
	t.turn = append(t.turn, e.Sender)
	switch {
	case e.Sender.Kind == "":
		t.Unreadable = fmt.Errorf("a %s event has no source", e.Type)
	case e.Sender.IsScheduler():
		t.record(&t.wakeUps, e)
	default:
		if t.wakeUpsBefore == nil {
			t.wakeUpsBefore = map[string]int{}
		}
		t.wakeUpsBefore[strings.ToLower(e.Sender.Kind)] = len(t.wakeUps)
	}
}

func (t *Tally) record(line *timeline, e Event) {
	if e.UnixMilli <= 0 {
		t.Unreadable = fmt.Errorf("a %s event has no time", e.Type)
		return
	}
	*line = slices.Insert(*line, line.upTo(time.UnixMilli(e.UnixMilli)), e.UnixMilli)
}

// WakeUps returns how many wake-ups the whole log has.
func (t *Tally) WakeUps() int { return len(t.wakeUps) }

// WokeThisTurn reports whether the latest turn had a wake-up.
func (t *Tally) WokeThisTurn() bool { return slices.ContainsFunc(t.turn, Sender.IsScheduler) }

// streak returns the wake-ups since the last message of a human kind.
func (t *Tally) streak(humanKinds []string) timeline {
	start := 0
	for _, kind := range humanKinds {
		start = max(start, t.wakeUpsBefore[kind])
	}
	return t.wakeUps[start:]
}

// timeline is a rising list of times, in Unix milliseconds as DSH logs them.
type timeline []int64

// upTo returns how many of the times are not after t.
func (l timeline) upTo(t time.Time) int {
	n, _ := slices.BinarySearch(l, t.UnixMilli()+1)
	return n
}

// window returns the times in (end - length, end].
func (l timeline) window(end time.Time, length time.Duration) timeline {
	return l[l.upTo(end.Add(-length)):l.upTo(end)]
}

// roomAt returns when a sliding window that is full will have room for one more.
func (l timeline) roomAt(limit int, length time.Duration) time.Time {
	return time.UnixMilli(l[len(l)-limit]).Add(length)
}
