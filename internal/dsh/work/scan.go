package work

import (
	"fmt"
	"maps"
	"os"
	"strings"
	"time"

	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/dsh/rpc"
	"github.com/subgate/subgate/internal/dsh/work/reconcile"
)

const (
	// claimInterval is how often the home's lock is tried while the bridge of a DSH that has ended still holds it.
	claimInterval = 250 * time.Millisecond
	// Stored sessions that couldn't be read are tried again, with a back-off between these two.
	minRescan = 5 * time.Second
	maxRescan = 10 * time.Minute
	// yieldTime is the pause before each read of a stored log while a person waits, since DSH has one thread for both.
	yieldTime = 250 * time.Millisecond

	// The kinds of problem that a scan can have.
	problemUnlisted   = "unlisted"
	problemUnreadable = "unreadable"
)

// reopenStored finds the stored sessions that have work, if this is the DSH to do so.
func (m *Manager) reopenStored() {
	if stays, err := methodReady.Call(m.ctx, m.Conn, rpc.None{}); err != nil || !stays || !m.claim() {
		m.update(func(st *reconcile.State, _ time.Time) { st.SetScanning(false) })
		return
	}
	isFirst := true
	for wait := minRescan; ; wait = min(2*wait, maxRescan) {
		var unread map[string]bool
		m.locked(func() { unread = maps.Clone(m.unread) })
		if isFirst || len(unread) > 0 {
			err := m.scan(func(id string) bool { return isFirst || unread[id] })
			isFirst = isFirst && err != nil
			m.reportScan(problemUnlisted, "DSH's stored sessions can't be listed, so none of them wakes", err)
		} else {
			wait = minRescan
		}
		if !m.sleep(wait) {
			return
		}
	}
}

// claim makes this the one DSH that reopens the home's sessions, unless another was running when it started.
// It never takes over from that other, which may only be restarting: a session must not get a second writer.
func (m *Manager) claim() bool {
	var isSecondary bool
	m.locked(func() { isSecondary = m.kept.Secondary })
	for {
		_ = m.records.Load() // The table logs its own errors.
		if isSecondary || m.isAnotherDSH(m.records.home().Process) {
			m.keep(func(k *kept) { k.Secondary = true })
			m.Log.Warn("another DSH was running on this home first, so this one reopens no stored session until it is restarted")
			return false
		}
		if m.Agenda.Claim() {
			break
		}
		if !m.sleep(claimInterval) {
			return false
		}
	}
	m.locked(func() {
		m.isPrimary = true
		m.records.updateHome(func(h *home) { h.Process = m.process })
	})
	_ = m.records.Sync() // The table logs and retries.
	m.comparePolicy()
	return true
}

// scan reads the wanted stored sessions that have changed since they were found to have no work.
func (m *Manager) scan(isWanted func(id string) bool) error {
	m.view(func(st *reconcile.State, _ time.Time) { st.SetScanning(true) })
	defer m.update(func(st *reconcile.State, _ time.Time) { st.SetScanning(false) })
	published := m.Agenda.Sessions()
	stored, err := methodStored.Call(m.ctx, m.Conn, rpc.None{})
	if err != nil {
		return err
	}
	revisions := map[string]string{}
	for _, s := range stored {
		revisions[s.ID] = s.Revision
	}
	m.locked(func() {
		clear(m.unread)
		if !m.records.home().Listed {
			for id := range revisions {
				m.records.setSession(id, m.records.session(id))
			}
			m.records.updateHome(func(h *home) { h.Listed = true })
		}
	})

	var unreadable error
	tried := map[string]bool{}
	read := func(id string) {
		tried[id] = true
		if err := m.read(id, revisions[id]); err != nil && m.ctx.Err() == nil {
			m.Log.Error("a stored session can't be read", "session", id, "error", err)
			unreadable = fmt.Errorf("session %s: %w", id, err)
		}
	}
	for _, s := range stored {
		var isNeeded bool
		m.view(func(st *reconcile.State, _ time.Time) {
			isNeeded = st.NeedsReading(s.ID, s.Revision, m.records.session(s.ID))
		})
		if isNeeded && isWanted(s.ID) {
			read(s.ID)
		}
	}
	for hasMore := true; hasMore; {
		var parents []string
		m.view(func(st *reconcile.State, _ time.Time) { parents, hasMore = st.MissingParents(), false })
		for _, id := range parents {
			if revisions[id] != "" && !tried[id] {
				hasMore = true
				read(id)
			}
		}
	}
	m.reportScan(problemUnreadable, "A session's log can't be read, so that session doesn't wake", unreadable)

	m.locked(func() {
		for id := range maps.Clone(m.unread) {
			m.leave(id) // Its sub-agents may have been read since.
		}
	})
	m.forgetDeleted(published, revisions)
	m.Log.Info("stored sessions read", "stored", len(stored), "read", len(tried))
	return nil
}

// forgetDeleted removes the sessions that no longer exist from the agenda and from the records.
func (m *Manager) forgetDeleted(published []agenda.Session, revisions map[string]string) {
	isDeleted := func(id string) (isDeleted bool) {
		m.view(func(st *reconcile.State, _ time.Time) { isDeleted = revisions[id] == "" && !st.Knows(id) })
		return isDeleted && id != reconcile.SessionlessID && !m.isOpenElsewhere(id)
	}
	for _, s := range published {
		if isDeleted(s.ID) {
			m.Agenda.Delete(s.ID)
		}
	}
	for key := range m.records.All() {
		if id, isSession := strings.CutPrefix(key, sessionPrefix); isSession && isDeleted(id) {
			m.records.Delete(key)
		}
	}
}

// read gives the state a stored session's log, or leaves the session for the next scan.
func (m *Manager) read(id, revision string) error {
	if m.leaveIfOpenElsewhere(id) {
		return nil
	}
	var personWaits bool
	m.view(func(st *reconcile.State, now time.Time) { personWaits = st.IsAnyoneWaiting(now) })
	if personWaits {
		m.sleep(yieldTime)
	}
	digest, err := methodRead.Call(m.ctx, m.Conn, sessionRef{id})
	if err != nil || digest.Header == nil {
		m.locked(func() { m.leave(id) })
		return err
	}
	m.open(digest, revision)
	return nil
}

func (m *Manager) reportScan(kind, text string, err error) {
	if err == nil {
		m.Agenda.ClearProblem(kind)
	} else if m.ctx.Err() == nil {
		m.setProblem(kind, text+": "+err.Error(), "Look at DSH's log.")
	}
}

// leaveIfOpenElsewhere leaves a stored session alone, and reports true, if another DSH has it open.
func (m *Manager) leaveIfOpenElsewhere(id string) bool {
	_ = m.records.Load() // The table logs its own errors.
	isOpen := m.isOpenElsewhere(id)
	if isOpen {
		m.update(func(*reconcile.State, time.Time) { m.leave(id) })
	}
	return isOpen
}

// leave leaves a stored session and its sub-agents for the next scan. The caller holds the lock.
func (m *Manager) leave(id string) {
	for _, dropped := range append(m.state.Drop(id), id) {
		m.unread[dropped] = true
	}
}

func (m *Manager) isOpenElsewhere(id string) bool {
	return m.isAnotherDSH(m.records.session(id).Process)
}

// isAnotherDSH reports whether a process is running and is not this bridge's DSH. The record is a better
// witness than a lock, since a DSH keeps its sessions while its bridge process starts again.
func (m *Manager) isAnotherDSH(process string) bool {
	var pid int
	_, err := fmt.Sscan(process, &pid)
	return err == nil && process != m.process && processName(pid) == process
}

// processName names a running process in a way that no later one shares. It is empty if there is no such process.
func processName(pid int) string {
	// These fields are counted from the end of the command's name, which may hold spaces; see proc_pid_stat(5).
	const state, startTime = 0, 19
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if len(fields) <= startTime || fields[state] == "Z" {
		return ""
	}
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return fmt.Sprintf("%d %s %s", pid, fields[startTime], strings.TrimSpace(string(boot)))
}
