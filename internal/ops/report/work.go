package report

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/internal/dsh/agenda"
)

const (
	// maxListed bounds each of an agent's lists, and maxTracked what is held in memory to make them.
	maxListed  = 50
	maxTracked = 20_000
	// maxCauses is more than the bridge has.
	maxCauses = 20
	// lateAfter is when work that nothing holds counts as waiting.
	lateAfter = 5 * time.Minute
	// mergeGap is how close two holds with one reason must be to count as one.
	mergeGap = time.Minute
)

// Work is what an agent's DSH did in the period, and what it has yet to do.
type Work struct {
	// Done counts the finished work by its cause, such as "wake-up". Guests' messages are counted apart.
	Done map[string]int `json:"done"`
	// Waiting lists the first of the WaitingCount sessions whose work waits now, oldest first.
	Waiting      []Item `json:"waiting"`
	WaitingCount int    `json:"waitingCount"`
	// WaitingBy counts all of those sessions by their reason.
	WaitingBy map[string]int `json:"waitingBy"`
	// Failed lists the last of the FailedCount pieces of work that failed in the period, newest first.
	Failed      []Item `json:"failed"`
	FailedCount int    `json:"failedCount"`
	Guests      Guests `json:"guests"`
	// Holds lists the last times in the period in which work was held, oldest first.
	Holds []Hold `json:"holds"`
}

// Guests counts guests' messages.
type Guests struct {
	Answered   int `json:"answered"`
	Waiting    int `json:"waiting"`
	Unanswered int `json:"unanswered"`
}

// Item is work that waits or has failed.
type Item struct {
	Session string `json:"session"`
	Title   string `json:"title,omitzero"`
	Guest   bool   `json:"guest,omitzero"`
	// At is when it began to wait, or when it failed.
	At time.Time `json:"at"`
	// Reason is one word, and Why says it in full.
	Reason string `json:"reason"`
	Why    string `json:"why"`
	// Work names it, such as a reminder by its text.
	Work string `json:"work,omitzero"`
}

// Hold is a time in which some sessions were held for one reason.
type Hold struct {
	Reason string    `json:"reason"`
	Since  time.Time `json:"since"`
	// Until is zero if the hold lasts.
	Until time.Time `json:"until,omitzero"`
}

// readWork streams a home's agenda and journal. After an error it returns what could be read, or nil if that is nothing.
func readWork(home string, uid *int, query Query) (*Work, error) {
	w := &Work{Done: map[string]int{}, WaitingBy: map[string]int{}}
	agendaErr := w.readAgenda(home, uid, query)
	if errors.Is(agendaErr, fs.ErrNotExist) || errors.Is(agendaErr, fs.ErrPermission) {
		return nil, agendaErr
	}
	journalErr := w.readJournal(home, uid, query)
	if errors.Is(journalErr, fs.ErrNotExist) {
		journalErr = nil
	}
	w.mergeHolds()
	return w, cmp.Or(agendaErr, journalErr)
}

func (w *Work) readAgenda(home string, uid *int, query Query) error {
	// A later line about a session replaces the earlier ones.
	items, tracked, isRunning := map[string][]Item{}, 0, agenda.IsRunning(home)
	reader := agenda.File.NewReader(home)
	reader.Owner = uid
	err := reader.Read(func() {}, func(key string, entry *agenda.Entry) {
		key = shorten(key)
		tracked -= len(items[key])
		if delete(items, key); entry == nil || entry.Session == nil {
			return
		}
		if !isRunning {
			entry.Session.EndTurn()
		}
		if found := itemsOf(entry.Session, query); len(found) > 0 && tracked+len(found) <= maxTracked {
			items[key], tracked = found, tracked+len(found)
		}
	})
	for _, key := range slices.Sorted(maps.Keys(items)) {
		for _, item := range items[key] {
			w.add(item)
		}
	}
	slices.SortStableFunc(w.Waiting, func(a, b Item) int { return a.At.Compare(b.At) })
	slices.SortStableFunc(w.Failed, func(a, b Item) int { return b.At.Compare(a.At) })
	w.Waiting, w.Failed = firstListed(w.Waiting), firstListed(w.Failed)
	return err
}

func firstListed[T any](list []T) []T { return append([]T{}, list[:min(len(list), maxListed)]...) }

// The reasons of work that waits without a hold.
const (
	reasonQuestion = "question"
	reasonBusy     = "busy"
	reasonOverdue  = "overdue"
	reasonIdle     = "idle"
)

// itemsOf returns a session's failures in the period, and its work that waits.
func itemsOf(s *agenda.Session, query Query) (items []Item) {
	add := func(at time.Time, reason, why string, work ...string) {
		items = append(items, Item{shorten(s.ID), shorten(s.Title), s.Guest, at, shorten(reason), shorten(why), shorten(strings.Join(work, "; "))})
	}
	for _, f := range s.Failures {
		if !f.At.Before(query.Since) {
			add(f.At, agenda.Failed, f.Why, f.Work...)
		}
	}
	late := slices.IndexFunc(s.Reminders, func(r agenda.Reminder) bool { return query.Now.Sub(r.Due) >= lateAfter })
	switch h, g := s.Hold, s.Goal; {
	case s.Question != nil:
		add(s.Question.Since, reasonQuestion, "it needs your "+strings.TrimPrefix(s.Question.About, "your "))
	case h != nil && h.Reason != agenda.Failed:
		add(h.Since, h.Reason, h.Why, h.Work...)
	case late >= 0 && s.Busy:
		add(s.Reminders[late].Due, reasonBusy, "another turn is running in the session", `the reminder "`+s.Reminders[late].Text+`"`)
	case late >= 0:
		add(s.Reminders[late].Due, reasonOverdue, "it is overdue", `the reminder "`+s.Reminders[late].Text+`"`)
	case g == nil || !g.Running || g.Due.IsZero():
	case query.Now.Sub(g.Due) >= lateAfter:
		add(g.Due, reasonOverdue, "it is overdue", `the goal "`+g.Text+`"`)
	case g.BackOffSeconds > 0:
		add(g.Due.Add(-time.Duration(g.BackOffSeconds)*time.Second), reasonIdle, "its last rounds did nothing new", `the goal "`+g.Text+`"`)
	}
	return items
}

func (w *Work) add(item Item) {
	if item.Reason == agenda.Failed {
		w.Failed = append(w.Failed, item)
		if w.FailedCount++; item.Guest {
			w.Guests.Unanswered++
		}
		return
	}
	w.Waiting = append(w.Waiting, item)
	count(w.WaitingBy, item.Reason)
	if w.WaitingCount++; item.Guest {
		w.Guests.Waiting++
	}
	if !slices.Contains([]string{reasonQuestion, reasonBusy, reasonOverdue, reasonIdle}, item.Reason) && !item.At.IsZero() {
		w.Holds = append(w.Holds, Hold{Reason: item.Reason, Since: item.At})
	}
}

func count(counts map[string]int, name string) {
	if _, isKnown := counts[name]; !isKnown && len(counts) >= maxCauses {
		name = "other"
	}
	counts[name]++
}

func (w *Work) readJournal(home string, uid *int, query Query) error {
	// open has the hold of each session that the journal has not ended yet. Those that last are in the agenda.
	open, failed, unanswered := map[string]Hold{}, 0, 0
	reader := agenda.NewJournalReader(home)
	reader.Owner = uid
	err := reader.Read(func() {}, func(_ string, e *agenda.Event) {
		if e == nil {
			return
		}
		hold, wasHeld := open[e.Session]
		if wasHeld && (e.Outcome != agenda.WorkHeld || e.Reason != hold.Reason) {
			if hold.Until = e.At; e.At.After(query.Since) && len(w.Holds) < 2*maxTracked {
				w.Holds = append(w.Holds, hold)
			}
			delete(open, e.Session)
			wasHeld = false
		}
		switch {
		case e.Outcome == agenda.WorkHeld && !wasHeld && len(open) < maxTracked:
			open[shorten(e.Session)] = Hold{Reason: shorten(e.Reason), Since: e.At}
		case e.At.Before(query.Since):
		case e.Outcome == agenda.WorkDone && e.Guest:
			w.Guests.Answered++
		case e.Outcome == agenda.WorkDone:
			count(w.Done, shorten(e.Cause))
		case e.Outcome == agenda.WorkFailed:
			if failed++; e.Guest {
				unanswered++
			}
		}
	})
	// The agenda lists failures for only a week, and not those of a session that has been deleted.
	w.FailedCount, w.Guests.Unanswered = max(w.FailedCount, failed), max(w.Guests.Unanswered, unanswered)
	return err
}

// mergeHolds joins the holds of different sessions that have one reason and overlap.
func (w *Work) mergeHolds() {
	slices.SortStableFunc(w.Holds, func(a, b Hold) int { return a.Since.Compare(b.Since) })
	merged, latest := []Hold{}, map[string]int{}
	for _, h := range w.Holds {
		at, exists := latest[h.Reason]
		switch {
		case !exists || !merged[at].Until.IsZero() && h.Since.Sub(merged[at].Until) > mergeGap:
			latest[h.Reason], merged = len(merged), append(merged, h)
		case !merged[at].Until.IsZero() && (h.Until.IsZero() || h.Until.After(merged[at].Until)):
			merged[at].Until = h.Until
		}
	}
	w.Holds = append([]Hold{}, merged[max(0, len(merged)-maxListed):]...)
}
