package guard

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/subgate/subgate/internal/dsh/hold"
	"github.com/subgate/subgate/internal/dsh/notify"
)

// yieldTime is the pause before each read of a stored log while a human waits, since DSH has one thread for both.
const yieldTime = 250 * time.Millisecond

// stage is how far a process is with bringing its home's stored sessions to life.
type stage int

const (
	// unclaimed is for good in a headless run, and otherwise while another DSH does it.
	unclaimed stage = iota
	scanning
	scanned
)

// reviveStored waits until this is the one process that wakes the home's sessions, since a session
// may have only one writer. It then finds those that have work.
func (g *Guard) reviveStored(ctx context.Context) {
	if stays, err := g.Host.Ready(ctx); err != nil || !stays {
		return
	}
	for !g.claim() {
		if !sleep(ctx, pollInterval) {
			return
		}
	}
	for tries := 1; ; tries++ {
		err := g.scan(ctx)
		if err == nil || ctx.Err() != nil {
			return
		}
		g.Log.Error("the stored sessions can't be listed", "error", err)
		g.Teller.Alert(notify.Alert{
			Cause: "unlisted", Text: "DSH's stored sessions can't be listed, so none of them wakes: " + err.Error(), Advice: "Look at DSH's log.",
		})
		if !sleep(ctx, hold.Pause(tries)) {
			return
		}
	}
}

func (g *Guard) claim() bool {
	// A DSH whose bridge process is starting again has let go of the lock, but not of its sessions.
	stored, fault := g.openRecord()
	if stored.Process != g.Process && isRunning(stored.Process) || !g.Agenda.Claim() {
		return false
	}
	if fault != nil {
		g.Log.Error("the record of holds can't be read", "error", fault)
		g.Teller.Alert(notify.Alert{
			Text:   "The record of holds can't be read, so work that had stopped waits for you: " + fault.Error() + ".",
			Advice: "`subgate agenda` lists that work.",
		})
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	stored.passTo(g.Process)
	maps.Copy(stored.SubAgentTurns, g.record.SubAgentTurns)
	g.record, g.stage = stored, scanning
	for _, s := range g.sessions {
		if s.parent == "" {
			g.record.setJobs(s.id, s.log.Jobs)
		}
	}
	g.comparePolicyLocked()
	g.touchAllLocked()
	return true
}

// scan reads each stored session that has changed since it was found to have no work.
func (g *Guard) scan(ctx context.Context) error {
	published := g.Agenda.Sessions()
	stored, err := g.Host.Stored(ctx)
	if err != nil {
		return err
	}
	revisions := map[string]string{}
	for _, one := range stored {
		revisions[one.ID] = one.Revision
		g.mu.Lock()
		isIdle := g.record.Idle[one.ID] == one.Revision && len(g.record.CutJobs[one.ID])+len(g.reminders[one.ID]) == 0
		mustYield := !isIdle && g.humanWaitsLocked()
		g.mu.Unlock()
		if mustYield {
			sleep(ctx, yieldTime)
		}
		if !isIdle {
			g.load(ctx, one, false)
		}
	}
	for _, id := range g.missingParents() {
		for revision, isStored := revisions[id]; isStored; revision, isStored = revisions[id] {
			id = g.load(ctx, Stored{id, revision}, true)
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	g.sortOutSubAgentsLocked(revisions)
	exists := func(id string) bool {
		_, isStored := revisions[id]
		return isStored || g.sessions[id] != nil
	}
	for _, s := range published {
		if !exists(s.ID) {
			g.Agenda.Delete(s.ID)
		}
	}
	g.record.keepOnly(exists)
	g.stage = scanned
	g.touchAllLocked()
	g.Log.Info("stored sessions read", "stored", len(stored))
	return nil
}

// load reads a stored session, and keeps it if it has work or is needed. It returns the parent of one that it keeps.
func (g *Guard) load(ctx context.Context, stored Stored, isNeeded bool) (parent string) {
	if g.knows(stored.ID) {
		return ""
	}
	digest, err := g.Host.Read(ctx, stored.ID)
	if err != nil {
		if ctx.Err() == nil {
			g.Log.Error("a stored session can't be read", "session", stored.ID, "error", err)
			g.tellOfUnreadable(stored.ID, err)
		}
		return ""
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.sessions[stored.ID] != nil {
		return ""
	}
	s, now := g.openLocked(digest), time.Now()
	s.log.Add(g.policy.Policy, hold.Reopening())
	s.plan = s.log.Plan(g.situationLocked(s, now))
	hasWork := !s.plan.IsEmpty() || len(g.remindersLocked(s)) > 0 || s.log.Loss != nil && isRecent(s.log.Loss, now)
	if isNeeded || s.parent == "" && hasWork || s.isCutInBackground() {
		if g.touchLocked(s); s.parent == "" {
			g.tellIfLateLocked(s, now)
		}
		return s.parent
	}
	if s.parent == "" {
		g.publishLocked(s, now)
	}
	g.setAsideLocked(s, stored.Revision)
	return ""
}

// isCutInBackground reports whether a stored session is a background sub-agent with work left.
func (s *session) isCutInBackground() bool { return s.log.Continuable && !s.plan.IsEmpty() }

func (g *Guard) humanWaitsLocked() bool {
	for _, s := range g.sessions {
		if s.isLive && s.log.Turn.Open && s.log.Turn.Attended {
			return true
		}
	}
	return false
}

func (g *Guard) knows(id string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.sessions[id] != nil
}

// setAsideLocked drops a stored session, which need not be read again until it changes.
func (g *Guard) setAsideLocked(s *session, revision string) {
	delete(g.sessions, s.id)
	g.record.Idle[s.id], g.record.isUnsaved = revision, true
}

func (g *Guard) missingParents() (ids []string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, s := range g.sessions {
		if !s.isLive && s.parent != "" && g.sessions[s.parent] == nil {
			ids = append(ids, s.parent)
		}
	}
	return ids
}

// sortOutSubAgentsLocked keeps the stored sub-agents whose parents still wait for them, and can bring them to life.
func (g *Guard) sortOutSubAgentsLocked(revisions map[string]string) {
	var done []*session
	for _, s := range g.sessions {
		if s.isLive || s.parent == "" {
			continue
		}
		parent := g.sessions[s.parent]
		switch {
		case !s.isCutInBackground(), parent != nil && parent.log.WasToldOf(s.id, &s.log), s.log.DelegatedAt.Before(g.record.FirstRun):
		case parent != nil && parent.parent == "":
			g.tellIfLateLocked(s, time.Now())
			continue
		default:
			g.tellOfLossLocked(s, &hold.Loss{Work: s.plan.Work(), Failure: hold.Failure{
				Code: "orphan", Message: "a sub-agent was cut short when DSH stopped, and can't be brought back, as its parent is a sub-agent or is gone",
			}})
		}
		done = append(done, s)
	}
	for _, s := range done {
		g.setAsideLocked(s, revisions[s.id])
	}
}

// reviveNextLocked brings one stored session to life, the one that is needed soonest.
func (g *Guard) reviveNextLocked(r *round) {
	if g.isReviving || g.stage != scanned {
		return
	}
	neededAt := map[*session]time.Time{}
	for _, s := range g.sessions {
		isOwed := len(s.plan.Next) > 0 || slices.ContainsFunc(s.plan.Holds, func(h hold.Hold) bool { return h.Reason != hold.Earlier })
		_, isForgotten := s.log.Forgotten(g.record.FirstRun)
		switch root := g.rootLocked(s); {
		case root.isLive:
		case isOwed:
			neededAt[root] = s.plan.Since()
		case g.reminders == nil && len(s.log.Reminders) > 0 && !isForgotten && root == s:
			if _, isNeeded := neededAt[s]; !isNeeded {
				neededAt[s] = g.remindersLocked(s)[0].Due
			}
		}
	}
	for _, s := range slices.SortedFunc(maps.Keys(neededAt), func(a, b *session) int { return neededAt[a].Compare(neededAt[b]) }) {
		g.isReviving = g.askLocked(r, s, "bring it to life", func(ctx context.Context) error {
			err := g.Host.Revive(ctx, s.id)
			g.mu.Lock()
			defer g.mu.Unlock()
			g.isReviving, s.askAfter = false, time.Now().Add(placeTime)
			if err == nil {
				g.Log.Info("session brought to life", "session", s.id)
			}
			return err
		})
		if g.isReviving {
			return
		}
	}
}
