package gateway

import (
	"net/http"
	"sync"
)

// attendance lists the runs in progress, so that a caller can say that no person waits for one any more.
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

// leave makes the runs of one caller's conversation unattended, and counts them.
func (a *attendance) leave(owner, conversationID string) (runs int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for j := range a.jobs {
		if j.Owner == owner && j.ConversationID == conversationID {
			j.unattended.Store(true)
			runs++
		}
	}
	return runs
}

func (s *server) leave(w http.ResponseWriter, r *http.Request) error {
	id := r.URL.Query().Get("conversationId")
	if id == "" {
		return badRequest("conversationId must name the conversation that no person waits for any more")
	}
	runs := s.attendance.leave(callerOf(r).identity(), id)
	s.log.Info("no person waits for a conversation any more", "caller", callerOf(r), "runs", runs)
	writeJSON(w, http.StatusOK, map[string]int{"runs": runs})
	return nil
}
