package adapter

import (
	"context"
	"log/slog"
	"slices"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/dsh/tickets"
)

// eventBacklog lets the gateway's events gather while DSH is busy, to go to it as one batch.
const eventBacklog = 256

// run is one request to the gateway, from its post to its last event.
type run struct {
	session host.Session
	log     *slog.Logger
	cancel  context.CancelFunc
	// ticket is nil for a run with none of DSH's tools.
	ticket *tickets.Ticket

	// events is closed when the answer ends, and err then says why unless it was whole.
	events chan agentstream.Event
	err    error

	// The rest belongs to the step in progress.

	// announced holds the calls whose events have come, until they are handed back.
	announced map[string]bool
	// handedBack is the call that DSH is running, and unwatch stops its cancellation.
	handedBack *tickets.Call
	unwatch    func() bool
	ran        toolsRun
}

func (a *Adapter) startRun(session host.Session, request *agentstream.Request, ticket *tickets.Ticket) *run {
	ctx, cancel := context.WithCancel(a.lifetime)
	r := &run{
		session:   session,
		log:       a.host.Log.With("session", session.ID),
		cancel:    cancel,
		ticket:    ticket,
		events:    make(chan agentstream.Event, eventBacklog),
		announced: map[string]bool{},
	}
	gateway := a.owner
	if request.Guest {
		gateway = a.guests
	}
	a.runs.Go(func() {
		defer close(r.events)
		defer r.stop()
		r.err = gateway.stream(ctx, request, r.events)
	})
	return r
}

// stop hangs up on the gateway, and revokes the ticket.
func (r *run) stop() {
	r.cancel()
	if r.ticket != nil {
		r.ticket.Revoke()
	}
}

func (r *run) calls() <-chan *tickets.Call {
	if r.ticket == nil {
		return nil
	}
	return r.ticket.Calls()
}

// resume answers the call that was handed back, from what DSH has added to the history
// since: the call's own message, its result, and any words of the user's. It reports
// false if DSH added anything else.
func (r *run) resume(added []entry) bool {
	call := r.handedBack
	if call == nil || len(added) < 2 || added[0].Role != agentstream.RoleAssistant || len(added[1].Content) != 1 {
		return false
	}
	result, meanwhile := added[1].Content[0], added[2:]
	if result.ToolUseID != call.CallID || slices.ContainsFunc(meanwhile, func(e entry) bool { return e.Role != agentstream.RoleUser }) {
		return false
	}
	reply := replyOf(result)
	if len(meanwhile) > 0 {
		reply.Messages = messagesOf(meanwhile)
	}
	r.unwatch()
	r.handedBack = nil
	call.Answer(reply)
	return true
}
