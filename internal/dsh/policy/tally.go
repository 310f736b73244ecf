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

// Event is what the limits need of an event in a session's log.
type Event struct {
	Type      string `json:"type"`
	UnixMilli int64  `json:"time"`
	Sender    Sender `json:"source,omitzero"`    // of a user/message
	Operation string `json:"operation,omitzero"` // of a goal/change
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
	case !e.Sender.Family:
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

// Streak returns the times of the wake-ups that count toward the streak: those since the last message
// that ends a streak, except for any that came after a gap.
func (p Policy) Streak(t *Tally) (times []time.Time) {
	start := 0
	for _, kind := range p.HumanKinds {
		start = max(start, t.wakeUpsBefore[kind])
	}
	// A reminder whose interval is the gap itself is never delivered exactly on time, so the gap may be a little short.
	gap := (p.StreakGap - p.StreakGap/100).Milliseconds()
	for i := start; i < len(t.wakeUps); i++ {
		if isAfterGap := p.StreakGap > 0 && i > 0 && t.wakeUps[i]-t.wakeUps[i-1] >= gap; !isAfterGap {
			times = append(times, time.UnixMilli(t.wakeUps[i]))
		}
	}
	return times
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
