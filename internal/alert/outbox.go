package alert

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/subgate/subgate/internal/printable"
)

const (
	// An alert that fails is tried again, since what stops the work, such as a dead network, often stops the alert too.
	firstRetry, lastRetry = 30 * time.Second, time.Hour
	// maxBacklog is how many alerts of one kind may wait for one destination.
	maxBacklog = 20
)

// delivery is an alert on its way to one destination.
type delivery struct {
	Message
	// To is the destination's ID.
	To string `json:"to"`
	// Events has the events that it tells of.
	Events []string  `json:"events,omitempty"`
	Queued time.Time `json:"queued"`
	// Attempts counts the failed attempts. Failed is the time of the last, and Error says why.
	Attempts int       `json:"attempts,omitzero"`
	Failed   time.Time `json:"failed,omitzero"`
	Error    string    `json:"error,omitzero"`

	key string
}

// Post queues a message for every destination. The next [Watcher.Check] delivers it.
func (w *Watcher) Post(m Message, agents []*Agent, now time.Time) {
	for _, to := range destinationIDs(agents, nil) {
		w.enqueue(&delivery{Message: m, To: to}, now)
	}
}

func (w *Watcher) enqueue(d *delivery, now time.Time) {
	d.Queued = now
	w.memory.Set(outboxKey+rand.Text(), entry{Delivery: d})
}

// deliveries returns the queue, oldest first.
func (w *Watcher) deliveries() (queue []*delivery) {
	for key, stored := range w.memory.All() {
		if d := stored.Delivery; d != nil {
			d.key, queue = key, append(queue, d)
		}
	}
	slices.SortStableFunc(queue, func(a, b *delivery) int { return a.Queued.Compare(b.Queued) })
	return queue
}

// redirect gives an alert whose destination has been removed to the one that has taken its place.
func (w *Watcher) redirect(d *delivery, agents []*Agent) {
	known := destinationIDs(agents, nil)
	if _, isBusy := w.busy.Load(d.To); isBusy || len(known) == 0 || slices.Contains(known, d.To) {
		return
	}
	if d.To == "" && len(d.Agents) == 0 {
		d.Agents = []string{agents[0].Name} // An earlier release stored it, in the home of this one agent.
	}
	d.To, d.Attempts = append(destinationIDs(agents, d.Agents), known...)[0], 0
	isNews := len(d.Events) == 0
	for _, id := range d.Events {
		stored, _ := w.memory.Get(eventKey + id)
		if isNews = isNews || stored.Event == nil || !slices.Contains(stored.Event.To, d.To); stored.Event != nil {
			stored.Event.To = sortedSet(append(stored.Event.To, d.To))
			w.memory.Set(eventKey+id, stored)
		}
	}
	if w.memory.Delete(d.key); isNews {
		w.memory.Set(d.key, entry{Delivery: d})
	}
}

// deliver starts a goroutine for each destination that has alerts waiting, so that a slow one delays no other.
func (w *Watcher) deliver(ctx context.Context, agents []*Agent, now time.Time) {
	// A destination that is still busy is noted before the queue is read, or what it has just sent would be sent again.
	isBusy := map[string]bool{}
	for to := range w.busy.Range {
		isBusy[to.(string)] = true
	}
	queues, known := map[string][]*delivery{}, destinationIDs(agents, nil)
	for _, d := range w.deliveries() {
		switch {
		case isBusy[d.To]:
		case w.isObsolete(d, now):
			w.log.Info("alert dropped, since it is out of date", "to", d.To, "text", d.Text())
			w.memory.Delete(d.key)
		case slices.Contains(known, d.To):
			queues[d.To] = append(queues[d.To], d)
		}
	}
	for to, queue := range queues {
		if slices.ContainsFunc(queue, func(d *delivery) bool { return d.isReady(now) }) {
			w.busy.Store(to, true)
			carriers := carriersOf(agents, to)
			w.delivering.Go(func() {
				defer w.busy.Delete(to)
				w.drain(context.WithoutCancel(ctx), ctx.Done(), queue, carriers, now)
			})
		}
	}
}

// isObsolete reports whether an alert is no longer worth sending.
func (w *Watcher) isObsolete(d *delivery, now time.Time) bool {
	life := conditionOf(d.Kind).life
	hasEnded := life == standing && len(d.Events) > 0 && !slices.ContainsFunc(d.Events, func(id string) bool {
		_, lasts := w.memory.Get(eventKey + id)
		return lasts
	})
	return hasEnded || life != lost && now.Sub(d.Queued) >= day
}

// isReady reports whether the back-off after the last failed attempt is over.
func (d *delivery) isReady(now time.Time) bool {
	const maxDoublings = 10
	return d.Attempts <= 0 || now.Sub(d.Failed).Abs() >= min(firstRetry<<min(d.Attempts-1, maxDoublings), lastRetry)
}

// drain sends the alerts that are ready. Once one has got through, it sends the others without waiting for their back-off.
// When stop is closed it finishes only the alert that it is sending, which would otherwise be repeated.
func (w *Watcher) drain(ctx context.Context, stop <-chan struct{}, queue []*delivery, carriers []carrier, now time.Time) {
	_ = w.memory.Sync() // A crash must not lose the queue. The table logs a failure, and the alert still goes out.
	slices.SortStableFunc(queue, func(a, b *delivery) int { return cmp.Compare(rank(a.isReady(now)), rank(b.isReady(now))) })
	works := false
	for _, d := range queue {
		select {
		case <-stop:
			return
		default:
		}
		if !works && !d.isReady(now) {
			return
		}
		if err := d.pick(carriers).Send(ctx, d.Message); err != nil {
			w.log.Error("alert failed", "to", d.To, "error", err, "text", d.Text())
			d.Attempts, d.Failed, d.Error = d.Attempts+1, now, printable.Excerpt(err.Error(), maxDetailRunes)
			w.memory.Set(d.key, entry{Delivery: d})
		} else {
			w.log.Info("alert sent", "to", d.To, "text", d.Text())
			works = true
			w.memory.Delete(d.key)
		}
		_ = w.memory.Sync() // As above.
	}
}

func rank(isFirst bool) int {
	if isFirst {
		return 0
	}
	return 1
}

// carrier is a destination as one agent has it. A command runs as that agent's user.
type carrier struct {
	Destination
	agent string
}

func carriersOf(agents []*Agent, to string) (carriers []carrier) {
	for _, a := range agents {
		if at := slices.IndexFunc(a.Destinations, func(d Destination) bool { return d.ID == to }); at >= 0 {
			carriers = append(carriers, carrier{a.Destinations[at], a.Name})
		}
	}
	return carriers
}

// pick prefers an agent that the alert is about. Each attempt takes the next, so that no one agent can block an alert.
func (d *delivery) pick(carriers []carrier) carrier {
	if own := slices.DeleteFunc(slices.Clone(carriers), func(c carrier) bool { return !slices.Contains(d.Agents, c.agent) }); len(own) > 0 {
		carriers = own
	}
	return carriers[max(d.Attempts, 0)%len(carriers)]
}

// destinationIDs returns the distinct destinations of the named agents, or of all if no names are given.
func destinationIDs(agents []*Agent, names []string) (ids []string) {
	for _, a := range agents {
		for _, d := range a.Destinations {
			if (len(names) == 0 || slices.Contains(names, a.Name)) && !slices.Contains(ids, d.ID) {
				ids = append(ids, d.ID)
			}
		}
	}
	return ids
}
