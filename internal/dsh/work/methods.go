package work

import (
	"context"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/dsh/rpc"
	"github.com/subgate/subgate/internal/dsh/work/reconcile"
)

// What plugin/limits*.js tells and asks the manager.
var (
	noteEvents    = rpc.NewNotification[reconcile.Digest](rpc.Bridge, "limits/events")
	noteClosed    = rpc.NewNotification[sessionRef](rpc.Bridge, "limits/closed")
	noteReminders = rpc.NewNotification[[]reconcile.StoredReminder](rpc.Bridge, "limits/reminders")
	noteArchived  = rpc.NewNotification[[]string](rpc.Bridge, "limits/archived")
	methodJobs    = rpc.NewMethod[jobList, rpc.None](rpc.Bridge, "limits/jobs")
	methodCheck   = rpc.NewMethod[limitedCall, string](rpc.Bridge, "limits/check")
	methodAdmit   = rpc.NewMethod[reconcile.Step, reconcile.Admission](rpc.Bridge, "limits/admit")
	methodRespond = rpc.NewMethod[reconcile.Position, reconcile.Response](rpc.Bridge, "limits/respond")
)

// What the manager tells and asks the plugin.
var (
	noteKeep      = rpc.NewNotification[kept](rpc.Plugin, "limits/keep")
	methodCatchUp = rpc.NewMethod[rpc.None, catchUp](rpc.Plugin, "limits/catchUp")
	// methodReady waits until DSH has started, and says whether it is there to stay, unlike a headless run.
	methodReady   = rpc.NewMethod[rpc.None, bool](rpc.Plugin, "limits/ready")
	methodStored  = rpc.NewMethod[rpc.None, []storedSession](rpc.Plugin, "limits/stored")
	methodRead    = rpc.NewMethod[sessionRef, reconcile.Digest](rpc.Plugin, "limits/read")
	methodRequest = rpc.NewMethod[reconcile.Request, bool](rpc.Plugin, "limits/request")
)

type sessionRef struct {
	Session string `json:"session" ts:"dsh-session.SessionId"`
}

type limitedCall struct {
	sessionRef
	Tool string         `json:"tool"`
	Args jsontext.Value `json:"args"`
}

type jobList struct {
	sessionRef
	Jobs []reconcile.Job `json:"jobs"`
}

// storedSession is a session in DSH's store. Its revision changes whenever its log does.
type storedSession struct {
	ID       string `json:"id"`
	Revision string `json:"revision"`
}

// kept is what the plugin keeps for the next bridge process, for as long as DSH runs.
type kept struct {
	// Policy is the last good one.
	Policy policy.Snapshot `json:"policy"`
	// Secondary means that another DSH was running on the home when this one started.
	Secondary bool `json:"secondary,omitzero"`
}

// catchUp is what the plugin knew before this process started.
type catchUp struct {
	Live []reconcile.Digest `json:"live"`
	Jobs []jobList          `json:"jobs"`
	Kept kept               `json:"kept"`
}

func (m *Manager) serve() {
	noteEvents.Listen(m.Conn, m.follow)
	noteClosed.Listen(m.Conn, func(ref sessionRef) {
		m.update(func(st *reconcile.State, now time.Time) { st.Close(ref.Session, now) })
	})
	noteReminders.Listen(m.Conn, func(all []reconcile.StoredReminder) {
		m.update(func(st *reconcile.State, _ time.Time) { st.SetReminders(all) })
	})
	noteArchived.Listen(m.Conn, func(ids []string) {
		m.update(func(st *reconcile.State, _ time.Time) { st.SetArchived(ids) })
	})
	methodJobs.Handle(m.Conn, m.setJobs)
	methodCheck.Handle(m.Conn, m.check)
	methodAdmit.Handle(m.Conn, m.admit)
	methodRespond.Handle(m.Conn, m.respond)
}

func (m *Manager) follow(digest reconcile.Digest) {
	if digest.Header != nil {
		m.open(digest, "")
	} else {
		m.update(func(st *reconcile.State, now time.Time) { st.Follow(digest, now) })
	}
}

// open gives the state a session's whole log. storedRevision is empty if the session is live.
func (m *Manager) open(digest reconcile.Digest, storedRevision string) {
	opening := reconcile.Opening{
		Digest: digest, StoredRevision: storedRevision,
		Record: m.records.session(digest.Session), IsGuest: m.Guest(digest.Header.About) != nil,
	}
	if storedRevision == "" {
		m.update(func(st *reconcile.State, now time.Time) { st.Open(opening, now) })
	} else { // The end of the scan asks for a pass.
		m.view(func(st *reconcile.State, now time.Time) { st.Open(opening, now) })
	}
}

// setJobs returns when the list is on disk, so that no crash can lose a job of which the model has been told.
func (m *Manager) setJobs(_ context.Context, list jobList) (none rpc.None, err error) {
	m.update(func(st *reconcile.State, _ time.Time) { st.SetJobs(list.Session, list.Jobs) })
	m.pass()
	return none, m.records.Sync()
}

// reloadUnless has a session's whole log sent again, unless its mirror passes a check.
func (m *Manager) reloadUnless(ctx context.Context, at reconcile.Position, isRight func(*reconcile.State) bool) {
	var isOK bool
	m.view(func(st *reconcile.State, _ time.Time) { isOK = isRight(st) })
	if !isOK {
		// The log arrives ahead of the result. If it doesn't, the decision is made on what is known.
		_, err := methodRequest.Call(ctx, m.Conn, reconcile.Request{Position: at, Verb: reconcile.Reload})
		m.Log.Warn("the session was reloaded, because its mirror disagreed with DSH", "session", at.Session, "error", err)
	}
}

// admit decides on a step. It keeps the turn waiting for as long as that is the decision.
func (m *Manager) admit(ctx context.Context, step reconcile.Step) (admission reconcile.Admission, err error) {
	m.reloadUnless(ctx, step.Position, func(st *reconcile.State) bool { return st.Expects(step) })
	if step.About != nil {
		m.locked(func() { m.state.SetGuest(step.Session, m.Guest(*step.About) != nil) })
	}
	if step.NeedsStatus() {
		m.poll(ctx, false)
	}
	for wait := true; wait && err == nil; {
		m.policy.Current()
		m.update(func(st *reconcile.State, now time.Time) { admission, wait = st.Admit(step, now) })
		if wait {
			err = m.awaitRelease(ctx, step.Session)
		}
	}
	return admission, err
}

// respond decides on a failed model call. It returns a retry only when the wait for it is over.
func (m *Manager) respond(ctx context.Context, at reconcile.Position) (response reconcile.Response, err error) {
	m.reloadUnless(ctx, at, func(st *reconcile.State) bool { return st.IsCurrent(at) })
	var wait bool
	m.update(func(st *reconcile.State, now time.Time) { wait = st.Respond(at.Session, now) })
	if !wait {
		return response, nil
	}
	if err = m.awaitRelease(ctx, at.Session); err == nil {
		m.update(func(st *reconcile.State, now time.Time) { response = st.Retry(at.Session, now) })
	}
	return response, err
}

func (m *Manager) awaitRelease(ctx context.Context, id string) error {
	return m.await(ctx, func(st *reconcile.State, _ time.Time) bool { return !st.IsWaiting(id) })
}

func (m *Manager) check(_ context.Context, call limitedCall) (refusal string, _ error) {
	m.policy.Current()
	m.view(func(st *reconcile.State, now time.Time) { refusal = st.Check(call.Session, call.Tool, call.Args, now) })
	if refusal != "" {
		m.Log.Warn("call refused", "session", call.Session, "tool", call.Tool, "reason", refusal)
	}
	return refusal, nil
}

// Rewrite delays a reminder that the model sets too soon.
func (m *Manager) Rewrite(_ context.Context, session host.Session, tool string, args jsontext.Value) (rewrite host.Rewrite) {
	if !policy.IsLimited(tool) {
		return rewrite
	}
	m.policy.Current()
	m.view(func(st *reconcile.State, now time.Time) { rewrite = st.Rewrite(session.ID, tool, args, now) })
	if rewrite.Args != nil {
		m.Log.Info("reminder delayed", "session", session.ID, "tool", tool, "note", rewrite.Note)
	}
	return rewrite
}

// Demand says why a session calls the model, and whether a person is present. purpose is empty for a step of a turn.
func (m *Manager) Demand(_ context.Context, session host.Session, purpose string) (demand host.Demand) {
	m.usesGateway.Store(true)
	m.view(func(st *reconcile.State, now time.Time) { demand = st.Demand(session.ID, purpose, now) })
	return demand
}

// AwaitUnattended returns when no person is present for a session any more. Its one error is that ctx has ended.
func (m *Manager) AwaitUnattended(ctx context.Context, session host.Session) error {
	return m.await(ctx, func(st *reconcile.State, now time.Time) bool { return st.Demand(session.ID, "", now).Unattended })
}
