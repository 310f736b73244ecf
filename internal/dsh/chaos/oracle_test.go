package chaos

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/internal/dsh/dshtest"
)

// state is what the evidence says of a piece of work.
type state string

const (
	neverAccepted state = "never accepted"
	done          state = "done"
	cancelled     state = "cancelled"
	handedBack    state = "failed, and handed back to its parent"
	failed        state = "listed as failed"
	waiting       state = "listed as waiting"
	stuck         state = "listed as running, and hangs"
	unreadable    state = "in a log that is listed as unreadable"
	unknown       state = "not done, and not listed as waiting or failed"
)

// These figures are the manual's. Each alert is due within two minutes of its condition's delay.
const (
	maxCrashes   = 5
	alertIfLost  = 2 * time.Minute
	alertIfLate  = 5*time.Minute + alertIfLost
	alertIfStuck = 30*time.Minute + alertIfLost
)

func (e *evidence) stateOf(p *piece) state {
	logs, listings := e.logs.of(p.session), e.listingsOf(p.session)
	isListed := func(match func(listing) bool) bool { return slices.ContainsFunc(listings, match) }
	switch {
	case !e.isAccepted(p):
		return neverAccepted
	case p.kind == goal && logs.have("goal/change", `"phase":"complete"`), p.kind != goal && logs.have("assistant/message", p.answer()):
		return done
	case logs.have("turn/end", `"reason":{"kind":"user"}`):
		return cancelled
	case e.isRuined(p.session) && e.listsAnUnreadableLog():
		return unreadable
	case e.hanging[p.session] > 0 && isListed(func(l listing) bool { return l.Busy }):
		return stuck
	case e.mayFail(p) && isListed(func(l listing) bool { return len(l.Failures) > 0 }):
		return failed
	case p.kind == childsTask && (e.mayFail(p) || e.mayLoseATurn(p.session)) && logs.have("user/message", "Background subagent "):
		return handedBack
	case isListed(func(l listing) bool { return l.Hold.Reason != "" && l.Hold.Reason != "failed" }):
		return waiting
	}
	return unknown
}

// isRuined reports whether the foreign plugin has put a message in a session's log with which DSH refuses to load that again.
func (e *evidence) isRuined(session string) bool {
	return e.crashes > 0 && slices.Contains(e.interfered[session], "odd message")
}

// needsRestart reports whether DSH opened a session just as the disk filled up. It then repeats that error until it is restarted.
func (e *evidence) needsRestart(session string) bool {
	return slices.Contains(e.closedAtFullDisk, session) &&
		slices.ContainsFunc(e.listingsOf(session), func(l listing) bool { return strings.Contains(l.Hold.Why, "ENOSPC") })
}

func (e *evidence) listsAnUnreadableLog() bool {
	return slices.ContainsFunc(e.agenda.Problems, func(p problem) bool { return p.Kind == "unreadable" })
}

func (e *evidence) listingsOf(session string) []listing {
	ids := append(e.logs.of(session).ids(), session)
	return slices.DeleteFunc(slices.Clone(e.agenda.Sessions), func(l listing) bool { return !slices.Contains(ids, l.ID) })
}

// isAccepted reports whether DSH has taken a piece on. What it had only in memory when it went down doesn't count.
func (e *evidence) isAccepted(p *piece) bool {
	logs := e.logs.of(p.session)
	if p.startedBy == nil {
		return slices.Contains(e.sentSinceBoot, p) || logs.have("agent/inbox/spliced", p.order())
	}
	for _, call := range logs.events("tool/call") {
		if call.mentions(p.startedBy.starts.name) && !call.mentions(`"name":"work"`) {
			id := decode[struct{ CallID string }](call.Data).CallID
			return slices.ContainsFunc(logs.events("tool/result"), func(result event) bool {
				// A reminder that DSH can't store is refused in a result that is no error, and has a code.
				return result.mentions(id) && !result.mentions(`"isError":true`) && !result.mentions(`\"code\"`)
			})
		}
	}
	return false
}

// mayFail reports whether there is a reason to give a piece up. Anything else must be retried.
func (e *evidence) mayFail(p *piece) bool {
	isPersons := p.kind == ownersMessage || p.kind == guestsMessage
	isTurnedAway := slices.ContainsFunc(e.interfered[p.session], func(how string) bool { return how == "reject" || how == "drop" })
	if p.kind == childsResult && e.mayFail(p.startedBy.starts) {
		return true
	}
	// A message with a receipt has one turn, which must outlast every fault that leaves DSH itself alone.
	// A result that joins that turn shares its fate.
	hasOneTurn := p.hasReceipt || (p.kind == jobResult || p.kind == childsResult) && slices.ContainsFunc(e.receipts, func(r dshtest.Receipt) bool {
		return r.Session == p.session && r.Outcome == dshtest.Interrupted
	})
	mayLoseItsTurn := e.crashes > 0 || e.mayLoseATurn(p.session) || !e.isAlone(p)
	return p.trait == refused || e.crashes >= maxCrashes || isPersons && isTurnedAway || hasOneTurn && mayLoseItsTurn
}

// mayLoseATurn reports whether a turn may have ended in DSH's own loop, where no plugin can keep it open.
func (e *evidence) mayLoseATurn(session string) bool {
	return e.diskWasFull || slices.ContainsFunc(e.interfered[session], func(how string) bool { return how == "reject" || how == "drop" || how == "throw" })
}

// isAlone reports whether a piece is all the work that its session has been given.
func (e *evidence) isAlone(p *piece) bool {
	return p.starts == nil && count(e.logs.of(p.session).events("agent/inbox/spliced"), func(e event) bool {
		return e.mentions(`"text":"DO `) && !e.mentions(p.order())
	}) == 0
}

// unaccounted describes the work that is in none of the allowed states. It may yet get there.
func (s *scenario) unaccounted(e *evidence) (open []string) {
	if e.isBlind() {
		return nil
	}
	for _, p := range s.pieces {
		if state := e.stateOf(p); state == unknown || state == waiting && len(e.lasting) == 0 && !e.needsRestart(p.session) {
			open = append(open, fmt.Sprintf("%s is %s", p, state))
		}
	}
	if s.isOver(e) {
		for _, l := range e.agenda.Sessions {
			if l.Busy || l.Hold.Reason != "" && len(l.Failures) == 0 && !e.isRuined(l.ID) {
				open = append(open, fmt.Sprintf("no work is left, but the agenda has %+v", l))
			}
		}
	}
	return open
}

// isBlind reports whether the logs and the agenda can't be kept up to date. Only an alert is expected then.
func (e *evidence) isBlind() bool { return !e.dshIsUp || slices.Contains(e.lasting, fullDisk) }

// isOver reports whether no fault lasts and no work is left.
func (s *scenario) isOver(e *evidence) bool {
	for _, count := range e.hanging {
		if count > 0 {
			return false
		}
	}
	return len(e.lasting) == 0 && !slices.ContainsFunc(s.pieces, func(p *piece) bool {
		return slices.Contains([]state{waiting, stuck, unknown}, e.stateOf(p))
	})
}

// violations describes the promises that are broken beyond repair.
func (s *scenario) violations(e *evidence) (found []string) {
	report := func(format string, arguments ...any) { found = append(found, fmt.Sprintf(format, arguments...)) }
	for _, p := range s.pieces {
		logs, state := e.logs.of(p.session), e.stateOf(p)
		// The limit on restarts is for each piece, and the model repeats a call in the turn of any piece that its session has left.
		isLeft := func(other *piece) bool {
			return other == p || other.session == p.session && e.isAccepted(other) && e.stateOf(other) != done
		}
		for i, part := range p.parts() {
			runs := count(e.effects, func(e effect) bool { return e.part == part })
			switch {
			case p.trait == restartsEver && runs > maxCrashes*count(s.pieces, isLeft):
				report("%s has brought DSH down %d times", p, runs)
			case p.trait != restartsEver && runs > 1, state == done && runs == 0:
				report("%s is %s, and its part %s ran %d times", p, state, part, runs)
			case state == cancelled && i > 0 && runs > 0:
				report("%s was resumed after the owner had stopped it", p)
			}
		}
		deliveries := count(logs.events("user/message"), func(e event) bool {
			m := e.message()
			return !bytes.Contains(m.Source, []byte("subgate")) && p.deliveries(m.text()) > 0
		})
		// A goal has many rounds, and a sub-agent may report each time that it stops.
		if deliveries > 1 && p.kind != goal && p.kind != childsResult {
			report("%s was delivered %d times", p, deliveries)
		}
		if answers := count(logs.events("assistant/message"), func(e event) bool { return e.mentions(p.answer()) }); answers > 1 {
			report("%s was answered %d times", p, answers)
		}
		for _, receipt := range e.receipts {
			isRepeated := receipt.Blocked != "" || receipt.Outcome == dshtest.Canceled && deliveries > 0 ||
				e.isAlone(p) && count(logs.events("step/start"), func(e event) bool { return e.mentions(`"step":1}`) }) > 1
			if receipt.Text == p.order() && isRepeated {
				report("%s had a second turn, which makes its receipt untrue: %+v", p, receipt)
			}
		}
	}

	for _, effect := range e.effects {
		if runs := count(e.effects, effect.sharesCallWith); runs > 1 {
			report("the tool call %s ran %d times", effect.callID, runs)
		}
	}
	for _, log := range e.logs {
		for i, event := range log.events {
			if event.Seq != i {
				report("the log of %s has had two writers: event %d has the number %d", log.id, i, event.Seq)
				break
			}
		}
	}

	// Retries that back off stay far below these bounds, and a loop passes them within seconds.
	effort := len(s.pieces) * (1 + len(s.timeline) + e.crashes)
	if turns := len(e.logs.events("turn/start")); turns > effort {
		report("something spins: there were %d turns", turns)
	}
	if e.modelCalls > 4*effort {
		report("something spins: there were %d model calls", e.modelCalls)
	}
	return found
}

func (e effect) sharesCallWith(other effect) bool { return e.callID == other.callID }

func count[T any](items []T, match func(T) bool) (n int) {
	for _, item := range items {
		if match(item) {
			n++
		}
	}
	return n
}

// sentAlert is an alert that the owner gets if things stay as they are.
type sentAlert struct {
	after    time.Duration
	text     string
	sessions []string
}

// misreported describes the work that is late, stuck or lost with no alert in time, and the alerts that have no cause.
func (s *scenario) misreported(e *evidence, alerts []sentAlert) (open []string) {
	for _, p := range s.pieces {
		deadline := e.alertDeadline(p)
		isAlerted := slices.ContainsFunc(alerts, func(a sentAlert) bool {
			namesIt := slices.ContainsFunc(append(e.logs.of(p.session).ids(), p.session), func(id string) bool { return slices.Contains(a.sessions, id) })
			namesIt = namesIt || e.isRuined(p.session) && strings.Contains(a.text, "log can't be read")
			// One alert for a fault of the whole machine speaks for all the work that it delays.
			return a.after <= deadline && (namesIt || deadline == alertIfLate && len(e.lasting) > 0)
		})
		if deadline > 0 && !isAlerted {
			open = append(open, fmt.Sprintf("%s is %s, with no alert within %s; the alerts are %v", p, e.stateOf(p), deadline, alerts))
		}
	}
	hasFailure := slices.ContainsFunc(e.agenda.Sessions, func(l listing) bool { return len(l.Failures) > 0 })
	if hasFailure && !slices.ContainsFunc(s.pieces, e.mayFail) {
		open = append(open, fmt.Sprintf("work is listed as failed for no good reason: %+v", e.agenda))
	}
	hasRuin := slices.ContainsFunc(s.pieces, func(p *piece) bool { return e.isRuined(p.session) })
	if s.isOver(e) && !hasFailure && !hasRuin && len(alerts) > 0 {
		open = append(open, fmt.Sprintf("nothing is wrong, but the alerts are %v", alerts))
	}
	return open
}

// alertDeadline returns the time within which the owner must hear of a piece, or 0 if there is no need.
func (e *evidence) alertDeadline(p *piece) time.Duration {
	state := e.stateOf(p)
	isPaused := slices.ContainsFunc(e.listingsOf(p.session), func(l listing) bool { return l.Hold.Reason == "paused" })
	switch {
	case state == neverAccepted, state == done, state == cancelled, state == handedBack:
		return 0
	case e.isBlind():
		return alertIfLate
	case state == waiting && isPaused && !e.isHalfDone(p):
		return 0
	case state == failed, state == unreadable:
		return alertIfLost
	case state == stuck:
		return alertIfStuck
	}
	return alertIfLate
}

// isHalfDone reports whether a reminder has called its tool in a turn of its own. The model may also
// begin on it in a turn for other work, and nothing but the model knows then what the call is for.
func (e *evidence) isHalfDone(p *piece) bool {
	if p.kind != reminder {
		return false
	}
	var isOwnTurn bool
	for _, log := range e.logs.of(p.session) {
		for _, event := range log.events {
			switch event.Type {
			case "turn/start":
				isOwnTurn = false
			case "user/message":
				text := event.message().text()
				isOwnTurn = isOwnTurn || p.deliveries(text) > 0 || strings.HasPrefix(text, "Held work resumes") && strings.Contains(text, p.order())
			case "tool/call":
				if isOwnTurn && event.mentions(p.name+"-first") {
					return true
				}
			}
		}
	}
	return false
}
