package reconcile_test

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/dsh/warm"
	"github.com/subgate/subgate/internal/dsh/work/mirror"
	"github.com/subgate/subgate/internal/dsh/work/reconcile"
)

const (
	day = 24 * time.Hour
	// never is a wait that is taken to be endless.
	never = 3 * time.Hour
)

var (
	person = policy.Sender{Kind: policy.KindUser, Typed: true}
	job    = policy.Sender{Kind: "plugin", Plugin: "tool-jobs"}
	mail   = policy.Sender{Kind: "agent-message"}
	other  = policy.Sender{Kind: "plugin", Plugin: "other"}
	us     = policy.Sender{Kind: "plugin:subgate"}

	unattended = []agentstream.Class{agentstream.ClassScheduled, agentstream.ClassRecent, agentstream.ClassPaced}
)

// world gives a state the events that a test writes, and collects its actions. It carries out no request:
// a test checks what was asked, and then writes what DSH would log. The tests of package work show that DSH logs that.
type world struct {
	*testing.T
	state  *reconcile.State
	policy policy.Policy
	now    time.Time
	next   time.Time
	boots  int
	serial int
	// status is the gateway's answer, unless isGatewayDown is set. requestError is DSH's answer to each request.
	status        agentstream.Status
	isGatewayDown bool
	requestError  error

	logs     map[string]*log
	requests []reconcile.Request
	agenda   map[string]agenda.Session
	records  map[string]reconcile.Record
	sleeps   map[string]warm.Sleep
	journal  map[string]agenda.Event
	notices  []reconcile.Notice
	problems []agenda.Problem
}

// newWorld returns a world with the default policy, and its session "main".
func newWorld(t *testing.T) (*world, *log) {
	w := &world{
		T: t, policy: policy.Default(), now: time.Date(2027, 3, 10, 12, 0, 0, 0, time.UTC), logs: map[string]*log{},
		agenda: map[string]agenda.Session{}, records: map[string]reconcile.Record{}, sleeps: map[string]warm.Sleep{}, journal: map[string]agenda.Event{},
	}
	w.policy.DayZone = time.UTC
	w.status.Credential.State = agentstream.CredentialPresent
	w.restart()
	return w, w.open("main", "")
}

func (w *world) limit(change func(*policy.Policy)) {
	change(&w.policy)
	w.state.SetPolicy(w.policy)
	w.pass()
}

// restart starts another DSH, which finds every session stored.
func (w *world) restart() {
	w.boots++
	w.state, w.requests = reconcile.New(fmt.Sprint("boot ", w.boots), w.now), nil
	w.state.SetPolicy(w.policy)
	for _, l := range w.logs {
		l.load("stored")
	}
	w.state.SetScanning(false)
	w.pass()
}

func (w *world) pass() {
	for isSettled := false; !isSettled; {
		actions := w.state.Reconcile(w.now)
		isSettled, w.next = len(actions.Requests)+len(actions.Polls) == 0, actions.Next
		maps.Copy(w.records, actions.Records)
		maps.Copy(w.sleeps, actions.Sleeps)
		maps.Copy(w.journal, actions.Journal)
		w.notices, w.problems = append(w.notices, actions.Notices...), append(w.problems, actions.Problems...)
		for _, entry := range actions.Agenda {
			w.agenda[entry.ID] = entry
		}
		for _, request := range actions.Requests {
			w.requests = append(w.requests, request)
			w.state.Finish(request, w.requestError == nil, w.requestError)
		}
		for _, isGuest := range actions.Polls {
			w.state.SetStatus(isGuest, w.status, map[bool]error{true: errors.New("connection refused")}[w.isGatewayDown], w.now)
		}
	}
}

// wait lets time pass, with a pass only when the last one asked for it.
func (w *world) wait(d time.Duration) {
	w.waitUntil(d, func() bool { return false })
}

// waitUntil is like wait, but ends when a condition holds. It returns how long that took, or -1.
func (w *world) waitUntil(limit time.Duration, condition func() bool) time.Duration {
	began, end := w.now, w.now.Add(limit)
	for !condition() {
		if w.next.After(end) {
			w.now = end
			return -1
		}
		w.now = w.next
		w.pass()
	}
	return w.now.Sub(began)
}

// asked returns the distinct requests since its last call, other than for notes, such as "send main m1".
func (w *world) asked() string {
	var all []string
	for _, r := range w.requests {
		words := strings.Join(slices.Concat([]string{string(r.Verb), r.Session}, r.Messages), " ")
		if r.Verb != reconcile.AddNote && !slices.Contains(all, words) {
			all = append(all, words)
		}
	}
	w.requests = nil
	return strings.Join(all, "; ")
}

func (w *world) expectAsked(want string) {
	w.Helper()
	if got := w.asked(); got != want {
		w.Errorf("DSH was asked %q, want %q", got, want)
	}
}

// timeTo returns how long it takes until a request of a verb is made, or -1 if that takes for ever.
func (w *world) timeTo(verb reconcile.Verb) time.Duration {
	return w.waitUntil(never, func() bool { return w.last(verb) != nil })
}

func (w *world) last(verb reconcile.Verb) *reconcile.Request {
	for _, r := range slices.Backward(w.requests) {
		if r.Verb == verb {
			return &r
		}
	}
	return nil
}

func (w *world) noticesOf(kind string) (texts []string) {
	for _, notice := range w.notices {
		if notice.Kind == kind {
			texts = append(texts, notice.Session.ID+": "+notice.Text)
		}
	}
	return texts
}

// expect wants as many texts as patterns, each matching its own.
func (w *world) expect(what string, texts []string, patterns ...string) {
	w.Helper()
	if len(texts) != len(patterns) {
		w.Fatalf("%s: got %d, want %d: %q", what, len(texts), len(patterns), texts)
	}
	for i, pattern := range patterns {
		if !regexp.MustCompile("(?s)" + pattern).MatchString(texts[i]) {
			w.Errorf("%s: no match of %s in:\n%s", what, pattern, texts[i])
		}
	}
}

func (w *world) expectNote(note *reconcile.Note, pattern string) {
	w.Helper()
	if note == nil {
		w.Fatalf("there is no note, want one that matches %s", pattern)
	}
	w.expect("the note", []string{note.Text}, pattern)
}

// hold makes the gateway list a hold.
func (w *world) hold(reason agentstream.HoldReason, lasts time.Duration, classes ...agentstream.Class) {
	h := agentstream.Hold{Reason: reason, Classes: classes, Message: "it is held by the " + string(reason)}
	if lasts > 0 {
		h.Until = w.now.Add(lasts)
	}
	if reason == agentstream.HoldPaused {
		h.Since = w.now
	}
	w.status.Holds = append(w.status.Holds, h)
}

func (w *world) message(sender policy.Sender, text string) mirror.Message {
	w.serial++
	return mirror.Message{ID: fmt.Sprint("m", w.serial), Sender: sender, Text: text}
}

// wakeUp returns the message for reminders, each of which has its ID as its text.
func (w *world) wakeUp(ids ...string) mirror.Message {
	m := w.message(policy.Scheduler, strings.Join(ids, "+"))
	m.Sources = ids
	return m
}

// log is one session's log.
type log struct {
	*world
	id, parent string
	headless   *reconcile.Headless
	events     []mirror.Event
	revision   int
	// queued has the messages that wait for a turn.
	queued []mirror.Message
	goal   mirror.Goal
}

// open makes a session live. One whose ID starts with "guest" is a guest's.
func (w *world) open(id, parent string) *log {
	l := w.logs[id]
	if l == nil {
		l = &log{world: w, id: id, parent: parent}
		w.logs[id] = l
	} else {
		l.events = append(l.events, mirror.Event{Event: policy.Event{Type: mirror.Reopened}})
	}
	l.load("")
	w.pass()
	return l
}

func (l *log) load(storedRevision string) {
	header := &reconcile.Header{Parent: l.parent, Headless: l.headless, Closing: "All done."}
	l.state.Open(reconcile.Opening{
		Digest: reconcile.Digest{Position: l.position(), Events: slices.Clone(l.events), Header: header},
		Record: l.records[l.id], IsGuest: strings.HasPrefix(l.id, "guest"), StoredRevision: storedRevision,
	}, l.now)
}

// reopen restarts DSH, and opens the session again.
func (l *log) reopen() {
	l.restart()
	l.requests = nil
	l.open(l.id, l.parent)
}

func (l *log) position() reconcile.Position {
	return reconcile.Position{Session: l.id, Revision: l.revision}
}

// add logs an event, which takes a millisecond.
func (l *log) add(eventType string, e mirror.Event) {
	l.now = l.now.Add(time.Millisecond)
	e.Type, e.UnixMilli = eventType, l.now.UnixMilli()
	l.events, l.revision = append(l.events, e), l.revision+1
	l.state.Follow(reconcile.Digest{Position: l.position(), Events: []mirror.Event{e}}, l.now)
	l.pass()
}

func (l *log) splice(s mirror.Splice) { l.add(mirror.InboxSpliced, mirror.Event{Splice: s}) }

func (l *log) queue(m mirror.Message) {
	l.queued = append(l.queued, m)
	l.splice(mirror.Splice{Queue: mirror.NextTurn, Start: len(l.queued) - 1, Inserted: []mirror.Message{m}})
}

func (l *log) discardQueue() {
	l.splice(mirror.Splice{Queue: mirror.NextTurn, Removed: len(l.queued), Discarded: true})
	l.queued = nil
}

// claim starts a turn for the first queued message and any others, and asks for its admission.
func (l *log) claim(others ...mirror.Message) (step reconcile.Step, a reconcile.Admission, wait bool) {
	l.splice(mirror.Splice{Queue: mirror.NextStep, Inserted: others})
	l.add(policy.TurnStart, mirror.Event{})
	l.splice(mirror.Splice{Queue: mirror.NextStep, Removed: len(others)})
	l.splice(mirror.Splice{Queue: mirror.NextTurn, Removed: 1})
	step = reconcile.Step{Position: l.position(), Messages: append(others, l.queued[0]), UsesGateway: true}
	l.queued, l.requests = l.queued[1:], nil
	if !l.state.Expects(step) {
		l.Errorf("the mirror of %s disagrees about the step %+v", l.id, step)
	}
	a, wait = l.state.Admit(step, l.now)
	l.pass()
	return step, a, wait
}

// step takes the first queued message as far as its admission lets it.
func (l *log) step(others ...mirror.Message) reconcile.Admission {
	step, a, wait := l.claim(others...)
	switch {
	case wait:
	case a.Refused:
		l.end(mirror.Blocked)
	default:
		for _, m := range step.Messages {
			if !slices.Contains(a.Withheld, m.ID) {
				l.enter(m)
			}
		}
	}
	return a
}

func (l *log) enter(m mirror.Message) {
	l.add(policy.UserMessage, mirror.Event{Event: policy.Event{Sender: m.Sender}, ID: m.ID})
}

func (l *log) begin(m mirror.Message, others ...mirror.Message) reconcile.Admission {
	l.queue(m)
	return l.step(others...)
}

func (l *log) end(ending mirror.Ending) {
	l.requests = slices.DeleteFunc(l.requests, func(r reconcile.Request) bool { return r.Verb != reconcile.AddNote })
	l.add(mirror.TurnEnd, mirror.Event{Ending: ending})
}

func (l *log) finish() {
	l.add(mirror.Answer, mirror.Event{})
	l.end(mirror.Completed)
}

// answer is a whole turn, unless it is refused.
func (l *log) answer(m mirror.Message) {
	if !l.begin(m).Refused {
		l.finish()
	}
}

func (l *log) callTool(fingerprint string) {
	l.add(mirror.Answer, mirror.Event{})
	l.add(mirror.ToolCalled, mirror.Event{ID: "call", Text: "bash", Fingerprint: fingerprint})
	l.add(mirror.ToolReturned, mirror.Event{ID: "call"})
}

// fail fails the open turn's model call. The turn then waits, yields or ends with the error, as it is told to.
func (l *log) fail(code string, retryAfter time.Duration) {
	failure := mirror.Failure{Code: code, Message: "it failed with " + code, RetryAfterMs: retryAfter.Milliseconds()}
	l.add(mirror.CallFailed, mirror.Event{Failure: failure})
	if !l.state.Respond(l.id, l.now) {
		l.add(mirror.TurnEnd, mirror.Event{Ending: mirror.Errored, Failure: failure})
	}
	if l.pass(); l.last(reconcile.Yield) != nil && l.parent == "" {
		l.end(mirror.Yielded)
	}
}

func (l *log) isWaiting() bool { return l.state.IsWaiting(l.id) }

// timeToRetry returns how long the open turn waits, or -1 if that is for ever.
func (l *log) timeToRetry() time.Duration {
	return l.waitUntil(never, func() bool { return !l.isWaiting() })
}

// resume begins the turn for which DSH was last asked with a note.
func (l *log) resume() reconcile.Admission {
	l.Helper()
	if l.timeTo(reconcile.Prompt) < 0 {
		l.Fatalf("%s was not resumed: %s", l.id, l.listing())
	}
	note := l.last(reconcile.Prompt).Note
	m := l.message(us, note.Summary)
	m.Resumes, m.Sources = note.Resumes, note.Sources
	return l.begin(m)
}

func (l *log) changeGoal(operation, phase string) {
	l.goal.Phase = phase
	l.add(policy.GoalChange, mirror.Event{Event: policy.Event{Operation: operation}, Goal: l.goal})
}

func (l *log) createGoal(rounds int) {
	l.goal = mirror.Goal{Objective: "sheep", MaxRounds: rounds}
	l.changeGoal("create", "active")
}

// round begins the goal's next round, and reports false if it is refused.
func (l *log) round() bool {
	if l.begin(l.message(policy.Sender{Kind: policy.KindGoal, Round: l.goal.Rounds + 1}, "")).Refused {
		return false
	}
	l.goal.Rounds++
	return true
}

func (l *log) remind(id string, after time.Duration) {
	l.add(mirror.ScheduleChange, mirror.Event{Event: policy.Event{Operation: "create"}, Reminder: mirror.Reminder{ID: id, Text: id, Due: l.now.Add(after)}})
}

// delegate starts a sub-agent's first turn.
func (l *log) delegate(id string, isBackground bool) *log {
	child := l.open(id, l.id)
	if isBackground {
		child.add(mirror.Delegated, mirror.Event{})
	} else {
		l.add(mirror.ToolCalled, mirror.Event{ID: id, Text: "subagent"})
	}
	child.begin(l.message(policy.Sender{Kind: policy.KindUser}, ""))
	return child
}

func (l *log) fillStreak() {
	for range l.policy.MaxStreak {
		l.answer(l.wakeUp("earlier"))
	}
}

var quoted = regexp.MustCompile(`^the [^"]*"(.*)"$`)

// listing puts the session's entry on the agenda in words, such as "held (streak) a b; failed c".
func (l *log) listing() string {
	brief := func(names []string) (text string) {
		for _, name := range names {
			text += " " + strings.Replace(quoted.ReplaceAllString(name, "$1"), "the turn for a person's message", "person", 1)
		}
		return text
	}
	var parts []string
	entry := l.agenda[l.id]
	if h := entry.Hold; h != nil && h.Reason != agenda.Failed {
		parts = append(parts, fmt.Sprintf("held (%s)%s", h.Reason, brief(h.Work)))
	}
	for _, failure := range entry.Failures {
		parts = append(parts, "failed"+brief(failure.Work))
	}
	return strings.Join(parts, "; ")
}

func (l *log) expectListing(want string) {
	l.Helper()
	if got := l.listing(); got != want {
		l.Errorf("the agenda has %q for %s, want %q", got, l.id, want)
	}
}

func (l *log) expectDemand(purpose, want string) {
	l.Helper()
	demand := l.state.Demand(l.id, purpose, l.now)
	got := demand.Cause + map[bool]string{true: " unattended"}[demand.Unattended] + map[bool]string{true: " scheduled"}[demand.Scheduled]
	if got != want {
		l.Errorf("%s has the demand %q, want %q", l.id, got, want)
	}
}

func (w *world) expectTime(what string, got, want time.Duration) {
	w.Helper()
	if (got-want).Abs() > 100*time.Millisecond || (got < 0) != (want < 0) { // Each event takes a millisecond.
		w.Errorf("%s after %s, want %s", what, got, want)
	}
}
