package gateway

import (
	"net/http"
	"sync"
	"time"
)

// presence says whether a person waits for a run.
type presence struct {
	unattended bool
	// lastWordAt is zero unless the turn is the owner's.
	lastWordAt time.Time
}

// attendance lists the runs in progress, so that a caller can report that their person has left or come back.
type attendance struct {
	mu   sync.Mutex // guards jobs
	jobs map[*job]bool
}

// add lists a job until remove is called.
func (a *attendance) add(j *job) (remove func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.jobs[j] = true
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.jobs, j)
	}
}

// update changes the presence of the runs in one caller's conversation, and counts them.
func (a *attendance) update(owner, conversationID string, change func(*presence)) (runs int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for j := range a.jobs {
		if j.Owner == owner && j.ConversationID == conversationID {
			changed := *j.presence.Load()
			change(&changed)
			j.presence.Store(&changed)
			runs++
		}
	}
	return runs
}

func (s *server) leave(w http.ResponseWriter, r *http.Request) error {
	return s.updatePresence(w, r, "the person has left a conversation", func(p *presence) { p.unattended = true })
}

func (s *server) attend(w http.ResponseWriter, r *http.Request) error {
	lastWordAt := time.Now()
	if err := readTime(r, "lastWordAt", &lastWordAt); err != nil {
		return err
	}
	return s.updatePresence(w, r, "the person is present in a conversation", func(p *presence) { *p = presence{lastWordAt: lastWordAt} })
}

func (s *server) updatePresence(w http.ResponseWriter, r *http.Request, event string, change func(*presence)) error {
	id := r.URL.Query().Get("conversationId")
	if id == "" {
		return badRequest("conversationId must name the conversation that the person has left or come back to")
	}
	runs := s.attendance.update(callerOf(r).identity(), id, change)
	s.log.Info(event, "caller", callerOf(r), "runs", runs)
	writeJSON(w, http.StatusOK, map[string]int{"runs": runs})
	return nil
}
