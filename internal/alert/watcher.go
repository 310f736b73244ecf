package alert

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/printable"
	"github.com/subgate/subgate/internal/statefile"
)

const (
	// settleTime is how long the watcher itself must have seen a state that has a delay. After a pause or a
	// suspend, work that was due long ago needs a moment to begin.
	settleTime = time.Minute
	// batchInterval is the least time between two alerts of one kind, so that a run of events comes as one alert.
	batchInterval = time.Minute
	// repeatInterval is when an event that has not ended gets another alert.
	repeatInterval = day
	// endTime is how long an event must be missing to have ended, so that a state that flickers is one event.
	endTime = time.Minute
	// memoryOfOnce outlasts both the plan's longest window and the agenda's list of failures.
	memoryOfOnce = 8 * day

	// Past maxEvents, events are forgotten as soon as they end.
	maxEvents  = 10_000
	maxHistory = 500
)

// Watcher turns snapshots into alerts. Its methods must be called from one goroutine.
type Watcher struct {
	memory *statefile.Table[entry]
	log    *slog.Logger

	// firstSeen has the time since which each finding has been present without a break.
	firstSeen map[findingID]time.Time
	// lastQueued has the time of the last alert of each kind for each destination.
	lastQueued map[[2]string]time.Time

	// isSending means that [Watcher.TakeOver] has been called.
	isSending bool

	// busy has the ID of each destination to which a goroutine is delivering.
	busy       sync.Map
	delivering sync.WaitGroup
}

type findingID struct{ event, agent, session string }

// Open returns a watcher whose memory is in a folder. It must be closed.
// If the memory can't be saved, the watcher still works, and alerts the owner to that.
func Open(dir string, log *slog.Logger) *Watcher {
	return &Watcher{memory: memoryFile.Open(dir, log), log: log, lastQueued: map[[2]string]time.Time{}}
}

// Wait returns when the deliveries that were started have ended.
func (w *Watcher) Wait() { w.delivering.Wait() }

// Close waits for the deliveries that were started, and saves the memory.
func (w *Watcher) Close() {
	w.Wait()
	w.memory.Close()
}

// Check queues the alerts that the snapshots call for, and starts to deliver the queue. It should be called
// a few times a minute. A new finding waits for the next call, by which others with its cause have shown up.
func (w *Watcher) Check(ctx context.Context, agents []*Agent, now time.Time) {
	w.check(ctx, agents, now, false)
}

// Flush is the last [Watcher.Check] of a process that is about to end, in which no finding waits for others.
func (w *Watcher) Flush(ctx context.Context, agents []*Agent, now time.Time) {
	w.Wait()
	clear(w.lastQueued)
	w.check(ctx, agents, now, true)
}

// pass is the state of one check.
type pass struct {
	*Watcher
	agents []*Agent
	now    time.Time
	// present has the key of each event that the snapshots show.
	present map[string]bool
	// backlog counts the queued alerts of each kind for each destination.
	backlog map[[2]string]int
	// ended has, for each destination, the holds whose end it should hear of.
	ended map[string][]*Finding
}

// candidate is a finding that has no inherited alert.
type candidate struct {
	*Finding
	// isDue means that its alert should be sent. isNear means that it would be the next, and so goes along with one that is due.
	isDue, isNear bool
}

func (w *Watcher) check(ctx context.Context, agents []*Agent, now time.Time, isLast bool) {
	p := &pass{Watcher: w, agents: agents, now: now, present: map[string]bool{}, backlog: map[[2]string]int{}, ended: map[string][]*Finding{}}
	for _, d := range w.deliveries() {
		w.redirect(d, agents)
		p.backlog[[2]string{d.To, d.Kind}]++
	}
	candidates := p.candidates(isLast)
	for _, c := range conditions {
		p.raise(ctx, candidates[c])
	}
	p.forget()
	for to, findings := range p.ended {
		w.enqueue(&delivery{Message: compose(findings), To: to}, now)
	}
	w.deliver(ctx, agents, now)
}

// candidates finds what is wrong, notes which events last, and returns the findings by condition.
func (p *pass) candidates(isLast bool) map[*condition][]candidate {
	var findings []*Finding
	for _, a := range p.agents {
		findings = slices.AppendSeq(findings, Find(a, p.now))
	}
	if err := p.memory.Err(); err != nil {
		f := storageFinding("The record of alerts: " + printable.Excerpt(err.Error(), maxDetailRunes))
		f.Kind, f.Severity, f.condition = KindStorage, Urgent, conditionOf(KindStorage)
		findings = append(findings, &f)
	}

	candidates, firstSeen, horizon := map[*condition][]candidate{}, map[findingID]time.Time{}, p.Mark(horizonMark)
	for _, f := range findings {
		id := findingID{event: f.Event(), agent: f.Agent}
		if f.Session != nil {
			id.session = f.Session.ID
		}
		seen := cmp.Or(p.firstSeen[id], p.now)
		if seen.After(p.now) { // The clock has been set back.
			seen = p.now
		}
		firstSeen[id] = seen
		if f.IsDue(p.now) {
			p.present[eventKey+f.Event()] = true
			if p.isInherited(f) || f.condition.life != standing && !f.Since.IsZero() && f.Since.Before(horizon) {
				continue
			}
		}
		c := candidate{f, p.now.After(seen) || isLast, true}
		if delay := f.condition.delay; delay > 0 {
			dueAt, isSettled := cmp.Or(f.Since, seen).Add(delay), p.now.Sub(seen) >= settleTime
			c.isDue, c.isNear = isSettled && !p.now.Before(dueAt), isSettled && p.now.Add(batchInterval).After(dueAt)
		}
		candidates[f.condition] = append(candidates[f.condition], c)
	}
	p.firstSeen = firstSeen
	return candidates
}

// raise records the events among one condition's candidates, and queues an alert for each destination that has not had them.
func (p *pass) raise(ctx context.Context, candidates []candidate) {
	if !slices.ContainsFunc(candidates, func(c candidate) bool { return c.isDue }) {
		return
	}
	events := map[string]*event{}
	for _, c := range candidates {
		if _, isLoaded := events[c.Event()]; !isLoaded {
			events[c.Event()] = p.currentEvent(c.Finding)
		}
	}
	// take returns the findings that are wanted, if one of them is due.
	take := func(isWanted func(*Finding) bool) (findings []*Finding) {
		dueEvents := map[string]bool{}
		wanted := slices.DeleteFunc(slices.Clone(candidates), func(c candidate) bool { return !isWanted(c.Finding) })
		for _, c := range wanted {
			if c.isDue {
				dueEvents[c.Event()] = true
			}
		}
		for _, c := range wanted {
			if dueEvents[c.Event()] || len(dueEvents) > 0 && c.isNear {
				findings = append(findings, c.Finding)
			}
		}
		return findings
	}

	kind := candidates[0].Kind
	if p.mayQueue("", kind) {
		if findings := take(func(f *Finding) bool { return events[f.Event()] == nil }); len(findings) > 0 {
			for _, f := range findings {
				events[f.Event()] = cmp.Or(events[f.Event()], &event{Kind: kind, Raised: p.now, Resumed: resumptionOf(f)})
			}
			p.record(compose(findings))
		}
	}
	spenders := map[window][]string{}
	for _, to := range destinationIDs(p.agents, nil) {
		if !p.mayQueue(to, kind) {
			continue
		}
		findings := take(func(f *Finding) bool { return events[f.Event()].lacks(to, p.now) && p.reaches(f, to) })
		if len(findings) == 0 {
			continue
		}
		d := &delivery{Message: compose(findings), To: to}
		if w := findings[0].window; w != (window{}) {
			if spenders[w] == nil {
				spenders[w] = nameSpender(ctx, p.agents, w, p.now)
			}
			d.Lines = append(d.Lines, spenders[w]...)
		}
		for _, f := range findings {
			d.Events, events[f.Event()].To = append(d.Events, f.Event()), sortedSet(append(events[f.Event()].To, to))
		}
		d.Events, p.lastQueued[[2]string{to, kind}] = sortedSet(d.Events), p.now
		p.enqueue(d, p.now)
	}
	for _, c := range candidates {
		if e := events[c.Event()]; e != nil {
			e.Agents = sortedSet(append(e.Agents, c.Agent))
		}
	}
	for id, e := range events {
		if e != nil {
			p.memory.Set(eventKey+id, entry{Event: e})
		}
	}
}

// currentEvent returns what is remembered of a finding's event, or nil if it is new or should be repeated.
func (p *pass) currentEvent(f *Finding) *event {
	stored, _ := p.memory.Get(eventKey + f.Event())
	// A time in the future, from a clock that has been set back since, must not silence an event for long.
	if e := stored.Event; e != nil && (f.condition.life != standing || p.now.Sub(e.Raised).Abs() < repeatInterval) {
		return e
	}
	return nil
}

// lacks reports whether an event's alert should still be queued for a destination. One that is added
// later doesn't get what the others had over a day ago.
func (e *event) lacks(to string, now time.Time) bool {
	return e != nil && !slices.Contains(e.To, to) && (len(e.To) == 0 || now.Sub(e.Raised) < day)
}

// mayQueue reports whether a destination can take another alert of a kind now. The empty ID stands for the history.
// Findings that are turned away are still in the next snapshot, and come together in a later alert.
func (p *pass) mayQueue(to, kind string) bool {
	key := [2]string{to, kind}
	return p.now.Sub(p.lastQueued[key]).Abs() >= batchInterval && p.backlog[key] < maxBacklog
}

// reaches reports whether a finding is for a destination.
func (p *pass) reaches(f *Finding, to string) bool {
	if f.Agent == "" {
		return true
	}
	own := destinationIDs(p.agents, []string{f.Agent})
	// The bridge of an agent that has no destination here may be sending the event.
	return slices.Contains(own, to) || f.isMachineWide && len(own) > 0
}

// record puts an alert in the log and the history, whether or not it has a destination.
func (p *pass) record(m Message) {
	p.lastQueued[[2]string{"", m.Kind}] = p.now
	p.log.Warn("alert", "kind", m.Kind, "severity", m.Severity, "text", m.Text())
	p.memory.Set(historyKey+rand.Text(), entry{Raised: &Raised{p.now, m.Kind, m.Severity, m.Agents, printable.Excerpt(m.Lines[0], maxDetailRunes)}})
}

// forget drops the events that have ended, and old history.
func (p *pass) forget() {
	var history []string
	isCrowded := p.memory.Len() > maxEvents
	for key, stored := range p.memory.All() {
		if r := stored.Raised; r != nil {
			if history = append(history, key); p.now.Sub(r.At) > memoryOfOnce {
				p.memory.Delete(key)
			}
		}
		e := stored.Event
		if e == nil {
			continue
		}
		c, keep := conditionOf(e.Kind), endTime
		if c.life != standing && !isCrowded {
			keep = memoryOfOnce
		} else if strings.HasPrefix(key, inheritedKey) {
			keep = inheritedEndTime
		}
		switch {
		case p.present[key] || p.isHidden(c, e):
			e.Gone = time.Time{}
		case e.Gone.IsZero():
			e.Gone = p.now
		case p.now.Sub(e.Gone).Abs() >= keep:
			p.memory.Delete(key)
			p.announceEnd(key, e)
			continue
		}
		p.memory.Set(key, stored)
	}
	for _, key := range history[:max(0, len(history)-maxHistory)] {
		p.memory.Delete(key)
	}
}

// isHidden reports whether an event may last although no snapshot shows it.
func (p *pass) isHidden(c *condition, e *event) bool {
	return c.needs != nil && slices.ContainsFunc(p.agents, func(a *Agent) bool {
		return (len(e.Agents) == 0 || slices.Contains(e.Agents, a.Name)) && !c.needs(a)
	})
}

func resumptionOf(f *Finding) *resumption {
	if f.Kind != KindHeld && f.Kind != KindHalfDone {
		return nil
	}
	text := fmt.Sprintf("The hold (%s) has ended, and work resumes. %s was the first that it held.", f.Session.Hold.Reason, NameSession(f.Session))
	return &resumption{f.Agent, f.Session.ID, text}
}

// announceEnd tells the destinations that knew of a hold that it has ended, unless its work is still held or has failed.
func (p *pass) announceEnd(key string, e *event) {
	r := e.Resumed
	at := slices.IndexFunc(p.agents, func(a *Agent) bool { return r != nil && a.Name == r.Agent })
	if at < 0 || p.agents[at].DSH == nil {
		return
	}
	s := p.agents[at].session(r.Session)
	if s.Hold != nil || slices.ContainsFunc(s.Failures, func(f agenda.Failure) bool { return f.At.After(e.Raised) }) {
		return
	}
	told := e.To
	if strings.HasPrefix(key, inheritedKey) {
		told = destinationIDs(p.agents, []string{r.Agent})
	}
	for _, d := range p.deliveries() {
		if slices.Contains(d.Events, strings.TrimPrefix(key, eventKey)) {
			told = slices.DeleteFunc(told, func(to string) bool { return to == d.To })
		}
	}
	for _, to := range told {
		p.ended[to] = append(p.ended[to], &Finding{Kind: KindResumed, Severity: Info, Agent: r.Agent, Text: r.Text, cause: key})
	}
}

// Mark returns the time that was stored under a name, or the zero time.
func (w *Watcher) Mark(name string) time.Time {
	stored, _ := w.memory.Get(markKey + name)
	return stored.Mark
}

// SetMark stores a time under a name, such as that of the last report.
func (w *Watcher) SetMark(name string, at time.Time) { w.memory.Set(markKey+name, entry{Mark: at}) }
