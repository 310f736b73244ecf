package adapter

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"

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
	ctx     context.Context
	cancel  context.CancelFunc
	// presence is what the gateway has been told about who waits for the run.
	presence presence
	// ticket is nil for a run with none of DSH's tools.
	ticket *tickets.Ticket

	// begun is closed at the first event, which shows that the gateway knows of the run.
	begun chan struct{}
	// events is closed when the answer ends, and err then says why unless it was whole.
	events chan agentstream.Event
	err    error

	// The rest belongs to the step in progress.

	turn          *turn
	engineToolRan bool
	// isDone means that the model has ended the turn.
	isDone    bool
	cache     cacheUse
	gathering batch
	// handedBack holds the calls that DSH is running.
	handedBack []handedCall
}

type handedCall struct {
	*tickets.Call
	// unwatch keeps the gateway's hanging up from cancelling the call.
	unwatch func() bool
}

// newRun returns a run that is yet to be posted, and that may outlive ctx. purpose is empty for a step of a turn.
func (a *Adapter) newRun(ctx context.Context, session host.Session, purpose string, turn *turn) *run {
	r := &run{session: session, log: a.host.Log.With("session", session.ID), begun: make(chan struct{}), events: make(chan agentstream.Event, eventBacklog), turn: turn}
	r.presence.demand = a.limits.Demand(ctx, session, purpose)
	r.ctx, r.cancel = context.WithCancel(a.lifetime)
	return r
}

// post sends a run's request, and its events begin to come.
func (a *Adapter) post(r *run, request *agentstream.Request) {
	demand := r.presence.current()
	request.Cause, request.Unattended, request.Scheduled, request.LastWordAt = demand.Cause, demand.Unattended, demand.Scheduled, demand.LastWordAt
	request.ModelCalls = r.turn.modelCalls
	a.runs.Go(func() {
		defer close(r.events)
		defer r.stop()
		r.err = a.stream(r, request)
	})
}

// stream sends the request to its gateway. The refusal of a guest says why the session is one.
func (a *Adapter) stream(r *run, request *agentstream.Request) error {
	guest := a.host.Guest(r.session)
	if guest != nil && guest.IsDoubtful {
		return &agentstream.Refusal{Type: agentstream.RefusedGuest, Message: guest.Reason}
	}
	err := a.gateways.of(guest != nil).stream(r.ctx, request, sync.OnceFunc(func() { close(r.begun) }), r.events)
	if refusal, isRefusal := errors.AsType[*agentstream.Refusal](err); isRefusal && guest != nil && refusal.Type == agentstream.RefusedGuest {
		refusal.Message += ". " + guest.Reason
	}
	return err
}

// stop hangs up on the gateway, and revokes the ticket.
func (r *run) stop() {
	r.cancel()
	r.revokeTicket()
}

// collect waits for the run's end, and returns all of its events. The run is stopped if ctx ends first.
func (r *run) collect(ctx context.Context) (*agentstream.Answer, error) {
	defer context.AfterFunc(ctx, r.stop)()
	answer := &agentstream.Answer{}
	for event := range r.events {
		answer.Add(event)
	}
	return answer, r.err
}

func (r *run) revokeTicket() {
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

// resume answers the calls that were handed back, from what DSH has added to the history
// since: the calls' own message, their results, and any words of the user's. It reports
// false if DSH added anything else.
func (r *run) resume(added []agentstream.Message) bool {
	calls := r.handedBack
	if len(calls) == 0 || len(added) <= len(calls) || added[0].Role != agentstream.RoleAssistant {
		return false
	}
	results, meanwhile := added[1:][:len(calls)], added[1:][len(calls):]
	answers := func(call handedCall, m agentstream.Message) bool {
		return len(m.Content) == 1 && m.Content[0].ToolUseID == call.CallID
	}
	if !slices.EqualFunc(calls, results, answers) || slices.ContainsFunc(meanwhile, func(m agentstream.Message) bool { return m.Role != agentstream.RoleUser }) {
		return false
	}
	r.ticket.Renew() // The calls may have waited all night, for an approval or for a sub-agent that was held.
	for i, call := range calls {
		reply := replyOf(results[i].Content[0])
		if i == len(calls)-1 && len(meanwhile) > 0 {
			reply.Messages = meanwhile
		}
		call.unwatch()
		call.Answer(reply)
	}
	r.handedBack = nil
	return true
}
