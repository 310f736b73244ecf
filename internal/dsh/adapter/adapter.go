// Package adapter is DSH's provider "subgate": it turns DSH's model requests into a
// gateway's runs, and their events into DSH's chunks.
//
// One run spans several of DSH's steps. When the model calls one of DSH's tools, the
// step ends with that call and the gateway's /invoke waits. DSH's own loop runs the
// tool and asks for the next step, whose history holds the result; that answers
// /invoke, and the same run goes on.
package adapter

import (
	"context"
	"fmt"
	"sync"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/dsh/rpc"
	"github.com/subgate/subgate/internal/dsh/tickets"
	"github.com/subgate/subgate/internal/loopback"
)

// Adapter answers the methods of plugin/provider.js.
type Adapter struct {
	host          *host.Host
	rewrite       host.Rewriter
	tickets       *tickets.Server
	owner, guests *gateway
	conversations *conversations

	// lifetime ends every run at Close; a run outlives the step that starts it.
	lifetime context.Context
	end      context.CancelFunc
	runs     sync.WaitGroup
}

// Start listens for the gateway's calls, and registers the provider's methods.
func Start(h *host.Host, rewrite host.Rewriter) (*Adapter, error) {
	listener, err := loopback.Listen(h.Config.Port)
	if err != nil {
		return nil, fmt.Errorf("profile key port: %w", err)
	}
	a := &Adapter{
		host:          h,
		rewrite:       rewrite,
		tickets:       tickets.Serve(listener, h.Config.TicketTTL, h.Log),
		owner:         &gateway{url: h.Config.Gateway, user: h.Config.GatewayUser, keyFile: h.Config.KeyFile},
		guests:        &gateway{url: h.Config.GuestGateway, user: h.Config.GuestGatewayUser, keyFile: h.Config.GuestKeyFile},
		conversations: newConversations(),
	}
	a.lifetime, a.end = context.WithCancel(context.Background())
	rpc.Handle(h.Conn, "provider/models", a.models)
	rpc.Handle(h.Conn, "provider/step", a.step)
	rpc.Handle(h.Conn, "provider/ask", a.ask)
	rpc.Listen(h.Conn, "provider/turnEnded", a.conversations.endTurn)
	return a, nil
}

// Close stops every run. The connection's handlers must have returned.
func (a *Adapter) Close() {
	a.end()
	a.runs.Wait()
	a.tickets.Close()
	a.conversations.close()
	a.owner.close()
	a.guests.close()
}

func (a *Adapter) models(context.Context, struct{}) (modelList, error) {
	return modelList{
		Models:        a.host.Config.Models,
		ContextWindow: a.host.Config.ContextWindow,
		Efforts:       agentstream.Efforts(),
	}, nil
}

// ask answers a request that is no step of a turn, such as one for a title or a summary.
// It gets no ticket and no tools, and leaves the session's engine alone.
func (a *Adapter) ask(ctx context.Context, params modelRequest) (stepResult, error) {
	defer a.conversations.touch()
	messages, err := a.translator(params.Session).messages(ctx, params.Messages, "")
	if err != nil {
		return stepResult{}, err
	}
	request := a.newRequest(params, messages)
	if params.System != nil {
		request.System = *params.System
	}
	run := a.startRun(params.Session, request, nil)
	defer run.stop()
	return stepResult{}, a.relay(ctx, run, params.Revision)
}

// step answers one step of an agent's turn.
func (a *Adapter) step(ctx context.Context, params modelRequest) (stepResult, error) {
	c := a.conversations.acquire(params.Session.ID)
	defer a.conversations.release(c)
	if params.Base != 0 && params.Base != c.revision {
		return stepResult{Resend: true}, nil
	}
	run, seen := c.run.Load(), len(c.history)
	onlyGrew, err := c.update(ctx, params, a.translator(params.Session))
	if err != nil {
		return stepResult{}, err
	}
	if run == nil || !onlyGrew || !run.resume(c.history[seen:]) {
		if run != nil {
			run.log.Info("the history, prompt, tools or model changed in mid-turn; posting afresh")
			run.stop()
		}
		run = a.post(params, c)
		c.run.Store(run)
	}
	err = a.relay(ctx, run, params.Revision)
	// A cancellation comes ahead of its turn's end, which may have found no run to stop.
	if run.handedBack == nil || err != nil || ctx.Err() != nil {
		c.stopRun()
	}
	return stepResult{}, err
}

// post starts the run that answers a conversation.
func (a *Adapter) post(params modelRequest, c *conversation) *run {
	request := a.newRequest(params, c.history)
	request.System, request.ConversationID = c.system, params.Session.ID
	request.BuiltinTools = new(a.host.Config.Hands == tickets.EngineHands && !request.Guest)

	catalog := tickets.NewCatalog(c.tools, a.host.Config.Hands, a.host.Guest(params.Session))
	if len(catalog) == 0 {
		return a.startRun(params.Session, request, nil)
	}
	ticket := a.tickets.Issue(params.Session.ID, catalog)
	request.Bridge = ticket.Offer(a.host.Config.ServerName)
	return a.startRun(params.Session, request, ticket)
}

// newRequest returns a request with no tools of either kind.
func (a *Adapter) newRequest(params modelRequest, history []entry) *agentstream.Request {
	request := &agentstream.Request{
		Messages:     messagesOf(history),
		Model:        params.Model,
		Effort:       params.Effort,
		Stream:       true,
		BuiltinTools: new(false),
		Guest:        a.host.Guest(params.Session) != nil,
	}
	if !request.Guest {
		request.Cwd = params.Session.Cwd
	}
	return request
}
