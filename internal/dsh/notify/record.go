package notify

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/fileio"
	"github.com/subgate/subgate/internal/jsonx"
)

const (
	recordName     = "subgate-alerts.json"
	recordVersion  = 2
	maxRecordBytes = 16 << 20
	// recordLife is how long a cause is remembered if it is never resolved. It outlasts the plan's longest window.
	recordLife = 14 * 24 * time.Hour
)

// record is stored, so that a restart neither repeats an alert nor loses one that has failed so far.
// Version 1 was the object that is now Sent, with nothing around it.
type record struct {
	Version int `json:"version"`
	// Sent holds when the alert for each cause went out.
	Sent times `json:"sent"`
	// Unsent holds when each alert that is still being tried was raised, by its text.
	Unsent times `json:"unsent"`
}

type times map[string]time.Time

func (t times) isRecent(key string) bool {
	// A time in the future, from a clock that has been set back since, must not silence a cause for long.
	at, found := t[key]
	return found && time.Since(at).Abs() < repeatAfter
}

func (t times) forgetOlderThan(age time.Duration) {
	maps.DeleteFunc(t, func(_ string, at time.Time) bool { return time.Since(at).Abs() > age })
}

func (n *Notifier) recordPath() string { return filepath.Join(n.options.Home, recordName) }

// recall returns the stored record. If that can't be read it is empty, and an alert is at worst sent twice.
func (n *Notifier) recall() record {
	text, err := fileio.ReadTextAtMost(n.recordPath(), maxRecordBytes)
	var stored record
	if err == nil {
		stored, err = decodeRecord([]byte(text))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		n.log.Warn("the record of alerts can't be read", "file", n.recordPath(), "error", err)
	}
	r := record{recordVersion, times{}, times{}}
	maps.Copy(r.Sent, stored.Sent)
	maps.Copy(r.Unsent, stored.Unsent)
	r.Sent.forgetOlderThan(recordLife)
	r.Unsent.forgetOlderThan(repeatAfter)
	return r
}

func decodeRecord(data []byte) (r record, err error) {
	switch err := json.Unmarshal(data, &r, jsonx.Options); {
	case r.Version > recordVersion:
		return record{}, fmt.Errorf("it has version %d, which needs a newer subgate", r.Version)
	case err != nil || r.Version != 0:
		return r, err
	}
	err = json.Unmarshal(data, &r.Sent, jsonx.Options)
	return r, err
}

// restoreLocked takes up where the last process on this home left off.
func (n *Notifier) restoreLocked() {
	stored := n.recall()
	n.sent = stored.Sent
	if n.options.Command == "" {
		return
	}
	oldestFirst := func(a, b string) int { return stored.Unsent[a].Compare(stored.Unsent[b]) }
	for _, text := range slices.SortedFunc(maps.Keys(stored.Unsent), oldestFirst) {
		n.enqueueLocked(&message{alerts: []Alert{{Text: text}}, raised: stored.Unsent[text], due: time.Now()})
	}
}

// changeRecordLocked reads the record anew before it changes it, so that what other processes have noted stays.
func (n *Notifier) changeRecordLocked(change func(*record)) {
	n.sent.forgetOlderThan(recordLife)
	stored := n.recall()
	if n.unsaved {
		stored.Sent = maps.Clone(n.sent)
	}
	change(&stored)
	data, err := json.Marshal(stored, jsonx.Options, json.Deterministic(true))
	if err == nil {
		err = save(n.recordPath(), data)
	}
	if n.unsaved = err != nil; n.unsaved {
		n.log.Warn("the record of alerts can't be saved", "file", n.recordPath(), "error", err)
	}
}
