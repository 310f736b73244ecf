package agenda

import (
	"errors"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/subgate/subgate/internal/printable"
	"github.com/subgate/subgate/internal/statefile"
)

const (
	// maxIdleSessions bounds the sessions that are listed only for their titles. Those that changed longest ago are dropped.
	maxIdleSessions = 5000
	// maxTextRunes is where a text is cut, and maxWorkNames is where a list of work is. The session's log has all of it.
	maxTextRunes  = 1000
	maxWorkNames  = 100
	pruneInterval = time.Hour
)

// Publisher keeps a home's agenda and journal up to date. Several processes may publish to one home, each for
// its own sessions. It is safe for concurrent use, and only [Publisher.Claim] and [Publisher.Close] wait for the disk.
type Publisher struct {
	home    string
	log     *slog.Logger
	entries *statefile.Table[Entry]
	journal *statefile.Table[Event]

	mu sync.Mutex // guards the fields below
	// open has the sessions in which this process has an open turn.
	open     map[string]bool
	claim    *os.File
	pruner   *time.Timer
	isClosed bool
}

// Open returns a publisher for a DSH home. Its failures are logged and retried, and stop no work.
func Open(home string, log *slog.Logger) *Publisher {
	return &Publisher{home: home, log: log, entries: File.Open(home, log), journal: journalFile.Open(home, log), open: map[string]bool{}}
}

// Claim reports whether this process is the one that wakes the home's sessions, and makes it so
// if no other is. The claim lasts until Close or the process's end, and is what [Agenda.Running] shows.
func (p *Publisher) Claim() bool {
	p.mu.Lock()
	if p.claim != nil || p.isClosed {
		defer p.mu.Unlock()
		return p.claim != nil
	}
	lock, err := claim(p.home)
	p.claim = lock
	p.mu.Unlock()
	if err != nil {
		if !errors.Is(err, unix.EAGAIN) {
			p.log.Error("sessions can't be woken, because the DSH home can't be locked", "error", err)
		}
		return false
	}
	p.entries.OnSync(func(err error) { _ = setLock(lock, unsavedByte, err != nil) }) // Only this process uses that lock.
	_ = p.entries.Sync()                                                             // The table logs and retries.
	p.endInheritedTurns()
	p.prune()
	p.entries.Touch() // Even with no session, readers should learn that DSH runs.
	return true
}

// endInheritedTurns forgets the turns that were open when the last DSH ended.
func (p *Publisher) endInheritedTurns() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, entry := range p.entries.All() {
		if s := entry.Session; s != nil && !p.open[s.ID] {
			s.EndTurn()
			p.entries.Set(key, entry)
		}
	}
}

// prune drops the oldest idle sessions and events, now and then hourly.
func (p *Publisher) prune() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isClosed {
		return
	}
	p.pruner = time.AfterFunc(pruneInterval, p.prune)
	if p.entries.Len() > maxIdleSessions {
		idle := slices.DeleteFunc(p.Sessions(), Session.HasWork)
		for _, s := range idle[:max(0, len(idle)-maxIdleSessions)] {
			p.entries.Delete(sessionKey(s.ID))
		}
	}
	for key, event := range p.journal.All() {
		if time.Since(event.At) < journalLife && p.journal.Len() <= maxJournalEvents {
			break
		}
		p.journal.Delete(key)
	}
}

// Set publishes a session. It costs nothing if the session has not changed.
func (p *Publisher) Set(session Session) {
	session = session.abridged()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.open[session.ID] = true; !session.Busy {
		delete(p.open, session.ID)
	}
	p.entries.Set(sessionKey(session.ID), Entry{Session: &session})
}

// Delete takes a session off the agenda.
func (p *Publisher) Delete(id string) { p.entries.Delete(sessionKey(id)) }

// Sessions returns what is published, by earlier processes too.
func (p *Publisher) Sessions() []Session { return p.Agenda().Sessions }

// Agenda returns the agenda as this process has it in memory, which is right even while it can't be saved.
func (p *Publisher) Agenda() *Agenda {
	agenda := &Agenda{Written: time.Now(), Running: true, Unsaved: p.entries.Err() != nil}
	for _, entry := range p.entries.All() {
		agenda.add(entry)
	}
	return agenda
}

// SetProblem publishes a problem in place of any other of its kind. One that is already published with the same text keeps its time.
func (p *Publisher) SetProblem(problem Problem) {
	problem.Text = cut(problem.Text)
	if old, _ := p.entries.Get(problemKey(problem.Kind)); old.Problem == nil || old.Problem.Text != problem.Text {
		p.entries.Set(problemKey(problem.Kind), Entry{Problem: &problem})
	}
}

// ClearProblem says that the problem of a kind is over, if there was one.
func (p *Publisher) ClearProblem(kind string) { p.entries.Delete(problemKey(kind)) }

// Record adds an event to the journal, unless it has one with that ID or the event is too old.
// An ID that is derived from the session's log therefore makes it safe to record an event again after a reload.
func (p *Publisher) Record(id string, event Event) {
	if _, exists := p.journal.Get(id); !exists && time.Since(event.At) < journalLife {
		event.Work = printable.Cut(event.Work, shownRunes)
		p.journal.Set(id, event)
	}
}

// Close saves what is unsaved, and gives up the claim.
func (p *Publisher) Close() {
	p.entries.Close()
	p.entries.OnSync(nil)
	p.journal.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isClosed = true
	if p.pruner != nil {
		p.pruner.Stop()
	}
	if p.claim != nil {
		p.claim.Close()
		p.claim = nil
	}
}

// abridged returns a copy of the session in which other people's texts have a bounded length.
func (s Session) abridged() Session {
	s.Title, s.Reminders, s.Failures = cut(s.Title), slices.Clone(s.Reminders), slices.Clone(s.Failures)
	for i := range s.Reminders {
		s.Reminders[i].Text = cut(s.Reminders[i].Text)
	}
	for i, f := range s.Failures {
		s.Failures[i].Why, s.Failures[i].Work = cut(f.Why), cutEach(f.Work)
	}
	if s.Goal != nil {
		s.Goal = new(*s.Goal)
		s.Goal.Text = cut(s.Goal.Text)
	}
	if s.Hold != nil {
		s.Hold = new(*s.Hold)
		s.Hold.Why, s.Hold.Work = cut(s.Hold.Why), cutEach(s.Hold.Work)
	}
	if s.Question != nil {
		s.Question = &Question{About: cut(s.Question.About), Since: s.Question.Since}
	}
	return s
}

func cut(text string) string { return printable.Cut(text, maxTextRunes) }

func cutEach(texts []string) (short []string) {
	for _, text := range texts[:min(len(texts), maxWorkNames)] {
		short = append(short, cut(text))
	}
	return short
}
