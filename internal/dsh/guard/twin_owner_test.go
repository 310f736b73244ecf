package guard_test

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/dsh/notify"
)

// owner is all that a [twin]'s owner gets to see: the notices, the alerts and the agenda.
type owner struct {
	mu sync.Mutex // guards the rest
	// isClaimed means that another DSH wakes the home's sessions.
	isClaimed bool
	notices   []string
	alerts    []string
	// causes has the index of the alert for each cause that has not been resolved.
	causes map[string]int
	agenda map[string]agenda.Session
}

func newOwner() *owner { return &owner{causes: map[string]int{}, agenda: map[string]agenda.Session{}} }

func (o *owner) Notice(kind string, session notify.Session, text string) string {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.notices = append(o.notices, kind+" "+session.ID+": "+text)
	return ""
}

func (o *owner) Alert(a notify.Alert) {
	o.mu.Lock()
	defer o.mu.Unlock()
	line := "\n" + a.Session.String() + ": " + a.Detail
	if i, isKnown := o.causes[a.Cause]; !isKnown || a.Cause == "" {
		o.causes[a.Cause], o.alerts = len(o.alerts), append(o.alerts, a.Text+" "+a.Advice+line)
	} else if !strings.Contains(o.alerts[i], line) {
		o.alerts[i] += line
	}
}

func (o *owner) Resolve(cause, text string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if _, isKnown := o.causes[cause]; isKnown && text != "" {
		o.alerts = append(o.alerts, text)
	}
	delete(o.causes, cause)
}

func (o *owner) Claim() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return !o.isClaimed
}

func (o *owner) setClaimed(isClaimed bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.isClaimed = isClaimed
}

func (o *owner) Set(s agenda.Session) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.agenda[s.ID] = s
}

func (o *owner) Delete(id string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.agenda, id)
}

func (o *owner) Sessions() []agenda.Session {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Collect(maps.Values(o.agenda))
}

// holdOn returns the hold that the agenda shows for a session, or the zero value.
func (o *owner) holdOn(id string) agenda.Hold {
	o.mu.Lock()
	defer o.mu.Unlock()
	if h := o.agenda[id].Hold; h != nil {
		return *h
	}
	return agenda.Hold{}
}

func (o *owner) allAlerts() []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.alerts)
}

func (o *owner) noticesOf(kind string) []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(o.notices), func(notice string) bool { return !strings.HasPrefix(notice, kind+" ") })
}
