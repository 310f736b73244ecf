package pool

import (
	"context"
	"slices"
	"time"

	"github.com/subgate/subgate/internal/gateway/history"
)

// hangUpTime is how long a request waits to learn that its host has hung up on the run before it.
const hangUpTime = time.Second

// home is whose conversation an engine holds.
type home struct {
	// folder is that of its transcripts, which tells the owner and the ID.
	folder string
	guest  bool
}

// tenant is an engine of some conversation that isn't idle: it is at work, or on its way out.
// The conversation's next engine may have to wait for it.
type tenant struct {
	home
	// request is what its run answers, as long as the next may want to go on from that. The pool's mutex guards it.
	request history.Mark
	// leaving is done once the engine is to stop, or is idle again.
	leaving context.Context
	leave   context.CancelFunc
	// gone is closed once it has stopped and its transcript is whole, or it is idle again.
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

// awaitPredecessors waits for the engines that a request takes over from: those whose run was stopped
// a moment ago and whose transcript it goes on with, and those whose MCP servers may hold what its own will need.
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

	// A host hangs up and posts afresh on two connections, which we may hear of in either order.
	patience, cancel := context.WithTimeout(ctx, hangUpTime)
	defer cancel()
	for _, t := range unsure {
		select {
		case <-t.leaving.Done():
		case <-patience.Done():
		}
	}
	for _, t := range append(leaving, slices.DeleteFunc(unsure, func(t *tenant) bool { return t.leaving.Err() == nil })...) {
		select {
		case <-t.gone:
		case <-ctx.Done():
		}
	}
}
