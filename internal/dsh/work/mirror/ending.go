package mirror

import (
	"fmt"
	"slices"
	"time"

	"github.com/subgate/subgate/internal/dsh/work/failcode"
)

// maxRestarts is how often in one day DSH may go down during the same piece of work.
const maxRestarts = 5

// The failures that DSH doesn't log as such.
var (
	failureRefused   = Failure{Code: "REFUSED_BY_PLUGIN", Message: "another of DSH's plugins refused the turn, or removed its message"}
	failureMaxTokens = Failure{Code: "MAX_TOKENS" + failcode.FinalSuffix, Message: "the answer reached the model's limit on output"}
	failureRestarts  = Failure{Code: "RESTARTS", Message: fmt.Sprintf("DSH stopped %d times in one day while this work ran", maxRestarts)}
	failureReceipt   = Failure{Code: "RECEIPT", Message: "the message was cut short, and its channel has told the sender that it won't be repeated"}
)

// endTurn decides what becomes of the open turn's work.
func (m *Mirror) endTurn(ending Ending, failure Failure) {
	t := &m.Turn
	if !t.Open {
		return
	}
	m.adoptNote()
	// The first has reached the model in this turn. The second was claimed, and has not.
	begun, claimed := m.where((*Work).IsInTurn), slices.DeleteFunc(m.ClaimedWork(), func(w *Work) bool { return m.IsInInbox(w.ID) })
	both := slices.Concat(begun, claimed)

	switch ending {
	case Completed:
		for _, w := range begun {
			m.complete(w)
		}
		m.refuse(claimed, func(w *Work) bool { return w.Cause != CauseWakeUp && w.Sender.Agent == "" }) // We remove those ourselves.
	case Blocked:
		m.refuse(begun, func(*Work) bool { return true })
		m.refuse(claimed, func(w *Work) bool { return w.State == Interrupted && w.Cause != CauseGoal })
	case Stopped:
		// DSH stops the goal with any turn, and keeps a person's queued messages until their next one.
		m.fire(cancel, both...)
		m.fire(cancel, m.where(func(w *Work) bool { return w.Cause == CauseGoal || w.IsPersons() && w.State == Queued })...)
	case Yielded:
	case ShutDown, Crashed:
		m.countRestart(begun)
	case MaxTokens:
		m.breakOff(failureMaxTokens, both)
	default:
		m.breakOff(failure, both)
	}

	for _, w := range both {
		w.Since = Earliest(w.Since, m.LastAt)
		// A receipt belongs to one turn. A person's turn that yields to their next message is continued by that message.
		isContinued := ending == Yielded && w.IsPersons() && m.WaitingPerson() != nil
		if w.Receipt && !isContinued && w.State != Parked && slices.Contains(m.Work, w) {
			m.Fail(failureReceipt, w)
		}
	}
	m.fire(interrupt, m.where((*Work).IsInTurn)...)
	if ending != Completed || slices.Contains(claimed, m.GoalWork()) {
		m.interruptGoal()
	}
	if ending != ShutDown {
		m.fire(cancel, m.inState(Discarded)...)
	}
	if t.Persons {
		m.personsTurns = slices.DeleteFunc(m.personsTurns, func(turn [2]time.Time) bool { return m.LastAt.Sub(turn[1]) > MaxWait })
		m.personsTurns = append(m.personsTurns, [2]time.Time{t.StartedAt, m.LastAt})
	}
	t.Open, t.Claimed, t.Calls, t.Questions = false, nil, nil, nil
}

func (m *Mirror) complete(w *Work) {
	if w.Cause == CauseGoal && m.Goal.Phase == phaseActive {
		m.endRound(w, true)
	} else {
		m.fire(finish, w)
	}
}

// refuse handles work that a plugin kept from the model. The log doesn't say which plugin that was. It was
// another if isForeign says so, or if we had sent the message again, since we send only what we would admit.
// A person's message is not offered again, because a plugin that filters prompts refuses it on purpose.
func (m *Mirror) refuse(work []*Work, isForeign func(*Work) bool) {
	for _, w := range work {
		switch {
		case w.IsPersons() && w.State == Queued:
			m.Fail(failureRefused, w)
		case w.Resent || isForeign(w):
			m.breakOff(failureRefused, []*Work{w})
		}
	}
}

// breakOff handles the work of a turn that ends with an error.
func (m *Mirror) breakOff(failure Failure, work []*Work) {
	for _, w := range work {
		switch {
		case failure.Code == failcode.MaxTurns && w.Cause == CauseGoal && m.Goal.Phase == phaseActive:
			m.endRound(w, false)
		case failure.IsFinal():
			m.Fail(failure, w)
		case w.State != Stalled || m.Turn.Failure.Code != failure.Code:
			// Such an error can follow a complete answer in every turn, so progress doesn't reset its back-off.
			w.brokenAt = Earliest(w.brokenAt, m.LastAt)
			w.setBack(failure, m.LastAt, false)
			w.Setback.First = w.brokenAt
		}
	}
}

// countRestart fails the work that seems to bring DSH down. A turn that only waited for a hold to end is not to blame.
func (m *Mirror) countRestart(work []*Work) {
	for _, w := range work {
		if w.State == Stalled && !m.Turn.Answered {
			continue
		}
		w.restarts = append(slices.DeleteFunc(w.restarts, func(at time.Time) bool { return m.LastAt.Sub(at) > 24*time.Hour }), m.LastAt)
		if len(w.restarts) >= maxRestarts {
			m.Fail(failureRestarts, w)
		}
	}
}
