package guard_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/internal/dsh/guard"
	"github.com/subgate/subgate/internal/dsh/hold"
	"github.com/subgate/subgate/internal/dsh/policy"
)

// The senders of messages.
var (
	human = policy.Sender{Kind: policy.KindUser, Typed: true}
	us    = policy.Sender{Kind: "plugin", Plugin: "subgate"}
	jobs  = policy.Sender{Kind: "plugin", Plugin: "tool-jobs"}
	mail  = policy.Sender{Kind: "a2a"}
)

// step is what one model call does, if the gateway lets it through.
type step struct {
	takes time.Duration
	// failure is a code. The call fails with it after it has begun to answer.
	failure   string
	callsTool bool
	// asks is how long the tool waits for a human's approval.
	asks   time.Duration
	tokens int
}

// twinSession is a session of a [twin]: DSH's inbox, scheduler and driver of goals, and the plugin's hooks.
// Methods that don't take the twin's lock need it.
type twinSession struct {
	*twin
	id, parent             string
	readError, reviveError error
	dropsNotes             bool

	events    []hold.Event
	inbox     map[string][]hold.Message
	reminders []hold.Reminder
	goal      hold.Goal
	// history has the messages that were passed to the model.
	history []hold.Message

	isLive, isRunning, isArmed bool
	nudge                      chan struct{}
	abort                      context.CancelCauseFunc
}

func (s *twinSession) log(eventType string, e hold.Event) {
	if !s.isLive {
		return
	}
	e.Type, e.UnixMilli = eventType, time.Now().UnixMilli()
	s.events = append(s.events, e)
	if s.watch != nil {
		s.watch(s, e)
	}
	digest := s.digest([]hold.Event{e})
	digest.Seen = len(s.events) - 1
	s.guard.Follow(digest)
}

func (s *twinSession) digest(events []hold.Event) guard.Digest {
	return guard.Digest{Position: guard.Position{Session: s.id}, Parent: s.parent, Events: events}
}

func (s *twinSession) storedEvents() []hold.Event {
	return slices.DeleteFunc(slices.Clone(s.events), func(e hold.Event) bool { return e.Type == hold.JobsChanged })
}

func (s *twinSession) open() {
	if s.isLive || s.process.ctx.Err() != nil {
		return
	}
	if s.events = s.storedEvents(); len(s.events) > 0 {
		s.events = append(s.events, hold.Reopening())
	}
	s.isLive, s.isRunning, s.isArmed = true, false, false
	s.guard.Follow(s.digest(s.events))
	ctx := s.process.ctx
	s.process.tasks.Go(func() { s.live(ctx) })
}

func (s *twinSession) close() {
	if s.isLive {
		s.isLive = false
		s.guard.Forget(s.id)
	}
}

func (s *twinSession) splice(queue string, start, count int, isDiscarded bool, inserted ...hold.Message) (removed []hold.Message) {
	if count+len(inserted) == 0 {
		return nil
	}
	removed = slices.Clone(s.inbox[queue][start : start+count])
	s.inbox[queue] = slices.Replace(s.inbox[queue], start, start+count, inserted...)
	s.log(hold.InboxSpliced, hold.Event{Splice: hold.Splice{Queue: queue, Start: start, Removed: count, Inserted: inserted, Discarded: isDiscarded}})
	return removed
}

func (s *twinSession) followUp(m hold.Message) {
	s.splice(hold.NextTurn, len(s.inbox[hold.NextTurn]), 0, false, m)
	s.isRunning = true
	s.lookAgain()
}

func (s *twinSession) lookAgain() {
	select {
	case s.nudge <- struct{}{}:
	default:
	}
}

func (s *twinSession) sendAgain(m hold.Message) {
	for queue, messages := range s.inbox {
		if i := slices.Index(messages, m); i >= 0 {
			s.splice(queue, i, 1, true)
		}
	}
	s.followUp(m)
}

func (s *twinSession) enter(m hold.Message) {
	s.history = append(s.history, m)
	s.log(policy.UserMessage, hold.Event{Event: policy.Event{Sender: m.Sender}, ID: m.ID})
}

func (s *twinSession) addNote(note *hold.Note) {
	if note != nil {
		s.enter(s.newMessage(us, note.Text))
	}
}

func (s *twinSession) changeGoal(operation, phase string) {
	s.goal.Phase, s.isArmed = phase, phase == "active"
	s.log(policy.GoalChange, hold.Event{Event: policy.Event{Operation: operation}, Goal: s.goal})
	s.lookAgain()
}

func (s *twinSession) changeReminder(operation string, r hold.Reminder) {
	s.reminders = slices.DeleteFunc(s.reminders, func(other hold.Reminder) bool { return other.ID == r.ID })
	if every := time.Duration(r.EverySeconds) * time.Second; operation == "dispatch" && every > 0 {
		r.Due = r.Due.Add(time.Since(r.Due).Truncate(every) + every)
	}
	if operation == "create" || operation == "dispatch" && r.EverySeconds > 0 {
		s.reminders = append(s.reminders, r)
	}
	s.log(hold.ScheduleChange, hold.Event{Event: policy.Event{Operation: operation}, ID: r.ID, Reminder: r})
	s.lookAgain()
}

// live runs the session's turns until DSH ends.
func (s *twinSession) live(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.isLive && ctx.Err() == nil {
		if !s.isRunning && !s.fireReminders() && !s.startRound() {
			idle := 1000 * time.Hour
			for _, r := range s.reminders {
				idle = min(idle, time.Until(r.Due))
			}
			s.sleep(ctx, idle, s.nudge)
			continue
		}
		ending := s.turn(ctx)
		s.isRunning = false
		switch queued := s.inbox[hold.NextTurn]; {
		case ctx.Err() != nil:
		case s.hasLiveSubAgent() && len(queued) == 0:
		case s.parent != "" && !slices.ContainsFunc(queued, func(m hold.Message) bool { return m.Sender.Agent != "" }):
			s.close()
			s.sessions[s.parent].followUp(s.newMessage(policy.Sender{Kind: policy.KindSettled, Agent: s.id}, "The sub-agent has "+ending))
		case len(queued) > 0 && ending == "completed":
			s.isRunning = true
		case len(queued) > 0 && ending != "aborted":
			s.sendAgain(queued[len(queued)-1])
		}
	}
}

func (s *twinSession) hasLiveSubAgent() bool {
	for _, other := range s.sessions {
		if other.parent == s.id && other.isLive {
			return true
		}
	}
	return false
}

// sleep lets go of DSH's thread for a while, and reports false if it is woken first.
func (s *twinSession) sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	s.mu.Unlock()
	defer s.mu.Lock()
	select {
	case <-time.After(d):
		return true
	case <-wake:
	case <-ctx.Done():
	}
	return false
}

// fireReminders sends one one-shot that is due, or else all the repeating ones together.
func (s *twinSession) fireReminders() bool {
	due := slices.DeleteFunc(slices.Clone(s.reminders), func(r hold.Reminder) bool { return r.Due.After(time.Now()) })
	if len(due) == 0 {
		return false
	}
	if i := slices.IndexFunc(due, func(r hold.Reminder) bool { return r.EverySeconds == 0 }); i >= 0 {
		due = due[i : i+1]
	}
	var items []string
	for _, r := range due {
		items = append(items, fmt.Sprintf(`{"schedule_id":%q,"reminder_prompt":%q}`, r.ID, r.Text))
	}
	s.followUp(s.newMessage(policy.Scheduler, "reminders_json: ["+strings.Join(items, ",")+"]"))
	for _, r := range due {
		s.changeReminder("dispatch", r)
	}
	return true
}

func (s *twinSession) startRound() bool {
	if s.isArmed && s.goal.Rounds >= s.goal.MaxRounds {
		s.goal.Blocked = "round-limit"
		s.changeGoal("block", "blocked")
	} else if s.isArmed {
		s.followUp(s.newMessage(policy.Sender{Kind: policy.KindGoal, Round: s.goal.Rounds + 1}, "round"))
	}
	return s.isRunning
}

func isRound(m hold.Message) bool { return m.Sender.Kind == policy.KindGoal }

func (s *twinSession) turn(process context.Context) (ending string) {
	ctx, abort := context.WithCancelCause(process)
	s.abort = abort
	defer abort(nil)
	s.log(policy.TurnStart, hold.Event{})
	claimed := s.splice(hold.NextStep, 0, len(s.inbox[hold.NextStep]), false)
	claimed = append(claimed, s.splice(hold.NextTurn, 0, min(len(s.inbox[hold.NextTurn]), 1), false)...)

	end := hold.Event{Ending: "blocked"}
	if s.admit(ctx, claimed) {
		end = s.steps(ctx)
	}
	if ctx.Err() != nil {
		end = hold.Event{Ending: "aborted", By: context.Cause(ctx).Error()}
	}
	s.log(hold.TurnEnd, end)
	if errors.Is(context.Cause(ctx), errStopped) && s.isArmed && slices.ContainsFunc(claimed, isRound) {
		s.changeGoal("pause", "paused")
	}
	s.isArmed = s.isArmed && end.Ending != "error" && end.Ending != "aborted"
	return end.Ending
}

func (s *twinSession) admit(ctx context.Context, claimed []hold.Message) bool {
	admission := ask(ctx, s, (*guard.Guard).Admit)
	switch hasRound := slices.ContainsFunc(claimed, isRound); {
	case ctx.Err() != nil || !s.isLive:
		return false
	case admission.Refused:
		s.isArmed = s.isArmed && !hasRound && !slices.ContainsFunc(s.inbox[hold.NextTurn], isRound)
		for _, id := range admission.Notes {
			s.splice(hold.NextStep, len(s.inbox[hold.NextStep]), 0, false, s.sent[id])
		}
		return false
	case hasRound && !s.isArmed:
		return false
	}
	s.addNote(admission.Note)
	for _, m := range claimed {
		if isRound(m) {
			s.goal.Rounds = m.Sender.Round
		}
		if !slices.Contains(admission.Withheld, m.ID) {
			s.enter(m)
		}
	}
	return true
}

// steps calls the model until the turn is over, and returns how it ends.
func (s *twinSession) steps(ctx context.Context) hold.Event {
	for n := 1; ctx.Err() == nil; {
		planned := s.model(s, n)
		if failure := s.callModel(ctx, planned); failure.Code != "" {
			s.log(hold.Failed, hold.Event{Failure: failure})
			response := ask(ctx, s, (*guard.Guard).Respond)
			if response.Action != hold.Retry {
				return hold.Event{Ending: "error", Failure: failure}
			}
			s.addNote(response.Note)
			continue
		}
		if planned.asks > 0 {
			s.log(hold.Asked, hold.Event{ID: "question", Text: "approval of bash"})
			s.sleep(ctx, planned.asks, nil)
			s.log(hold.Replied, hold.Event{ID: "question"})
		}
		if n++; !planned.callsTool {
			break
		}
	}
	return hold.Event{Ending: "completed"}
}

func (s *twinSession) callModel(ctx context.Context, planned step) (failure hold.Failure) {
	s.modelCalls++
	_, isUnattended := s.guard.Cause(s.id, "")
	if a := s.ailmentLocked(); a.code != "" && (isUnattended || holdReasons[a.code] == "") {
		if !a.until.IsZero() {
			failure.RetryAfterMs = time.Until(a.until).Milliseconds() + 1
		}
		failure.Code, failure.Message = a.code, "it failed with "+a.code
		return failure
	}
	s.log(hold.Output, hold.Event{})
	switch isWhole := s.sleep(ctx, planned.takes, s.bridge.ctx.Done()); {
	case ctx.Err() != nil:
	case !isWhole:
		failure = hold.Failure{Code: "BRIDGE_DOWN", Message: "the bridge process ended"}
	case planned.failure != "":
		failure = hold.Failure{Code: planned.failure, Message: "it failed with " + planned.failure}
	default:
		s.log(hold.Answer, hold.Event{Tokens: planned.tokens})
	}
	return failure
}

// ask puts a question to the guard, and to the next one if that one's process ends first.
func ask[Answer any](turn context.Context, s *twinSession, question func(*guard.Guard, context.Context, string) (Answer, error)) (answer Answer) {
	for err := errKilled; err != nil && turn.Err() == nil; {
		ctx, cancel := context.WithCancel(turn)
		g, stop := s.guard, context.AfterFunc(s.bridge.ctx, cancel)
		s.mu.Unlock()
		answer, err = question(g, ctx, s.id)
		stop()
		cancel()
		s.mu.Lock()
	}
	return answer
}

// What people and the model do. Each takes the twin's lock.

func (s *twinSession) send(sender policy.Sender, text string) {
	s.do(func() { s.followUp(s.newMessage(sender, text)) })
}

// remind sets a reminder whose id and text are the same.
func (s *twinSession) remind(id string, after, every time.Duration) {
	s.do(func() {
		s.changeReminder("create", hold.Reminder{ID: id, Text: id, Due: time.Now().Add(after), EverySeconds: int(every.Seconds())})
	})
}

func (s *twinSession) startGoal(rounds int) {
	s.do(func() {
		s.goal = hold.Goal{Objective: "count sheep", MaxRounds: rounds}
		s.changeGoal("create", "active")
	})
}

func (s *twinSession) pressStop() {
	s.do(func() {
		if s.isRunning {
			s.abort(errStopped)
		}
	})
}

func (s *twinSession) delegate(id string) (child *twinSession) {
	s.do(func() {
		child = s.openLocked(id, s.id)
		child.log(hold.Delegated, hold.Event{})
		child.followUp(s.newMessage(policy.Sender{Kind: policy.KindUser}, ""))
	})
	return child
}

// heard returns the texts of the messages from a sender that were passed to the model.
func (s *twinSession) heard(sender policy.Sender) (texts []string) {
	s.locked(func() {
		for _, m := range s.history {
			if m.Sender.Name() == sender.Name() {
				texts = append(texts, m.Text)
			}
		}
	})
	return texts
}

// count returns how many events of a type the session has logged.
func (s *twinSession) count(eventType string) (n int) {
	s.locked(func() {
		n = len(slices.DeleteFunc(slices.Clone(s.events), func(e hold.Event) bool { return e.Type != eventType }))
	})
	return n
}
