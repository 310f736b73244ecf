package policy

import (
	"maps"
	"slices"
	"time"
)

// Admission is the decision on the messages that are about to start a step.
type Admission struct {
	// Stopped has the index of each wake-up that must not reach the model.
	Stopped []int
	// Standing is the reason, if any is stopped.
	Standing Standing
	// Ended has the times of the streak's wake-ups, if a human ends one here.
	Ended []time.Time
}

// Admit decides which messages may enter a step. Only wake-ups are ever stopped.
func (p Policy) Admit(t *Tally, senders []Sender, now time.Time) Admission {
	var a Admission
	for i, sender := range senders {
		switch {
		case sender.IsScheduler():
			if s := p.Standing(t, now); len(s.Reached) > 0 {
				a.Stopped, a.Standing = append(a.Stopped, i), s
				continue
			}
		case p.isHuman(sender) && t.Unreadable == nil:
			for _, ms := range t.streak(p.HumanKinds) {
				a.Ended = append(a.Ended, time.UnixMilli(ms))
			}
		default:
			continue
		}
		// The rest are judged as if this message were in the log already.
		if i < len(senders)-1 {
			t = t.with(Event{Type: UserMessage, UnixMilli: now.UnixMilli(), Sender: sender})
		}
	}
	return a
}

// with returns a copy of the tally that has one more event.
func (t *Tally) with(e Event) *Tally {
	next := Tally{
		Unreadable:    t.Unreadable,
		wakeUps:       slices.Clip(t.wakeUps), // An insertion then copies.
		wakeUpsBefore: maps.Clone(t.wakeUpsBefore),
	}
	next.Add(e)
	return &next
}
