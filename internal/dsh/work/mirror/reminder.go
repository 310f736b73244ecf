package mirror

import (
	"slices"
	"time"
)

// retract is the operation of the model's call to delete a reminder. DSH logs no change for a
// one-shot that has fired, although its wake-up may still be waiting.
const retract = "retract"

// Reminder is one that is still to fire.
type Reminder struct {
	ID   string    `json:"id"`
	Text string    `json:"text"`
	Due  time.Time `json:"due"`
	// EverySeconds is the interval of a reminder that repeats evenly, and Rule is DSH's name for any other way to repeat.
	EverySeconds int    `json:"everySeconds,omitzero"`
	Rule         string `json:"rule,omitzero"`
}

// WakeUp returns the work that the reminder becomes when it fires.
func (r Reminder) WakeUp() *Work {
	return &Work{Message: Message{ID: r.ID, Text: r.Text, Sources: []string{r.ID}}, State: Queued, Cause: CauseWakeUp, Since: r.Due}
}

// changeReminder follows the reminders of a DSH that keeps them in the session's log.
func (m *Mirror) changeReminder(e Event) {
	i := slices.IndexFunc(m.Reminders, func(r Reminder) bool { return r.ID == e.ID })
	switch {
	case e.Operation == "create":
		m.Reminders = append(m.Reminders, e.Reminder)
	case e.Operation == "dispatch" && i >= 0 && m.Reminders[i].EverySeconds > 0:
		r := &m.Reminders[i]
		every := time.Duration(r.EverySeconds) * time.Second
		r.Due = r.Due.Add(max(m.LastAt.Sub(r.Due), 0).Truncate(every) + every)
	case i >= 0 && e.Operation != retract:
		m.Reminders = slices.Delete(m.Reminders, i, i+1)
	}
	if e.Operation == "delete" || e.Operation == retract {
		m.withdrawReminders(e.ID)
	}
}

// addWakeUp tracks a wake-up, unless it repeats one that has come before. DSH sends an occurrence again
// if it was killed before it could note that it had sent it.
func (m *Mirror) addWakeUp(message Message) {
	isNew := message.Due.IsZero() || len(message.Sources) == 0
	for _, id := range message.Sources {
		isNew = isNew || !m.firedFor[id].Equal(message.Due)
		m.firedFor[id] = message.Due
	}
	if isNew {
		m.add(message, CauseWakeUp)
	}
}

// withdrawReminders cancels the wake-ups that only these reminders asked for, unless the model has begun on them.
func (m *Mirror) withdrawReminders(ids ...string) {
	for _, w := range m.where(func(w *Work) bool { return w.Cause == CauseWakeUp && !w.Counted && len(w.Sources) > 0 }) {
		if w.Sources = slices.DeleteFunc(slices.Clone(w.Sources), func(id string) bool { return slices.Contains(ids, id) }); len(w.Sources) == 0 {
			m.fire(cancel, w)
		}
	}
}
