package guard

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/fileio"
	"github.com/subgate/subgate/internal/jsonx"
)

const (
	recordName    = "subgate-holds.json"
	recordVersion = 1
	// maxRecordBytes is room for some hundred thousand sessions.
	maxRecordBytes = 64 << 20
)

// record is the little that the guard must remember and the sessions' logs can't hold.
// Once it exists, only the process that wakes the home's sessions writes it. The maps are by session.
type record struct {
	Version int `json:"version"`
	// FirstRun is when a version that goes on with work first ran in this home.
	FirstRun time.Time `json:"firstRun"`
	// Process is the DSH that wakes the sessions.
	Process string `json:"process,omitzero"`
	// Policy is the last one in force, to tell when it is loosened.
	Policy policy.Snapshot `json:"policy,omitzero"`
	// Idle has the revision at which a stored session was found to have no work.
	Idle          map[string]string    `json:"idle"`
	SubAgentTurns map[string]turnCount `json:"subAgentTurns"`
	// Jobs has the background jobs that run in Process, and CutJobs those that ended with an
	// earlier one, until the model is told.
	Jobs    map[string][]string `json:"jobs"`
	CutJobs map[string][]string `json:"cutJobs"`
	// Alerted is by the cause of an alert about a hold that has not ended. It has one session that was held.
	Alerted map[string]string `json:"alerted"`

	isUnsaved bool
}

// turnCount is the number of unattended turns since a human spoke at a time.
type turnCount struct {
	Since time.Time `json:"since"`
	Count int       `json:"count"`
}

// openRecord reads the record, or starts one. In place of a faulty one it returns a fresh one, and
// the fault. That affects only work which had already stopped: it waits for a human.
func (g *Guard) openRecord() (_ record, fault error) {
	path := filepath.Join(g.Home, recordName)
	r, err := readRecord(path)
	if err == nil {
		return r, nil
	}
	r = emptyRecord()
	r.Version, r.FirstRun = recordVersion, g.startedAt
	if !errors.Is(err, fs.ErrNotExist) {
		return r, fmt.Errorf("%s: %w", path, err)
	}
	g.writeRecord(json.Marshal(r, jsonx.Options))
	return r, nil
}

func emptyRecord() record {
	return record{
		Idle: map[string]string{}, SubAgentTurns: map[string]turnCount{},
		Jobs: map[string][]string{}, CutJobs: map[string][]string{}, Alerted: map[string]string{},
	}
}

func readRecord(path string) (record, error) {
	r := emptyRecord()
	text, err := fileio.ReadTextAtMost(path, maxRecordBytes)
	if err == nil {
		err = json.Unmarshal([]byte(text), &r, jsonx.Options)
	}
	if err == nil && (r.Version != recordVersion || r.Idle == nil || r.SubAgentTurns == nil || r.Jobs == nil || r.CutJobs == nil || r.Alerted == nil) {
		err = fmt.Errorf("it is not a whole record of version %d", recordVersion)
	}
	return r, err
}

func (g *Guard) saveRecord() {
	g.mu.Lock()
	if !g.record.isUnsaved || g.stage == unclaimed {
		g.mu.Unlock()
		return
	}
	g.record.isUnsaved = false
	data, err := json.Marshal(g.record, jsonx.Options, json.Deterministic(true))
	g.mu.Unlock()
	g.writeRecord(data, err)
}

func (g *Guard) writeRecord(data []byte, err error) {
	path := filepath.Join(g.Home, recordName)
	if err == nil {
		_, err = fileio.WriteIfChanged(path, data, 0o600)
	}
	if err != nil {
		g.Log.Error("the record of holds can't be saved", "file", path, "error", err)
	}
}

// passTo makes a DSH process the one that wakes the sessions. The jobs of any other have ended with it.
func (r *record) passTo(process string) {
	if r.Process != process {
		for id, jobs := range r.Jobs {
			r.CutJobs[id] = slices.Concat(r.CutJobs[id], jobs)
		}
		clear(r.Jobs)
	}
	r.Process, r.isUnsaved = process, true
}

func (r *record) setJobs(id string, jobs []string) {
	if slices.Equal(r.Jobs[id], jobs) {
		return
	}
	if r.Jobs[id], r.isUnsaved = jobs, true; len(jobs) == 0 {
		delete(r.Jobs, id)
	}
}

func (r *record) forgetCutJobs(id string) {
	delete(r.CutJobs, id)
	r.isUnsaved = true
}

func (r *record) subAgentTurns(root string, since time.Time) int {
	if turns := r.SubAgentTurns[root]; turns.Since.Equal(since) {
		return turns.Count
	}
	return 0
}

func (r *record) addSubAgentTurn(root string, since time.Time) {
	r.SubAgentTurns[root], r.isUnsaved = turnCount{since, r.subAgentTurns(root, since) + 1}, true
}

// keepOnly forgets the sessions that no longer exist.
func (r *record) keepOnly(exists func(id string) bool) {
	maps.DeleteFunc(r.Idle, func(id, _ string) bool { return !exists(id) })
	maps.DeleteFunc(r.SubAgentTurns, func(id string, _ turnCount) bool { return !exists(id) })
	maps.DeleteFunc(r.CutJobs, func(id string, _ []string) bool { return !exists(id) })
	r.isUnsaved = true
}

// ProcessName names a running process in a way that no later one shares. It is empty if there is none.
func ProcessName(pid int) string {
	// These are counted from the end of the command's name, which may hold spaces; see proc_pid_stat(5).
	const state, startTime = 0, 19
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if len(fields) <= startTime || fields[state] == "Z" {
		return ""
	}
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return fmt.Sprintf("%d %s %s", pid, fields[startTime], strings.TrimSpace(string(boot)))
}

func isRunning(process string) bool {
	var pid int
	_, err := fmt.Sscan(process, &pid)
	return err == nil && ProcessName(pid) == process
}
