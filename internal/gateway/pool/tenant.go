package pool

import (
	"context"
	"slices"
	"time"

	"github.com/subgate/subgate/internal/gateway/history"
)

// hangUpTime is how long a request waits to learn whether its host has cancelled the previous run.
const hangUpTime = time.Second

// home identifies the conversation that an engine holds.
type home struct {
	// folder is the conversation's transcript folder, whose name is derived from the owner and the ID.
	folder string
	guest  bool
}

// tenant represents a conversation's engine that is not idle: it is either working or being
// stopped. The conversation's next engine may have to wait for it.
type tenant struct {
	home
	// request identifies the history that the run answers, for as long as a later
	// run could resume from it. The pool's mutex guards it.
	request history.Mark
	// leaving is done once the engine is being stopped or is idle again.
	leaving context.Context
	leave   context.CancelFunc
	// gone is closed once the engine has stopped and its transcript is complete, or once it is idle again.
	gone chan struct{}
}

func (p *Pool) admitLocked(ctx context.Context, h home) *tenant {
	t := &tenant{home: h, gone: make(chan struct{})}
	t.leaving, t.leave = context.WithCancel(ctx)
	p.tenants = append(p.tenants, t)
	return t
}

func (p *Pool) dismiss(t *tenant) {
	if t == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	remove(&p.tenants, t)
	t.leave()
	close(t.gone)
}

// awaitPredecessors waits for the engines that a request takes over from. Those are the engines whose run has just been stopped
// and whose transcript it resumes, and those whose MCP servers may still hold resources that its own will need.
func (p *Pool) awaitPredecessors(ctx context.Context, l *Lease) {
	named := l.request.ConversationID != ""
	forked := home{l.kept.ForkFolder(), l.request.Guest}
	var leaving, unsure []*tenant
	p.mu.Lock()
	for _, t := range p.tenants {
		replaces := named && t.home == l.home
		continues := (t.home == l.home || t.home == forked) && l.request.History.StartsWith(t.request)
		switch isLeaving := t.leaving.Err() != nil; {
		case isLeaving && (continues || replaces && len(l.request.Setup.Servers) > 0):
			leaving = append(leaving, t)
		case continues && replaces:
			unsure = append(unsure, t)
		}
	}
	p.mu.Unlock()

	// A host cancels one request and posts the next on separate connections, so we may see them in either order.
	deadline, cancel := context.WithTimeout(ctx, hangUpTime)
	defer cancel()
	for _, t := range unsure {
		select {
		case <-t.leaving.Done():
		case <-deadline.Done():
		}
	}
	for _, t := range append(leaving, slices.DeleteFunc(unsure, func(t *tenant) bool { return t.leaving.Err() == nil })...) {
		select {
		case <-t.gone:
		case <-ctx.Done():
		}
	}
}
