// Package reconcile makes every decision about a DSH's work, as pure functions of its sessions' logs, the policy,
// the gateways' status and the time.
//
// A [State] is told what has happened, and [State.Reconcile] returns the [Actions] that bring the world in
// line with it. The package does no I/O, reads no clock and starts no goroutine. Package work does all that.
package reconcile

import (
	"errors"
	"slices"
	"time"

	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/dsh/warm"
	"github.com/subgate/subgate/internal/dsh/work/mirror"
)

// State is all that is known about one DSH process. It is not safe for concurrent use.
type State struct {
	// process names the DSH process, and startedAt is when its bridge started.
	process   string
	startedAt time.Time
	policy    policy.Policy
	// sessions has the live sessions, and the stored ones that may have work.
	sessions map[string]*session
	// reminders is by session. It is nil if DSH keeps reminders in the sessions' logs.
	reminders map[string][]StoredReminder
	archived  []string
	// ownerGateway and guestGateway are what the gateways last said.
	ownerGateway, guestGateway gateway
	// isScanning is true until the stored sessions have been read, or it is known that this process won't read them.
	isScanning bool
	// late names the work that was found overdue when its session was opened.
	late []string
	// actions collects what the next call of Reconcile returns.
	actions Actions
}

// session is a live session, or a stored one that may have work.
type session struct {
	id string
	// parent is set for a sub-agent.
	parent string
	mirror *mirror.Mirror
	record Record
	// revision is the plugin's count of the digests that it has sent.
	revision        int
	isLive, isGuest bool
	// storedRevision is the revision of the stored log, and closing is the last answer in that of a sub-agent.
	storedRevision, closing string
	headless                *Headless

	// isWaiting means that the open turn is stopped in one of the plugin's hooks, until it is released.
	isWaiting bool
	// needsReload means that the mirror has missed a digest.
	needsReload bool
	// request is the open request to DSH, if any, and requestError is the error of the last one.
	request      Verb
	requestError error
	backOffs     map[Verb]backOff
	// slotUntil is when the session gives up its slot among those whose work has just started.
	slotUntil time.Time

	// changedAt is when the last event arrived, and readySince is when work was first found waiting for nothing but DSH.
	changedAt, readySince time.Time
	// subAgentWordAt is when the owner last wrote to, or replied in, one of a root session's sub-agents.
	subAgentWordAt time.Time
	// warnedAt is when the model was last warned that a step was cut short, and toldTimeAt is when it was last told the time.
	warnedAt, toldTimeAt time.Time
	// compactedAfter is the time of the answer after which the session was last compacted.
	compactedAfter time.Time
	// judgedAt has the time at which each limited call of the open turn was handed to DSH.
	judgedAt map[string]time.Time
	reported reported

	// reviewAt is when a root session and its sub-agents must be reconciled again. The zero time means at the next pass.
	reviewAt time.Time
}

// Position is a point in the stream of a session's digests.
type Position struct {
	Session  string `json:"session" ts:"dsh-session.SessionId"`
	Revision int    `json:"revision"`
}

// Digest is a part of a session's own log, condensed to the events that matter here.
type Digest struct {
	Position
	Events []mirror.Event `json:"events"`
	// Header is set if the events are the whole log.
	Header *Header `json:"header,omitzero"`
}

// Header is what doesn't change about a session.
type Header struct {
	About host.Session `json:"about"`
	// Parent is set for a sub-agent.
	Parent string `json:"parent,omitzero"`
	// Closing is the last answer of a stored background sub-agent.
	Closing string `json:"closing,omitzero"`
	// Headless is set if this DSH exits as soon as its one task is done.
	Headless *Headless `json:"headless,omitzero"`
	// Unreadable says why the events are missing, if they are.
	Unreadable string `json:"unreadable,omitzero"`
}

// Headless describes a run of DSH from the command line.
type Headless struct {
	// TypedAt is when someone last typed on its terminal. It is zero if there is no terminal.
	TypedAt time.Time `json:"typedAt,omitzero"`
}

// StoredReminder is a reminder of a DSH that keeps them in a store of their own.
type StoredReminder struct {
	mirror.Reminder
	// Session is empty for a reminder that opens a new session each time.
	Session string `json:"session"`
	// Status is "active" for one that is still to fire, and "paused" for one that a person or the model stopped.
	Status string `json:"status"`
}

// New returns the state of a DSH process about which nothing is known yet.
func New(process string, now time.Time) *State {
	return &State{process: process, startedAt: now, policy: policy.Strict(), sessions: map[string]*session{}, isScanning: true}
}

// Opening is a session's whole log, with what the log doesn't say.
type Opening struct {
	Digest
	Record  Record
	IsGuest bool
	// StoredRevision is set if the session is not live.
	StoredRevision string
}

// Open builds a session's mirror, in place of any that it had. A stored log never replaces a live one.
func (st *State) Open(o Opening, now time.Time) {
	s, isLive := st.sessions[o.Session], o.StoredRevision == ""
	switch {
	case s == nil:
		s = &session{id: o.Session, parent: o.Header.Parent, record: o.Record, isGuest: o.IsGuest, judgedAt: map[string]time.Time{}}
		st.sessions[s.id] = s
	case !isLive:
		return
	}
	s.revision, s.storedRevision, s.closing, s.headless = o.Revision, o.StoredRevision, o.Header.Closing, o.Header.Headless
	s.isLive, s.needsReload, s.requestError, s.backOffs = isLive, false, nil, map[Verb]backOff{}
	events := o.Events
	if !isLive {
		events = append(events, mirror.Event{Event: policy.Event{Type: mirror.Reopened}})
	}
	st.takeOver(s, events, now)

	s.mirror = st.fold(s, events)
	s.mirror.ApplyMarks()
	if o.Header.Unreadable != "" {
		s.mirror.Tally.Unreadable = errors.New(o.Header.Unreadable)
	}
	s.isWaiting = s.isWaiting && s.mirror.Turn.Open
	for _, outcome := range s.mirror.TakeOutcomes() {
		if outcome.State == mirror.Failed && s.parent == "" {
			st.recordOutcome(s, outcome, now)
		}
	}
	st.touch(s)
}

func (st *State) fold(s *session, events []mirror.Event) *mirror.Mirror {
	m := &mirror.Mirror{SubAgent: s.parent != "", Marks: s.record.Marks}
	for _, e := range events {
		m.Apply(st.policy, e)
	}
	return m
}

// Follow folds a live session's new events. After a gap it ignores them, and has the session reloaded.
func (st *State) Follow(digest Digest, now time.Time) {
	s := st.sessions[digest.Session]
	switch {
	case s == nil || !s.isLive:
		st.actions.Requests = append(st.actions.Requests, Request{Position: digest.Position, Verb: Reload})
		return
	case digest.Revision <= s.revision: // What was sent while the bridge started can arrive twice.
		return
	case digest.Revision > s.revision+1:
		s.needsReload = true
	default:
		s.revision, s.changedAt = digest.Revision, now
		for _, e := range digest.Events {
			st.apply(s, e, now)
		}
	}
	st.touch(s)
}

func (st *State) apply(s *session, e mirror.Event, now time.Time) {
	if e.Type == policy.UserMessage {
		clear(s.backOffs) // DSH has done what it was asked.
		st.noticeStreakEnding(s, e.Sender)
	}
	s.mirror.Apply(st.policy, e)
	if root := st.root(s); s.mirror.WordAt.After(root.subAgentWordAt) && root != s {
		root.subAgentWordAt = s.mirror.WordAt
	}
	st.recordOutcomes(s, now)
	if e.Type == mirror.TurnEnd {
		clear(s.judgedAt)
		delete(s.backOffs, Yield)
		s.isWaiting, s.slotUntil = false, time.Time{}
		st.noticeTurnEnd(s, now)
	}
}

// Knows reports whether a session is live, or is stored and has been read.
func (st *State) Knows(id string) bool { return st.sessions[id] != nil }

// Close forgets a session. Any work that it has waits until it is opened, or DSH starts again.
func (st *State) Close(id string, now time.Time) {
	s := st.sessions[id]
	if s == nil {
		return
	}
	if st.touch(s); s.isLive {
		s.isLive, s.isWaiting, s.record.Process = false, false, ""
		st.save(s)
		if len(st.reminders[id]) == 0 { // Only a reminder in DSH's own store can wake a closed session.
			put(&st.actions.Sleeps, id, warm.Sleep{})
		}
		if s.parent == "" {
			(&pass{State: st, now: now}).publish(&family{root: s, plans: map[*session]plan{s: st.plan(s, now)}})
		}
	}
	delete(st.sessions, id)
}

// SetPolicy puts a policy in force.
func (st *State) SetPolicy(p policy.Policy) {
	st.policy = p
	st.touchAll()
}

// SetReminders replaces the reminders of a DSH that keeps them in a store of their own.
func (st *State) SetReminders(all []StoredReminder) {
	st.reminders = map[string][]StoredReminder{}
	for _, r := range all {
		st.reminders[r.Session] = append(st.reminders[r.Session], r)
	}
	st.publishSessionless()
	st.touchAll()
}

// SetArchived replaces the list of archived sessions.
func (st *State) SetArchived(ids []string) {
	st.archived = ids
	st.touchAll()
}

// SetScanning says whether stored sessions are being opened. They are left alone until all of them have been.
func (st *State) SetScanning(isScanning bool) {
	st.isScanning = isScanning
	st.touchAll()
}

// NeedsReading reports whether a stored session may have work, given its record and its log's revision.
func (st *State) NeedsReading(id, revision string, record Record) bool {
	return !st.Knows(id) && (record.Idle != revision || len(st.reminders[id]) > 0)
}

func (st *State) touch(s *session) { st.root(s).reviewAt = time.Time{} }

func (st *State) touchAll() {
	for _, s := range st.sessions {
		s.reviewAt = time.Time{}
	}
}

// session returns a known session, or an unreadable one in place of a session that DSH has said nothing about.
func (st *State) session(id string) *session {
	if s := st.sessions[id]; s != nil {
		return s
	}
	s := &session{id: id, judgedAt: map[string]time.Time{}}
	s.mirror = st.fold(s, nil)
	s.mirror.Tally.Unreadable = errors.New("DSH has not described the session")
	return s
}

// lineage returns a session's root, and the root's own sub-agent from which the session descends.
// Either is the session itself if there is no such other.
func (st *State) lineage(s *session) (root, branch *session) {
	root, branch = s, s
	for range len(st.sessions) { // The bound protects against a cycle.
		parent := st.sessions[root.parent]
		if parent == nil {
			break
		}
		root, branch = parent, root
	}
	return root, branch
}

func (st *State) root(s *session) *session {
	root, _ := st.lineage(s)
	return root
}

func (st *State) isArchived(s *session) bool { return slices.Contains(st.archived, st.root(s).id) }

// remindersOf returns a session's reminders that are still to fire, the next one first.
func (st *State) remindersOf(s *session) (reminders []mirror.Reminder) {
	if st.isArchived(s) {
		return nil
	}
	if st.reminders == nil {
		reminders = slices.Clone(s.mirror.Reminders)
	}
	for _, r := range st.reminders[s.id] {
		if r.Status == "active" {
			reminders = append(reminders, r.Reminder)
		}
	}
	slices.SortStableFunc(reminders, func(a, b mirror.Reminder) int { return a.Due.Compare(b.Due) })
	return reminders
}

func (s *session) position() Position { return Position{s.id, s.revision} }
