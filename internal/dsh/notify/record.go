package notify

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/jsonx"
)

// recordLife is how long a cause is remembered if it is never resolved. It outlasts the plan's longest window.
const recordLife = 14 * 24 * time.Hour

// record holds when the alert for each cause went out. It is stored as it is, so that a restart
// repeats no alert. If that fails, an alert is at worst sent twice.
type record map[string]time.Time

func (r record) isRecent(cause string) bool {
	// A time in the future, from a clock that has been set back since, must not silence a cause for long.
	at, found := r[cause]
	return found && time.Since(at).Abs() < repeatAfter
}

func (n *Notifier) recordPath() string { return filepath.Join(n.options.Home, "subgate-alerts.json") }

func (n *Notifier) recall() record {
	var sent record
	data, err := os.ReadFile(n.recordPath())
	if err == nil {
		err = json.Unmarshal(data, &sent, jsonx.Options)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		n.log.Warn("the record of alerts can't be read", "file", n.recordPath(), "error", err)
	}
	if sent == nil {
		return record{}
	}
	return sent
}

// toldByAnother reports whether another DSH on this home has sent the alert for a cause.
func (n *Notifier) toldByAnother(cause string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return !n.unsaved && n.recall().isRecent(cause)
}

// rememberLocked notes when a cause's alert went out or, for the zero time, forgets it.
func (n *Notifier) rememberLocked(cause string, at time.Time) {
	stored := n.recall() // Other processes' causes stay in the file.
	for _, r := range []record{n.sent, stored} {
		r[cause] = at
		maps.DeleteFunc(r, func(_ string, at time.Time) bool { return time.Since(at) > recordLife })
	}
	data, err := json.Marshal(stored, jsonx.Options, json.Deterministic(true))
	if err == nil {
		err = save(n.recordPath(), data)
	}
	if n.unsaved = err != nil; n.unsaved {
		n.log.Warn("the record of alerts can't be saved", "file", n.recordPath(), "error", err)
	}
}
