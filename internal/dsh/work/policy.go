package work

import (
	"strings"
	"time"

	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/dsh/notify"
	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/dsh/work/reconcile"
)

const (
	// watchInterval is how often the files that announce no change are read: the policy, and the records that other processes write.
	watchInterval = 2 * time.Second
	// eventLife is how long a problem that describes one event stays on the agenda.
	eventLife = 24 * time.Hour
)

// watchFiles follows edits of the policy, so that a typo is known, and a raised limit lets work resume, before an agent next does anything.
func (m *Manager) watchFiles() {
	for sweptAt := (time.Time{}); m.sleep(watchInterval); {
		m.policy.Current()
		_ = m.records.Load() // The table logs its own errors.
		if time.Since(sweptAt) < time.Hour {
			continue
		}
		sweptAt = time.Now()
		for _, p := range m.Agenda.Agenda().Problems {
			if isEvent := p.Kind == agenda.PolicyLoosened || p.Kind == agenda.StateDamaged || p.Kind == reconcile.ProblemLate; isEvent && time.Since(p.Since) > eventLife {
				m.Agenda.ClearProblem(p.Kind)
			}
		}
	}
}

func (m *Manager) adoptPolicy(inForce policy.Loaded, fault error) {
	if fault == nil {
		m.Agenda.ClearProblem(agenda.PolicyFault)
	} else {
		outcome := "the last good policy stays"
		if inForce.IsStrict() {
			outcome = "the strict policy applies"
		}
		for line := range strings.SplitSeq(fault.Error(), "\n") {
			m.Log.Error("policy fault: "+outcome, "fault", line)
		}
		m.setProblem(agenda.PolicyFault, "Policy fault, so "+outcome+": "+fault.Error(), "Check it with `subgate policy explain`.")
	}
	for _, setting := range inForce.Settings() {
		m.Log.Info("policy", "key", setting.Key, "value", setting.Value, "origin", setting.Origin)
	}
	for _, remark := range inForce.Remarks() {
		m.Log.Warn("policy", "remark", remark)
	}
	m.update(func(st *reconcile.State, _ time.Time) {
		m.loaded = inForce
		st.SetPolicy(inForce.Policy)
	})
	m.keep(func(k *kept) { k.Policy = inForce.Snapshot })
	m.comparePolicy()
}

// comparePolicy tells the owner if the policy allows more than the last one that was recorded.
func (m *Manager) comparePolicy() {
	var changes, files []string
	m.locked(func() {
		if m.isPrimary && !m.loaded.IsStrict() {
			m.records.updateHome(func(h *home) {
				changes, files, h.Policy = m.loaded.Loosened(h.Policy), m.loaded.Files, m.loaded.Snapshot
			})
		}
	})
	if len(changes) > 0 {
		text := "The policy was loosened: " + strings.Join(changes, "; ") + "."
		m.Notices.Notice("loosened", notify.Session{}, text)
		m.setProblem(agenda.PolicyLoosened, text, "If you didn't do that, look at "+strings.Join(files, " and ")+".")
	}
}

// keep changes what the plugin keeps for the next bridge process.
func (m *Manager) keep(change func(*kept)) {
	var k kept
	m.locked(func() {
		change(&m.kept)
		k = m.kept
	})
	_ = noteKeep.Send(m.Conn, k) // It fails only if DSH is gone.
}

func (m *Manager) setProblem(kind, text, advice string) {
	m.Agenda.SetProblem(agenda.Problem{Kind: kind, Text: text, Advice: advice, Since: time.Now()})
}
