// Package work keeps a DSH's work going: it holds work that may not run, resumes it when it may, and publishes where each piece stands.
//
// DSH's log is authoritative. Package mirror folds it, package reconcile decides, and this package does all the
// I/O: it feeds events to a [reconcile.State] under one lock, and carries out the resulting actions outside that lock.
// An action that fails is repeated by a later pass, since every decision follows from the state as it is then.
package work

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/dsh/notify"
	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/dsh/rpc"
	"github.com/subgate/subgate/internal/dsh/warm"
	"github.com/subgate/subgate/internal/dsh/work/reconcile"
	"github.com/subgate/subgate/internal/fileio"
)

const (
	// requestTimeout bounds a request to DSH. The longest is for a summary.
	requestTimeout = 15 * time.Minute
	statusTimeout  = 3 * time.Second
)

// Options are all that a [Manager] works with.
type Options struct {
	*host.Host
	Agenda  *agenda.Publisher
	Notices *notify.Notifier
	// Sleep is told when a session next needs the model.
	Sleep func(session string, sleep warm.Sleep)
	// Status asks the owner's gateway, or the guests'.
	Status func(ctx context.Context, guest bool) (agentstream.Status, error)
}

// Manager looks after the work of one DSH process. It is safe for concurrent use.
type Manager struct {
	Options
	// ctx ends when the bridge stops serving, and tasks are the goroutines that end with it.
	ctx   context.Context
	tasks sync.WaitGroup
	// process names the DSH process.
	process string
	records records
	policy  *policy.Source
	// usesGateway is set at the first request to subgate's provider.
	usesGateway atomic.Bool
	// changed asks for a pass.
	changed chan struct{}

	// passing is held for a whole pass, so that actions are carried out in the order of their decisions. It is taken before mu.
	passing sync.Mutex

	// mu guards the rest. Nothing waits for the disk, DSH or a gateway while it is held.
	mu    sync.Mutex
	state *reconcile.State
	// passed is closed, and replaced, at each pass.
	passed chan struct{}
	kept   kept
	loaded policy.Loaded
	// isPrimary means that this is the one DSH that reopens the home's stored sessions.
	isPrimary bool
	// unread has the stored sessions that the next scan must try again.
	unread map[string]bool
}

// Start catches up with DSH, registers the methods of plugin/limits*.js, and looks after the work until ctx ends.
func Start(ctx context.Context, options Options) *Manager {
	m := &Manager{
		Options: options, ctx: ctx, process: processName(os.Getppid()),
		changed: make(chan struct{}, 1), passed: make(chan struct{}), unread: map[string]bool{},
	}
	m.state = reconcile.New(m.process, time.Now())
	m.openRecords()
	known, _ := methodCatchUp.Call(ctx, m.Conn, rpc.None{}) // This fails only if DSH is gone, and the process then ends.
	m.kept = known.Kept
	m.policy = policy.NewSource(m.Config.LimitsDir, m.Config.LimitsAgent, known.Kept.Policy, m.adoptPolicy)
	m.Log.Info("the limits do not cover anyone who can write the policy, such as root")
	for _, digest := range known.Live {
		m.follow(digest)
	}
	for _, list := range known.Jobs {
		m.update(func(st *reconcile.State, _ time.Time) { st.SetJobs(list.Session, list.Jobs) })
	}
	m.serve()
	m.tasks.Go(m.reconcile)
	m.tasks.Go(m.watchFiles)
	m.tasks.Go(m.reopenStored)
	return m
}

// Close waits until the manager has stopped, and saves what is unsaved. The context must have ended.
func (m *Manager) Close() {
	m.tasks.Wait()
	m.pass()
	m.tasks.Wait()
	m.records.Close()
}

// UsesGateway reports whether subgate's provider has had a request. A DSH that only uses other providers has no gateway.
func (m *Manager) UsesGateway() bool { return m.usesGateway.Load() }

func (m *Manager) locked(use func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	use()
}

// view calls a function with the state and the time, under the lock.
func (m *Manager) view(use func(st *reconcile.State, now time.Time)) {
	m.locked(func() { use(m.state, time.Now()) })
}

// update is like view, and then asks for a pass.
func (m *Manager) update(change func(st *reconcile.State, now time.Time)) {
	m.view(change)
	select {
	case m.changed <- struct{}{}:
	default:
	}
}

// await returns when a condition holds, which it checks now and after each pass. Its one error is that ctx has ended.
func (m *Manager) await(ctx context.Context, condition func(st *reconcile.State, now time.Time) bool) error {
	for ctx.Err() == nil {
		var isMet bool
		var passed <-chan struct{}
		m.view(func(st *reconcile.State, now time.Time) { isMet, passed = condition(st, now), m.passed })
		if isMet {
			return nil
		}
		select {
		case <-passed:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// reconcile makes a pass after each change, and whenever the last pass asked for one.
func (m *Manager) reconcile() {
	for m.ctx.Err() == nil {
		select {
		case <-time.After(time.Until(m.pass())):
		case <-m.changed:
		case <-m.ctx.Done():
		}
	}
}

// pass decides what to do and does it. It returns when the next pass is due.
func (m *Manager) pass() (next time.Time) {
	m.passing.Lock()
	defer m.passing.Unlock()
	var actions reconcile.Actions
	m.view(func(st *reconcile.State, now time.Time) {
		actions = st.Reconcile(now)
		close(m.passed)
		m.passed = make(chan struct{})
	})

	for id, record := range actions.Records {
		if record.Process != "" || !m.isOpenElsewhere(id) {
			m.records.setSession(id, record)
		}
	}
	for _, request := range actions.Requests {
		m.tasks.Go(func() { m.request(request) })
	}
	for _, isGuest := range actions.Polls {
		m.tasks.Go(func() { m.poll(m.ctx, isGuest) })
	}
	for id, sleep := range actions.Sleeps {
		m.Sleep(id, sleep)
	}
	m.publish(actions)
	return actions.Next
}

func (m *Manager) publish(actions reconcile.Actions) {
	for _, entry := range actions.Agenda {
		if entry.ID == reconcile.SessionlessID && !entry.HasWork() {
			m.Agenda.Delete(entry.ID)
		} else {
			m.Agenda.Set(entry)
		}
	}
	for id, event := range actions.Journal {
		m.Agenda.Record(id, event)
	}
	for _, problem := range actions.Problems {
		m.Agenda.SetProblem(problem)
	}
	for _, turn := range actions.Turns {
		m.Log.Info("turn ended", "session", turn.Session, "counts", turn.Counts)
	}
	for _, notice := range actions.Notices {
		m.Notices.Notice(notice.Kind, notice.Session, notice.Text)
	}
}

// request asks DSH for something, and gives the state the result.
func (m *Manager) request(r reconcile.Request) {
	if m.ctx.Err() != nil || r.Verb == reconcile.Reopen && m.leaveIfOpenElsewhere(r.Session) {
		return
	}
	accepted, err := m.call(r)
	switch {
	case m.ctx.Err() != nil:
		return
	case err != nil:
		m.Log.Error("DSH failed a request", "session", r.Session, "request", r.Verb, "error", err)
	case accepted && r.Verb == reconcile.Compact:
		m.Log.Info("compacted before sleep", "session", r.Session)
	case accepted:
		m.Log.Info("DSH carried out a request", "session", r.Session, "request", r.Verb)
	}
	m.update(func(st *reconcile.State, _ time.Time) { st.Finish(r, accepted, err) })
}

func (m *Manager) call(r reconcile.Request) (accepted bool, err error) {
	// If DSH can't write a session's log as it opens it, it never tries again until it is restarted.
	if opens := r.Verb == reconcile.Reopen || r.Verb == reconcile.PromptSubAgent; opens {
		if why := fileio.WhyUnwritable(m.Config.Home); why != "" {
			return false, errors.New("DSH's home can't be written, because " + why)
		}
	}
	ctx, cancel := context.WithTimeout(m.ctx, requestTimeout)
	defer cancel()
	return methodRequest.Call(ctx, m.Conn, r)
}

// poll asks a gateway for its status, and gives the state the result.
func (m *Manager) poll(ctx context.Context, isGuest bool) {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	askedAt := time.Now()
	status, err := m.Status(ctx, isGuest)
	m.update(func(st *reconcile.State, _ time.Time) { st.SetStatus(isGuest, status, err, askedAt) })
}

// sleep waits, and reports false if the bridge stops first.
func (m *Manager) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-m.ctx.Done():
		return false
	}
}
