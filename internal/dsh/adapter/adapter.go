// Package adapter is DSH's provider "subgate": it turns DSH's model requests into a
// gateway's runs, and their events into DSH's chunks.
//
// One run spans several of DSH's steps. When the model calls DSH's tools, the step ends
// with those calls and the gateway's posts to /invoke wait. DSH's own loop runs the tools
// and asks for the next step, whose history holds the results; those answer the posts,
// and the same run continues.
package adapter

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/dsh/rpc"
	"github.com/subgate/subgate/internal/dsh/tickets"
	"github.com/subgate/subgate/internal/dsh/warm"
	"github.com/subgate/subgate/internal/loopback"
)

var (
	methodModels    = rpc.NewMethod[rpc.None, modelList](rpc.Bridge, "provider/models")
	methodStep      = rpc.NewStream[modelRequest, []chunk, stepResult]("provider/step")
	methodAsk       = rpc.NewStream[modelRequest, []chunk, stepResult]("provider/ask")
	methodSearch    = rpc.NewMethod[searchRequest, searchResult](rpc.Bridge, "provider/search")
	methodReadImage = rpc.NewMethod[tickets.ImageRef, tickets.StoredImage](rpc.Plugin, "provider/readImage")
	noteCancelCalls = rpc.NewNotification[stepRef](rpc.Plugin, "provider/cancelCalls")
	// These two carry a session's id.
	noteTurnEnded  = rpc.NewNotification[string](rpc.Bridge, "provider/turnEnded")
	noteEngineTool = rpc.NewNotification[string](rpc.Plugin, "provider/engineToolRan")
)

// Adapter answers the methods of plugin/provider.js.
type Adapter struct {
	host          *host.Host
	limits        Limits
	keeper        *warm.Keeper
	tickets       *tickets.Server
	gateways      Gateways
	conversations *conversations
	// engineModels is the last list that the owner's gateway gave.
	engineModels atomic.Pointer[[]agentstream.Model]

	// lifetime ends every run at Close; a run outlives the step that starts it.
	lifetime context.Context
	end      context.CancelFunc
	runs     sync.WaitGroup
}

// Start listens for the gateway's calls, registers the provider's methods, and starts the keeper's renewals.
func Start(h *host.Host, limits Limits, keeper *warm.Keeper) (*Adapter, error) {
	listener, err := loopback.Listen(h.Config.Port)
	if err != nil {
		return nil, fmt.Errorf("profile key port: %w", err)
	}
	a := &Adapter{
		host:          h,
		limits:        limits,
		keeper:        keeper,
		gateways:      NewGateways(h.Config),
		conversations: newConversations(),
	}
	a.tickets = tickets.Serve(listener, h.Config.TicketTTL, h.Log, a.redeem)
	a.lifetime, a.end = context.WithCancel(context.Background())
	methodModels.Handle(h.Conn, a.models)
	methodStep.Handle(h.Conn, a.step)
	methodAsk.Handle(h.Conn, a.ask)
	methodSearch.Handle(h.Conn, a.search)
	noteTurnEnded.Listen(h.Conn, a.conversations.endTurn)
	a.announceBridge()
	a.runs.Go(func() { keeper.Run(a.lifetime, a) })
	return a, nil
}

// Close stops every run. The connection's handlers must have returned.
func (a *Adapter) Close() {
	a.end()
	a.runs.Wait()
	a.tickets.Close()
	a.conversations.close()
	a.gateways.Close()
}

// ask answers a request that is no step of a turn with tools, such as one for a title or a summary.
// It runs no tool, and leaves the session's conversation as it is.
func (a *Adapter) ask(ctx context.Context, params modelRequest) (stepResult, error) {
	defer a.conversations.touch()
	var p prompt
	if _, err := a.apply(ctx, &p, params); err != nil {
		return stepResult{}, err
	}
	if params.Purpose == dshSummary {
		return stepResult{}, a.relaySummary(ctx, params.Session, p)
	}
	request, purpose := a.newSideRequest(params.Session, &p), ""
	request.ToolUse, request.OneShot = agentstream.ToolsNone, params.Purpose != ""
	if params.Purpose == dshTitle {
		request.Effort, purpose = "low", PurposeTitle
	}
	r := a.newRun(ctx, params.Session, purpose, &turn{})
	defer r.stop()
	a.post(r, request)
	return stepResult{}, a.relay(ctx, r, params.Revision, &answer{})
}

// step answers one step of an agent's turn.
func (a *Adapter) step(ctx context.Context, params modelRequest) (stepResult, error) {
	session := params.Session
	c, turn := a.conversations.acquire(session.ID)
	defer a.conversations.release(c)
	if params.Base != 0 && params.Base != c.revision {
		return stepResult{Resend: true}, nil
	}
	r, seen := c.run.Load(), len(c.history)
	c.session, c.revision, c.answer = session, params.Revision, ""
	startedAt := time.Now()
	onlyGrew, err := a.apply(ctx, &c.prompt, params)
	if params.Base != 0 && !onlyGrew {
		a.keeper.Cached(session.ID, warm.Prompt{}) // The session will never send that prompt again.
	}
	if err != nil {
		c.revision = 0
		c.stopRun()
		return stepResult{}, err
	}
	if r == nil || !onlyGrew || !a.updateDemand(r, a.limits.Demand(ctx, session, "")) || !r.resume(a.translator(session).messages(c.history[seen:])) {
		if r != nil {
			r.log.Info("the request or its cause changed in mid-turn, so it is posted again")
			r.stop()
		}
		r = a.newRun(ctx, session, "", turn)
		a.startRun(r, c)
	}
	var out answer
	r.cache.nextCallAt = startedAt
	err = a.relay(ctx, r, params.Revision, &out)
	// A cancellation comes ahead of its turn's end, which may have found no run to stop.
	if len(r.handedBack) == 0 || err != nil || ctx.Err() != nil {
		c.stopRun()
		if r.isDone {
			c.answer = string(out.text)
		}
		a.reportCache(r, c)
	}
	return stepResult{}, err
}

// startRun posts a conversation's request, as the run of its open turn.
func (a *Adapter) startRun(r *run, c *conversation) {
	session := r.session
	request := a.newRequest(session, &c.prompt)
	request.ConversationID, request.ForkOf = session.ID, lastWriter(c.history, session.ID)
	request.OneShot = session.IsSubagent() // Few get a second turn.
	a.offerTools(r, request, c.tools)
	c.shownTools.Store(nil)
	if request.Bridge != nil {
		if session.IsSubagent() {
			request.Bridge.Tools = inheritTools(request.Bridge.Tools, a.conversations.shownTools(request.ForkOf))
		}
		c.shownTools.Store(&request.Bridge.Tools)
	}
	a.post(r, request)
	c.run.Store(r)
	a.watchPresence(r)
}

// inheritTools returns the tools to show a forked sub-agent. The cache holds its parent's history only behind the
// parent's very list, from which DSH takes out the tools for reminders. So it sees those too, but its ticket refuses them.
func inheritTools(own, parents []agentstream.Tool) []agentstream.Tool {
	isForReminders := func(tool agentstream.Tool) bool { return strings.HasPrefix(tool.Name, "schedule_") }
	if reflect.DeepEqual(own, slices.DeleteFunc(slices.Clone(parents), isForReminders)) {
		return parents
	}
	return own
}

// apply brings p up to date, pictures included, and reports whether it only gained messages.
func (a *Adapter) apply(ctx context.Context, p *prompt, params modelRequest) (onlyGrew bool, err error) {
	if onlyGrew, err = p.update(params); err != nil {
		return false, err
	}
	dropped, err := a.loadPictures(ctx, p.history)
	return onlyGrew && !dropped, err
}

// newRequest returns a request with no tools of either kind.
func (a *Adapter) newRequest(session host.Session, p *prompt) *agentstream.Request {
	request := &agentstream.Request{
		Messages:     a.translator(session).messages(p.history),
		System:       p.system,
		Model:        p.model,
		Effort:       p.effort,
		Stream:       true,
		BuiltinTools: new(false),
		Guest:        a.host.Guest(session) != nil,
	}
	if !request.Guest {
		request.Cwd = session.Cwd
	}
	return request
}

// newSideRequest is [Adapter.newRequest] for a request that adds nothing to the session's conversation.
func (a *Adapter) newSideRequest(session host.Session, p *prompt) *agentstream.Request {
	request := a.newRequest(session, p)
	// The gateway looks in that conversation for a transcript to continue, and its ledger counts the request there.
	request.ForkOf, request.OneShot = cmp.Or(lastWriter(p.history, ""), session.ID), true
	return request
}

// offerTools adds the engine's tools to a request, if the session has them, and a ticket for DSH's.
func (a *Adapter) offerTools(r *run, request *agentstream.Request, tools []agentstream.Tool) {
	request.BuiltinTools = a.builtinTools(request)
	if catalog := a.catalog(r.session, tools); len(catalog) > 0 {
		r.ticket = a.tickets.Issue(r.session.ID, catalog)
		request.Bridge = r.ticket.Offer(a.host.Config.ServerName)
		request.Bridge.Parallel = true
	}
}

func (a *Adapter) builtinTools(request *agentstream.Request) *bool {
	return new(a.host.Config.Hands == tickets.EngineHands && !request.Guest)
}

func (a *Adapter) catalog(session host.Session, tools []agentstream.Tool) tickets.Catalog {
	return tickets.NewCatalog(tools, a.host.Config.Hands, a.host.Guest(session))
}
