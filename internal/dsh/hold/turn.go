package hold

import (
	"slices"
	"time"

	"github.com/subgate/subgate/internal/dsh/policy"
)

// Turn is a session's latest turn.
type Turn struct {
	Open      bool
	StartedAt time.Time
	// Attended means that a human's message opened the turn, or has joined it.
	Attended bool
	// Stepped means that the turn's first messages have been passed to the model.
	Stepped bool
	// Woke means that a wake-up was counted in this turn.
	Woke bool

	cause string
	// claimed has the messages that a step has taken from the inbox, and that haven't entered the history.
	claimed []Message
	// work is what the turn was opened for, unless that is only a human's message.
	work []Work
	// answered means that the model has begun to answer in this turn, and paid that it has since
	// the last step or failure. failed means that nothing has come from it since a failure.
	answered, paid, failed bool
}

// Cause says what the turn is for.
func (t Turn) Cause() string {
	switch {
	case t.Attended:
		return CauseHuman
	case t.cause == "":
		return CauseJob
	default:
		return t.cause
	}
}

func (l *Log) startTurn(e Event) {
	l.Tally.Add(e.Event)
	l.dropDiscarded()
	l.Turn = Turn{Open: true, StartedAt: e.time()}
}

// claim notes a message that a step has taken. The last to be taken is the one that opened the turn.
func (l *Log) claim(p policy.Policy, m Message) {
	l.Turn.claimed = append(l.Turn.claimed, m)
	switch {
	case l.isHuman(p, m.Sender):
		l.Turn.Attended = true
	case l.Turn.Stepped:
	case m.isOurs() && len(l.unfinished) > 0:
		l.Turn.cause = l.unfinished[0].Cause
	case m.isGoalRound(), l.findUndelivered(m.ID) != nil:
		l.Turn.cause = causeOf(m.Sender)
	}
}

// enter notes a message that is added to the history.
func (l *Log) enter(p policy.Policy, e Event) {
	m, at, t := Message{ID: e.ID, Sender: e.Sender}, e.time(), &l.Turn
	if m.isOurs() && !has(t.claimed, m.ID) {
		l.NoticedAt = at
		return
	}
	t.claimed = slices.DeleteFunc(t.claimed, func(c Message) bool { return c.ID == m.ID })
	t.Stepped = t.Open
	w, isOwed := workOf(m, at), false
	if known := l.findUndelivered(m.ID); known != nil {
		w, isOwed = *known, true
		l.undelivered = slices.DeleteFunc(l.undelivered, func(other Work) bool { return other.ID == m.ID })
	}
	if m.Sender.Agent != "" {
		if l.reportedAt == nil {
			l.reportedAt = map[string]time.Time{}
		}
		l.reportedAt[m.Sender.Agent] = at
	}

	switch {
	case m.Sender.IsScheduler():
		t.work = append(t.work, w)
		for _, id := range w.Sources { // It stands for every beat of its reminders that is still held.
			l.undelivered = withoutSource(l.undelivered, id)
		}
		return // It is counted when the model answers.
	case l.isHuman(p, m.Sender):
		l.count(at) // A wake-up in the same turn belongs to the streak that ends here.
		t.Attended, l.AttendedAt, l.AutoTurns, l.Loss = true, at, 0, nil
	case m.isOurs():
		l.takeUpUnfinished(w)
	case m.isGoalRound():
		l.Goal.Rounds = m.Sender.Round
		t.work = append(t.work, l.goalWork(at))
	case !t.Attended && !t.answered && (isOwed || t.cause == "" && len(t.work) == 0):
		t.work = append(t.work, w)
	}
	l.Tally.Add(e.Event)
}

// takeUpUnfinished makes the open turn the one that finishes the unfinished work, at our message w.
func (l *Log) takeUpUnfinished(w Work) {
	if l.SubAgent { // Our message carries those that it never got.
		l.undelivered = slices.DeleteFunc(l.undelivered, func(other Work) bool { return !l.IsQueued(other.ID) })
	}
	if len(l.unfinished) == 0 {
		l.unfinished = []Work{w}
	}
	l.Turn.work, l.unfinished = append(l.Turn.work, l.unfinished...), nil
}

func (l *Log) output(at time.Time) {
	l.count(at)
	l.Turn.answered, l.Turn.paid, l.Turn.failed = true, true, false
}

// count sets the turn against its limit, unless it only finishes what has been counted.
func (l *Log) count(at time.Time) {
	var wakeUp, other bool
	for i := range l.Turn.work {
		if w := &l.Turn.work[i]; !w.counted {
			w.counted = true
			wakeUp, other = wakeUp || w.Cause == CauseWakeUp, other || w.Cause != CauseWakeUp
		}
	}
	switch {
	case wakeUp:
		l.Turn.Woke = true
		l.Tally.Add(policy.Event{Type: policy.UserMessage, UnixMilli: at.UnixMilli(), Sender: policy.Scheduler})
	case other && !l.Turn.Attended:
		l.AutoTurns++
	}
}

func (l *Log) answer(tokens int, at time.Time) {
	l.output(at)
	l.Turn.paid, l.AnsweredAt, l.tokens = false, at, tokens
	// A human's answer says nothing about the gateway's holds, which spare a human.
	if !l.Turn.Attended || l.trouble != nil && !l.trouble.isHeld() {
		l.trouble = nil
	}
	l.noteProgress()
}

// noteProgress ends the wait of the open turn's work.
func (l *Log) noteProgress() {
	for i := range l.Turn.work {
		l.Turn.work[i].Since, l.Loss = time.Time{}, nil
		if l.Turn.work[i].Cause == CauseGoal {
			l.drive.stoppedAt = time.Time{}
		}
	}
}

func (l *Log) endTurn(e Event, at time.Time) {
	t := &l.Turn
	if !t.Open {
		return
	}
	switch {
	case e.Ending == endAborted && e.By != byParent && e.By != byDisposal:
		// Someone stopped it on purpose, and DSH stops the goal with it.
		l.dropClaimed(func(Work) bool { return true })
		l.dropDiscarded()
		l.stopGoal()
	case e.Ending == endAborted:
		l.cut(at)
	case e.Ending == endInterrupted:
		if !t.failed { // Otherwise the turn was only waiting.
			l.fail(Failure{Code: codeInterrupted, Message: "DSH stopped in the middle of the turn"}, at)
		}
		l.cutOrLose(at)
	case e.Ending == endMaxTokens:
		l.disarm(at)
		l.lose(Failure{Code: codeMaxTokens, Message: "the answer reached the model's limit on output"}, at)
	case e.Ending == endError:
		if !t.failed || l.trouble.Code != e.Failure.Code {
			l.fail(e.Failure, at)
		}
		l.cutOrLose(at)
	case !t.Stepped:
		l.refused(at)
	default:
		// Another plugin may take a message out of a step, or rewrite it. We only take out wake-ups.
		l.dropClaimed(func(w Work) bool { return w.Cause != CauseWakeUp })
		l.dropDiscarded()
	}
	t.Open, t.claimed, l.Questions = false, nil, nil
	l.checkRounds(at)
}

// refused notes a turn whose first step was not let through, by us or by another plugin.
func (l *Log) refused(at time.Time) {
	opening := l.opening()
	if len(opening) == 1 && opening[0].Kind == Undelivered && opening[0].Cause != CauseWakeUp && l.findUndelivered(opening[0].ID) == nil {
		l.owe(opening[0])
	}
	if slices.ContainsFunc(slices.Concat(l.Turn.claimed, l.inbox[NextTurn]), Message.isGoalRound) {
		l.disarm(at)
	}
	// We send only what we would let through, so this is another plugin's doing. It must not spin.
	if slices.ContainsFunc(opening, func(w Work) bool { return w.resent }) {
		l.fail(Failure{Code: codeRefused, Message: "another of DSH's plugins refused the turn"}, at)
		if l.trouble.isFinal() {
			l.cutOrLose(at)
		}
	}
}

// opening returns the work that the open turn's first step is about to start.
func (l *Log) opening() (work []Work) {
	t := l.Turn
	var note *Message
	for _, m := range t.claimed {
		switch known := l.findUndelivered(m.ID); {
		case known != nil:
			work = append(work, *known)
		case m.isGoalRound():
			work = append(work, l.goalWork(t.StartedAt))
		case m.isOurs():
			w := workOf(m, t.StartedAt)
			w.Kind, w.Cause, w.counted, w.resent = Unfinished, t.Cause(), true, true
			work = append(work, w)
		case m.Sender.IsScheduler(): // It has merged into another beat.
			return work
		default:
			note = &m
		}
	}
	// A note that opens a turn by itself was sent to wake the session.
	if work == nil && note != nil && !t.Attended {
		work = append(work, workOf(*note, t.StartedAt))
	}
	return work
}

func (l *Log) cutOrLose(at time.Time) {
	if !l.trouble.isFinal() {
		l.cut(at)
		return
	}
	if !l.Turn.Stepped { // It never got as far as the model, and would fail the same way again.
		l.Turn.work = l.opening()
		l.dropClaimed(func(Work) bool { return true })
		if slices.ContainsFunc(l.Turn.claimed, Message.isOurs) {
			l.Turn.work, l.unfinished = slices.Concat(l.unfinished, l.Turn.work), nil
		}
	}
	l.disarm(at)
	l.lose(l.trouble.verdict(), at)
	l.trouble = nil
}

// cut keeps the open turn's work for later.
func (l *Log) cut(at time.Time) {
	l.disarm(at)
	for _, w := range l.Turn.work {
		if w.Cause == CauseGoal && l.drive.halted {
			continue
		}
		w.Kind, w.Since, w.touched = Unfinished, earliest(w.Since, at), at
		l.unfinished = append(l.unfinished, w)
	}
}

// lose gives the open turn's work up. A goal round that only ran out of model calls is followed by the next.
func (l *Log) lose(failure Failure, at time.Time) {
	isRound := slices.ContainsFunc(l.Turn.work, func(w Work) bool { return w.Cause == CauseGoal })
	if len(l.Turn.work) == 0 || isRound && failure.Code == codeMaxTurns {
		return
	}
	l.Loss = &Loss{failure, at, l.Turn.work}
	if isRound {
		l.stopGoal()
	}
}

func (l *Log) dropClaimed(which func(Work) bool) {
	l.undelivered = slices.DeleteFunc(l.undelivered, func(w Work) bool { return has(l.Turn.claimed, w.ID) && which(w) })
}

// dropDiscarded forgets the messages that were thrown out of the inbox while DSH went on running.
func (l *Log) dropDiscarded() {
	l.undelivered = slices.DeleteFunc(l.undelivered, func(w Work) bool { return w.discarded })
}
