package hold

import (
	"slices"
	"time"
)

// retract is the operation of a model's call to delete a reminder. DSH logs no change for a
// one-shot that has fired, though its wake-up may still be held.
const retract = "retract"

// Reminder is one that is still to fire.
type Reminder struct {
	ID   string    `json:"id"`
	Text string    `json:"text"`
	Due  time.Time `json:"due"`
	// EverySeconds is the interval of one that repeats evenly, and Rule is DSH's name for any other way to repeat.
	EverySeconds int    `json:"everySeconds,omitzero"`
	Rule         string `json:"rule,omitzero"`
}

func (r Reminder) work() Work {
	return Work{Cause: CauseWakeUp, Text: r.Text, Since: r.Due, Sources: []string{r.ID}}
}

// changeReminder follows the reminders of a DSH that keeps them in the session's log.
func (l *Log) changeReminder(e Event, at time.Time) {
	i := slices.IndexFunc(l.Reminders, func(r Reminder) bool { return r.ID == e.ID })
	switch {
	case e.Operation == "create":
		l.Reminders = append(l.Reminders, e.Reminder)
	case e.Operation == "dispatch" && i >= 0 && l.Reminders[i].EverySeconds > 0:
		r := &l.Reminders[i]
		every := time.Duration(r.EverySeconds) * time.Second
		r.Due = r.Due.Add(max(at.Sub(r.Due), 0).Truncate(every) + every)
	case i >= 0 && e.Operation != retract:
		l.Reminders = slices.Delete(l.Reminders, i, i+1)
	}
	if e.Operation == "delete" || e.Operation == retract {
		l.undelivered, l.unfinished = withoutSource(l.undelivered, e.ID), withoutSource(l.unfinished, e.ID)
	}
}

// withoutSource drops the wake-ups that only one reminder asked for, unless the model has begun on them.
func withoutSource(work []Work, id string) (kept []Work) {
	for _, w := range work {
		if !w.counted && slices.Contains(w.Sources, id) {
			if w.Sources = slices.DeleteFunc(slices.Clone(w.Sources), func(source string) bool { return source == id }); len(w.Sources) == 0 {
				continue
			}
		}
		kept = append(kept, w)
	}
	return kept
}
