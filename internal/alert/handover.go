package alert

import (
	"fmt"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/jsonx"
	"github.com/subgate/subgate/internal/printable"
)

// A watcher inherits events from an earlier release, and the machine's watcher inherits them from a bridge.
// An inherited event silences only the findings of the agent that it came from, since that agent could have made it up.
const inheritedKey = eventKey + "inherited/"

const (
	// inheritedEndTime leaves a restarted bridge the time to publish its holds again.
	inheritedEndTime = 10 * time.Minute
	// maxInherited bounds the events that the machine's watcher takes from one home.
	maxInherited = 2000

	// handedOverMark is when a bridge left its home to the machine's watcher.
	handedOverMark = "handed-over"
	// horizonMark is the time before which another watcher has reported whatever happened.
	horizonMark = "horizon"
)

// HandOver notes in a bridge's memory that the machine's watcher now sends its alerts, including those that are queued.
func (w *Watcher) HandOver(now time.Time) {
	w.Wait()
	if w.Mark(handedOverMark).IsZero() {
		w.SetMark(handedOverMark, now)
		_ = w.memory.Sync() // The table logs and retries.
	}
}

// TakeOver notes in a bridge's memory that the bridge sends its own alerts. If the machine's watcher
// has been doing that, lastCovered is the time of its last check.
func (w *Watcher) TakeOver(lastCovered time.Time) {
	if !w.Mark(handedOverMark).IsZero() {
		// The machine's watcher has taken the queue, and has seen the end of what lasted.
		for key, stored := range w.memory.All() {
			if stored.Delivery != nil || stored.Event != nil && conditionOf(stored.Event.Kind).life == standing {
				w.memory.Delete(key)
			}
		}
		w.SetMark(horizonMark, lastCovered)
		w.memory.Delete(markKey + handedOverMark)
	}
	if !w.isSending {
		w.isSending = true
		w.memory.Touch() // The file tells the machine's watcher to wait for a handover.
	}
}

// Legacy is what the bridge of one home remembers. The zero value is that of a bridge that has never sent alerts.
type Legacy struct {
	// IsSending means that the bridge still sends the alerts of its sessions.
	IsSending bool

	// version changes whenever there is something new to inherit.
	version time.Time
	entries map[string]entry
}

// Refresh reads the bridge's memory if it has changed. A file that can't be read silences nothing.
func (l *Legacy) Refresh(home string, uid *int) {
	info, err := os.Lstat(filepath.Join(home, FileName))
	if err != nil {
		*l = Legacy{}
		return
	}
	if info.ModTime().Equal(l.version) {
		return
	}
	memory, err := ReadMemory(home, uid)
	*l = Legacy{version: info.ModTime()}
	if err == nil {
		l.entries, l.IsSending = memory.entries, memory.entries[markKey+handedOverMark].Mark.IsZero()
	}
}

// Inherit takes over what an agent's bridge has sent and, once the bridge has handed over, what it has yet to send.
func (w *Watcher) Inherit(agent string, l *Legacy) {
	mark, version := "inherited/"+agent, l.version
	if !l.IsSending {
		version = l.entries[markKey+handedOverMark].Mark
	}
	if len(l.entries) == 0 || w.Mark(mark).Equal(version) {
		return
	}
	w.SetMark(mark, version)
	isQueued, events, queued := map[string]bool{}, 0, 0
	for _, d := range w.deliveries() {
		if slices.Equal(d.Agents, []string{agent}) {
			queued++
		}
	}
	for _, key := range slices.Sorted(maps.Keys(l.entries)) {
		if d := l.entries[key].Delivery; d != nil && !l.IsSending {
			// An alert about a state that lasts is raised again if it is neither queued nor inherited.
			if queued++; queued > maxBacklog || conditionOf(d.Kind).life == standing && len(d.Events) > 0 {
				for _, id := range d.Events {
					isQueued[eventKey+id] = true
				}
				continue
			}
			m := Message{Kind: KindChange, Severity: Warning, Agents: []string{agent}}
			if c := conditionOf(d.Kind); c.life == lost {
				m.Kind, m.Severity = c.kind, c.severity
			}
			m.Lines = strings.Split(strings.TrimPrefix(Message{Lines: d.Lines}.Text(), "subgate: "), "\n")
			w.enqueue(&delivery{Message: m, To: printable.Excerpt(d.To, maxIDRunes)}, d.Queued)
		}
	}
	for key, stored := range l.entries {
		id, isInherited := strings.CutPrefix(key, inheritedKey+"/")
		e := stored.Event
		if e == nil || len(key) > 4*maxReasonRunes || events >= maxInherited || !isInherited && len(e.To) == 0 {
			continue
		}
		if !isInherited {
			id = strings.TrimPrefix(key, eventKey)
		}
		if events++; isQueued[key] {
			w.memory.Delete(inheritedKey + agent + "/" + id)
		} else {
			w.memory.Set(inheritedKey+agent+"/"+id, entry{Event: &event{Kind: printable.Excerpt(e.Kind, maxTitleRunes), Raised: e.Raised, Agents: []string{agent}}})
		}
	}
}

// isInherited reports whether the owner had a finding's alert from a predecessor. It keeps that memory while the event lasts.
func (p *pass) isInherited(f *Finding) (isTold bool) {
	for _, key := range inheritedKeys(f) {
		stored, _ := p.memory.Get(key)
		e := stored.Event
		if e == nil || !e.covers(f) {
			continue
		}
		if f.condition.life == standing && p.now.Sub(e.Raised).Abs() >= repeatInterval {
			p.memory.Delete(key)
			continue
		}
		if e.Kind, e.Agents = f.Kind, []string{f.Agent}; e.Resumed == nil && !isTold {
			e.Resumed = resumptionOf(f)
		}
		p.memory.Set(key, stored)
		p.present[key], isTold = true, true
	}
	return isTold
}

// covers reports whether an inherited event can be the one of a finding. Version 2 had one name for all of a session's failures.
func (e *event) covers(f *Finding) bool {
	return f.condition.life == standing || !f.Since.After(e.Raised)
}

// inheritedKeys returns the keys under which a predecessor's alert for a finding may be remembered.
// A bridge's own memory has them under no agent's name.
func inheritedKeys(f *Finding) (keys []string) {
	for _, id := range append(formerCauses(f), f.Event()) {
		keys = append(keys, inheritedKey+"/"+id, inheritedKey+f.Agent+"/"+id)
	}
	return keys
}

// formerCauses returns the names that versions 1 and 2 of the memory had for a finding's event.
func formerCauses(f *Finding) []string {
	switch f.Kind {
	case KindGatewayDown:
		return []string{"held " + holdOutage}
	case KindCredential, KindExtraUsage, KindReserve:
		return []string{"gateway " + f.Kind}
	case KindFull:
		return []string{"held " + HoldRateLimit}
	case KindBudget:
		return []string{"held budget"}
	case KindFailed, KindGuest:
		return []string{"failed " + f.Session.ID}
	case KindQuestion, KindAsleep:
		return []string{f.Kind + " " + f.Session.ID}
	case KindHeld:
		switch reason := f.Session.Hold.Reason; reason {
		case holdStuck:
			return []string{"stuck " + f.Session.ID}
		case holdUnreadable:
			return []string{"unreadable"}
		default:
			return []string{"held " + reason, "held " + reason + " " + f.Session.ID}
		}
	case KindProblem:
		kind, _, _ := strings.Cut(f.cause, " ")
		return []string{kind}
	default:
		return nil
	}
}

// upgrade reads the memory of earlier releases. Version 2 had the time of each alert by its cause, and the
// text of each that was still being tried. Version 1 was only the first of these, and named no version.
func upgrade(version int, data []byte) (iter.Seq2[string, entry], error) {
	var old struct {
		Sent   map[string]time.Time `json:"sent"`
		Unsent map[string]time.Time `json:"unsent"`
	}
	var whole any = &old
	if version < 2 {
		whole = &old.Sent
	}
	if err := json.Unmarshal(data, whole, jsonx.Options); err != nil {
		return nil, err
	}
	entries := map[string]entry{}
	for cause, at := range old.Sent {
		words := strings.SplitN(cause, " ", 3)
		e := &event{Kind: words[0], Raised: at}
		switch {
		case len(words) == 3 && words[0] == KindFailed:
			cause = KindFailed + " " + words[2] // The word between is the error's code.
		case len(words) == 2 && words[0] == "gateway":
			e.Kind = words[1]
		}
		if other := entries[inheritedKey+"/"+cause].Event; other == nil || other.Raised.Before(at) {
			entries[inheritedKey+"/"+cause] = entry{Event: e}
		}
	}
	for i, text := range slices.Sorted(maps.Keys(old.Unsent)) {
		m := Message{Kind: KindChange, Severity: Warning, Lines: strings.Split(text, "\n")}
		entries[fmt.Sprint(outboxKey, i)] = entry{Delivery: &delivery{Message: m, Queued: old.Unsent[text]}}
	}
	return maps.All(entries), nil
}
