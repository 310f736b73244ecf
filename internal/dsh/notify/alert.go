package notify

import (
	"context"
	"slices"
	"time"
)

const (
	// gatherTime is how long an alert waits for others with its cause or its words.
	gatherTime = 2 * time.Second
	// echoTime is how long after an alert the next one with the same words waits, so that a run of them comes as one.
	echoTime = time.Minute
	// repeatAfter is when a cause that has not ended gets another alert, and when an alert that keeps failing is given up.
	repeatAfter = 24 * time.Hour
	// An alert that failed is tried again, since what stops the work, such as a dead network, often stops the alert too.
	firstRetry, lastRetry = time.Minute, time.Hour

	maxQueued = 100
)

// Alert is something that the owner should know now.
type Alert struct {
	// Cause is the same for all the alerts that should be one. An alert with none is always sent.
	Cause string
	// Text says what happened, and Advice what to do.
	Text, Advice string
	// Session is optional. Detail is about it alone, such as the text of its reminder.
	Session Session
	Detail  string
}

// Alert raises an alert in the background, unless one for its cause went out within a day and the cause
// has not been resolved since. It is cheap, so it may be called for as long as the cause lasts.
func (n *Notifier) Alert(a Alert) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.raiseLocked(a)
}

func (n *Notifier) raiseLocked(a Alert) {
	now := time.Now()
	switch {
	case n.options.Command == "":
	case a.Cause == "":
		n.enqueueLocked(&message{alerts: []Alert{a}, raised: now, due: now})
	case n.sent.isRecent(a.Cause), n.inFlight.has(a.Cause) && !n.inFlight.hasEnded(a.Cause):
	default:
		at := slices.IndexFunc(n.queue, func(m *message) bool { return m.has(a.Cause) })
		if at < 0 {
			at = slices.IndexFunc(n.queue, func(m *message) bool { return m.echoes(a) })
		}
		if at >= 0 {
			n.queue[at].add(a)
			return
		}
		due := now.Add(gatherTime)
		if n.last.echoes(a) && !n.last.has(a.Cause) && n.lastAt.Add(echoTime).After(due) {
			due = n.lastAt.Add(echoTime)
		}
		n.enqueueLocked(&message{alerts: []Alert{a}, raised: now, due: due})
	}
}

func (n *Notifier) enqueueLocked(m *message) {
	if len(n.queue) == maxQueued {
		n.log.Error("alert dropped, as too many wait", "text", n.queue[0].text())
		n.queue = n.queue[1:]
	}
	n.queue = append(n.queue, m)
	select {
	case n.wake <- struct{}{}:
	default:
	}
}

// Resolve ends a cause, so that its next alert goes out at once. If the owner
// was told of the cause, and text is not empty, they are now told text.
func (n *Notifier) Resolve(cause, text string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.queue = slices.DeleteFunc(n.queue, func(m *message) bool { return !m.drop(cause) })
	if n.inFlight.has(cause) {
		n.inFlight.endings = append(n.inFlight.endings, Alert{Cause: cause, Text: text})
		return
	}
	n.resolveLocked(cause, text)
}

func (n *Notifier) resolveLocked(cause, text string) {
	if _, told := n.sent[cause]; !told {
		return
	}
	delete(n.sent, cause)
	n.changeRecordLocked(func(r *record) { delete(r.Sent, cause) })
	if text != "" {
		n.raiseLocked(Alert{Text: text})
	}
}

// sendUntil sends the queue's messages as they fall due, one at a time. When ctx ends,
// it sends those that were never tried, until one fails.
func (n *Notifier) sendUntil(ctx context.Context) {
	for ctx.Err() == nil {
		if text, found := n.take(func(m *message) bool { return !m.due.After(time.Now()) }); found {
			n.send(text)
			continue
		}
		select {
		case <-n.nextDue():
		case <-n.wake:
		case <-ctx.Done():
		}
	}
	for {
		if text, found := n.take(func(m *message) bool { return m.pause == 0 }); !found || !n.send(text) {
			return
		}
	}
}

// nextDue returns a channel that fires when a message falls due, and nil if there is none.
func (n *Notifier) nextDue() <-chan time.Time {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.queue) == 0 {
		return nil
	}
	return time.After(time.Until(slices.MinFunc(n.queue, func(a, b *message) int { return a.due.Compare(b.due) }).due))
}

// take moves the first message that is ready from the queue into flight, and returns its text.
// It passes over what another DSH on this home has told the owner.
func (n *Notifier) take(ready func(*message) bool) (text string, found bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for {
		at := slices.IndexFunc(n.queue, ready)
		if at < 0 {
			return "", false
		}
		m := n.queue[at]
		n.queue = slices.Delete(n.queue, at, at+1)
		if !n.unsaved {
			told := n.recall().Sent
			for _, cause := range m.causes() {
				if told.isRecent(cause) {
					n.sent[cause] = told[cause]
					m.drop(cause)
				}
			}
		}
		if len(m.alerts) > 0 {
			n.inFlight = m
			return m.text(), true
		}
	}
}

// send tries the message in flight, and reports whether the owner has it.
func (n *Notifier) send(text string) bool {
	err := Send(n.options.Command, text)
	n.mu.Lock()
	defer n.mu.Unlock()
	m, now := n.inFlight, time.Now()
	n.inFlight = nil
	isOver := err == nil || now.Sub(m.raised) >= repeatAfter
	if err == nil {
		n.log.Info("alert sent", "text", text)
		n.last, n.lastAt = m, now
		for _, cause := range m.causes() {
			n.sent[cause] = now
		}
	} else {
		n.log.Error("alert failed", "command", n.options.Command, "error", err, "text", text)
	}
	n.changeRecordLocked(func(r *record) {
		for _, cause := range m.causes() {
			if err == nil {
				r.Sent[cause] = now
			}
		}
		// An alert with a cause is raised again after a restart, for as long as that lasts. Any other must be stored.
		if delete(r.Unsent, text); !isOver && len(m.causes()) == 0 {
			r.Unsent[text] = m.raised
		}
	})

	retry := &message{alerts: slices.Clone(m.alerts), raised: m.raised, pause: min(max(2*m.pause, firstRetry), lastRetry)}
	retry.due = now.Add(retry.pause)
	for _, ending := range m.endings {
		retry.drop(ending.Cause)
		n.resolveLocked(ending.Cause, ending.Text)
	}
	if !isOver && len(retry.alerts) > 0 {
		n.enqueueLocked(retry)
	}
	return err == nil
}
