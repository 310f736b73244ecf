package agenda

import (
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/subgate/subgate/internal/fileio"
)

const (
	// gatherTime is how long changes wait for others, so that a busy DSH writes the file a few times a second at most.
	gatherTime = 250 * time.Millisecond
	retryTime  = 30 * time.Second
	// maxIdleSessions bounds the sessions that are listed only for their titles. Those that changed longest ago go.
	maxIdleSessions = 5000
)

// Publisher keeps the file up to date. Several processes may publish to one home, each for
// its own sessions. It is safe for concurrent use.
type Publisher struct {
	home string
	log  *slog.Logger

	// writing is held while the file is read and replaced. It comes before mu.
	writing sync.Mutex

	mu      sync.Mutex          // guards the fields below
	latest  map[string]*Session // the last word on each session; nil for one that was deleted
	unsaved map[string]bool
	timer   *time.Timer // set while a write is due
	claim   *os.File
	// inherits is set from a claim until a write succeeds, while the file may show the open turns of a DSH that has ended.
	inherits bool
	closed   bool
}

// Open returns a publisher for a DSH home. Its failures are logged, and stop no work.
func Open(home string, log *slog.Logger) *Publisher {
	return &Publisher{home: home, log: log, latest: map[string]*Session{}, unsaved: map[string]bool{}}
}

// Claim reports whether this process is the one that wakes the home's sessions, and makes it so
// if no other is. The claim lasts until Close or the process's end, and is what [Agenda.Running] shows.
func (p *Publisher) Claim() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.claim != nil || p.closed {
		return p.claim != nil
	}
	var err error
	switch p.claim, err = lock(p.home, runningByte, unix.F_OFD_SETLK); {
	case err == nil:
		p.inherits = true
		p.saveAfterLocked(0) // Even with no session, readers should learn that DSH runs.
	case !errors.Is(err, unix.EAGAIN):
		p.log.Error("sessions can't be woken, as the DSH home can't be locked", "error", err)
	}
	return err == nil
}

// Set publishes a session. The caller must not change what session refers to afterwards.
func (p *Publisher) Set(session Session) { p.change(session.ID, &session) }

// Delete takes a session off the agenda.
func (p *Publisher) Delete(id string) { p.change(id, nil) }

func (p *Publisher) change(id string, session *Session) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if old, known := p.latest[id]; !known || !reflect.DeepEqual(old, session) {
		p.latest[id], p.unsaved[id] = session, true
		p.saveAfterLocked(gatherTime)
	}
}

// Sessions returns what is published, by earlier and other processes too.
func (p *Publisher) Sessions() []Session {
	p.writing.Lock()
	defer p.writing.Unlock()
	file, _ := load(p.home, asWritten) // The next write reports a damaged file, and replaces it.
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.mergeLocked(file.Sessions)
}

// Close gives up the claim, and writes what is unsaved.
func (p *Publisher) Close() {
	p.mu.Lock()
	p.closed = true
	if p.claim != nil {
		p.claim.Close()
		p.claim = nil
	}
	due := p.timer != nil
	p.mu.Unlock()

	p.writing.Lock() // This also waits for a write in progress.
	defer p.writing.Unlock()
	if due {
		p.saveWhileWriting()
	}
}

func (p *Publisher) saveAfterLocked(delay time.Duration) {
	if p.timer == nil && !p.closed {
		p.timer = time.AfterFunc(delay, func() {
			p.writing.Lock()
			defer p.writing.Unlock()
			p.saveWhileWriting()
		})
	}
}

// saveWhileWriting does the write that is due, if one still is. The caller holds p.writing.
func (p *Publisher) saveWhileWriting() {
	p.mu.Lock()
	timer := p.timer
	p.timer = nil
	p.mu.Unlock()
	if timer == nil {
		return
	}
	timer.Stop()
	if saved, err := p.write(); err != nil {
		p.log.Error("the agenda can't be saved, so `subgate agenda` and `subgate status` are out of date", "error", err)
		p.mu.Lock()
		defer p.mu.Unlock()
		maps.Copy(p.unsaved, saved)
		p.saveAfterLocked(retryTime)
	}
}

// write replaces the file, and returns the ids that it took from p.unsaved.
func (p *Publisher) write() (saved map[string]bool, err error) {
	writing, err := lock(p.home, writingByte, unix.F_OFD_SETLKW)
	if err != nil {
		return nil, err
	}
	defer writing.Close()
	file, unreadable := load(p.home, asWritten)
	if unreadable != nil && !errors.Is(unreadable, os.ErrNotExist) {
		p.log.Warn("the agenda is written afresh", "error", unreadable)
	}

	p.mu.Lock()
	if unreadable != nil {
		for id := range p.latest {
			p.unsaved[id] = true
		}
	}
	inherits := p.inherits
	for i, s := range file.Sessions {
		if inherits && p.latest[s.ID] == nil {
			file.Sessions[i].endTurn()
		}
	}
	sessions := p.mergeLocked(file.Sessions)
	saved, p.unsaved = p.unsaved, map[string]bool{}
	p.mu.Unlock()

	data, err := encode(sessions)
	if err == nil {
		_, err = fileio.WriteIfChanged(filepath.Join(p.home, FileName), data, 0o600)
	}
	if err == nil && inherits {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.inherits = false
	}
	return saved, err
}

// mergeLocked applies the unsaved changes to the file's sessions.
func (p *Publisher) mergeLocked(sessions []Session) []Session {
	sessions = slices.DeleteFunc(sessions, func(s Session) bool { return p.unsaved[s.ID] })
	for _, id := range slices.Sorted(maps.Keys(p.unsaved)) {
		if session := p.latest[id]; session != nil {
			sessions = append(sessions, *session)
		}
	}
	excess := -maxIdleSessions
	for _, s := range sessions {
		if !s.HasWork() {
			excess++
		}
	}
	return slices.DeleteFunc(sessions, func(s Session) bool {
		if excess <= 0 || s.HasWork() {
			return false
		}
		excess--
		return true
	})
}

func asWritten(text string) string { return text }
