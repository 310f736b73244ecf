package work

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/dsh/work/reconcile"
	"github.com/subgate/subgate/internal/jsonx"
	"github.com/subgate/subgate/internal/statefile"
)

const (
	homeKey       = "home"
	sessionPrefix = "session/"
)

// recordFile holds the little that must be remembered and that the sessions' logs can't hold.
var recordFile = statefile.Format[entry]{Name: "subgate-holds.json", Version: 2, Upgrade: upgradeRecords}

// entry is one value of the file. Its key says which field is set.
type entry struct {
	Home    home             `json:"home,omitzero"`
	Session reconcile.Record `json:"session,omitzero"`
}

// home is what is remembered about the DSH home as a whole.
type home struct {
	// Process names the DSH that reopens the stored sessions.
	Process string `json:"process,omitzero"`
	// Policy is the last one in force, by which a looser one is noticed.
	Policy policy.Snapshot `json:"policy,omitzero"`
	// Listed means that each session that was stored before this release first ran has a record. One that has none is then new.
	Listed bool `json:"listed,omitzero"`
	// Legacy is for the records of those old sessions.
	Legacy reconcile.Legacy `json:"legacy,omitzero"`
}

type records struct{ *statefile.Table[entry] }

// openRecords reads the file. If any of it is lost, the work that had stopped waits for the owner, as it does after an upgrade.
func (m *Manager) openRecords() {
	m.records = records{recordFile.Open(m.Config.Home, m.Log)}
	if fault := cmp.Or(m.records.Damage(), m.records.Load()); fault != nil {
		m.records.updateHome(func(h *home) { h.Listed, h.Legacy = false, reconcile.Legacy{} })
		m.setProblem(agenda.StateDamaged, "The record of holds can't be read, so work that had stopped waits for you: "+fault.Error()+".", "`subgate agenda` lists that work.")
	}
}

func (r records) home() home {
	e, _ := r.Get(homeKey)
	return e.Home
}

func (r records) updateHome(change func(*home)) {
	h := r.home()
	change(&h)
	r.Set(homeKey, entry{Home: h})
}

func (r records) session(id string) reconcile.Record {
	e, exists := r.Get(sessionPrefix + id)
	if !exists {
		if h := r.home(); !h.Listed {
			e.Session.Legacy = &h.Legacy
		}
	}
	return e.Session
}

func (r records) setSession(id string, record reconcile.Record) {
	r.Set(sessionPrefix+id, entry{Session: record})
}

// upgradeRecords reads version 1. It drops the list of idle sessions, since each must be read once for the turns that that version ignored.
func upgradeRecords(_ int, data []byte) (iter.Seq2[string, entry], error) {
	var old struct {
		FirstRun      time.Time                      `json:"firstRun"`
		Process       string                         `json:"process"`
		Policy        policy.Snapshot                `json:"policy"`
		SubAgentTurns map[string]reconcile.TurnCount `json:"subAgentTurns"`
		Jobs          map[string][]string            `json:"jobs"`
		CutJobs       map[string][]string            `json:"cutJobs"`
	}
	if err := json.Unmarshal(data, &old, jsonx.Options); err != nil {
		return nil, err
	}
	legacy := reconcile.Legacy{HeldSince: old.FirstRun}
	entries := map[string]entry{homeKey: {Home: home{Process: old.Process, Policy: old.Policy, Legacy: legacy}}}
	for _, id := range slices.Concat(slices.Collect(maps.Keys(old.SubAgentTurns)), slices.Collect(maps.Keys(old.Jobs)), slices.Collect(maps.Keys(old.CutJobs))) {
		record := reconcile.Record{Legacy: &legacy, SubAgentTurns: old.SubAgentTurns[id]}
		for _, job := range slices.Concat(old.CutJobs[id], old.Jobs[id]) {
			jobID, label, _ := strings.Cut(job, ": ")
			record.Jobs = append(record.Jobs, reconcile.Job{ID: jobID, Label: label, Since: time.Now()})
		}
		entries[sessionPrefix+id] = entry{Session: record}
	}
	return maps.All(entries), nil
}
